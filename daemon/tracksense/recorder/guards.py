"""Wrappers that keep an exception in a model's code from terminating the recorder."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from tracksense.analysis.protocols import (
    DetectorEvent,
    Model,
    ProfilingJob,
    RunDetector,
    RunProfile,
    RunStartDetected,
    UnexplainedAudio,
)
from tracksense.array_types import Float32Array
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import JobResult
from tracksense.recorder.problems import create_problem
from tracksense.recorder.run_events import DetectorFailed

log = logging.getLogger(__name__)

ERROR_DISPLAY_S = 60


class GuardedJob:
    """A job that always returns a result: after a failure, that of an empty run with `analysis_failed`."""

    def __init__(self, model: Model, run_id: str) -> None:
        self.has_failed = False
        self._model = model
        self._run_id = run_id
        self._job = model.create_job()

    @property
    def profile(self) -> RunProfile | None:
        return self._job.profile if isinstance(self._job, ProfilingJob) else None

    def push(self, samples: Float32Array) -> None:
        if not self.has_failed:
            try:
                self._job.push(samples)
            except Exception as error:  # noqa: BLE001
                self._record_failure(error)

    def finish(self, problems: Sequence[Problem] = ()) -> JobResult:
        if not self.has_failed:
            try:
                return self._job.finish(problems)
            except Exception as error:  # noqa: BLE001
                self._record_failure(error)
        return self._model.create_job().finish([*problems, create_problem(ProblemCode.ANALYSIS_FAILED)])

    def _record_failure(self, error: Exception) -> None:
        self.has_failed = True
        log.error(
            "the analysis of run %s failed", self._run_id, exc_info=error, extra={"RUN_ID": self._run_id}
        )


class GuardedRunDetector:
    """A run detector that reports an exception as `DetectorFailed`, and continues with a new detector."""

    def __init__(self, model: Model) -> None:
        self.error: str | None = None  # set for `ERROR_DISPLAY_S` of audio after a failure
        self._model = model
        self._detector = model.create_run_detector()
        self._sample_count = 0
        self._first_sample = 0  # of the stream that the current detector has received

    @property
    def has_candidate(self) -> bool:
        return self._detector is not None and self._detector.has_candidate

    def push(self, samples: Float32Array) -> list[DetectorEvent | DetectorFailed]:
        self._sample_count += len(samples)
        if self._sample_count - self._first_sample > ERROR_DISPLAY_S * self._model.rate_hz:
            self.error = None
        return self._call(lambda detector: detector.push(samples))

    def finish(self) -> list[DetectorEvent | DetectorFailed]:
        return self._call(lambda detector: detector.finish())

    def _call(
        self, method: Callable[[RunDetector], list[DetectorEvent]]
    ) -> list[DetectorEvent | DetectorFailed]:
        try:
            return list(map(self._shift_event, method(self._detector))) if self._detector else []
        except Exception as error:
            if self.error is None:  # one that fails on every block must not flood the journal
                self.error = (
                    f"the run detector failed ({type(error).__name__}) and was restarted, so a lap may be "
                    "missing; report the traceback in the recorder's log"
                )
                log.exception("%s", self.error)
            self._detector, self._first_sample = self._model.create_run_detector(), self._sample_count
            return [DetectorFailed()]

    def _shift_event(self, event: DetectorEvent) -> DetectorEvent:
        """Convert the detector's sample indices to those of the stream."""
        offset = self._first_sample
        match event:
            case RunStartDetected(start_sample, entry_sample):
                return replace(event, start_sample=start_sample + offset, entry_sample=entry_sample + offset)
            case UnexplainedAudio(start_sample, end_sample):
                return UnexplainedAudio(start_sample + offset, end_sample + offset)
        return event
