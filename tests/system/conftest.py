import tempfile
from pathlib import Path

import pytest

from support.broker import Broker, MqttTestClient
from support.daemon_process import DaemonProcess
from support.pulseaudio import PulseAudioServer


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        yield broker.start()


@pytest.fixture
def subscriber(broker):
    with MqttTestClient(broker.port) as subscriber:
        yield subscriber


@pytest.fixture
def sound_server():
    # Not under tmp_path: a socket's path may have only 107 characters.
    with tempfile.TemporaryDirectory() as directory, PulseAudioServer(Path(directory)) as server:
        yield server.start()


@pytest.fixture
def recorder(tmp_path, broker, sound_server):
    """A daemon with the fake job, configured but not yet started."""
    with DaemonProcess(tmp_path / "recorder", broker.port, sound_server) as recorder:
        yield recorder
        if recorder.process:
            print(recorder.log)


@pytest.fixture
def start_daemon(recorder, subscriber):
    """Start the daemon with these settings, and wait until it has its broker and its microphone."""

    def start(**sections):
        recorder.configure(**sections).start()
        return subscriber.wait_for_status(lambda status: status["microphone"]["ok"])

    return start


@pytest.fixture
def record_run(recorder, subscriber):
    """Record a short run by commands, and return its id."""

    def record(**fields):
        run_id = subscriber.send_command("start", **fields)["run_id"]
        recorder.wait_for_audio(0.1)
        assert subscriber.send_command("stop")["done"]
        return run_id

    return record
