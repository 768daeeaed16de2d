from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from tracksense.analysis.protocols import (
    RunEndDetected,
    RunSamples,
    RunStartDetected,
    SurfaceDetected,
    UnexplainedAudio,
)
from tracksense.config import RecorderSettings
from tracksense.messages.commands import Command
from tracksense.messages.problems import ProblemCode
from tracksense.recorder.run_actions import (
    AppendSamples,
    CloseRun,
    DropPendingVin,
    OpenRun,
    ReplyToCommand,
    SetRunVin,
)
from tracksense.recorder.run_events import (
    AudioReceived,
    CommandRequest,
    DetectorFailed,
    InvalidSamples,
    StreamEnded,
    StreamStarted,
    UnusableAudio,
)
from tracksense.recorder.run_state import RunStateMachine, State, get_trigger

RATE_HZ = 1  # so that sample indices are seconds
STREAM_STARTED = StreamStarted("microphone", RATE_HZ, 0, RecorderSettings(), detects_runs=True)
LAP_STARTED = RunStartDetected(0, 0, is_partial=False)


def create_request(action, **fields):
    return CommandRequest(Command(action=action, **fields))


class StateMachineHarness:
    def __init__(self, *events):
        self.machine = RunStateMachine(map("run-{}".format, count(1)).__next__)
        self.actions, self.time_s = [], 0
        self.process(*events)

    def process(self, *events):
        actions = [action for event in events for action in self.machine.process_event(event)]
        self.actions += actions
        return actions

    def advance_to(self, time_s):
        self.process(AudioReceived(np.arange(self.time_s, time_s), time_s))
        self.time_s = time_s

    def get_actions(self, action_type):
        return [action for action in self.actions if isinstance(action, action_type)]


EVENTS_TO_STATE = {
    State.NO_STREAM: [],
    State.IDLE: [STREAM_STARTED],
    State.COMMANDED_RUN: [STREAM_STARTED, create_request("start")],
    State.DETECTED_RUN: [STREAM_STARTED, LAP_STARTED],
}
# For each event, a cell per state: the actions, then "> STATE" if the state changes.
NO_MICROPHONE, NO_RUN, ALREADY_OPEN = "there is no microphone", "no run is open", "a run is already open"
EXPECTED_TRANSITIONS = [
    (STREAM_STARTED, ["> IDLE", "", "", ""]),
    (StreamEnded(None), ["", "> NO_STREAM", "CloseRun > NO_STREAM", "CloseRun > NO_STREAM"]),
    (AudioReceived(np.zeros(1), 1), ["", "", "AppendSamples", ""]),
    (InvalidSamples(ProblemCode.DROPPED_AUDIO, 0, 1), ["", "", "", ""]),
    (UnusableAudio(1), ["", "", "", ""]),
    (create_request("start"), [NO_MICROPHONE, "OpenRun done > COMMANDED_RUN", ALREADY_OPEN, ALREADY_OPEN]),
    (create_request("stop"), [NO_MICROPHONE, NO_RUN, *["CloseRun done > IDLE"] * 2]),
    (create_request("cancel"), [NO_MICROPHONE, NO_RUN, *["DiscardRun done > IDLE"] * 2]),
    (create_request("vehicle", vin="A"), [NO_MICROPHONE, *["SetPendingVin done"] * 3]),
    (create_request("vehicle", vin="A", run_id="run-1"), [NO_MICROPHONE, NO_RUN, *["SetRunVin done"] * 2]),
    (LAP_STARTED, ["", "OpenRun > DETECTED_RUN", "", ""]),
    (RunSamples(np.zeros(1)), ["", "", "", "AppendSamples"]),
    (SurfaceDetected("cobbles"), ["", "", "SetSurface", "SetSurface"]),
    (RunEndDetected(), ["", "", "", "CloseRun > IDLE"]),
    (UnexplainedAudio(0, 1), ["", "", "", ""]),
    (DetectorFailed(), ["", "", "", "CloseRun > IDLE"]),
]


def describe_action(action):
    if isinstance(action, ReplyToCommand):
        return action.rejection_reason or "done"
    return type(action).__name__


def test_expected_transitions_cover_the_table():
    assert [get_trigger(event) for event, _ in EXPECTED_TRANSITIONS] == list(RunStateMachine.TRANSITIONS)
    assert {len(row) for row in RunStateMachine.TRANSITIONS.values()} == {len(State)}


@pytest.mark.parametrize("state", State, ids=lambda state: state.name)
@pytest.mark.parametrize(("event", "row"), EXPECTED_TRANSITIONS)
def test_transition(event, row, state):
    harness = StateMachineHarness(*EVENTS_TO_STATE[state])
    assert harness.machine.state == state
    parts = list(map(describe_action, harness.process(event)))
    if harness.machine.state != state:
        parts.append(f"> {harness.machine.state.name}")
    assert " ".join(parts) == row[state]


@pytest.mark.parametrize(
    "fields", [{"action": "stop"}, {"action": "cancel"}, {"action": "vehicle", "vin": "A"}]
)
def test_command_for_another_run_is_rejected(fields):
    harness = StateMachineHarness(*EVENTS_TO_STATE[State.COMMANDED_RUN])
    request = create_request(**fields, run_id="another")
    assert harness.process(request) == [ReplyToCommand(request, "run-1", "another run is open")]


def test_adjacent_invalid_ranges_merge_and_are_clipped_to_the_run():
    harness = StateMachineHarness(STREAM_STARTED)
    harness.process(*(InvalidSamples(ProblemCode.DROPPED_AUDIO, start, start + 2) for start in (0, 4, 6)))
    harness.advance_to(5)
    harness.process(create_request("start"))
    harness.advance_to(20)
    harness.process(StreamEnded(ProblemCode.MICROPHONE_LOST))
    (action,) = harness.get_actions(CloseRun)
    assert [(problem.code, problem.start_s, problem.end_s) for problem in action.problems] == [
        ("dropped_audio", 0, 3),
        ("microphone_lost", 15, None),
    ]


@pytest.mark.parametrize(("end_s", "expected"), [(9, []), (10, ["low_level"])])
def test_low_level_is_a_problem_only_if_it_lasts_to_the_end(end_s, expected):
    harness = StateMachineHarness(
        *EVENTS_TO_STATE[State.COMMANDED_RUN], InvalidSamples(ProblemCode.LOW_LEVEL, 0, end_s)
    )
    harness.advance_to(10)
    action, _ = harness.process(create_request("stop"))
    assert [problem.code for problem in action.problems] == expected


def get_drop_reasons(harness):
    return [action.reason for action in harness.get_actions(DropPendingVin)]


@pytest.mark.parametrize(
    "state", [State.IDLE, State.COMMANDED_RUN, State.DETECTED_RUN], ids=lambda state: state.name
)
@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([UnexplainedAudio(0, 101)], ["unexplained_audio"]),
        ([UnexplainedAudio(0, 100)], []),
        ([DetectorFailed()], ["unexplained_audio"]),
        ([UnusableAudio(3), UnusableAudio(2)], ["microphone_fault"]),
        ([UnusableAudio(4)], []),
        ([StreamEnded(ProblemCode.MICROPHONE_LOST)], ["microphone_fault"]),
        ([StreamEnded(ProblemCode.INTERRUPTED), replace(STREAM_STARTED, uptime_s=105)], ["microphone_fault"]),
        ([StreamEnded(ProblemCode.INTERRUPTED), replace(STREAM_STARTED, uptime_s=101)], []),
        ([AudioReceived(np.zeros(1), 700)], ["expired"]),
        ([AudioReceived(np.zeros(1), 699)], []),
        ([create_request("vehicle", vin="B")], ["replaced"]),
        ([create_request("vehicle", vin="A")], []),
    ],
)
def test_vin_that_arrived_at_100_s_is_dropped_in_any_state(state, events, expected):
    harness = StateMachineHarness(*EVENTS_TO_STATE[state])
    harness.advance_to(100)
    harness.process(create_request("vehicle", vin="A"), *events)
    assert get_drop_reasons(harness) == expected


@pytest.mark.parametrize(("entry_s", "expected"), [(90, []), (110, ["ambiguous"])])
def test_lap_within_a_commanded_run_drops_a_vin_that_preceded_it(entry_s, expected):
    harness = StateMachineHarness(*EVENTS_TO_STATE[State.COMMANDED_RUN])
    harness.advance_to(100)
    harness.process(
        create_request("vehicle", vin="A"), RunStartDetected(entry_s - 8, entry_s, is_partial=False)
    )
    assert get_drop_reasons(harness) == expected


def test_microphone_fault_drops_no_vin_when_every_run_is_commanded():
    harness = StateMachineHarness(replace(STREAM_STARTED, detects_runs=False))
    harness.process(create_request("vehicle", vin="A"), UnusableAudio(100), create_request("start"))
    assert harness.get_actions(OpenRun)[0].vin == "A"


@pytest.mark.parametrize(
    ("arrival_s", "lap", "expected"),
    [
        (50, RunStartDetected(92, 100, is_partial=False), ("A", 42)),
        (99, RunStartDetected(92, 100, is_partial=False), ("A", -7)),
        (104, RunStartDetected(99, 100, is_partial=False), (None, None)),  # a short pre-roll changes nothing
        (50, RunStartDetected(92, 100, is_partial=True), (None, None)),
    ],
)
def test_detected_run_gets_vin_and_age(arrival_s, lap, expected):
    harness = StateMachineHarness(STREAM_STARTED)
    harness.advance_to(arrival_s)
    harness.process(create_request("vehicle", vin="A"))
    harness.advance_to(125)
    run = harness.process(lap)[-1]
    assert (run.vin, run.vin_age_s) == expected


def test_vin_age_spans_a_reload_that_changes_the_rate():
    harness = StateMachineHarness(STREAM_STARTED, create_request("vehicle", vin="A"))
    harness.advance_to(10)
    harness.process(StreamEnded(ProblemCode.INTERRUPTED), replace(STREAM_STARTED, rate_hz=10, uptime_s=11))
    harness.process(AudioReceived(np.zeros(40), 15), create_request("start"))
    assert harness.get_actions(OpenRun)[0].vin_age_s == 15


def test_pending_vin_that_is_given_to_the_open_run_does_not_go_to_the_next():
    harness = StateMachineHarness(*EVENTS_TO_STATE[State.COMMANDED_RUN])
    harness.advance_to(3)
    harness.process(create_request("vehicle", vin="A"), create_request("vehicle", vin="A", run_id="run-1"))
    harness.process(create_request("stop"), create_request("start"))
    assert harness.get_actions(SetRunVin) == [SetRunVin("A", -3)]
    assert (harness.get_actions(OpenRun)[1].vin, get_drop_reasons(harness)) == (None, [])


def detect_lap(commands):
    """Run a lap that enters at 9 s and is detected at 25 s, with `commands` at the given seconds."""
    harness = StateMachineHarness(STREAM_STARTED)
    for time_s, request in commands.items():
        harness.advance_to(time_s)
        harness.process(request)
    harness.advance_to(25)
    harness.process(RunStartDetected(1, 9, is_partial=False), RunSamples(np.arange(1, 25)), RunEndDetected())
    return harness


@pytest.mark.parametrize(
    ("vins", "expected"),
    [
        ({0: "A"}, "A"),
        ({5: "A"}, "A"),
        ({20: "B"}, None),
        ({0: "A", 20: "B"}, None),
        ({0: "A", 20: "A"}, "A"),
    ],
)
def test_vin_that_arrived_after_the_entry_is_dropped(vins, expected):
    harness = detect_lap({time_s: create_request("vehicle", vin=vin) for time_s, vin in vins.items()})
    harness.process(create_request("start"))
    assert [run.vin for run in harness.get_actions(OpenRun)] == [expected, None]


def test_lap_detected_after_its_commanded_run_does_not_take_the_next_vin():
    harness = detect_lap(
        {0: create_request("start"), 5: create_request("vehicle", vin="NEXT"), 20: create_request("stop")}
    )
    assert [run.vin for run in harness.get_actions(OpenRun)] == [None, None]
    assert len(harness.get_actions(DropPendingVin)) == 1


def test_lap_canceled_before_its_detection_opens_no_run():
    harness = detect_lap({0: create_request("start"), 20: create_request("cancel")})
    assert (len(harness.get_actions(OpenRun)), harness.get_actions(CloseRun)) == (1, [])


def test_canceled_audio_is_not_part_of_the_next_pre_roll():
    harness = detect_lap({0: create_request("start"), 3: create_request("cancel")})
    assert harness.get_actions(OpenRun)[-1].start_uptime_s == 3
    assert list(harness.get_actions(AppendSamples)[-1].samples) == list(range(3, 25))
