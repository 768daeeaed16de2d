"""Upload of recordings to a real nginx."""

import hashlib

import pytest
import soundfile

from support import schemas
from support.nginx import TOKEN, FileServer
from support.pulseaudio import generate_noise, generate_silence, write_audio


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path / "nginx") as server:
        yield server


def wait_for_upload_error(subscriber, expected):
    return subscriber.wait_for_status(lambda status: expected in (status["backlog"]["upload_error"] or ""))


def test_only_recognized_runs_are_uploaded(server, recorder, subscriber, tmp_path):
    recorder.configure(upload=server.start().create_settings())
    assert recorder.play_file(write_audio(tmp_path / "talk.wav", generate_silence(1))) == 0
    assert recorder.play_file(write_audio(tmp_path / "drive.wav", generate_noise(2))) == 0

    (notice,), result = subscriber.wait_for_results(1, "recording"), subscriber.wait_for_results(2)[1]
    flac = server.get_file_path(notice["url"])
    assert (notice["run_id"], notice["recording"], notice["lost"]) == (
        result["run_id"],
        result["recording"],
        None,
    )
    assert list(server.directory.rglob("*.flac")) == [flac] and soundfile.info(flac).format == "FLAC"
    assert (
        hashlib.sha256(soundfile.read(flac, dtype="int16")[0]).hexdigest()
        == result["recording"]["pcm_sha256"]
    )
    schemas.validate_messages(subscriber, "recording")


def test_an_upload_survives_an_outage_a_restart_and_the_retention_time(
    server, recorder, subscriber, tmp_path
):
    recorder.configure(upload=server.create_settings(), storage={"keep_days": 0})
    recorder.configure(
        audio={"device": None, "file": write_audio(tmp_path / "drive.wav", generate_noise(1))}
    ).start()
    wait_for_upload_error(subscriber, "refused")
    assert recorder.stop() == 0

    server.start()
    assert recorder.play_file(write_audio(tmp_path / "talk.wav", generate_silence(1))) == 0
    assert server.get_file_path(subscriber.wait_for_results(1, "recording")[0]["url"]).exists()
    assert recorder.list_recordings("recordings") == [] and TOKEN not in recorder.log


def test_a_rejected_file_blocks_no_other_and_its_loss_is_announced(server, recorder, subscriber, tmp_path):
    shift = write_audio(
        tmp_path / "shift.wav",
        generate_noise(5),
        generate_silence(1),
        generate_noise(0.2),
        generate_silence(1),
    )
    recorder.configure(upload=server.start(max_body="50k").create_settings(), recorder={"trigger": "auto"})
    recorder.configure(audio={"device": None, "file": shift}).start()
    large, small = subscriber.wait_for_results(2)
    assert subscriber.wait_for_results(1, "recording")[0]["run_id"] == small["run_id"]

    recorder.wait_for_recording(large).unlink()
    assert recorder.wait() == 0
    lost = subscriber.wait_for_results(2, "recording")[1]
    assert (lost["run_id"], lost["url"], lost["sequence"]) == (large["run_id"], None, 2) and lost["lost"]


def test_an_untrusted_server_receives_no_upload(server, recorder, subscriber, tmp_path):
    recorder.configure(upload=server.start().create_settings() | {"ca_file": None})
    recorder.configure(
        audio={"device": None, "file": write_audio(tmp_path / "drive.wav", generate_noise(1))}
    ).start()
    wait_for_upload_error(subscriber, "check ca_file")
    assert list(server.directory.rglob("*.flac")) == []


def test_include_all_uploads_unlabeled_and_rejected_runs(server, recorder, subscriber, tmp_path):
    talk = write_audio(tmp_path / "talk.wav", generate_silence(1))
    recorder.configure(upload=server.create_settings() | {"include": "all"}, model={"path": None})
    recorder.configure(audio={"device": None, "file": talk}).start()
    wait_for_upload_error(subscriber, "refused")
    recorder.kill()

    server.start()
    assert recorder.play_file(talk, model={"path": "fake.onnx"}) == 0
    unlabeled, rejected = subscriber.wait_for_results(2, "recording")
    assert recorder.list_recordings("unlabelled")[0].name == unlabeled["recording"]["name"]
    assert [(result["run_id"], result["verdict"]) for result in subscriber.wait_for_results(1)] == [
        (rejected["run_id"], "rejected")
    ]
    assert all(server.get_file_path(notice["url"]).exists() for notice in (unlabeled, rejected))
