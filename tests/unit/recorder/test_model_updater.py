"""Single polls of `model.url` against a real nginx."""

import threading

import numpy as np
import pytest

from support.fake_model import FakeModel, load_fake_setup
from support.nginx import FileServer
from support.processes import wait_until
from support.pulseaudio import generate_noise, write_audio
from tracksense import resources
from tracksense.config import Config
from tracksense.model_loader import load_setup
from tracksense.recorder.config_manager import ConfigManager
from tracksense.recorder.model_updater import ModelUpdater, poll_model, store_model_copy
from tracksense.transport import model_download


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with FileServer(tmp_path / "nginx") as server:
        yield server


@pytest.fixture
def config(server, tmp_path):
    return Config(model=server.create_model_settings(), storage={"directory": tmp_path})


def poll(config, *trial_paths):
    """Poll as a recorder does that has just started."""
    return poll_model(load_fake_setup(config), load_fake_setup, trial_paths)


def install_model(server, config, contents=b"fake 1"):
    server.replace_model(contents)
    assert poll(config).setup.model.model_id == FakeModel(contents).model_id


def test_only_a_changed_file_is_transferred(server, config):
    install_model(server.start(), config)
    result = poll(config)
    assert (result.setup, result.error) == (None, None)
    install_model(server, config, b"fake 2")
    install_model(server, config, b"fake 1")
    wait_until(lambda: server.list_status_codes() == [200, 304, 200, 200])


def test_damaged_local_copies_are_downloaded_again(server, config, tmp_path):
    install_model(server.start(), config)
    for path in config.storage.model_copy_path.parent.glob("*.onnx"):
        path.write_bytes(b"\0" * 6)
    manager = ConfigManager(tmp_path / "unused.toml", load_fake_setup)
    setup = manager.load_setup(config)
    assert setup.model is None
    assert poll_model(setup, manager.load_setup, []).setup.model.model_id == FakeModel(b"fake 1").model_id


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        ("return 404;", "404 Not Found; put the model there"),
        ("return 302 /runs/other.onnx;", "redirects are not followed"),
        ("return 200 '<html>Log in</html>';", "was not accepted: damaged"),
        ("", "exceeds the limit"),
    ],
)
def test_bad_response_changes_nothing(server, config, tmp_path, monkeypatch, directives, expected):
    (tmp_path / "old.onnx").write_bytes(b"fake 1")
    store_model_copy(tmp_path / "old.onnx", config)
    server.start(directives=directives).replace_model(b"fake" * 1000)
    monkeypatch.setattr(model_download, "MAX_MODEL_MB", 0.001)
    result = poll(config)
    assert result.setup is None and expected in result.error
    assert config.storage.model_copy_path.read_bytes() == b"fake 1"


def test_interrupted_transfer_changes_nothing(server, config):
    install_model(server.start(directives="limit_rate 200k;"), config)
    server.replace_model(b"fake" * 2_000_000)
    partial_path = config.storage.model_copy_path.with_name("download.part")
    killer = threading.Thread(target=lambda: wait_until(partial_path.exists) and server.kill())
    killer.start()
    assert "of 8000000 bytes" in poll(config).error
    killer.join()
    assert config.storage.model_copy_path.read_bytes() == b"fake 1" and not partial_path.exists()


def test_untrusted_server_is_refused(server, config):
    server.start().replace_model(b"fake 1")
    settings = config.model.model_copy(update={"ca_file": None})
    assert "check ca_file" in poll(config.model_copy(update={"model": settings})).error


def test_model_for_another_track_is_accepted_only_after_a_run_there(server, config, tmp_path):
    old_run = write_audio(tmp_path / "old.wav", generate_noise(1))
    new_run = write_audio(tmp_path / "new.wav", np.abs(generate_noise(1)))
    install_model(server.start(), config)
    server.replace_model(b"fake, other track")
    assert "its verdict on old.wav, which passed before, is rejected" in poll(config, old_run).error
    assert config.storage.model_copy_path.read_bytes() == b"fake 1"
    assert poll(config, old_run, new_run).setup
    wait_until(lambda: server.list_status_codes() == [200, 200, 304])


def test_model_is_accepted_if_the_trial_recording_was_removed(server, config, tmp_path):
    server.start().replace_model(b"fake 1")
    assert poll(config, tmp_path / "removed.wav").setup


def test_real_model_is_named_by_its_track_and_a_flipped_bit_is_refused(server, config):
    contents = bytearray(resources.DEMO_MODEL.read_bytes())
    server.start().replace_model(contents)
    setup = poll_model(load_setup(config), load_setup, []).setup
    assert setup.track == "demo" and setup.config == config
    contents[len(contents) // 2] ^= 1
    server.replace_model(contents)
    assert "was not accepted: damaged" in poll_model(setup, load_setup, []).error


def test_poll_that_started_before_a_reload_is_ignored(server, config):
    server.start().replace_model(b"fake 1")
    assert ModelUpdater(load_fake_setup, print).handle_result(poll(config), Config()) is None
