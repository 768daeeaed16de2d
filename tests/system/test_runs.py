"""Runs from start to message: files, the microphone, commands, signals, the button and the run detector."""

import hashlib
import json
import math
import signal
import stat
import time
from datetime import datetime

import numpy as np
import soundfile

from support.broker import PREFIX, get_problem_codes
from support.fake_model import RAISES
from support.processes import wait_until
from support.pulseaudio import generate_noise, generate_silence, write_audio, write_laps


def test_file_is_one_run_and_daemon_exits_after_delivery(recorder, subscriber, tmp_path):
    samples = np.concatenate([generate_silence(1), generate_noise(2), generate_silence(1), generate_noise(1)])
    assert recorder.play_file(write_audio(tmp_path / "drive.wav", samples), recorder={"trigger": None}) == 0

    (result,) = subscriber.wait_for_results(1)
    (stored,) = recorder.list_recordings("recordings")
    assert result["recording"] == {"name": stored.name, "pcm_sha256": hashlib.sha256(samples).hexdigest()}
    assert (result["source"], result["sequence"], result["duration_s"]) == ("file", 1, 5)
    assert (result["segments"][0]["start_s"], result["verdict"]) == (1, "ok")
    np.testing.assert_array_equal(soundfile.read(stored, dtype="int16")[0], samples)
    assert subscriber.wait_for_status(connection="stopped")["backlog"]["waiting"] == 0
    assert not any(path.stat().st_mode & stat.S_IRWXO for path in [recorder.data, *recorder.data.rglob("*")])


def test_automatic_runs_give_one_result_each_and_store_no_other_audio(recorder, subscriber, tmp_path):
    assert recorder.play_file(write_laps(tmp_path / "shift.wav", 5), recorder={"trigger": "auto"}) == 0

    results = subscriber.wait_for_results(5)
    assert [(result["sequence"], result["duration_s"]) for result in results] == [
        (n, 1.6) for n in range(1, 6)
    ]
    assert {path.name for path in recorder.data.rglob("*.wav")} == {r["recording"]["name"] for r in results}


def test_file_faults_become_problems(recorder, subscriber, tmp_path):
    truncated = write_audio(tmp_path / "truncated.wav", generate_noise(4))
    truncated.write_bytes(truncated.read_bytes()[:88244])
    with_nan = generate_noise(2) / 32768
    with_nan[22050] = np.nan
    soundfile.write(tmp_path / "nan.wav", with_nan, 22050, "FLOAT")

    assert recorder.play_file(truncated) == recorder.play_file(tmp_path / "nan.wav") == 0
    assert (
        recorder.play_file(write_audio(tmp_path / "long.wav", generate_noise(9)), recorder={"max_run_s": 3})
        == 0
    )

    assert [
        (get_problem_codes(result), result["problems"][0]["start_s"])
        for result in subscriber.wait_for_results(3)
    ] == [
        (["truncated"], 2),
        (["non_finite"], 1),
        (["too_long"], 3),
    ]


def test_job_exception_gives_rejected_result_and_sets_audio_aside(recorder, subscriber, tmp_path):
    shift = write_audio(
        tmp_path / "s.wav", generate_noise(1), np.int16([RAISES]), generate_silence(1), generate_noise(1)
    )
    assert recorder.play_file(shift, recorder={"trigger": "auto"}) == 0

    failed, good = subscriber.wait_for_results(2)
    assert (failed["verdict"], get_problem_codes(failed), good["verdict"]) == (
        "rejected",
        ["analysis_failed"],
        "ok",
    )
    assert [path.name for path in recorder.list_recordings("set-aside")] == [failed["recording"]["name"]]


def test_runs_without_model_are_kept_for_labeling(recorder, subscriber, tmp_path):
    drive = write_audio(tmp_path / "drive.wav", generate_noise(1))
    model = dict(recorder.settings["model"])
    assert recorder.play_file(drive, model={"path": None}, storage={"keep_days": 0}) == 0

    assert len(recorder.list_recordings("unlabelled")) == 1
    # With nothing to send, the daemon may end before it connects. The next start would deliver any backlog.
    assert recorder.play_file(drive, model=model) == 0
    assert [result["sequence"] for result in subscriber.wait_for_results(1)] == [1]
    assert len(recorder.list_recordings("unlabelled")) == 1


def test_recording_holds_every_sample_between_start_and_stop(
    start_daemon, recorder, subscriber, sound_server, tmp_path
):
    drive = write_audio(tmp_path / "drive.wav", generate_noise(1.5), generate_silence(0.7))
    start_daemon()
    for attempt in range(1, 4):  # a loaded machine may lose audio, which the result must then report
        before = time.time()
        reply = subscriber.send_command("start", id=attempt, vin="WF0XXXGCDX1234567")
        after = time.time()
        recorder.wait_for_audio(0.1)
        sound_server.play(drive)
        subscriber.wait_for_status(lambda status: status["state"] == "recording")
        assert subscriber.send_command("stop", run_id=reply["run_id"])["done"]
        result = subscriber.wait_for_results(attempt)[-1]
        stored = soundfile.read(recorder.wait_for_recording(result), dtype="int16")[0]
        if "dropped_audio" not in get_problem_codes(result):
            break

    assert (reply["id"], result["run_id"], result["vin"]) == (attempt, reply["run_id"], "WF0XXXGCDX1234567")
    assert (result["source"], result["verdict"]) == ("microphone", "ok")
    assert before - 3 < datetime.fromisoformat(result["started_at"]).timestamp() < after
    # The noise has no zeros, and the sound server inserts zeros whenever the player is late.
    np.testing.assert_array_equal(stored[stored != 0], generate_noise(1.5))


def test_signals_start_and_stop_a_run_and_sigterm_reports_the_open_run(start_daemon, recorder, subscriber):
    start_daemon()
    recorder.send_signal(signal.SIGUSR1)
    recorder.wait_for_audio(0.1)
    recorder.send_signal(signal.SIGUSR2)
    subscriber.wait_for_results(1)
    wait_until(lambda: not recorder.list_recordings("unfinished"), "the first recording to be moved")
    recorder.send_signal(signal.SIGUSR1)
    recorder.wait_for_audio(0.1)

    assert recorder.stop() == 0
    assert [get_problem_codes(result) for result in subscriber.wait_for_results(2)] == [[], ["interrupted"]]
    subscriber.wait_for_status(connection="stopped")


def test_cancel_deletes_audio_and_publishes_no_result(start_daemon, record_run, recorder, subscriber):
    start_daemon()
    subscriber.send_command("start", vin="CANCELLED")
    recorder.wait_for_audio(0.1)
    assert subscriber.send_command("cancel")["done"]
    assert list(recorder.data.rglob("*.wav")) == []
    assert subscriber.wait_for_results(1, "missed")[0]["reason"] == "canceled"

    run_id = record_run()
    assert [(r["run_id"], r["sequence"], r["vin"]) for r in subscriber.wait_for_results(1)] == [
        (run_id, 1, None)
    ]


def test_detector_finds_a_lap_and_commands_still_work(
    start_daemon, record_run, recorder, subscriber, sound_server, tmp_path
):
    assert start_daemon(recorder={"trigger": None})["state"] == "listening"
    subscriber.send_command("vehicle", vin="CAR1")
    recorder.wait_for_local_status(lambda local: local["status"]["microphone"]["level_dbfs"])
    assert list(recorder.data.rglob("*.wav")) == []
    sound_server.play(write_audio(tmp_path / "lap.wav", generate_silence(0.4), generate_noise(1)))
    subscriber.wait_for_results(1)
    record_run()

    lap, commanded = subscriber.wait_for_results(2)
    assert (lap["vin"], commanded["vin"]) == ("CAR1", None)
    assert 0.3 <= lap["segments"][0]["start_s"] <= 0.4
    assert ("cobbles", "CAR1") in [
        (status["surface"], status["vin"]) for status in subscriber.get_messages("status")
    ]


def test_invalid_commands_are_rejected_without_effect(start_daemon, recorder, subscriber):
    subscriber.publish_command('{"action": "start"}', retain=True).wait_for_publish()
    assert start_daemon()["state"] == "idle"
    assert "retained" in subscriber.wait_for_results(1, "reply")[0]["reason"]
    assert subscriber.send_command("stop")["reason"] == "no run is open"
    run_id = subscriber.send_command("start", id="once")["run_id"]

    replies = [
        subscriber.send_payload('{"action": "stop"}', retain=True),
        subscriber.send_payload(json.dumps({"action": "stop"}) + " " * 5000),
        subscriber.send_payload(b"\xff stop"),
        subscriber.send_command("halt", id=7),
        subscriber.send_command("stop", id="once"),
        subscriber.send_command("stop", run_id="another"),
        subscriber.send_command("cancel", run_id="another"),
        subscriber.send_command("start"),
    ]
    assert all(not reply["done"] and reply["reason"] for reply in replies)
    assert replies[3]["id"] == 7
    assert subscriber.send_command("stop") | {"reason": 0} == replies[-1] | {
        "done": True,
        "reason": 0,
        "run_id": run_id,
    }


def test_restart_keeps_command_ids_and_ignores_commands_sent_offline(
    start_daemon, record_run, recorder, subscriber
):
    start_daemon()
    record_run(id="first")
    recorder.kill()
    subscriber.wait_for_status(connection="lost")
    subscriber.publish_command('{"action": "start"}').wait_for_publish()
    start_daemon()

    assert "already received" in subscriber.send_command("start", id="first")["reason"]
    assert subscriber.send_command("stop")["reason"] == "no run is open"


def test_command_flood_is_limited_to_100_per_second(start_daemon, recorder, subscriber):
    start_daemon()
    with recorder.freeze():  # so that the commands arrive in one burst, however slowly they are sent
        for _ in range(2000):
            subscriber.client.publish(f"{PREFIX}/rec-1/command", '{"action": "stop"}', qos=0)
        subscriber.wait_until(lambda: len(subscriber.received) > 2000)
        start_s = time.monotonic()
    while not any(reply["done"] for reply in subscriber.get_messages("reply")):
        assert time.monotonic() - start_s < 30, "commands are still dropped after the flood"
        subscriber.publish_command('{"action": "vehicle", "vin": "AFTER"}')
        time.sleep(0.1)

    rejection_count = sum(not reply["done"] for reply in subscriber.get_messages("reply"))
    assert 100 <= rejection_count <= 100 * math.ceil(time.monotonic() - start_s)


def test_vin_is_used_once_and_expires(start_daemon, record_run, subscriber):
    start_daemon(recorder={"vin_expiry_s": 1})
    subscriber.send_command("vehicle", vin="NEVER-CAME")
    assert subscriber.wait_for_status(lambda status: status["expired_vin"])["expired_vin"] == "NEVER-CAME"
    record_run()
    run_id = subscriber.send_command("start")["run_id"]
    assert subscriber.send_command("vehicle", vin='=LATE/#+"', run_id=run_id)["done"]
    subscriber.send_command("stop")

    assert [result["vin"] for result in subscriber.wait_for_results(2)] == [None, '=LATE/#+"']


def test_vin_that_no_result_carries_is_reported_with_the_reason(start_daemon, recorder, subscriber):
    start_daemon(model={"path": None})
    run_id = subscriber.send_command("start", vin="TYPO")["run_id"]
    subscriber.send_command("vehicle", vin="LABELED", run_id=run_id)
    subscriber.send_command("stop")
    subscriber.wait_for_results(2, "missed")
    subscriber.send_command("vehicle", vin="WAITING")
    assert recorder.stop() == 0

    assert [
        (notice["vin"], notice["reason"], notice["run_id"])
        for notice in subscriber.wait_for_results(3, "missed")
    ] == [
        ("TYPO", "replaced", run_id),
        ("LABELED", "no_model", run_id),
        ("WAITING", "restart", None),
    ]


def test_button_toggles_cycle_pin_holds_and_led_shows_state(start_daemon, recorder, subscriber):
    recorder.environment["GPIOZERO_PIN_FACTORY"] = "mock"
    start_daemon(gpio={"button_pin": 17, "cycle_pin": 22, "led_pin": 27})

    def read_led():
        report_count = recorder.log.count("pin 27")
        recorder.drive_pin(27, "report")
        wait_until(lambda: recorder.log.count("pin 27") > report_count)
        fields = recorder.log.rpartition("pin 27")[2].split()
        return int(fields[1]), int(fields[5])

    wait_until(lambda: read_led()[1] == 1, "a steady light")
    change_count = read_led()[0]
    recorder.drive_pin(17, "low")
    recorder.drive_pin(17, "high")
    wait_until(lambda: read_led()[0] >= change_count + 2, "blinking")
    subscriber.wait_for_status(lambda status: status["state"] == "recording")
    recorder.drive_pin(17, "low")
    subscriber.wait_for_results(1)
    wait_until(lambda: not recorder.list_recordings("unfinished"), "the first recording to be moved")
    recorder.drive_pin(22, "high")
    recorder.wait_for_audio(0.1)
    recorder.drive_pin(22, "low")
    assert [get_problem_codes(result) for result in subscriber.wait_for_results(2)] == [[], []]


def test_unavailable_pins_are_reported_and_recording_continues(
    start_daemon, record_run, recorder, subscriber
):
    recorder.environment["GPIOZERO_PIN_FACTORY"] = "no-such-driver"
    assert "gpio" in start_daemon(gpio={"led_pin": 27})["config_errors"][0]
    assert record_run() == subscriber.wait_for_results(1)[0]["run_id"]
