"""A seeded property test: the state machine, the storage and recovery on a simulated day at the track.

One step and one sample are a second. The simulation knows which car drives each lap.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from support.fake_model import FakeModel
from tracksense.analysis.protocols import RunEndDetected, RunStartDetected, UnexplainedAudio
from tracksense.config import Config
from tracksense.messages.commands import Command
from tracksense.messages.problems import ProblemCode
from tracksense.model_loader import build_setup
from tracksense.recorder.recovery import recover_runs
from tracksense.recorder.run_actions import AppendSamples, CloseRun, DiscardRun, OpenRun, ReplyToCommand
from tracksense.recorder.run_events import (
    AudioReceived,
    CommandRequest,
    DetectorFailed,
    StreamEnded,
    StreamStarted,
    UnusableAudio,
)
from tracksense.recorder.run_persistence import persist_action
from tracksense.recorder.run_state import RunStateMachine
from tracksense.storage.recordings import format_recording_name
from tracksense.storage.run_repository import RunOutcome, RunRepository

SETUP = build_setup(Config(), FakeModel())
LAP_S, DETECTION_DELAY_S = 60, 20
CAR_COUNT = 12


class ProcessKilled(Exception):
    pass


@dataclass
class Lap:
    entry_s: int
    end_s: int
    kind: str  # clean, remainder, drowned or muted


class Simulation:
    def __init__(self, directory, seed, fault_rate):
        self.directory, self.rng, self.fault_rate = directory, random.Random(seed), fault_rate
        self.time_s, self.car, self.lap = 0, None, None
        self.accepted_vins, self.run_cars = set(), {}
        self.repository = None
        self.restart(0)

    # The recorder

    def restart(self, downtime_s):
        if self.repository:
            self.repository.outbox.close()
        self.machine, self.repository = RunStateMachine(), RunRepository(self.directory, "rec-1")
        recover_runs(self.repository, SETUP, None, lambda: None)
        self.stream_start_s = self.detector_start_s = self.time_s + downtime_s + 1
        self.is_lap_detected = False

    def process(self, *events):
        try:
            for event in events:
                for action in self.machine.process_event(event):
                    self.execute(action)
        except ProcessKilled:
            self.restart(self.rng.randint(0, 40))

    def execute(self, action):
        if isinstance(action, OpenRun):
            self.run_id, self.run_cars[action.run_id] = action.run_id, self.car
            self.recording = (
                self.directory / "unfinished" / format_recording_name(action.run_id, "2027-01-01T00:00:00")
            )
            if not self.is_faulty(0.1):  # otherwise the disk is full
                self.recording.touch()
        elif isinstance(action, DiscardRun):
            self.recording.unlink(missing_ok=True)
        if not isinstance(action, AppendSamples) and self.is_faulty(0.02):
            raise ProcessKilled
        persist_action(action, self.repository)
        if isinstance(action, CloseRun):
            if self.is_faulty(0.05):
                raise ProcessKilled
            result = SETUP.model.create_job().finish(action.problems)
            self.repository.close_run(RunOutcome(self.run_id, self.recording.name, 0, result), SETUP.config)
        elif isinstance(action, ReplyToCommand) and not action.rejection_reason:
            self.accepted_vins |= {action.request.command.vin} - {None}

    def send(self, action, **fields):
        self.process(CommandRequest(Command(action=action, **fields)))

    def interrupt_stream(self, code, duration_s):
        self.process(*self.flush_detector(), StreamEnded(code))
        self.stream_start_s = self.detector_start_s = max(self.time_s + duration_s, self.stream_start_s)
        self.is_lap_detected = False

    # The run detector

    def flush_detector(self):
        if self.lap and self.lap.kind != "muted" and not self.is_lap_detected:
            return [
                UnexplainedAudio(self.lap.entry_s - self.stream_start_s, self.time_s - self.stream_start_s)
            ]
        return []

    def detect(self, lap):
        entry_s = max(lap.entry_s, self.detector_start_s)
        if lap.kind == "muted":
            self.process(UnusableAudio(1))
        elif self.time_s == lap.end_s:
            events, self.is_lap_detected = self.flush_detector() or [RunEndDetected()], False
            self.process(*events)
        elif lap.kind != "drowned" and self.time_s == entry_s + DETECTION_DELAY_S:
            entry_sample, self.is_lap_detected = entry_s - self.stream_start_s, True
            is_partial = lap.kind == "remainder" or entry_s > lap.entry_s
            self.process(
                RunStartDetected(max(entry_sample - self.rng.randint(0, 8), 0), entry_sample, is_partial)
            )

    # The world

    def is_faulty(self, probability):
        return self.rng.random() < probability * self.fault_rate

    def wait(self, duration_s):
        for _ in range(duration_s):
            self.time_s += 1
            if self.time_s == self.stream_start_s:
                self.process(StreamStarted("microphone", 1, self.time_s, SETUP.config.recorder, True))
            elif self.time_s > self.stream_start_s:
                self.process(AudioReceived(np.zeros(1), self.time_s))
                if self.lap:
                    self.detect(self.lap)
                if self.is_faulty(0.003):
                    self.inject_fault()

    def inject_fault(self):
        match self.rng.choice(["kill", "unplug", "reload", "detector", "stop", "cancel"]):
            case "kill":
                self.restart(self.rng.randint(0, 100))
            case "unplug":
                self.interrupt_stream(ProblemCode.MICROPHONE_LOST, self.rng.randint(3, 100))
            case "reload" if not self.machine.has_open_run:
                self.interrupt_stream(ProblemCode.INTERRUPTED, self.rng.choice([1, 100]))
            case "detector":
                self.detector_start_s, self.is_lap_detected = self.time_s, False
                self.process(DetectorFailed())
            case "stop" | "cancel" as action:
                self.send(action)

    def drive(self, kind, duration_s, vin=None, vin_delay_s=0):
        self.lap = Lap(self.time_s, self.time_s + duration_s, kind)
        self.wait(vin_delay_s)
        if vin:
            self.send("vehicle", vin=vin)
        self.wait(duration_s - vin_delay_s)
        self.lap = None

    def run(self):
        """Drive the cars, and return all results and notices."""
        rng, next_timing = self.rng, "before"
        self.wait(2)
        for index in range(CAR_COUNT):
            self.car, timing = f"CAR{index}", next_timing
            next_timing = rng.choice(["never", "never", "late", "early"]) if self.is_faulty(0.6) else "before"
            is_commanded = timing != "late" and self.is_faulty(0.2)
            if timing == "before":
                self.send("vehicle", vin=self.car)
            self.wait(700 if self.is_faulty(0.03) else rng.randint(3, 60))
            if is_commanded:
                self.send("start")
            kind = rng.choice(["drowned", "muted", "broken"]) if self.is_faulty(0.5) else "clean"
            vin, vin_delay_s = None, 0
            if timing == "late" and not self.machine.has_open_run:
                vin, vin_delay_s = self.car, rng.randint(4, DETECTION_DELAY_S - 1)
            elif next_timing == "early":
                vin, vin_delay_s = f"CAR{index + 1}", rng.randint(4, LAP_S - 1)
            self.drive("clean" if kind == "broken" else kind, LAP_S, vin, vin_delay_s)
            if kind == "broken":
                self.wait(300)
                self.drive("remainder", rng.randint(10, LAP_S))
            if is_commanded and not self.is_faulty(0.2):
                self.send("stop")
        self.restart(0)

        messages, outbox = [], self.repository.outbox
        while entry := outbox.get_next_entry():
            messages.append(json.loads(entry.payload))
            outbox.mark_delivered(entry)
        outbox.close()
        return messages


@pytest.mark.parametrize("seed", range(40))
def test_each_accepted_vin_is_in_exactly_one_message_and_never_on_another_car(tmp_path, seed):
    simulation = Simulation(tmp_path, seed, fault_rate=1)
    messages = simulation.run()
    counts = Counter(message["vin"] for message in messages if message["vin"])
    assert simulation.accepted_vins <= set(counts) and set(counts.values()) == {1}
    for result in (message for message in messages if "verdict" in message):
        assert result["vin"] in (None, simulation.run_cars[result["run_id"]])


def test_without_faults_every_run_gets_its_vin(tmp_path):
    messages = Simulation(tmp_path, 0, fault_rate=0).run()
    assert [(message["vin"], "verdict" in message) for message in messages] == [
        (f"CAR{index}", True) for index in range(CAR_COUNT)
    ]
