"""Connector locks end to end: the commands, and a cycle through the daemon to a subscriber."""

import json
import re

import numpy as np
import pytest
import soundfile

from support.daemon_process import DaemonProcess, run_cli
from tracksense.locks.model import load_lock_model
from tracksense.messages.lock_results import LocksMessage
from tracksense_model.labels.files import read_labels
from tracksense_model.locks.simulation import CROPS, write_crops, write_cycle

TRUE_VERDICTS = {"injector": "locked", "sensor": "partly_locked"}


@pytest.fixture
def cycle(tmp_path):
    assert write_cycle(tmp_path / "cycle", (2, 10)) == TRUE_VERDICTS
    write_crops(tmp_path)
    return tmp_path / "cycle.wav"


def run_locks(*arguments):
    process = run_cli("locks", *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_failing_locks(*arguments):
    process = run_cli("locks", *arguments)
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    return process.stderr


def get_verdicts(message):
    return {connector["name"]: connector["verdict"] for connector in message["connectors"]}


def test_simulate_tune_train_and_evaluate(tmp_path):
    cycles, model, recipe = tmp_path / "cycles", tmp_path / "model.onnx", tmp_path / "recipe.toml"
    recipe.write_text("steps = 20\nbatch = 16\n")
    run_locks("simulate", cycles, "--cycles", 12, "--rate", 48_000, "--faults", 0, "--single-click")
    assert "sound and camera, whole cycle" in run_locks(
        "train", cycles, "--out", model, "--recipe", recipe, "--tune", 2
    )
    assert "steps = 20" in model.with_suffix(".best.toml").read_text()
    assert not list(tmp_path.glob("*.checkpoint"))

    write_cycle(cycles / "new", 1, rate_hz=48_000, single_click=True)
    result = json.loads(run_locks("evaluate", cycles, "--model", model, "--format", "json"))
    assert (result["cycles"], result["left_out"], len(result["scores"])) == (1, 12, 4)
    by_connector = result["scores"][0]["verdicts_by_connector"]
    assert [sum(map(len, by_connector[name].values())) for name in ("injector", "sensor")] == [1, 1]
    card = load_lock_model(model).card
    assert (card.click_counts, card.frame_size) == ({"injector": 2, "sensor": 1}, (256, 128))
    assert "48000 Hz, but the model was trained for 250000 Hz" in run_failing_locks("evaluate", cycles)


def test_peaks_drafts_a_label_on_every_click(cycle):
    draft = cycle.with_suffix(".draft.txt")
    draft.write_text(run_locks("peaks", cycle, "--format", "audacity"))
    drafted_s = [label.start_s for label in read_labels(draft)]
    assert drafted_s == [float(line) for line in run_locks("peaks", cycle).splitlines()]
    for label in read_labels(cycle.with_suffix(".txt")):
        assert min(abs(time_s - label.start_s) for time_s in drafted_s) < 0.001


def test_inspect_prints_verdicts_and_writes_a_plot(cycle):
    plot_path = cycle.with_suffix(".png")
    table = run_locks("inspect", cycle, "--video", cycle.with_suffix(".mp4"), "--plot", plot_path)
    assert table.startswith("cycle.wav: NOT all locked, by sound and camera")
    assert {line.split()[0]: line.split()[1] for line in table.splitlines()[2:]} == TRUE_VERDICTS
    assert plot_path.read_bytes().startswith(b"\x89PNG")

    cycle.write_bytes(cycle.read_bytes()[:-1000])
    truncated = json.loads(run_locks("inspect", cycle, "--format", "json"))
    assert (truncated["problems"][0]["code"], set(get_verdicts(truncated).values())) == (
        "truncated",
        {"unsure"},
    )


def test_invalid_input_is_reported_with_its_values(cycle, tmp_path):
    video, other = cycle.with_suffix(".mp4"), tmp_path / "other.wav"
    samples, rate_hz = soundfile.read(cycle)
    soundfile.write(other, samples[:16_000], 16_000)
    assert "16000 Hz, but the model was trained for 250000 Hz" in run_failing_locks("inspect", other)
    assert "record clicks at 44100 to 4000000 Hz" in run_failing_locks("peaks", other)
    soundfile.write(other, samples.repeat(2), rate_hz)
    assert "the video ends at 3.93 s but the audio at 8.00 s" in run_failing_locks(
        "inspect", other, "--video", video
    )
    (tmp_path / "crops.toml").write_text("crops = { sensor = [0, 0], injector = [200, 0] }")
    assert "injector at 200,0 is outside the 256x128 frame" in run_failing_locks(
        "inspect", cycle, "--video", video
    )


def test_microphone_on_the_second_channel_is_named_and_can_be_selected(cycle, tmp_path):
    samples, rate_hz = soundfile.read(cycle)
    soundfile.write(cycle, np.column_stack([np.zeros_like(samples), samples]), rate_hz)
    (tmp_path / "phone.m4a").touch()
    stderr = run_failing_locks("evaluate", tmp_path)
    assert "use --channel 2" in stderr
    assert "phone.m4a: skipped" in stderr
    assert "cycle.mp4" not in stderr
    assert "use --channel 2" in run_cli("locks", "peaks", cycle).stderr

    assert len(run_locks("peaks", cycle, "--channel", 2).split()) >= 3
    result = json.loads(run_locks("inspect", cycle, "--channel", 2, "--format", "json"))
    assert get_verdicts(result) == TRUE_VERDICTS
    table = run_locks("evaluate", tmp_path, "--channel", 2)
    assert re.search(r"\ninjector +2 +1 of 1 +0 of 0\nsensor +2 +0 of 0 +0 of 1\n", table)


def test_cycle_with_video_is_published(tmp_path, broker, subscriber, cycle):
    with DaemonProcess(tmp_path / "recorder", broker.port, model="demo") as recorder:
        camera = {"source": cycle.with_suffix(".mp4"), "crops": CROPS}
        assert recorder.play_file(cycle, recorder={"job": "locks"}, camera=camera) == 0, recorder.log
    (message,) = subscriber.wait_for_results(1, "locks")
    assert get_verdicts(message) == TRUE_VERDICTS
    assert LocksMessage.model_validate(message).evidence == "sound_and_camera"


def test_live_cycle_is_published_without_camera(tmp_path, broker, subscriber, sound_server, cycle):
    sound_server.kill()
    sound_server.start(rate_hz=250_000)
    with DaemonProcess(tmp_path / "recorder", broker.port, sound_server, model="demo") as recorder:
        camera = {"source": "/dev/v4l/by-id/tracksense-test-absent", "crops": CROPS}
        recorder.configure(recorder={"job": "locks"}, camera=camera).start()
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
        assert subscriber.send_command("start", vin="ENGINE1")["done"]
        sound_server.play(cycle)
        assert subscriber.send_command("stop")["done"]
        (message,) = subscriber.wait_for_results(1, "locks")
    assert [problem["code"] for problem in message["problems"]] == ["camera_failed"]
    assert (get_verdicts(message), message["evidence"], message["vin"]) == (TRUE_VERDICTS, "sound", "ENGINE1")
