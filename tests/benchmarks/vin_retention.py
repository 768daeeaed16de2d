"""Measures how often a VIN survives an ordinary simulated drive to the track, with talk and waiting.

usage: vin_retention.py [--model demo] [--track demo] [--cars 100] [--seed 1000]

The VIN arrives before the recorder is carried to the car. The real capture thread processes the audio.
"""

import argparse
import queue
import tempfile
from collections import Counter
from pathlib import Path

from tracksense.audio.files import write_wav
from tracksense.config import Config
from tracksense.limits import TRACK_RATE_HZ
from tracksense.messages.commands import Command
from tracksense.model_loader import load_setup
from tracksense.recorder.audio_sources import StopCapture
from tracksense.recorder.capture_thread import CaptureThread
from tracksense.recorder.events import CaptureEnded, ThreadFailed
from tracksense.recorder.run_actions import DropPendingVin, OpenRun
from tracksense.recorder.run_events import CommandRequest
from tracksense.recorder.run_state import RunStateMachine
from tracksense_model.surfaces.simulation.shifts import simulate_shift


def simulate_car(model, track, seed, directory):
    """Return "kept", the reason why the VIN was dropped, or "no run"."""
    path, events, outcomes = directory / "car.wav", queue.SimpleQueue(), []
    write_wav(path, (block.samples for block in simulate_shift(track, seed, 1)), TRACK_RATE_HZ)
    config = Config(
        audio={"file": path}, model={"path": model}, recorder={"trigger": "auto"}, storage={"reserve_mb": 0}
    )
    capture = CaptureThread(load_setup(config), RunStateMachine(), directory, events.put)
    capture.submit(CommandRequest(Command(action="vehicle", vin="CAR")))
    for event in iter(events.get, CaptureEnded()):
        match event:
            case ThreadFailed(error):
                raise error
            case OpenRun() | DropPendingVin():
                outcomes.append(
                    "kept" if isinstance(event, OpenRun) and event.vin else getattr(event, "reason", "no VIN")
                )
                capture.submit(StopCapture(is_immediate=True))
    return str(outcomes[0]) if outcomes else "no run"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, default="demo")
    parser.add_argument("--track", default="demo")
    parser.add_argument("--cars", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000)
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.seed, options.seed + options.cars):
        with tempfile.TemporaryDirectory() as directory:
            counts[outcome := simulate_car(options.model, options.track, seed, Path(directory))] += 1
        if outcome != "kept":
            print(f"seed {seed}: {outcome}", flush=True)
    print(dict(counts))
