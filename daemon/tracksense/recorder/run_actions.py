"""Outputs of the run state machine. The capture thread and the service execute them in order."""

from dataclasses import dataclass

from tracksense.array_types import Float32Array
from tracksense.messages.missed import MissedReason
from tracksense.messages.problems import Problem
from tracksense.messages.results import Source
from tracksense.recorder.run_events import CommandRequest


@dataclass(frozen=True)
class OpenRun:
    """Open a run. No VIN is pending afterward."""

    run_id: str
    source: Source
    start_uptime_s: float | None  # of the first sample; None for a file
    vin: str | None
    vin_age_s: float | None


@dataclass(frozen=True)
class AppendSamples:
    samples: Float32Array


@dataclass(frozen=True)
class SetSurface:
    surface: str


@dataclass(frozen=True)
class CloseRun:
    duration_s: float
    problems: list[Problem]


@dataclass(frozen=True)
class DiscardRun:
    """Delete the open run and its audio."""


@dataclass(frozen=True)
class SetPendingVin:
    vin: str


@dataclass(frozen=True)
class DropPendingVin:
    """No run will get the pending VIN."""

    reason: MissedReason


@dataclass(frozen=True)
class SetRunVin:
    """Give the open run a different VIN. If that VIN is pending, it no longer is."""

    vin: str
    vin_age_s: float


@dataclass(frozen=True)
class ReplyToCommand:
    request: CommandRequest
    run_id: str | None = None
    rejection_reason: str | None = None


type RunAction = (
    OpenRun
    | AppendSamples
    | SetSurface
    | CloseRun
    | DiscardRun
    | SetPendingVin
    | DropPendingVin
    | SetRunVin
    | ReplyToCommand
)
