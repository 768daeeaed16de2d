"""The capture thread, its run writer and the state machine together, with a scripted microphone."""

import hashlib
import queue
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from support.fake_model import DETECTOR_RAISES, FakeModel, FakeRunDetector
from support.processes import TIMEOUT_S
from support.pulseaudio import RATE_HZ, generate_noise, generate_silence
from tracksense.audio.microphone_monitor import AudioBlock
from tracksense.audio.pcm import from_pcm16
from tracksense.config import Config
from tracksense.messages.commands import Command
from tracksense.model_loader import build_setup
from tracksense.recorder import audio_sources, capture_thread
from tracksense.recorder.audio_sources import StopCapture
from tracksense.recorder.events import CaptureEnded, ThreadFailed
from tracksense.recorder.run_actions import CloseRun, DiscardRun, DropPendingVin, OpenRun, ReplyToCommand
from tracksense.recorder.run_events import CommandRequest
from tracksense.recorder.run_state import RunStateMachine
from tracksense.storage.recordings import create_directories
from tracksense.storage.run_repository import RunOutcome

START_UPTIME_S = 1000
SILENCE = generate_silence(1)
LAPS = np.concatenate([SILENCE, generate_noise(2), SILENCE, generate_noise(1, 1), SILENCE])


class CaptureHarness:
    """Queues a script of audio and requests, and then lets the capture thread process it."""

    def __init__(self, directory, monkeypatch):
        self.directory, self._monkeypatch = directory, monkeypatch
        self.microphone = SimpleNamespace(name="card", rate_hz=RATE_HZ, close=lambda: None)
        self.sample_count, self.events, self._script = 0, [], []
        create_directories(directory)

    def push(self, pcm, missed_count=0, delay_s=0):
        self.sample_count += missed_count + len(pcm)
        end_uptime_s = START_UPTIME_S + self.sample_count / RATE_HZ
        self._script.append(AudioBlock(from_pcm16(pcm), missed_count, end_uptime_s + delay_s))

    def send(self, action, **fields):
        self._script.append(CommandRequest(Command(action=action, **fields)))

    def request_reload(self):
        self._script.append(StopCapture(is_immediate=False))

    def run(self, **settings):
        events, is_queued = queue.SimpleQueue(), threading.Event()
        self._monkeypatch.setattr(
            audio_sources, "open_microphone", lambda *_: is_queued.wait() and self.microphone
        )
        setup = build_setup(Config(recorder=settings, storage={"reserve_mb": 0}), FakeModel())
        self.thread = capture_thread.CaptureThread(setup, RunStateMachine(), self.directory, events.put)
        for item in [*self._script, StopCapture(is_immediate=True)]:
            self.thread.submit(item)
        is_queued.set()
        while (event := events.get(timeout=TIMEOUT_S)) != CaptureEnded():
            if isinstance(event, ThreadFailed):
                raise event.error
            self.events.append(event)

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    def get_problems(self):
        return [
            [(p.code, p.start_s, p.end_s) for p in run.result.problems] for run in self.get_events(RunOutcome)
        ]


@pytest.fixture
def capture(tmp_path, monkeypatch):
    return CaptureHarness(tmp_path, monkeypatch)


@pytest.mark.parametrize("block_samples", [97, 2205, len(LAPS)])
def test_block_size_changes_neither_runs_nor_start_times(capture, block_samples):
    for block in np.split(LAPS, range(block_samples, len(LAPS), block_samples)):
        capture.push(block)
    capture.run()
    assert [run.start_uptime_s for run in capture.get_events(OpenRun)] == pytest.approx([1000.7, 1003.7])
    assert [run.duration_s for run in capture.get_events(RunOutcome)] == [2.6, 1.6]


def test_gap_in_the_pre_roll_is_reported_for_that_run_only(capture):
    capture.push(LAPS[:11025])
    capture.push(LAPS[19845:], missed_count=8820)  # from 0.5 to 0.9 s; the run starts at 0.7 s
    capture.run()
    assert capture.get_problems() == [[("dropped_audio", 0, 0.2)], []]


@pytest.mark.parametrize(("action", "durations_s"), [("stop", [1.3, 1.6]), ("cancel", [1.6])])
def test_lap_ended_by_a_command_does_not_open_a_second_run(capture, action, durations_s):
    capture.push(LAPS[:44100])
    capture.send(action)
    capture.push(LAPS[44100:])
    capture.run()
    assert [run.duration_s for run in capture.get_events(RunOutcome)] == durations_s


def test_end_of_stream_marks_a_detected_run(capture):
    capture.push(LAPS[:44100])
    capture.run()
    assert capture.get_problems() == [[("interrupted", 1.3, None)]]


@pytest.mark.parametrize("seed", range(20))
def test_each_run_ends_once_and_its_wav_equals_the_stream_at_its_start_time(capture, seed):
    rng, stream, command_count = random.Random(seed), np.tile(LAPS, 3), 0
    while capture.sample_count < len(stream):
        capture.push(stream[capture.sample_count : capture.sample_count + rng.randint(1, 9000)])
        if rng.random() < 0.2:
            capture.send(rng.choice(["start", "stop", "cancel"]))
            command_count += 1
    capture.run(max_run_s=1.5)

    opened, ended = capture.get_events(OpenRun), capture.get_events(CloseRun | DiscardRun)
    brackets = capture.get_events(OpenRun | CloseRun | DiscardRun)
    assert (brackets[::2], brackets[1::2]) == (opened, ended)
    assert len(capture.get_events(ReplyToCommand)) == command_count
    closed = [run for run, end in zip(opened, ended, strict=True) if isinstance(end, CloseRun)]
    assert len(list((capture.directory / "unfinished").iterdir())) == len(closed)
    for run, outcome in zip(closed, capture.get_events(RunOutcome), strict=True):
        pcm = soundfile.read(capture.directory / "unfinished" / outcome.recording_name, dtype="int16")[0]
        start = round((run.start_uptime_s - START_UPTIME_S) * RATE_HZ)
        np.testing.assert_array_equal(pcm, stream[start : start + len(pcm)])
        assert (outcome.run_id, outcome.pcm_sha256) == (run.run_id, hashlib.sha256(pcm).hexdigest())
        assert outcome.duration_s <= 1.5


def test_command_that_arrives_while_a_reload_closes_the_microphone_is_kept(capture):
    request = CommandRequest(Command(action="start"))
    capture.microphone.close = lambda: capture.thread.submit(request)
    capture.request_reload()
    capture.run()
    assert capture.thread.drain_commands() == [request]


@pytest.mark.parametrize(("timeout_s", "run_count"), [(TIMEOUT_S, 1), (0, 0)])
def test_reload_waits_for_a_candidate_lap_until_the_timeout(capture, monkeypatch, timeout_s, run_count):
    monkeypatch.setattr(capture_thread, "CANDIDATE_TIMEOUT_S", timeout_s)
    monkeypatch.setattr(FakeRunDetector, "has_candidate", property(lambda self: self.position <= RATE_HZ))
    capture.request_reload()
    for pcm in (SILENCE, generate_noise(1), SILENCE):
        capture.push(pcm)
    capture.run()
    assert [run.result.verdict for run in capture.get_events(RunOutcome)] == ["ok"] * run_count


@pytest.mark.parametrize(
    "audio",
    [
        generate_silence(6),
        np.full(6 * RATE_HZ, 500, np.int16),
        generate_noise(6) // 4000,
        np.sign(generate_noise(6)) * 32767,
    ],
    ids=["silent", "constant", "attenuated", "clipped"],
)
def test_unusable_audio_drops_the_pending_vin(capture, monkeypatch, audio):
    monkeypatch.setattr(FakeRunDetector, "push", lambda *_: [])
    capture.send("vehicle", vin="A")
    for block in np.split(audio, 12):
        capture.push(block)
    capture.run()
    assert [action.reason for action in capture.get_events(DropPendingVin)] == ["microphone_fault"]


def test_repeated_buffer_is_a_problem_of_the_run(capture):
    capture.send("start")
    for seed in (0, 1, 1, 2):
        capture.push(generate_noise(0.5, seed))
    capture.send("stop")
    capture.run()
    assert capture.get_problems() == [[("repeated_audio", 1, 1.5)]]


def test_command_does_not_overtake_a_block_that_the_monitor_holds(capture):
    capture.send("start")
    capture.push(generate_noise(0.5))
    capture.push(generate_noise(0.5, 1), delay_s=0.4)
    capture.send("stop")
    capture.push(generate_noise(0.5, 2))
    capture.run()
    assert [run.duration_s for run in capture.get_events(RunOutcome)] == [1]


def test_detector_exception_interrupts_its_run_and_the_next_lap_is_detected(capture):
    for pcm in (SILENCE, generate_noise(1)):
        capture.push(pcm)
    capture.send("vehicle", vin="A")
    for pcm in (np.full(RATE_HZ, DETECTOR_RAISES, np.int16), SILENCE, generate_noise(1, 1), SILENCE):
        capture.push(pcm)
    capture.run()
    assert capture.get_problems() == [[("interrupted", 1.3, None)], []]
    second = capture.get_events(OpenRun)[1]
    assert (second.start_uptime_s, second.vin) == (pytest.approx(1003.7), None)
    assert "RuntimeError" in capture.thread.detector_error
