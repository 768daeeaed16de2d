"""Valid and invalid changes of the settings and the model."""

import hashlib

from support.daemon_process import run_cli


def reload(recorder):
    return run_cli("run", "--reload", "--config", recorder.config, environment=recorder.get_cli_environment())


def test_new_model_takes_effect_between_runs(start_daemon, record_run, recorder, subscriber):
    old = start_daemon()["model"]
    subscriber.send_command("start")
    subscriber.send_command("vehicle", vin="NEXT")
    (recorder.directory / "fake.onnx").write_text("fake, retrained")
    assert reload(recorder).returncode == 0
    assert subscriber.send_command("stop")["done"]
    record_run()

    new = hashlib.sha256(b"fake, retrained").hexdigest()[:12]
    assert [(result["model"], result["vin"]) for result in subscriber.wait_for_results(2)] == [
        (old, None),
        (new, "NEXT"),
    ]
    assert {status["connection"] for status in subscriber.get_messages("status")} == {"online"}


def test_invalid_file_fails_reload_and_last_good_settings_survive_restart(
    start_daemon, record_run, recorder, subscriber
):
    recorder.as_service()
    model = start_daemon()["model"]
    (recorder.directory / "fake.onnx").write_text("half a file")
    assert "fake.onnx: damaged" in reload(recorder).stderr
    recorder.configure(mqtt={"prot": 1})
    failed = reload(recorder)
    assert failed.returncode == 1 and "mqtt.prot: unknown setting; did you mean port?" in failed.stderr
    shown = run_cli("status", "--config", recorder.config, environment=recorder.get_cli_environment())
    assert "did you mean port?" in shown.stdout

    recorder.kill()
    subscriber.wait_for_status(connection="lost")
    status = start_daemon()
    assert status["model"] == model and "mqtt.prot" in status["config_errors"][0]
    assert record_run() == subscriber.wait_for_results(1)[0]["run_id"]

    (recorder.directory / "fake.onnx").write_text("fake")
    recorder.reload(mqtt={"prot": None})
    subscriber.wait_for_status(lambda status: not status["config_errors"])


def test_invalid_file_outside_systemd_exits_with_one_error_line(recorder):
    done = run_cli("run", "--config", recorder.configure(recorder={"triger": "auto"}).config)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        f"tracksense: {recorder.config}:4: recorder.triger: unknown setting; did you mean trigger?"
    ]


def test_changed_settings_do_not_lose_the_backlog(recorder, broker, subscriber, tmp_path):
    recorder.as_service().queue_results(3)
    with broker.freeze():
        recorder.start()
        recorder.reload(storage={"directory": tmp_path / "new"}, mqtt={"topic_prefix": "moved"})
        recorder.wait_for_local_status(
            lambda local: "once the backlog" in str(local["status"]["config_errors"])
        )
        recorder.kill()
        recorder.configure(recorder={"id": "renamed"}).start()

    assert [result["sequence"] for result in subscriber.wait_for_results(3)] == [1, 2, 3]
    assert {topic for topic, _, _ in subscriber.received if topic.endswith("segments")} == {
        "moved/renamed/segments"
    }
    recorder.wait_for_local_status(lambda local: not local["status"]["config_errors"])
    assert (tmp_path / "new" / "outbox.sqlite3").exists()
