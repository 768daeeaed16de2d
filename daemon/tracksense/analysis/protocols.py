"""The contract between a model (surfaces or locks) and its callers: the recorder and file analysis.

Samples are one-dimensional float32 arrays at `Model.rate_hz`, nominally in [-1, 1]. A float file can
exceed that range or contain NaN, and a job must report that as a problem and not raise.

Jobs and run detectors never store a whole recording, and the block sizes do not change their output.

Run detectors and the surfaces job do no I/O and read no clock, so their output depends only on the
samples, the model and the `problems` argument. A locks job with a camera is the exception: `push` and
`finish` read video frames and may block on them, and a live camera is synchronized by the monotonic clock.
Its result cannot be reproduced from the WAV file alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from tracksense.array_types import Float32Array
    from tracksense.messages.drift import Drift
    from tracksense.messages.problems import Problem
    from tracksense.messages.results import JobResult

DRIFT_RUN_COUNT = 20  # the length of the history that a `DriftDetector` receives


class Job(Protocol):
    """The analysis of one run: any number of calls to `push`, then one call to `finish`."""

    def push(self, samples: Float32Array) -> None:
        """Process the next samples of the run, shape (sample_count,)."""

    def finish(self, problems: Sequence[Problem] = ()) -> JobResult:
        """Return the result. `problems` are faults that only the caller can detect, such as a power cut."""


@dataclass(frozen=True)
class RunProfile:
    """The measurements of one run that drift detection needs. Both fields are indexed by surface."""

    level_db: list[list[float] | None]  # in each band; None for a surface that was not detected
    confidence: list[float]  # 0 for a surface that was not detected


@runtime_checkable
class ProfilingJob(Protocol):
    """A job that supports drift detection."""

    profile: RunProfile | None  # set by `finish`; None if the run says nothing about drift


type DriftDetector = Callable[[Sequence[RunProfile]], list[Drift]]  # the profiles of one model, oldest first


@dataclass(frozen=True)
class RunStartDetected:
    """A run started at index `start_sample` of the stream, in the past. `RunSamples` follow from there."""

    start_sample: int
    entry_sample: int  # where the car reached the first surface that was detected
    is_partial: bool  # that surface is not the track's first, so this may be the rest of a broken lap


@dataclass(frozen=True)
class RunSamples:
    """The next samples of the open run."""

    samples: Float32Array


@dataclass(frozen=True)
class SurfaceDetected:
    """The car is now on this surface."""

    surface: str


@dataclass(frozen=True)
class RunEndDetected:
    """The open run has ended."""


@dataclass(frozen=True)
class UnexplainedAudio:
    """A range outside any run that may have been a lap: unrecognized noise, another track, part of a lap."""

    start_sample: int
    end_sample: int


type DetectorEvent = RunStartDetected | RunSamples | SurfaceDetected | RunEndDetected | UnexplainedAudio


class RunDetector(Protocol):
    """Detects runs in an unbounded stream.

    Each run is one `RunStartDetected`, any number of `RunSamples` and `SurfaceDetected`, and one
    `RunEndDetected`. Runs do not overlap in the sequence of events. `UnexplainedAudio` may be
    late, but precedes the `RunStartDetected` of any later run.
    """

    @property
    def has_candidate(self) -> bool:
        """Whether a run may have started that is not yet reported. A new detector would miss its start."""

    def push(self, samples: Float32Array) -> list[DetectorEvent]:
        """Process the next samples of the stream, shape (sample_count,)."""

    def finish(self) -> list[DetectorEvent]:
        """End the stream: report the remaining `UnexplainedAudio`, and then end the open run, if any."""


class Model(Protocol):
    """A loaded model, which creates one job for each run."""

    @property
    def model_id(self) -> str:
        """A prefix of the SHA-256 of the model file."""

    @property
    def rate_hz(self) -> int:
        """The sample rate that its jobs and run detectors require."""

    def create_job(self) -> Job:
        """Return a job for a new run."""

    def create_run_detector(self) -> RunDetector | None:
        """Return a detector for a new stream, or None if this model cannot detect runs."""
