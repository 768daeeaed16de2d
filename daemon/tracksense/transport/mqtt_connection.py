"""The connection to the broker: the only module that imports paho."""

import enum
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, DisconnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from tracksense.config import MqttSettings
from tracksense.errors import UserError
from tracksense.transport.credentials import describe_connection_error, load_mqtt_credentials

MAX_PACKET_BYTES = 1 << 20  # an MQTT 5 broker sends us nothing larger
PACKET_OVERHEAD_BYTES = 10
MAX_IN_FLIGHT = 10  # unless the broker's Receive Maximum is lower
INITIAL_BACKOFF_S, MAX_BACKOFF_S = 0.25, 15.0


class Reason(enum.IntEnum):
    """Reason codes of MQTT 5.0, section 2.4. paho maps MQTT 3.1.1 and its own errors to them."""

    UNSUPPORTED_PROTOCOL_VERSION = 0x84
    CLIENT_ID_NOT_VALID = 0x85
    BAD_USER_NAME_OR_PASSWORD = 0x86
    NOT_AUTHORIZED = 0x87
    KEEP_ALIVE_TIMEOUT = 0x8D
    SESSION_TAKEN_OVER = 0x8E
    TOPIC_NAME_INVALID = 0x90
    PACKET_TOO_LARGE = 0x95
    QUOTA_EXCEEDED = 0x97
    RETAIN_NOT_SUPPORTED = 0x9A
    QOS_NOT_SUPPORTED = 0x9B


REMEDIES: dict[int, str] = {
    Reason.UNSUPPORTED_PROTOCOL_VERSION: "change mqtt.protocol",
    Reason.CLIENT_ID_NOT_VALID: "set mqtt.client_id to an id that it accepts, or lower mqtt.keepalive_s",
    Reason.BAD_USER_NAME_OR_PASSWORD: "check username and password",
    Reason.NOT_AUTHORIZED: "check username and password, mqtt.client_id and the broker's ACL",
    Reason.KEEP_ALIVE_TIMEOUT: "check the network",
    Reason.SESSION_TAKEN_OVER: "give each recorder its own recorder.id and mqtt.client_id",
    Reason.TOPIC_NAME_INVALID: "change mqtt.topic_prefix; some brokers allow it only 6 levels",
    Reason.QOS_NOT_SUPPORTED: "allow QoS 1 on the broker, because QoS 0 loses results",
}
MESSAGE_REJECTIONS = {Reason.NOT_AUTHORIZED, Reason.TOPIC_NAME_INVALID, Reason.PACKET_TOO_LARGE}


class DisconnectCause(enum.Enum):
    """How a disconnect relates to the oldest unacknowledged message."""

    UNRELATED = enum.auto()  # a keepalive timeout, a failed connect, or the broker stated another reason
    MESSAGE_REJECTED = enum.auto()
    UNKNOWN = enum.auto()  # a network fault, or a broker that rejects messages without giving a reason


@dataclass(frozen=True)
class Connected:
    session: MqttSession
    rejection: str | None  # the reason, if the broker rejected a subscription


@dataclass(frozen=True)
class Disconnected:
    reason: str
    cause: DisconnectCause = DisconnectCause.UNRELATED
    code: int | None = None


@dataclass(frozen=True)
class PublishAcknowledged:
    session: MqttSession
    message_id: int
    rejection: str | None
    is_throttled: bool  # the rejection is temporary


@dataclass(frozen=True)
class MessageReceived:
    topic: str
    payload: bytes
    retained: bool


ConnectionEvent = Connected | Disconnected | PublishAcknowledged
MqttEvent = ConnectionEvent | MessageReceived


class MqttSession(Client):
    """One network connection, within the limits that the broker states in its CONNACK.

    It is never resumed, so nothing stale is sent or received after an outage.
    """

    def __init__(self, settings: MqttSettings, client_id: str) -> None:
        protocol = MQTTProtocolVersion.MQTTv5 if settings.protocol == "5" else MQTTProtocolVersion.MQTTv311
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False
        )
        self.ended = threading.Event()
        self.end_events: list[Disconnected] = []  # the first is the cause, and the others are its effects
        self.is_accepted = False
        self.max_packet_bytes = MAX_PACKET_BYTES
        self.supports_retain = True
        self._address = "{}:{}".format(*settings.address)

    def apply_limits(self, connack: Properties | None) -> None:
        """paho applies Server Keep Alive, and none of the other limits."""
        self.max_packet_bytes = getattr(connack, "MaximumPacketSize", MAX_PACKET_BYTES)
        self.supports_retain &= bool(getattr(connack, "RetainAvailable", True))
        # The public setter raises once the socket is open, which is before the limit is known.
        self._max_inflight_messages = min(getattr(connack, "ReceiveMaximum", MAX_IN_FLIGHT), MAX_IN_FLIGHT)

    def publish_text(
        self, topic: str, payload: str, *, retain: bool = False, expiry_s: int | None = None
    ) -> int | None:
        """Send at QoS 1 and return the message id, or None if it exceeds `max_packet_bytes`.

        `retain` is ignored unless the broker supports it. `expiry_s` needs MQTT 5.
        """
        encoded, properties = payload.encode(), None
        if len(topic.encode()) + len(encoded) + PACKET_OVERHEAD_BYTES > self.max_packet_bytes:
            return None
        if expiry_s:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expiry_s
        return self.publish(topic, encoded, 1, retain and self.supports_retain, properties).mid

    def record_end(self, reason: str, cause: DisconnectCause, code: int | None = None) -> None:
        remedy = f"; {REMEDIES[code]}" if code is not None and code in REMEDIES else ""
        self.end_events.append(Disconnected(f"{self._address}: {reason}{remedy}", cause, code))

    def abort(self, reason: str) -> None:
        """Close the connection without DISCONNECT, so that the will is sent even if reconnecting fails."""
        self.record_end(reason, DisconnectCause.UNKNOWN)
        with suppress(OSError):
            if isinstance(connection := self.socket(), socket.socket):
                # Not `SSLSocket.shutdown`, which frees state that the network thread is using.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def loop_forever(self, timeout: float = 1.0, retry_first_connection: bool = False) -> MQTTErrorCode:
        try:
            return super().loop_forever(timeout, retry_first_connection)
        finally:
            self.ended.set()  # also after an exception in a callback

    def _loop(self, timeout: float = 1.0) -> MQTTErrorCode:
        # A ping can be late by one timeout, and the broker may have shortened the keepalive.
        return super()._loop(self.keepalive / 4 or timeout)


class MqttConnection:
    """Reconnects with exponential backoff, and calls `post` with each event on its own threads.

    `will` is a topic and a payload. Messages beyond `max_received_per_s` in any second are dropped.
    """

    def __init__(
        self,
        settings: MqttSettings,
        client_id: str,
        topics: Sequence[str],
        post: Callable[[MqttEvent], None],
        *,
        will: tuple[str, str] | None = None,
        max_received_per_s: int | None = None,
    ) -> None:
        self._settings = settings
        self._client_id = client_id
        self._topics = topics
        self._post = post
        self._will = will
        self._receive_times_s: deque[float] | None = (
            deque(maxlen=max_received_per_s) if max_received_per_s else None
        )
        self._closing = threading.Event()
        self._session: MqttSession | None = None
        self._thread = threading.Thread(target=self._run_reconnect_loop, name="mqtt", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Send DISCONNECT, so that the broker discards the will. Waits at most 1 s."""
        self._closing.set()
        if session := self._session:
            session.disconnect()
            self._thread.join(timeout=1)

    def _run_reconnect_loop(self) -> None:
        backoff_s = INITIAL_BACKOFF_S
        while not self._closing.is_set():
            start_s = time.monotonic()
            event = self._run_session(retain=True)
            if event.code == Reason.RETAIN_NOT_SUPPORTED:  # the will precedes the CONNACK that would say so
                event = self._run_session(retain=False)
            if self._closing.is_set():
                return
            self._post(event)
            # Only a stable connection resets the backoff: two clients with one id evict each other.
            was_stable = time.monotonic() - start_s > MAX_BACKOFF_S
            backoff_s = INITIAL_BACKOFF_S if was_stable else min(2 * backoff_s, MAX_BACKOFF_S)
            self._closing.wait(backoff_s)

    def _run_session(self, *, retain: bool) -> Disconnected:
        """Connect, and block until the connection ends."""
        session = MqttSession(self._settings, self._client_id)
        session.supports_retain = retain
        try:
            self._connect(session)
        except (OSError, UserError) as error:
            session.record_end(describe_connection_error(error), DisconnectCause.UNRELATED)
        else:
            session.loop_start()
            self._session = session
            if self._closing.is_set():  # closed while it was connecting
                session.disconnect()
            session.ended.wait()
            self._session = None
            session.record_end("the connection ended", DisconnectCause.UNRELATED)
        return session.end_events[0]

    def _connect(self, session: MqttSession) -> None:
        settings, properties = self._settings, None
        tls_context, password = load_mqtt_credentials(settings)  # each time: renewed files need no reload
        if tls_context:
            session.tls_set_context(tls_context)
        if settings.username:
            session.username_pw_set(settings.username, password)
        if self._will:
            session.will_set(*self._will, qos=1, retain=session.supports_retain)
        if settings.protocol == "5":
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize = MAX_PACKET_BYTES
        # No callback may refer to `session`: its sockets close only when it is freed.
        session.on_socket_open = set_tcp_nodelay
        session.on_connect = self._on_connect
        session.on_subscribe = self._on_subscribe
        session.on_publish = self._on_publish
        session.on_message = lambda _, __, message: self._receive(message)
        session.on_disconnect = _on_disconnect
        session.connect(*settings.address, settings.keepalive_s, properties=properties)

    def _on_connect(
        self, session: Any, _: Any, __: Any, code: ReasonCode, connack: Properties | None
    ) -> None:
        if code.is_failure:
            session.record_end(
                f"the broker refused the connection ({code})", DisconnectCause.UNRELATED, code.value
            )
        elif self._will and getattr(connack, "MaximumQoS", 1) == 0:
            session.record_end(
                "the broker supports only QoS 0", DisconnectCause.UNRELATED, Reason.QOS_NOT_SUPPORTED
            )
            session.disconnect()
        else:
            session.is_accepted = True
            session.apply_limits(connack)
            options = SubscribeOptions(qos=1, retainAsPublished=True) if self._settings.protocol == "5" else 1
            session.subscribe([(topic, options) for topic in self._topics])

    def _on_subscribe(self, session: Any, _: Any, __: int, codes: list[ReasonCode], ___: Any) -> None:
        self._post(Connected(session, _find_rejection(*codes)))

    def _on_publish(self, session: Any, _: Any, message_id: int, code: ReasonCode, __: Any) -> None:
        is_throttled = code.value == Reason.QUOTA_EXCEEDED
        self._post(PublishAcknowledged(session, message_id, _find_rejection(code), is_throttled))

    def _receive(self, message: MQTTMessage) -> None:
        if (times_s := self._receive_times_s) is not None:
            if len(times_s) == times_s.maxlen and time.monotonic() - times_s[0] < 1:
                return
            times_s.append(time.monotonic())
        self._post(MessageReceived(message.topic, bytes(message.payload), message.retain))


def _on_disconnect(session: Any, _: Any, flags: DisconnectFlags, code: ReasonCode, __: Any) -> None:
    if flags.is_disconnect_packet_from_server:
        is_rejection = code.value in MESSAGE_REJECTIONS
        cause = DisconnectCause.MESSAGE_REJECTED if is_rejection else DisconnectCause.UNRELATED
        session.record_end(f"the broker disconnected ({code})", cause, code.value)
    elif code.value == Reason.KEEP_ALIVE_TIMEOUT:
        session.record_end("the broker stopped answering", DisconnectCause.UNRELATED, code.value)
    elif session.is_accepted:
        session.record_end("the connection was lost", DisconnectCause.UNKNOWN)
    else:
        session.record_end(
            "the broker closed the connection without an answer; check mqtt.tls, mqtt.cert_file and "
            "mqtt.protocol, and under MQTT 3.1.1 that the broker allows retained messages",
            DisconnectCause.UNRELATED,
        )


def _find_rejection(*codes: ReasonCode) -> str | None:
    return next((str(code) for code in codes if code.is_failure), None)


def set_tcp_nodelay(_: Client, __: Any, connection: Any) -> None:
    """Otherwise a result that follows a reply waits up to 40 ms for the broker's TCP acknowledgment."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
