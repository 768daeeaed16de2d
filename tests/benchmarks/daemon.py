"""Measurements of the live daemon, for speed.py.

Each function starts the real daemon, mosquitto and a PulseAudio null sink. `model` is the path of a model,
and `run` is a labeled WAV file of its track.
"""

import json
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from support.environment import create_environment
from support.pulseaudio import RATE_HZ, SPEED, write_audio

MAX_CONCURRENT_STOPS = 10
STOP_SPACING_S = 2
MAX_STOP_DELAY_S = 6  # after the track: covers one chunk of the streaming scorer, whose phase affects latency
IDLE_S = 20
LONG_RUN_MINUTES = 20


class Load(NamedTuple):
    core_percent: float  # mean
    resident_mb: float  # maximum


def measure_ready_s(model, repeat_count=5):
    """Return the longest time from process start to READY=1. The first start also creates the outbox."""
    durations_s = []
    with create_environment(model) as environment:
        recorder = environment.recorder.as_service().configure(recorder={"trigger": "auto"})
        for _ in range(repeat_count):
            start_s = time.monotonic()
            recorder.start()
            durations_s.append(time.monotonic() - start_s)
            recorder.stop()
    return max(durations_s)


def measure_automatic_load(model, run):
    """Return the `Load` on noise with no run, and during a run that the daemon detects by itself."""
    with create_environment(model) as (recorder, _, subscriber, sound_server):
        noise = np.random.default_rng(0).normal(0, 0.01, RATE_HZ * (IDLE_S + 5))
        noise_path = write_audio(recorder.directory / "noise.wav", noise)
        run_path = _write_extended_run(run, recorder.directory)
        _start_recorder(recorder, subscriber)
        with sound_server.play_in_background(noise_path):
            idle_load = _measure_load(recorder, IDLE_S)
        # Measured from the first sample, because the run is detected late and its pre-roll processed at once.
        with sound_server.play_in_background(run_path):
            duration_s = soundfile.info(run_path).duration
            run_load = _measure_load(recorder, duration_s, lambda: subscriber.get_payloads("segments"))
        _require_segments(subscriber)
    return {"between runs": idle_load, "automatic run": run_load}


def measure_stop(model, run, index):
    """Return the seconds from publishing `stop` to receiving the result, and the `Load` during the run.

    The latency includes the durable commit. `index` staggers concurrent calls and seeds the stop's delay.
    """
    time.sleep(index % MAX_CONCURRENT_STOPS * STOP_SPACING_S)
    track_end_s = np.loadtxt(run.with_suffix(".txt"), usecols=0)[-1]
    duration_s = track_end_s + 1 + np.random.default_rng(index).uniform(0, MAX_STOP_DELAY_S)
    with create_environment(model) as (recorder, _, subscriber, sound_server):
        _start_recorder(recorder, subscriber)
        with sound_server.play_in_background(_write_extended_run(run, recorder.directory)):
            subscriber.send_command("start")
            load = _measure_load(recorder, duration_s)
            stop_s = time.monotonic()
            subscriber.publish_command(json.dumps({"action": "stop"}))
            _require_segments(subscriber)
        (arrival_s,) = (time_s for topic, _, time_s in subscriber.received if topic.endswith("/segments"))
    if arrival_s < stop_s:
        raise RuntimeError(f"the run ended {stop_s - arrival_s:.1f} s before the stop command")
    return arrival_s - stop_s, load


def measure_long_run(model, run):
    """Return the peak resident MB, analysis included, and the verdict of a long wait followed by `run`."""
    samples, _ = soundfile.read(run, dtype="int16")
    padding = np.resize(samples[: RATE_HZ // 2], LONG_RUN_MINUTES * 60 * RATE_HZ - len(samples))
    with create_environment(model) as (recorder, _, subscriber, sound_server):
        path = write_audio(recorder.directory / "long.wav", padding, samples, rate_hz=RATE_HZ * SPEED)
        sound_server.kill()
        sound_server.start(rate_hz=RATE_HZ * SPEED)
        recorder.command[0] = "support.accelerated_clock"
        _start_recorder(recorder, subscriber)
        subscriber.send_command("start")
        sound_server.play(path)
        subscriber.send_command("stop")
        verdict = subscriber.wait_for_results(1)[0]["verdict"]
        process_status = Path(f"/proc/{recorder.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", process_status)[1]) * 1024 / 1e6, verdict


def _start_recorder(recorder, subscriber):
    # SciPy imports pytest if it is installed, which costs 9 MB. A recorder does not have it.
    (recorder.directory / "pytest.py").write_text("raise ImportError")
    recorder.environment["PYTHONPATH"] += f"{os.pathsep}{recorder.directory}"
    recorder.configure(recorder={"trigger": "auto"}).start()
    subscriber.wait_for_status(lambda status: status["microphone"]["ok"])


def _require_segments(subscriber):
    """Wait for the result. A rejected run skips part of the analysis, so its figures would be too low."""
    result = subscriber.wait_for_results(1)[0]
    if not result["segments"]:
        raise RuntimeError(f"the run was rejected: {result['problems']}")


def _measure_load(recorder, duration_s, is_finished=lambda: False):
    """Sample the daemon's resource usage for `duration_s`, or until `is_finished()`."""
    usages, start_s = [recorder.measure_usage()], time.monotonic()
    while (remaining_s := start_s + duration_s - time.monotonic()) > 0 and not is_finished():
        time.sleep(min(1, remaining_s))
        usages.append(recorder.measure_usage())
    core_fraction = (usages[-1]["cpu_s"] - usages[0]["cpu_s"]) / (time.monotonic() - start_s)
    return Load(100 * core_fraction, max(usage["resident_mb"] for usage in usages))


def _write_extended_run(run, directory):
    """Write a copy of `run` with 32 s more of the road after the track."""
    samples, _ = soundfile.read(run, dtype="int16")
    road = samples[-4 * RATE_HZ :]
    return write_audio(directory / "run.wav", samples, *[road[::-1], road] * 4)
