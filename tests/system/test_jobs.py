"""The daemon with trained models."""

import json
import re

import numpy as np
import pytest
import soundfile

from support import schemas
from support.broker import get_problem_codes
from support.daemon_process import DaemonProcess, run_cli
from support.pulseaudio import generate_noise, write_audio
from tracksense_model.labels.files import read_labels


def get_start_times_s(result):
    return [segment["start_s"] for segment in result["segments"]]


def test_live_drive_reaches_a_subscriber(short_track, broker, subscriber, sound_server, tmp_path):
    drive = short_track.runs[0]
    true_s = [label.start_s for label in read_labels(drive.with_suffix(".txt"))]
    with DaemonProcess(tmp_path / "recorder", broker.port, sound_server, model=short_track.model) as recorder:
        recorder.start()
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
        subscriber.send_command("start")
        recorder.wait_for_audio(0.1)
        sound_server.play(drive)
        subscriber.send_command("stop")
        (result,) = subscriber.wait_for_results(1)
        stored = recorder.wait_for_recording(result)

    lead_s = np.flatnonzero(soundfile.read(stored)[0])[0] / 22050
    assert np.subtract(get_start_times_s(result)[1:], lead_s) == pytest.approx(true_s[1:], abs=1)
    offline = json.loads(run_cli("segment", "--model", short_track.model, "--format", "json", stored).stdout)
    assert (offline["segments"], offline["recording"]) == (result["segments"], result["recording"])
    schemas.validate_messages(subscriber, "segments")


def test_daemon_imports_no_training_code_and_no_other_job(broker, subscriber, tmp_path):
    with DaemonProcess(tmp_path / "recorder", broker.port, model="demo") as recorder:
        recorder.environment["PYTHONPROFILEIMPORTTIME"] = "1"
        assert recorder.play_file(write_audio(tmp_path / "hum.wav", generate_noise(70))) == 0

    modules = re.findall(r"\| +([\w.]+)$", recorder.log, re.MULTILINE)
    assert subscriber.wait_for_results(1) and {"onnxruntime", "tracksense.recorder.service"} <= set(modules)
    forbidden = r"torch|scipy\.signal|tracksense_model|tracksense\.locks"
    assert [name for name in modules if re.match(forbidden, name)] == []


def test_simulated_shift_gives_one_result_per_lap(broker, subscriber, tmp_path):
    shift = run_cli("simulate", tmp_path, "--shift", "--runs", 2, "--seed", 77).stdout.split()[0]
    with DaemonProcess(tmp_path / "recorder", broker.port, model="demo") as recorder:
        assert recorder.play_file(shift, recorder={"trigger": "auto"}) == 0
        assert (
            recorder.play_file(
                write_audio(tmp_path / "hum.wav", generate_noise(20)), recorder={"trigger": None}
            )
            == 0
        )

    *laps, hum = subscriber.wait_for_results(3)
    assert [len(lap["segments"]) > 10 for lap in laps] == [True, True]
    assert (hum["verdict"], hum["segments"]) == ("rejected", [])
    assert any(status["surface"] for status in subscriber.get_messages("status"))


def test_demo_shows_segments_beside_true_boundaries(tmp_path):
    done = run_cli("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "true start s" in done.stdout and "verdict: ok" in done.stdout
    assert (tmp_path / "tracksense-demo/drive.png").read_bytes().startswith(b"\x89PNG")


def test_demo_shows_a_lock_cycle(tmp_path):
    done = run_cli("demo", "--job", "locks", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    message = json.loads((tmp_path / "cycle.json").read_text())
    schemas.load_validator("locks").validate(message)
    assert all(f"{connector['name']} " in done.stdout for connector in message["connectors"])


def test_live_lock_cycle_is_recorded_at_and_requires_the_model_rate(
    broker, subscriber, sound_server, tmp_path
):
    sound_server.kill()
    sound_server.start(rate_hz=250000)
    with DaemonProcess(tmp_path / "recorder", broker.port, sound_server, model="demo") as recorder:
        recorder.configure(recorder={"job": "locks", "trigger": None}).start()
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
        subscriber.send_command("start", vin="ENGINE1")
        recorder.wait_for_audio(5)
        subscriber.send_command("stop")
        (cycle,) = subscriber.wait_for_results(1, "locks")
        assert (cycle["vin"], cycle["all_locked"]) == ("ENGINE1", False)
        assert soundfile.info(recorder.wait_for_recording(cycle)).samplerate == 250000
        assert "dropped_audio" not in get_problem_codes(cycle)
        recorder.stop()

        assert recorder.play_file(write_audio(tmp_path / "slow.wav", generate_noise(1))) == 1
        assert "22050 Hz, not at the 250000 Hz" in recorder.log
