"""The run state machine: events in, actions out. It does no I/O and reads no clock.

Invariants:

- At most one run is open, and its samples are a contiguous range of the stream.
- Each command gets exactly one `ReplyToCommand`, after the actions that it caused.
- A VIN is assigned here and nowhere else. A pending VIN goes to exactly one run, or is dropped.
- A run gets the pending VIN only if nothing since its arrival could have been that car's lap.

The run detector receives all audio and is never reset, so a lap that a command stopped or canceled
does not open a second run. The detector reports a lap long after it began, so commands that arrived
in between are compared with it by their position in the stream.
"""

import enum
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from tracksense.analysis.protocols import (
    RunEndDetected,
    RunSamples,
    RunStartDetected,
    SurfaceDetected,
    UnexplainedAudio,
)
from tracksense.array_types import Float32Array
from tracksense.messages.missed import MissedReason
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.recorder.problems import create_problem
from tracksense.recorder.run_actions import (
    AppendSamples,
    CloseRun,
    DiscardRun,
    DropPendingVin,
    OpenRun,
    ReplyToCommand,
    RunAction,
    SetPendingVin,
    SetRunVin,
    SetSurface,
)
from tracksense.recorder.run_events import (
    AudioReceived,
    CommandRequest,
    DetectorFailed,
    InvalidSamples,
    RunEvent,
    StreamEnded,
    StreamStarted,
    UnusableAudio,
)

MAX_INVALID_RANGES = 32
ENTRY_TOLERANCE_S = 2.0  # a command this soon after the track's entry counts as sent before it
MAX_UNUSABLE_S = 5.0  # in total since a VIN arrived; with less, the detector still reports part of a lap


class State(enum.IntEnum):
    """The values index the columns of `RunStateMachine.TRANSITIONS`."""

    NO_STREAM = 0
    IDLE = 1
    COMMANDED_RUN = 2  # opened by `start`; it takes every sample of the stream
    DETECTED_RUN = 3  # opened by the run detector, which supplies its samples


@dataclass
class _Stream:
    properties: StreamStarted
    uptime_s: float  # at `sample_count`
    sample_count: int = 0
    last_run_end_sample: int = 0
    last_cancel_sample: int = 0
    invalid_ranges: deque[InvalidSamples] = field(default_factory=lambda: deque(maxlen=MAX_INVALID_RANGES))

    def to_seconds(self, sample_count: int) -> float:
        return round(sample_count / self.properties.rate_hz, 3)

    def to_samples(self, duration_s: float) -> int:
        return round(duration_s * self.properties.rate_hz)


@dataclass
class _Run:
    run_id: str
    start_sample: int
    vin: str | None
    sample_count: int = 0
    skip_count: int = 0  # of the detector's samples that belong to a canceled run


@dataclass
class _PendingVin:
    vin: str
    arrival_sample: int
    expiry_uptime_s: float = 0.0
    unusable_s: float = 0.0


class RunStateMachine:
    """Divides audio streams into runs. It outlives a stream, so that a pending VIN survives a reload."""

    _stream: _Stream  # valid unless the state is NO_STREAM
    _run: _Run  # valid while `has_open_run`

    def __init__(self, create_run_id: Callable[[], str] = lambda: str(uuid.uuid4())) -> None:
        self.state = State.NO_STREAM
        self._create_run_id = create_run_id
        self._pending_vin: _PendingVin | None = None
        self._actions: list[RunAction] = []

    @property
    def has_open_run(self) -> bool:
        return self.state in (State.COMMANDED_RUN, State.DETECTED_RUN)

    def process_event(self, event: RunEvent) -> list[RunAction]:
        if handler := self.TRANSITIONS[get_trigger(event)][self.state]:
            handler(self, event)
        actions, self._actions = self._actions, []
        return actions

    # The stream

    def _start_stream(self, event: StreamStarted) -> None:
        stream = _Stream(event, event.uptime_s)
        if pending := self._pending_vin:  # it arrived in the previous stream
            gap_s = event.uptime_s - self._stream.uptime_s
            age_s = gap_s + self._stream.to_seconds(self._stream.sample_count - pending.arrival_sample)
            pending.arrival_sample = -stream.to_samples(age_s)
            pending.unusable_s += gap_s
        self.state, self._stream = State.IDLE, stream
        self._add_unusable(UnusableAudio(0))

    def _end_stream(self, event: StreamEnded) -> None:
        if self.has_open_run:
            self._close_run(event.code)
        if event.code == ProblemCode.MICROPHONE_LOST:
            self._drop_pending_vin(MissedReason.MICROPHONE_FAULT)
        self.state = State.NO_STREAM

    def _advance(self, event: AudioReceived) -> None:
        self._stream.sample_count += len(event.samples)
        self._stream.uptime_s = event.end_uptime_s
        if self._pending_vin and event.end_uptime_s >= self._pending_vin.expiry_uptime_s:
            self._drop_pending_vin(MissedReason.EXPIRED)

    def _record(self, event: AudioReceived) -> None:
        self._advance(event)
        self._append_samples(event.samples)

    def _mark_invalid(self, event: InvalidSamples) -> None:
        ranges = self._stream.invalid_ranges
        for index, invalid in enumerate(ranges):
            if (invalid.code, invalid.end_sample) == (event.code, event.start_sample):
                ranges[index] = replace(invalid, end_sample=event.end_sample)
                return
        ranges.append(event)

    def _add_unusable(self, event: UnusableAudio) -> None:
        """Without a run detector a fault hides no lap, because each lap is announced by `start`."""
        properties = self._stream.properties
        if self._pending_vin and properties.detects_runs:
            self._pending_vin.unusable_s += event.sample_count / properties.rate_hz
            if self._pending_vin.unusable_s >= MAX_UNUSABLE_S:
                self._drop_pending_vin(MissedReason.MICROPHONE_FAULT)

    # Commands

    def _start_run(self, request: CommandRequest) -> None:
        if request.command.vin:
            self._accept_vin(request.command.vin)
        self._open_run(State.COMMANDED_RUN, self._stream.sample_count)
        self._reply(request)

    def _stop_run(self, request: CommandRequest) -> None:
        if self._check_run_id(request):
            self._close_run()
            self._actions.append(ReplyToCommand(request, self._run.run_id))

    def _cancel_run(self, request: CommandRequest) -> None:
        if self._check_run_id(request):
            self.state = State.IDLE
            self._stream.last_cancel_sample = self._stream.last_run_end_sample = self._stream.sample_count
            self._actions += [DiscardRun(), ReplyToCommand(request, self._run.run_id)]

    def _queue_vin(self, request: CommandRequest) -> None:
        pending = self._accept_vin(str(request.command.vin))
        self._actions += [SetPendingVin(pending.vin), ReplyToCommand(request)]

    def _set_run_vin(self, request: CommandRequest) -> None:
        if not self._check_run_id(request):
            return
        vin, arrival_sample = str(request.command.vin), self._stream.sample_count
        if vin != self._run.vin:
            if self._pending_vin and self._pending_vin.vin == vin:  # it must not go to the next run as well
                arrival_sample, self._pending_vin = self._pending_vin.arrival_sample, None
            self._run.vin = vin
            self._actions.append(
                SetRunVin(vin, self._stream.to_seconds(self._run.start_sample - arrival_sample))
            )
        self._reply(request)

    def _reject_no_stream(self, request: CommandRequest) -> None:
        self._reply(request, "there is no microphone")

    def _reject_no_run(self, request: CommandRequest) -> None:
        self._reply(request, "no run is open")

    def _reject_start(self, request: CommandRequest) -> None:
        self._reply(request, "a run is already open")

    def _check_run_id(self, request: CommandRequest) -> bool:
        """Return whether a command applies to the open run, and reject it otherwise."""
        applies = request.command.run_id in (None, self._run.run_id)
        if not applies:
            self._reply(request, "another run is open")
        return applies

    def _reply(self, request: CommandRequest, rejection_reason: str | None = None) -> None:
        run_id = self._run.run_id if self.has_open_run else None
        self._actions.append(ReplyToCommand(request, run_id, rejection_reason))

    # The run detector

    def _start_lap(self, event: RunStartDetected) -> None:
        stream = self._stream
        entry_sample = event.entry_sample + stream.to_samples(ENTRY_TOLERANCE_S)
        # The VIN may be the next car's if it arrived during the lap, or if the lap already had a run.
        if pending := self._pending_vin:
            is_late = max(pending.arrival_sample, stream.last_run_end_sample) > entry_sample
            if is_late or event.is_partial:
                self._drop_pending_vin(MissedReason.AMBIGUOUS)
        if stream.last_cancel_sample > entry_sample:
            return  # this lap was canceled before it was detected
        start_sample = max(event.start_sample, stream.last_cancel_sample)
        self._open_run(State.DETECTED_RUN, start_sample)
        self._run.skip_count = start_sample - event.start_sample

    def _check_entry(self, event: RunStartDetected) -> None:
        """A lap within a commanded run gets no run of its own, and may be that of the pending VIN's car."""
        entry_sample = event.entry_sample + self._stream.to_samples(ENTRY_TOLERANCE_S)
        if self._pending_vin and self._pending_vin.arrival_sample <= entry_sample:
            self._drop_pending_vin(MissedReason.AMBIGUOUS)

    def _check_overlap(self, event: UnexplainedAudio) -> None:
        if self._pending_vin and event.end_sample > self._pending_vin.arrival_sample:
            self._drop_pending_vin(MissedReason.UNEXPLAINED_AUDIO)

    def _abort_lap(self, _: DetectorFailed) -> None:
        if self.state == State.DETECTED_RUN:
            self._close_run(ProblemCode.INTERRUPTED)
        self._drop_pending_vin(MissedReason.UNEXPLAINED_AUDIO)

    def _record_lap(self, event: RunSamples) -> None:
        skip_count = min(self._run.skip_count, len(event.samples))
        self._run.skip_count -= skip_count
        self._append_samples(event.samples[skip_count:])

    def _set_surface(self, event: SurfaceDetected) -> None:
        self._actions.append(SetSurface(event.surface))

    def _end_lap(self, _: RunEndDetected) -> None:
        self._close_run()

    # Shared steps

    def _accept_vin(self, vin: str) -> _PendingVin:
        """Make `vin` pending. If it already is, it keeps its arrival and only expires later."""
        if self._pending_vin and self._pending_vin.vin != vin:
            self._drop_pending_vin(MissedReason.REPLACED)
        stream = self._stream
        self._pending_vin = pending = self._pending_vin or _PendingVin(vin, stream.sample_count)
        pending.expiry_uptime_s = stream.uptime_s + stream.properties.settings.vin_expiry_s
        return pending

    def _open_run(self, state: State, start_sample: int) -> None:
        stream, pending, self._pending_vin = self._stream, self._pending_vin, None
        vin = pending.vin if pending else None
        vin_age_s = stream.to_seconds(start_sample - pending.arrival_sample) if pending else None
        self.state, self._run = state, _Run(self._create_run_id(), start_sample, vin)
        start_uptime_s = None
        if stream.properties.source == "microphone":
            start_uptime_s = (
                stream.uptime_s - (stream.sample_count - start_sample) / stream.properties.rate_hz
            )
        self._actions.append(
            OpenRun(self._run.run_id, stream.properties.source, start_uptime_s, vin, vin_age_s)
        )

    def _append_samples(self, samples: Float32Array) -> None:
        capacity = (
            self._stream.to_samples(self._stream.properties.settings.max_run_s) - self._run.sample_count
        )
        self._run.sample_count += min(len(samples), capacity)
        self._actions.append(AppendSamples(samples[:capacity]))
        if len(samples) > capacity:
            self._close_run(ProblemCode.TOO_LONG)

    def _close_run(self, code: ProblemCode | None = None) -> None:
        stream, run = self._stream, self._run
        self.state, stream.last_run_end_sample = State.IDLE, run.start_sample + run.sample_count
        duration_s = stream.to_seconds(run.sample_count)
        problems: list[Problem] = []
        for invalid in stream.invalid_ranges:
            start = max(invalid.start_sample - run.start_sample, 0)
            end = min(invalid.end_sample - run.start_sample, run.sample_count)
            # A normal level later in the run proves that the cabin was only quiet.
            if start < end and (invalid.code != ProblemCode.LOW_LEVEL or end == run.sample_count):
                problems.append(
                    create_problem(invalid.code, stream.to_seconds(start), stream.to_seconds(end))
                )
        if code:
            problems.append(create_problem(code, duration_s))
        self._actions.append(CloseRun(duration_s, problems))

    def _drop_pending_vin(self, reason: MissedReason) -> None:
        if self._pending_vin:
            self._pending_vin = None
            self._actions.append(DropPendingVin(reason))

    # The handler of each trigger in each state. None ignores the event.
    # fmt: off
    TRANSITIONS: ClassVar[dict[type | str, tuple[Callable[[RunStateMachine, Any], None] | None, ...]]] = {
        #                  NO_STREAM          IDLE            COMMANDED_RUN   DETECTED_RUN
        StreamStarted:    (_start_stream,     None,           None,           None),
        StreamEnded:      (_end_stream,       _end_stream,    _end_stream,    _end_stream),
        AudioReceived:    (None,              _advance,       _record,        _advance),
        InvalidSamples:   (None,              _mark_invalid,  _mark_invalid,  _mark_invalid),
        UnusableAudio:    (None,              _add_unusable,  _add_unusable,  _add_unusable),
        "start":          (_reject_no_stream, _start_run,     _reject_start,  _reject_start),
        "stop":           (_reject_no_stream, _reject_no_run, _stop_run,      _stop_run),
        "cancel":         (_reject_no_stream, _reject_no_run, _cancel_run,    _cancel_run),
        "vehicle":        (_reject_no_stream, _queue_vin,     _queue_vin,     _queue_vin),
        "vehicle+run_id": (_reject_no_stream, _reject_no_run, _set_run_vin,   _set_run_vin),
        RunStartDetected: (None,              _start_lap,     _check_entry,   None),
        RunSamples:       (None,              None,           None,           _record_lap),
        SurfaceDetected:  (None,              None,           _set_surface,   _set_surface),
        RunEndDetected:   (None,              None,           None,           _end_lap),
        UnexplainedAudio: (None,              _check_overlap, _check_overlap, _check_overlap),
        DetectorFailed:   (None,              _abort_lap,     _abort_lap,     _abort_lap),
    }
    # fmt: on


def get_trigger(event: RunEvent) -> type | str:
    """Return the event's row in `RunStateMachine.TRANSITIONS`."""
    if not isinstance(event, CommandRequest):
        return type(event)
    command = event.command
    return "vehicle+run_id" if command.action == "vehicle" and command.run_id else command.action
