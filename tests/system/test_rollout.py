"""Rollout and rollback through `model.url`, with the real daemon, nginx and mosquitto."""

import pytest

from support import schemas
from support.fake_model import FakeModel
from support.nginx import FileServer
from support.pulseaudio import generate_noise, write_audio

OLD, NEW = b"fake", b"fake, with drift detection"
OLD_ID, NEW_ID = FakeModel(OLD).model_id, FakeModel(NEW).model_id


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path / "nginx") as server:
        yield server


def test_model_changes_between_runs_and_survives_an_offline_start(
    server, start_daemon, record_run, recorder, subscriber
):
    start_daemon()
    recorder.reload(model=server.create_model_settings())
    status = subscriber.wait_for_status(lambda status: "refused" in (status["model_error"] or ""))
    assert status["model"] == OLD_ID  # from model.path

    subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
    subscriber.send_command("start", vin="CAR1")
    server.replace_model(NEW)
    server.start()
    status = subscriber.wait_for_status(lambda status: not status["model_error"])
    assert (status["model"], status["state"]) == (OLD_ID, "recording")
    subscriber.send_command("stop")
    subscriber.wait_for_status(lambda status: status["model"] == NEW_ID and status["microphone"]["ok"])

    server.stop()
    recorder.kill()
    subscriber.wait_for_status(connection="lost")
    start_daemon()
    record_run(vin="CAR2")
    results = subscriber.wait_for_results(2)
    assert [(result["vin"], result["model"]) for result in results] == [("CAR1", OLD_ID), ("CAR2", NEW_ID)]
    status = subscriber.wait_for_status(lambda status: status["verdict_counts"] == {"rejected": 2})
    assert status["last_run"] == {"started_at": results[1]["started_at"], "verdict": "rejected"}
    assert status["time"] > results[1]["started_at"]
    schemas.validate_messages(subscriber, "status")


def test_file_is_read_after_the_fetch_and_becomes_the_trial_recording(server, recorder, subscriber, tmp_path):
    drive = write_audio(tmp_path / "drive.wav", generate_noise(1))
    recorder.configure(model=server.start().create_model_settings())
    assert recorder.play_file(drive) == 1 and "there is no model with which" in recorder.log
    for contents in (NEW, b"fake, other track"):
        server.replace_model(contents)
        assert recorder.play_file(drive) == 0
    assert [result["model"] for result in subscriber.wait_for_results(2)] == [NEW_ID, NEW_ID]
    status = subscriber.wait_for_status(lambda status: status["model_error"], connection="stopped")
    assert "which passed before, is rejected" in status["model_error"]
    assert status["drift"] == [{"code": "fake", "surface": None, "message": "2 profiles"}]  # one per start
