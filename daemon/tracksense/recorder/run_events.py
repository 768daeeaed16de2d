"""Inputs of the run state machine. Sample indices count from the start of the stream."""

from dataclasses import dataclass

from tracksense.analysis.protocols import DetectorEvent
from tracksense.array_types import Float32Array
from tracksense.config import RecorderSettings
from tracksense.messages.commands import Command
from tracksense.messages.problems import ProblemCode
from tracksense.messages.results import Source


@dataclass(frozen=True)
class StreamStarted:
    """A file or a microphone was opened."""

    source: Source
    rate_hz: int
    uptime_s: float
    settings: RecorderSettings
    detects_runs: bool


@dataclass(frozen=True)
class StreamEnded:
    """The stream ended, or could not be opened. An open run gets the problem `code`, if there is one."""

    code: ProblemCode | None


@dataclass(frozen=True)
class AudioReceived:
    samples: Float32Array
    end_uptime_s: float


@dataclass(frozen=True)
class InvalidSamples:
    """A range of samples that is a problem for a run. It precedes their `AudioReceived`."""

    code: ProblemCode
    start_sample: int
    end_sample: int


@dataclass(frozen=True)
class UnusableAudio:
    """The last `sample_count` samples are silent, clipped or faulty, so a lap in them could be missed."""

    sample_count: int


@dataclass(frozen=True)
class DetectorFailed:
    """The run detector raised an exception, and was replaced by one that knows nothing of earlier audio."""


@dataclass(frozen=True)
class CommandRequest:
    """Any command but `resend`. One from a GPIO pin or a signal needs no reply."""

    command: Command
    needs_reply: bool = False


type RunEvent = (
    StreamStarted
    | StreamEnded
    | AudioReceived
    | InvalidSamples
    | UnusableAudio
    | CommandRequest
    | DetectorEvent
    | DetectorFailed
)
