"""Sends one run's samples to its WAV file and to its job. Both receive the same samples."""

from functools import partial
from pathlib import Path

from tracksense import clock
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.analysis.run_analysis import RunAnalysis
from tracksense.array_types import Float32Array
from tracksense.audio.pcm import PcmHash, to_pcm16
from tracksense.messages.problems import Problem
from tracksense.messages.results import JobResult
from tracksense.recorder.analysis_thread import AnalysisThread
from tracksense.recorder.events import EventSink
from tracksense.recorder.guards import GuardedJob
from tracksense.recorder.run_actions import CloseRun, OpenRun
from tracksense.storage.recordings import RecordingState, format_recording_name
from tracksense.storage.run_repository import RunOutcome
from tracksense.storage.wav_writer import WavWriter


class RunWriter:
    """Used on the capture thread. The job runs on `analysis_thread`."""

    def __init__(
        self, run: OpenRun, setup: RecorderSetup, directory: Path, analysis_thread: AnalysisThread
    ) -> None:
        self._run_id = run.run_id
        self._analysis_thread = analysis_thread
        started_at = clock.format_utc_time(run.start_uptime_s or clock.get_uptime_s())
        path = directory / RecordingState.UNFINISHED / format_recording_name(run.run_id, started_at)
        self._wav = WavWriter(path, setup.rate_hz, setup.config.storage.reserve_mb)
        self._job = GuardedJob(setup.model, run.run_id) if setup.model else None
        self._analysis = RunAnalysis(self._job, setup.rate_hz) if self._job else None
        self._consumer = self._analysis or PcmHash()
        self._result: JobResult | None = None

    def append(self, samples: Float32Array) -> None:
        self._wav.write(to_pcm16(samples))
        self._analysis_thread.submit(partial(self._consumer.push, samples))

    def close(self, action: CloseRun, post: EventSink) -> None:
        """Post the `RunOutcome` once the job has finished and the file is synced. The two overlap."""
        self._analysis_thread.submit(partial(self._finish_job, action.problems))
        self._wav.close()
        self._analysis_thread.submit(lambda: post(self._create_outcome(action.duration_s)))

    def discard(self) -> None:
        self._wav.discard()

    def _finish_job(self, problems: list[Problem]) -> None:
        if self._analysis:
            self._result = self._analysis.finish(problems)

    def _create_outcome(self, duration_s: float) -> RunOutcome:
        consumer, profile = self._consumer, self._job.profile if self._job else None
        pcm_sha256 = consumer.hexdigest() if isinstance(consumer, PcmHash) else consumer.pcm_sha256
        return RunOutcome(
            self._run_id, self._wav.path.name, duration_s, self._result, pcm_sha256, self._wav.error, profile
        )
