"""The real daemon with a fake model, for tests of the recorder: `python -m support.fake_model CONFIG`.

The fake model treats any nonzero audio as the track. Special peak values make its job or its run
detector fail, or report a partial or an unrecognized lap.
Lines on standard input drive mock GPIO pins ("17 high"), and a file named
`clock-is-set` beside the config replaces NTP. The FAKE_ environment variables inject faults that the
test servers cannot produce.
"""

import hashlib
import os
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np

from tracksense import clock
from tracksense.analysis.protocols import (
    RunEndDetected,
    RunProfile,
    RunSamples,
    RunStartDetected,
    SurfaceDetected,
    UnexplainedAudio,
)
from tracksense.audio import microphone_monitor
from tracksense.cli.run import serve
from tracksense.errors import UserError
from tracksense.messages.drift import Drift
from tracksense.messages.results import Segment, SurfaceResult
from tracksense.model_loader import build_setup
from tracksense.recorder.run_writer import RunWriter
from tracksense.transport.mqtt_connection import MqttConnection

RAISES, HANGS, KILLS = 20001, 20002, 20003  # for the job
UNEXPLAINED, PARTIAL, DETECTOR_RAISES = 20004, 20005, 20006  # for the run detector
FRAME_SAMPLES = 2205
MARGIN_FRAMES = 3


def get_peak(samples):
    return round(float(samples.max(initial=0)) * 32768)


class FakeJob:
    def __init__(self, model_id):
        self.model_id, self.sample_count, self.signal_range = model_id, 0, []
        self.profile = None

    def push(self, samples):
        peak = get_peak(samples)
        if peak == RAISES:
            raise RuntimeError("injected job failure")
        if peak == HANGS:
            threading.Event().wait()
        if peak == KILLS:
            os.kill(os.getpid(), signal.SIGKILL)
        if len(indices := np.flatnonzero(samples) + self.sample_count):
            self.signal_range = [self.signal_range[0] if self.signal_range else indices[0], indices[-1] + 1]
        self.sample_count += len(samples)

    def finish(self, problems=()):
        segments = []
        if self.signal_range:
            start_s, end_s = (sample / FakeModel.rate_hz for sample in self.signal_range)
            fields = {"index": 1, "surface": "cobbles", "on_track": True, "start_tolerance_s": 0}
            segments = [Segment(**fields, start_s=start_s, end_s=end_s, confidence=1, level_dbfs=-20)]
        self.profile = RunProfile([None], [float(bool(segments))])
        verdict = "rejected" if not segments else "suspect" if problems else "ok"
        return SurfaceResult(
            model=self.model_id, track="fake", verdict=verdict, problems=list(problems), segments=segments
        )


class FakeRunDetector:
    """A run is any nonzero audio, with `MARGIN_FRAMES` of silence on each side."""

    has_candidate = False

    def __init__(self):
        self.remainder, self.pre_roll, self.position = np.empty(0, np.float32), [], 0
        self.silent_frame_count = None  # None outside a run

    def push(self, samples):
        self.remainder, events = np.concatenate([self.remainder, samples]), []
        while len(self.remainder) >= FRAME_SAMPLES:
            frame, self.remainder = np.split(self.remainder, [FRAME_SAMPLES])
            events += self._process_frame(frame)
            self.pre_roll = [*self.pre_roll, frame][-MARGIN_FRAMES:]
            self.position += FRAME_SAMPLES
        return events

    def _process_frame(self, frame):
        peak, events = get_peak(frame), []
        if peak == DETECTOR_RAISES:
            raise RuntimeError("injected detector failure")
        if self.silent_frame_count is None:
            if peak == UNEXPLAINED:
                return [UnexplainedAudio(self.position, self.position + FRAME_SAMPLES)]
            if not frame.any():
                return []
            start_sample = self.position - FRAME_SAMPLES * len(self.pre_roll)
            events += [RunStartDetected(start_sample, self.position, is_partial=peak == PARTIAL)]
            events += [*map(RunSamples, self.pre_roll), SurfaceDetected("cobbles")]
        self.silent_frame_count = 0 if frame.any() else self.silent_frame_count + 1
        events.append(RunSamples(frame))
        return events + (self.finish() if self.silent_frame_count == MARGIN_FRAMES else [])

    def finish(self):
        was_open, self.silent_frame_count = self.silent_frame_count is not None, None
        return [RunEndDetected()] if was_open else []


class FakeModel:
    rate_hz = 22050

    def __init__(self, model=b"fake"):
        self.model_id = hashlib.sha256(model).hexdigest()[:12]

    def create_job(self):
        return FakeJob(self.model_id)

    def create_run_detector(self):
        return FakeRunDetector()


class OtherTrackModel(FakeModel):
    """Recognizes only audio with a positive DC offset."""

    def create_job(self):
        job = FakeJob(self.model_id)
        job.push = lambda samples: FakeJob.push(job, samples * (samples.min(initial=1) > 0))
        return job


def detect_fake_drift(profiles):
    return [Drift(code="fake", message=f"{len(profiles)} profiles")]


def load_fake_setup(config):
    path = config.get_model_path()
    if path and not path.read_bytes().startswith(b"fake"):
        raise UserError(f"{path}: damaged")
    if not path:
        return build_setup(config, None)
    contents = path.read_bytes()
    setup = build_setup(config, (OtherTrackModel if b"other track" in contents else FakeModel)(contents))
    return replace(setup, detect_drift=detect_fake_drift) if b"drift" in contents else setup


def drive_pins():
    for line in sys.stdin:
        from gpiozero import Device

        number, action = line.split()
        pin = Device.pin_factory.pin(int(number))
        if action == "report":
            print(f"pin {number} changed {len(pin.states) - 1} times, and is {int(pin.state)}", flush=True)
        else:
            getattr(pin, f"drive_{action}")()


def restrict_format(rate_hz):
    """PulseAudio accepts any rate, so reject the others as a sound card would."""
    import sounddevice

    open_stream, query = sounddevice.InputStream, sounddevice.query_devices

    def open_strictly(samplerate, channels, **options):
        if (samplerate, channels) != (rate_hz, 2):
            raise sounddevice.PortAudioError("Invalid sample rate", -9997)
        return open_stream(samplerate=samplerate, channels=channels, **options)

    def describe(device=None, kind=None):
        info = query(device, kind)
        return info | {"default_samplerate": rate_hz} if isinstance(info, dict) else info

    sounddevice.InputStream, sounddevice.query_devices = open_strictly, describe


def inject_callback_error():
    receive = MqttConnection._receive
    MqttConnection._receive = lambda connection, message: (
        1 / 0 if message.payload == b"break" else receive(connection, message)
    )


if __name__ == "__main__":
    if rate := os.environ.get("FAKE_ONLY_RATE_HZ"):
        restrict_format(int(rate))
    if "FAKE_BREAK_CALLBACK" in os.environ:
        inject_callback_error()
    if "FAKE_BREAK_RUN_WRITER" in os.environ:
        RunWriter.append = lambda *_: 1 / 0
    microphone_monitor.SILENCE_TIMEOUT_S = float(os.environ.get("FAKE_SILENT_AFTER_S", "inf"))
    config_path = Path(sys.argv[1])
    clock.is_synced = config_path.with_name("clock-is-set").exists
    if os.environ.get("GPIOZERO_PIN_FACTORY") == "mock":
        threading.Thread(target=drive_pins, daemon=True).start()
    try:
        serve(config_path, load_fake_setup)
    except UserError as error:
        sys.exit(str(error))
