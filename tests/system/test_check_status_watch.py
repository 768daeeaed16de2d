"""`check`, `status` and `watch`, and the unit file."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys

import pytest

from support.broker import PREFIX, MqttTestClient
from support.daemon_process import run_cli
from support.nginx import FileServer
from support.processes import TIMEOUT_S, ManagedProcess, wait_until
from support.pulseaudio import generate_noise, write_audio
from tracksense import resources
from tracksense.demo import find_free_port


def run_check(recorder, *checks):
    only = [argument for name in checks for argument in ("--only", name)]
    process = run_cli("check", "--config", recorder.config, *only, environment=recorder.get_cli_environment())
    assert "Traceback" not in process.stderr
    lines = (line.split(maxsplit=2) for line in process.stdout.splitlines() if not line.startswith(" "))
    return process.returncode, {name: f"{outcome} {text}" for name, outcome, text in lines}, process.stdout


@pytest.fixture
def cabin_noise(sound_server, tmp_path):
    with sound_server.play_in_background(write_audio(tmp_path / "noise.wav", generate_noise(120))):
        yield


def test_check_passes_a_good_recorder_and_creates_nothing(recorder, subscriber, cabin_noise):
    code, checks, output = run_check(recorder.configure(model={"path": "demo"}))
    assert code == 0, output
    assert list(checks) == ["config", "model", "speed", "microphone", "broker", "disk", "clock"]
    assert checks["microphone"] == "ok headrest at 22050 Hz has a level of -16 dBFS"
    assert checks["speed"].startswith("ok real-time factor") and "free microphones: " in output
    assert subscriber.wait_for_results(1, "reply") and not recorder.data.exists()


def test_check_names_each_fault_with_its_remedy(recorder, broker):
    broker.restart(broker.write_acl("topic read #"))
    code, checks, _ = run_check(recorder.configure(storage={"reserve_mb": 1e9}))
    assert code == 1
    for name, expected in {
        "model": "copy it again",
        "microphone": "only silence; unmute",
        "broker": "check the broker's ACL",
        "disk": "free some space",
    }.items():
        assert checks[name].startswith("FAULT") and expected in checks[name]

    broker.stop()
    code, checks, _ = run_check(recorder.configure(audio={"device": "USB Audio"}), "broker", "microphone")
    assert code == 1 and "refused" in checks["broker"] and "headrest" in checks["microphone"]


def test_check_and_status_do_not_disturb_a_running_recorder(start_daemon, recorder, subscriber, cabin_noise):
    assert "no recorder is running" in run_cli("status", "--config", recorder.config).stderr
    start_daemon()
    run_id = subscriber.send_command("start", vin="CAR1")["run_id"]
    recorder.wait_for_local_status(lambda local: (local["status"]["microphone"]["level_dbfs"] or -99) > -30)

    code, checks, _ = run_check(recorder, "microphone", "broker")
    status_text = run_cli("status", "--config", recorder.config).stdout
    as_json = json.loads(run_cli("status", "--config", recorder.config, "--json").stdout)
    assert code == 0 and "held by the running recorder" in checks["microphone"]
    assert run_id in status_text and "CAR1" in status_text and as_json["state"] == "recording"
    assert recorder.log.count("INFO connected to the broker") == 1 and subscriber.send_command("stop")["done"]
    assert subscriber.wait_for_results(1)[0]["problems"] == []

    recorder.kill()
    assert run_cli("status", "--config", recorder.config).returncode == 1


@pytest.mark.parametrize(
    ("setting", "protocol", "outcome", "expected"),
    [
        ("retain_available false", "5", "note", "does not support retained messages"),
        ("retain_available false", "3.1.1", "FAULT", "allows retained messages"),
        ("max_qos 0", "5", "FAULT", "allow QoS 1"),
    ],
)
def test_check_finds_broker_limits(recorder, broker, setting, protocol, outcome, expected):
    broker.restart(setting)
    code, checks, _ = run_check(recorder.configure(mqtt={"protocol": protocol}), "broker")
    assert (
        code == (outcome == "FAULT") and checks["broker"].startswith(outcome) and expected in checks["broker"]
    )


def test_check_uses_the_client_id_and_leaves_no_retained_message(recorder, broker, subscriber):
    assert run_check(recorder.configure(mqtt={"client_id": "thing-07"}), "broker")[0] == 0
    assert " as thing-07 (" in broker.log and subscriber.wait_for_results(1, "reply")

    def is_expired():
        with MqttTestClient(broker.port) as client:
            client.publish_command("marker")  # it arrives after any retained message
            client.wait_until(lambda: client.get_payloads("command"))
            return len(client.received) == 1

    wait_until(is_expired, "the retained message to expire")


def test_check_passes_if_the_running_recorder_has_the_only_session(recorder, broker):
    port = find_free_port()
    broker.restart(f"listener {port} 127.0.0.1", "max_connections 1")
    recorder.configure(mqtt={"port": port, "client_id": "thing-07"}).start()
    recorder.wait_for_local_status(lambda local: not local["broker_error"])
    code, checks, _ = run_check(recorder, "broker")
    assert code == 0 and checks["broker"].startswith("note the running recorder is connected")

    code, checks, _ = run_check(recorder.configure(mqtt={"topic_prefix": "not/reloaded"}), "broker")
    assert code == 1 and broker.log.count(" as thing-07 (") == 1


def test_check_tries_the_upload_and_model_addresses(recorder, tmp_path):
    with FileServer(tmp_path / "nginx") as server:
        server.start().replace_model(resources.DEMO_MODEL.read_bytes())
        recorder.configure(upload=server.create_settings(), model=server.create_model_settings())
        code, checks, _ = run_check(recorder, "model", "upload")
        assert checks["model"].startswith(f"ok {server.url}/model.onnx is ") and not recorder.data.exists()
        assert code == 0 and server.get_file_path(checks["upload"].split()[-1]).name == "check.flac"
        assert server.get_file_path(f"{server.url}/rec-1/check.flac").exists()
        (server.directory / "token").write_text("wrong")
        code, checks, _ = run_check(recorder, "model", "upload")
        assert code == 1 and "401" in checks["upload"] and "401" in checks["model"]


def test_watch_shows_recorders_and_results(start_daemon, record_run, recorder, subscriber, tmp_path):
    start_daemon()
    with ManagedProcess(tmp_path / "watch.log") as watch:
        watch.spawn([sys.executable, "-m", "tracksense", "watch", "--config", recorder.config])
        wait_until(lambda: "rec-1  idle" in watch.log)
        record_run(vin="CAR1")
        subscriber.wait_for_results(1)
        subscriber.client.publish(f"{PREFIX}/other/segments", "[" * 5000, qos=1)
        subscriber.client.publish(f"{PREFIX}/other/status", json.dumps({"connection": "\x1b[2J"}), qos=1)
        missed = {"sequence": 4, "vin": "CAR2", "reason": "expired", "message": "No run started."}
        subscriber.client.publish(f"{PREFIX}/other/missed", json.dumps(missed), qos=1)
        recorder.kill()
        for expected in (
            "rec-1  segments #1 VIN CAR1",
            "other  missed #4 VIN CAR2: expired. No run started.",
            "other  an unreadable",
            "other  ?[2J",
            "rec-1  lost",
        ):
            wait_until(lambda expected=expected: expected in watch.log, expected)


def test_watch_shows_a_table_on_a_terminal(recorder, subscriber):
    last_will = json.dumps({"recorder": "rec-2", "connection": "lost"})
    subscriber.client.publish(f"{PREFIX}/rec-2/status", last_will, qos=1, retain=True).wait_for_publish()
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "tracksense", "watch", "--config", recorder.config]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": "1"}
    with subprocess.Popen(command, stdout=terminal, env=environment) as watch:
        output = b""
        while not re.search(rb"rec-2 +lost", output) and select.select([reader], [], [], TIMEOUT_S)[0]:
            output += os.read(reader, 4096)
        watch.kill()
    os.close(reader)
    os.close(terminal)
    assert b"last result" in output and re.search(rb"rec-2 +lost", output)


def test_the_unit_is_valid_hardened_and_has_no_start_limit(tmp_path):
    text = (resources.DATA_DIRECTORY / "tracksense.service").read_text()
    unit = tmp_path / "tracksense.service"
    unit.write_text(text.replace("/opt/tracksense/current/bin/tracksense", shutil.which("true")))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and unit.name not in verified.stderr  # it only warns of unknown keys
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=25", unit], check=True)
    assert "\nStartLimitIntervalSec=0\n" in text.partition("[Service]")[0]
