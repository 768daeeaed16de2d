"""The publisher against a real broker, with a queue in memory."""

import queue
import time
from contextlib import closing, suppress
from typing import NamedTuple

import pytest

from support.broker import PREFIX, Broker, MqttTestClient
from support.broker_proxy import DROP, FORWARD, RESET, BrokerProxy, create_disconnect, create_puback
from support.certificates import CertificateAuthority
from support.processes import TIMEOUT_S, wait_until
from tracksense.config import MqttSettings
from tracksense.demo import find_free_port
from tracksense.messages.commands import Reply
from tracksense.transport import mqtt_connection, publisher
from tracksense.transport.mqtt_connection import Connected, Disconnected, MessageReceived, Reason
from tracksense.transport.publisher import MAX_COMMANDS_PER_S, MAX_DISCONNECTS_PER_MESSAGE, Publisher

REPLY = Reply(recorder="rec-1", id=None, done=True)


class Entry(NamedTuple):
    payload: str
    topic: str = "segments"
    run_id: str | None = None


class PublisherHarness:
    """A publisher with its queue and its event loop."""

    def __init__(self, port, *payloads, **settings):
        self.waiting = [Entry(payload) for payload in payloads]
        self.delivered, self.parked, self.received, self.disconnects = [], {}, [], []
        self.events = queue.SimpleQueue()
        settings = MqttSettings(port=port, topic_prefix=PREFIX, **settings)
        self.publisher = Publisher(settings, "rec-1", self.events.put)

    def get_next_entry(self):
        return self.waiting[0] if self.waiting else None

    def mark_delivered(self, entry):
        self.waiting.remove(entry)
        self.delivered.append(entry.payload)

    def mark_parked(self, entry, reason):
        self.waiting.remove(entry)
        self.parked[entry.payload] = reason

    def handle_next_event(self, timeout_s=TIMEOUT_S):
        event = self.events.get(timeout=timeout_s)
        if isinstance(event, MessageReceived):
            self.received.append(event.payload)
            return event
        if isinstance(event, Disconnected):
            self.disconnects.append(event)
        self.publisher.handle_event(event, self)
        return event

    def wait_for_event(self, event_type):
        while not isinstance(event := self.handle_next_event(), event_type):
            pass
        return event

    def run_until(self, condition):
        """Run the loop as the daemon does: a small message follows the first entry of each connection."""

        def run_iteration():
            event = None
            with suppress(queue.Empty):
                event = self.handle_next_event(timeout_s=0.02)
            self.publisher.publish_next(self)
            if isinstance(event, Connected):
                self.publisher.publish_transient(REPLY)
            return condition()

        wait_until(run_iteration)

    def drain(self):
        self.run_until(lambda: not self.waiting)

    def close(self):
        self.publisher.close()


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker.start()


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(mqtt_connection, "MAX_BACKOFF_S", 0.05)
    monkeypatch.setattr(mqtt_connection, "INITIAL_BACKOFF_S", 0.05)
    monkeypatch.setattr(publisher, "THROTTLE_PAUSE_S", 0.05)


def create_script(*actions, topic="segments"):
    """Apply `actions` to the first messages on `topic`, and forward everything else."""
    remaining = iter(actions)
    return lambda received_topic: next(remaining, FORWARD) if received_topic == topic else FORWARD


@pytest.mark.parametrize(
    "actions",
    [
        [DROP],
        [RESET] * (MAX_DISCONNECTS_PER_MESSAGE - 1),
        [create_disconnect(0x8B)] * 10,  # Server shutting down
        [create_disconnect(Reason.SESSION_TAKEN_OVER)] * 10,
        [create_puback(Reason.QUOTA_EXCEEDED)] * 10,
    ],
    ids=["no PUBACK", "resets", "shutdowns", "duplicate client id", "throttled"],
)
def test_temporary_fault_keeps_the_order_and_parks_nothing(broker, actions):
    with (
        BrokerProxy(broker.port, create_script(*actions)) as proxy,
        closing(PublisherHarness(proxy.port, "first", "second", keepalive_s=1)) as harness,
    ):
        harness.drain()
        assert (harness.delivered, harness.parked, harness.publisher.error) == (["first", "second"], {}, None)
        assert proxy.topics.count("segments") == len(actions) + 2


def test_missing_puback_is_named_and_a_dropped_reply_also_times_out(broker):
    with (
        BrokerProxy(broker.port, create_script(DROP, topic="reply")) as proxy,
        closing(PublisherHarness(proxy.port, keepalive_s=1)) as harness,
    ):
        harness.run_until(lambda: harness.disconnects)
        assert "no acknowledgment for a reply message within 3 s" in harness.publisher.error
        assert not harness.publisher.busy


def test_network_that_resets_on_every_message_parks_nothing(broker):
    with (
        BrokerProxy(broker.port, lambda topic: RESET) as proxy,
        closing(PublisherHarness(proxy.port, "result")) as harness,
    ):
        harness.run_until(lambda: len(harness.disconnects) > 2 * MAX_DISCONNECTS_PER_MESSAGE)
        assert (len(harness.waiting), harness.parked) == (1, {})


def test_broker_that_never_accepts_the_status_still_gets_the_result(broker):
    script = create_script(RESET)
    with (
        BrokerProxy(broker.port, lambda topic: script(topic) if topic == "segments" else DROP) as proxy,
        closing(PublisherHarness(proxy.port, "result", keepalive_s=1)) as harness,
    ):
        harness.drain()
        assert harness.delivered == ["result"]


def test_disconnect_that_names_the_message_parks_it_at_once(broker):
    with (
        BrokerProxy(broker.port, create_script(create_disconnect(Reason.PACKET_TOO_LARGE))) as proxy,
        closing(PublisherHarness(proxy.port, "large", "small")) as harness,
    ):
        harness.drain()
        assert harness.delivered == ["small"] and "Packet too large" in harness.parked["large"]


@pytest.mark.parametrize(
    ("limit", "protocol"),
    [("max_packet_size", "5"), ("max_packet_size", "3.1.1"), ("message_size_limit", "5")],
)
def test_oversized_message_blocks_no_other(broker, limit, protocol):
    broker.restart(f"{limit} 3000")
    with closing(PublisherHarness(broker.port, "first", "x" * 5000, "third", protocol=protocol)) as harness:
        harness.drain()
        assert harness.delivered == ["first", "third"] and "size" in harness.parked["x" * 5000]


def test_receive_maximum_limits_the_messages_in_flight(broker):
    broker.restart("max_inflight_messages 3")
    with BrokerProxy(broker.port) as proxy, closing(PublisherHarness(proxy.port)) as harness:
        harness.wait_for_event(Connected)
        with broker.freeze():
            for _ in range(30):
                harness.publisher.publish_transient(REPLY)
            wait_until(lambda: len(proxy.topics) >= 3)
            time.sleep(0.2)
            assert len(proxy.topics) == 3
        harness.run_until(lambda: not harness.publisher.busy)
        assert (len(proxy.topics), harness.disconnects) == (30, [])


def test_server_keep_alive_replaces_a_longer_configured_one(broker):
    broker.restart("max_keepalive 10", "log_type all")  # mosquitto's minimum; it disconnects after 15 s
    with closing(PublisherHarness(broker.port, keepalive_s=3600)) as harness:
        harness.run_until(lambda: "Received PINGREQ" in broker.log or "exceeded timeout" in broker.log)
        assert "exceeded timeout" not in broker.log


def test_broker_without_retained_messages_gets_results_and_the_will(broker):
    broker.restart("retain_available false")
    with MqttTestClient(broker.port) as client, closing(PublisherHarness(broker.port, "result")) as harness:
        session = harness.wait_for_event(Connected).session
        session.publish_text(f"{PREFIX}/rec-1/other", "{}", retain=True)  # as the status is published
        assert harness.events.get(timeout=TIMEOUT_S).rejection is None
        harness.drain()
        assert (harness.delivered, harness.disconnects) == (["result"], [])
        session.abort("test")
        client.wait_for_status(connection="lost")


def test_broker_with_only_qos_0_is_refused_with_the_remedy(broker):
    broker.restart("max_qos 0")
    with closing(PublisherHarness(broker.port, "result")) as harness:
        assert "allow QoS 1" in harness.handle_next_event().reason


def test_configured_client_id_is_used(broker):
    with closing(PublisherHarness(broker.port, client_id="thing:07")) as harness:
        harness.wait_for_event(Connected)
        assert " as thing:07 (" in broker.log


def test_rejected_reply_topic_is_an_error_while_connected(broker):
    broker.restart(broker.write_acl("topic read #"))
    with closing(PublisherHarness(broker.port)) as harness:
        harness.run_until(lambda: harness.publisher.connected and harness.publisher.error)
        assert f"rejected {PREFIX}/rec-1/reply (Not authorized)" in harness.publisher.error


@pytest.mark.parametrize(
    ("is_trusted", "address", "expected"),
    [
        (True, "127.0.0.1", None),
        (True, "127.0.0.2", "IP address mismatch"),
        (False, "127.0.0.1", "check ca_file"),
    ],
)
def test_ca_without_key_usage_is_accepted_and_still_verified(broker, tmp_path, is_trusted, address, expected):
    authority = CertificateAuthority(tmp_path / "ca", has_key_usage=False)
    trusted = authority if is_trusted else CertificateAuthority(tmp_path / "other", has_key_usage=False)
    (certificate, key), port = authority.create_certificate("broker", address=address), find_free_port()
    broker.restart(f"listener {port} 127.0.0.1", f"certfile {certificate}", f"keyfile {key}")
    with closing(PublisherHarness(port, ca_file=trusted.certificate)) as harness:
        event = harness.handle_next_event()
    assert expected in event.reason if expected else isinstance(event, Connected)


def test_keepalive_timeouts_do_not_park_the_message_in_flight(broker, monkeypatch):
    """On weak Wi-Fi the connection succeeds and the larger publish stalls, which is not a rejection."""
    monkeypatch.setattr(publisher, "MAX_DISCONNECTS_PER_MESSAGE", 1)
    with closing(PublisherHarness(broker.port, keepalive_s=1)) as harness:
        harness.run_until(lambda: harness.publisher.connected and not harness.publisher.busy)
        harness.waiting.append(Entry("result"))
        with broker.freeze():
            harness.publisher.publish_next(harness)
            assert "stopped answering" in harness.wait_for_event(Disconnected).reason
        assert (len(harness.waiting), harness.parked) == (1, {})


def test_commands_above_the_rate_limit_are_dropped(broker, monkeypatch):
    class FakeTime:
        """Reads 0 s for the first `flood_count` commands, and 1 s afterwards."""

        def monotonic(self):
            return float(received_count > flood_count)

    def count_and_receive(connection, message):
        nonlocal received_count
        received_count += 1
        receive(connection, message)

    flood_count, received_count, receive = 3 * MAX_COMMANDS_PER_S, 0, mqtt_connection.MqttConnection._receive
    monkeypatch.setattr(mqtt_connection.MqttConnection, "_receive", count_and_receive)
    monkeypatch.setattr(mqtt_connection, "time", FakeTime())
    with closing(PublisherHarness(broker.port)) as harness, MqttTestClient(broker.port) as client:
        harness.wait_for_event(Connected)
        for payload in [*range(flood_count), "later"]:
            client.publish_command(payload)
        while harness.wait_for_event(MessageReceived).payload != b"later":
            pass
    assert list(map(int, harness.received[:-1])) == list(range(MAX_COMMANDS_PER_S))
