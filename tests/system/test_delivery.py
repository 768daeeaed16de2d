"""Delivery through real brokers: outages, ACLs, size limits, TLS and MQTT 3.1.1."""

import signal
import time
from datetime import datetime

import pytest

from support.broker import PREFIX, MqttTestClient
from support.certificates import CertificateAuthority
from support.processes import wait_until
from support.pulseaudio import generate_noise, write_audio
from tracksense.demo import find_free_port

PASSWORD = "correct horse"


def get_sequences(results):
    return [result["sequence"] for result in results]


def get_backlog(local):
    return local["status"]["backlog"]


def test_backlog_is_delivered_before_new_results_when_the_broker_starts_late(recorder, broker):
    broker.restart(*broker.get_persistence_settings())
    with MqttTestClient(broker.port, persistent=True) as subscriber:
        broker.stop()
        recorder.environment["WATCHDOG_USEC"] = "8000000"
        recorder.queue_results(300).start().wait_for_local_status(
            lambda local: "refused" in local["broker_error"]
        )
        wait_until(lambda: "WATCHDOG=1" in recorder.notifications, "the watchdog to be fed without a broker")
        broker.start(*broker.get_persistence_settings())
        subscriber.wait_for_results(1)
        subscriber.send_command("start")
        subscriber.send_command("stop")
        assert get_sequences(subscriber.wait_for_results(301)) == list(range(1, 302))


def test_reconnecting_leaks_no_thread_or_socket(start_daemon, recorder, broker):
    def measure_connected_usage():
        recorder.wait_for_local_status(lambda local: not local["broker_error"])
        return recorder.measure_usage()

    def is_usage_restored():
        after = measure_connected_usage()
        return after["threads"] <= before["threads"] and after["files"] <= before["files"]

    start_daemon()
    recorder.wait_for_local_status(lambda local: local["status"]["microphone"]["level_dbfs"])
    before = measure_connected_usage()
    for _ in range(2):
        broker.stop()
        recorder.wait_for_local_status(lambda local: local["broker_error"])
        broker.start()
        measure_connected_usage()
    wait_until(is_usage_restored, "the thread and descriptor counts to return to their initial values")


def test_result_is_sent_again_after_a_keepalive_timeout(start_daemon, recorder, broker, subscriber):
    start_daemon(mqtt={"keepalive_s": 1})
    run_id = subscriber.send_command("start")["run_id"]
    with broker.freeze():
        recorder.send("stop")
        recorder.wait_for_local_status(
            lambda local: local["broker_error"] and get_backlog(local)["waiting"] == 1
        )
    recorder.wait_for_local_status(lambda local: get_backlog(local)["waiting"] == 0)
    assert [result["run_id"] for result in subscriber.wait_for_results(1)] == [run_id]


def test_exception_in_a_callback_leads_to_a_reconnect(start_daemon, recorder, subscriber):
    recorder.environment["FAKE_BREAK_CALLBACK"] = "1"
    start_daemon()
    subscriber.publish_command("break")
    wait_until(lambda: recorder.log.count("INFO connected to the broker") == 2, "a new connection")
    assert subscriber.send_command("start")["done"]


def test_a_refused_result_is_parked_and_delivered_once_the_acl_allows(recorder, broker):
    readable = f"topic read #\ntopic write {PREFIX}/+/status\ntopic write {PREFIX}/+/command"
    broker.restart(broker.write_acl(readable))
    with MqttTestClient(broker.port) as subscriber:
        recorder.queue_results(2).start()
        status = subscriber.wait_for_status(lambda status: status["backlog"]["parked"] == 2)
        assert (status["backlog"]["parked_reason"], subscriber.get_messages("segments")) == (
            "Not authorized",
            [],
        )

        broker.write_acl("topic readwrite #")
        broker.send_signal(signal.SIGHUP)
        wait_until(lambda: "Reloading config" in broker.log)
        assert subscriber.send_command("resend", from_sequence=1)["done"]
        assert get_sequences(subscriber.wait_for_results(2)) == [1, 2]
        subscriber.wait_for_status(lambda status: status["backlog"]["parked"] == 0)


def test_an_oversized_result_blocks_no_other(recorder, broker):
    """Under MQTT 3.1.1 the broker only disconnects, so this needs the daemon's status as evidence."""
    broker.restart("max_packet_size 3000")
    with MqttTestClient(broker.port) as subscriber:
        recorder.configure(mqtt={"protocol": "3.1.1"})
        recorder.queue_results(1).queue_results(1, padding=5000).queue_results(1).start()
        assert get_sequences(subscriber.wait_for_results(2)) == [1, 3]
        subscriber.wait_for_status(lambda status: status["backlog"]["parked"] == 1)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_resend_repeats_identical_bytes(start_daemon, recorder, broker, subscriber, protocol):
    recorder.queue_results(3)
    start_daemon(mqtt={"protocol": protocol})
    third = subscriber.wait_for_results(3)[2]
    subscriber.wait_for_status(lambda status: not status["backlog"]["waiting"])
    assert f"as tracksense-rec-1 ({'p5' if protocol == '5' else 'p2'}," in broker.log

    assert subscriber.send_command("resend", from_sequence=4)["reason"] == "no such message is kept"
    assert subscriber.send_command("resend", from_sequence=2)["done"]
    subscriber.wait_until(lambda: len(subscriber.get_payloads("segments")) == 5)
    assert subscriber.send_command("resend", run_id=third["run_id"])["done"]
    payloads = subscriber.wait_until(
        lambda: subscriber.get_payloads("segments")[5:] and subscriber.get_payloads("segments")
    )
    assert payloads[3:] == [payloads[1], payloads[2], payloads[2]]


def test_a_start_time_is_corrected_only_before_the_first_sending(
    start_daemon, record_run, recorder, broker, subscriber
):
    start_daemon()
    record_run()
    assert subscriber.wait_for_results(1)[0]["clock_synced"] is False
    subscriber.send_command("start")
    start_time_s = time.time()
    broker.stop()
    recorder.wait_for_local_status(lambda local: local["broker_error"])
    recorder.send("stop")
    recorder.wait_for_local_status(lambda local: get_backlog(local)["waiting"])
    recorder.stop()

    (recorder.directory / "clock-is-set").touch()
    broker.start()
    with MqttTestClient(broker.port) as later:
        recorder.start()
        corrected = later.wait_for_results(1)[0]
        later.send_command("resend", from_sequence=1)
        later.wait_for_results(2)
        assert later.get_payloads("segments")[1] == subscriber.get_payloads("segments")[0]
    assert corrected["clock_synced"] is True
    assert datetime.fromisoformat(corrected["started_at"]).timestamp() == pytest.approx(start_time_s, abs=3)


@pytest.fixture
def authority(tmp_path):
    return CertificateAuthority(tmp_path / "authority")


def add_tls_listener(broker, authority, *settings, days=2):
    """The fixture's listener stays plain for the test's own client; return the port of a second."""
    port, (certificate, key) = find_free_port(), authority.create_certificate("broker", days)
    files = f"cafile {authority.certificate}", f"certfile {certificate}", f"keyfile {key}"
    broker.restart(f"listener {port} 127.0.0.1", *files, *settings)
    return port


def test_tls_with_a_plant_ca_a_client_certificate_and_a_credential(recorder, broker, authority, tmp_path):
    port = add_tls_listener(
        broker, authority, "require_certificate true", broker.write_password_file({"rec-1": PASSWORD})
    )
    certificate, key = authority.create_certificate("rec-1")
    (tmp_path / "wrong").write_text("wrong horse\n")
    mqtt = {"ca_file": authority.certificate, "cert_file": certificate, "key_file": key, "username": "rec-1"}
    recorder.environment["CREDENTIALS_DIRECTORY"] = str(tmp_path)
    (tmp_path / "tracksense-mqtt-password").write_bytes(PASSWORD.encode() + b"\r\n")

    with MqttTestClient(broker.port) as subscriber:
        recorder.queue_results(1).configure(
            mqtt=mqtt | {"port": port, "password_file": tmp_path / "wrong"}
        ).start()
        recorder.wait_for_local_status(lambda local: "check username and password" in local["broker_error"])
        recorder.reload(mqtt={"password_file": None})
        subscriber.wait_for_results(1)
        assert "horse" not in recorder.log + str(recorder.wait_for_local_status()) + str(subscriber.received)


@pytest.mark.parametrize(
    ("days", "trusted", "expected"), [(-1, True, "this recorder's clock says"), (2, False, "check ca_file")]
)
def test_a_bad_certificate_is_explained_and_results_wait(
    recorder, broker, authority, days, trusted, expected
):
    port = add_tls_listener(broker, authority, days=days)
    mqtt = {"port": port, "tls": True, "ca_file": authority.certificate if trusted else None}
    recorder.queue_results(1).configure(mqtt=mqtt).start()
    assert (
        get_backlog(recorder.wait_for_local_status(lambda local: expected in local["broker_error"]))[
            "waiting"
        ]
        == 1
    )


def test_a_file_whose_result_is_refused_fails_the_command(recorder, broker, tmp_path):
    broker.restart(broker.write_acl("topic read #"))
    assert recorder.play_file(write_audio(tmp_path / "drive.wav", generate_noise(1))) == 1
    assert "refused 1 message(s), which stay queued: Not authorized" in recorder.log
