"""Ordered MQTT delivery: a message leaves the queue only when the broker has acknowledged it."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tracksense.config import MqttSettings
from tracksense.messages.commands import Reply
from tracksense.messages.status import LastWill, Status
from tracksense.transport.mqtt_connection import (
    Connected,
    ConnectionEvent,
    DisconnectCause,
    Disconnected,
    MqttConnection,
    MqttEvent,
    MqttSession,
    PublishAcknowledged,
)

log = logging.getLogger(__name__)

MAX_COMMANDS_PER_S = 100
MAX_DISCONNECTS_PER_MESSAGE = 6  # without a stated reason; then it is parked, or it would block the queue
MAX_ACK_TIMEOUT_S = 120
THROTTLE_PAUSE_S = 2.0
RETAIN_WARNING = (
    "the broker does not support retained messages, so a new subscriber waits up to a minute for the status"
)


class QueueEntry(Protocol):
    @property
    def topic(self) -> str:
        """The last topic level, such as `segments`."""

    @property
    def payload(self) -> str: ...

    @property
    def run_id(self) -> str | None: ...


class MessageQueue[EntryT: QueueEntry](Protocol):
    """Durable messages in the order of delivery."""

    def get_next_entry(self) -> EntryT | None:
        """Return the oldest entry that is neither delivered nor parked, without removing it."""

    def mark_delivered(self, entry: EntryT, /) -> None: ...

    def mark_parked(self, entry: EntryT, reason: str, /) -> None:
        """Skip an entry that the broker rejects, so that it does not block later entries."""


class _InFlight(NamedTuple):
    topic: str  # the last level
    entry: QueueEntry | None  # None for a transient message
    sent_s: float


def create_connection(
    settings: MqttSettings,
    recorder: str,
    client_id: str,
    post: Callable[[MqttEvent], None],
    *,
    with_will: bool = True,
) -> MqttConnection:
    """Connect with the subscription and the will of `recorder`."""
    topic_root = f"{settings.topic_prefix}/{recorder}"
    will = f"{topic_root}/status", LastWill(recorder=recorder).model_dump_json()
    return MqttConnection(
        settings,
        client_id,
        [f"{topic_root}/command"],
        post,
        will=will if with_will else None,
        max_received_per_s=MAX_COMMANDS_PER_S,
    )


class Publisher:
    """Publishes one recorder's messages and subscribes to its commands.

    `post` is called on network threads. The caller passes each `ConnectionEvent` back to
    `handle_event`, publishes its status after each `Connected`, and calls every method on the thread
    that owns the queue.
    """

    def __init__(self, settings: MqttSettings, recorder: str, post: Callable[[MqttEvent], None]) -> None:
        self.recorder = recorder
        self._topic_root = f"{settings.topic_prefix}/{recorder}"
        # A dead network gives a keepalive timeout first, which does not count against the message.
        self._ack_timeout_s = min(3 * settings.keepalive_s, MAX_ACK_TIMEOUT_S)
        self._session: MqttSession | None = None
        self._connection_error: str | None = "not connected yet"
        self._topic_errors: dict[str, str] = {}
        self._in_flight: dict[int, _InFlight] = {}  # by message id, oldest first
        self._has_accepted_message = False  # in this session
        self._disconnect_counts: Counter[int] = Counter()  # by hash of the payload
        # An entry that was in flight at a disconnect follows the status in every other session. That
        # shows whether the entry or the network is the cause; the other sessions need no working status.
        self._sends_status_first = False
        self._resume_s = 0.0
        self._connection = create_connection(
            settings, recorder, settings.client_id or f"tracksense-{recorder}", post
        )

    @property
    def error(self) -> str | None:
        """Why there is no connection, or why the broker rejects one of its topics."""
        return self._connection_error or next(iter(self._topic_errors.values()), None)

    @property
    def alive(self) -> bool:
        """Whether the thread that reconnects is running."""
        return self._connection.alive

    @property
    def connected(self) -> bool:
        return self._session is not None

    @property
    def busy(self) -> bool:
        """Whether a published message is still unacknowledged."""
        return bool(self._in_flight)

    def close(self) -> None:
        self._connection.close()

    def handle_event(self, event: ConnectionEvent, queue: MessageQueue[Any]) -> None:
        match event:
            case Connected(session, rejection):
                log.info("connected to the broker")
                self._session, self._connection_error, self._has_accepted_message = session, None, False
                self._record_topic_result("command", rejection)
                if not session.supports_retain:
                    log.warning(RETAIN_WARNING)
            case Disconnected():
                self._handle_disconnect(event, queue)
            case PublishAcknowledged() if event.session is self._session:
                self._handle_acknowledgment(event, queue)

    def publish_next(self, queue: MessageQueue[Any]) -> None:
        """Send the next entry if possible, and enforce the timeout. Call this every few seconds.

        Only one entry is in flight: with more, a rejection or a reconnect could reorder them.
        """
        session, now_s = self._session, time.monotonic()
        if session is None:
            return
        if (oldest := self._get_oldest_in_flight()) and now_s - oldest.sent_s > self._ack_timeout_s:
            # A throttling broker may drop a message and keep the connection, on which MQTT allows no retry.
            session.abort(f"no acknowledgment for a {oldest.topic} message within {self._ack_timeout_s} s")
            return
        if now_s < self._resume_s or any(message.entry for message in self._in_flight.values()):
            return
        while entry := queue.get_next_entry():
            is_suspect = hash(entry.payload) in self._disconnect_counts
            if is_suspect and self._sends_status_first and not self._has_accepted_message:
                return
            if message_id := session.publish_text(f"{self._topic_root}/{entry.topic}", entry.payload):
                self._in_flight[message_id] = _InFlight(entry.topic, entry, now_s)
                return
            _park_entry(
                queue, entry, f"larger than the broker's max_packet_size of {session.max_packet_bytes} bytes"
            )

    def publish_transient(self, message: Reply | Status) -> None:
        """Publish a message if connected, and otherwise discard it."""
        if self._session is None:
            return
        topic = "status" if isinstance(message, Status) else "reply"
        if message_id := self._session.publish_text(
            f"{self._topic_root}/{topic}", message.model_dump_json(), retain=topic == "status"
        ):
            self._in_flight[message_id] = _InFlight(topic, None, time.monotonic())

    def _get_oldest_in_flight(self) -> _InFlight | None:
        return next(iter(self._in_flight.values()), None)

    def _handle_acknowledgment(self, event: PublishAcknowledged, queue: MessageQueue[Any]) -> None:
        topic, entry, _ = self._in_flight.pop(event.message_id)
        self._has_accepted_message |= event.rejection is None
        if event.is_throttled:
            self._resume_s = time.monotonic() + THROTTLE_PAUSE_S
        if entry is None or event.is_throttled:
            self._record_topic_result(topic, event.rejection)
            return
        self._record_topic_result(topic, None)
        if event.rejection:
            _park_entry(queue, entry, event.rejection)
        else:
            del self._disconnect_counts[hash(entry.payload)]
            queue.mark_delivered(entry)

    def _record_topic_result(self, topic: str, rejection: str | None) -> None:
        if rejection is None:
            self._topic_errors.pop(topic, None)
        elif topic not in self._topic_errors:
            self._topic_errors[topic] = describe_topic_rejection(f"{self._topic_root}/{topic}", rejection)
            log.error("%s", self._topic_errors[topic])

    def _handle_disconnect(self, event: Disconnected, queue: MessageQueue[Any]) -> None:
        if event.reason != self._connection_error:
            log.warning("not connected to the broker: %s; results are queued", event.reason)
        # A broker processes messages in order, so only the oldest unacknowledged one can be the cause.
        oldest = self._get_oldest_in_flight()
        self._connection_error, self._session, self._in_flight = event.reason, None, {}
        self._sends_status_first = not self._sends_status_first
        if oldest is None or (entry := oldest.entry) is None:
            return
        if event.cause is DisconnectCause.MESSAGE_REJECTED:
            _park_entry(queue, entry, event.reason)
        elif event.cause is DisconnectCause.UNKNOWN:
            self._disconnect_counts[hash(entry.payload)] += 1
            count = self._disconnect_counts[hash(entry.payload)]
            if count >= MAX_DISCONNECTS_PER_MESSAGE and self._has_accepted_message:
                _park_entry(
                    queue,
                    entry,
                    f"{count} connections ended during this message of {len(entry.payload.encode())} bytes, "
                    "although the status was accepted; check the broker's size limit, ACL and log",
                )


def describe_topic_rejection(topic: str, rejection: str) -> str:
    return f"the broker rejected {topic} ({rejection}); check the broker's ACL and quotas"


def _park_entry(queue: MessageQueue[Any], entry: QueueEntry, reason: str) -> None:
    log.error("parked a %s message: %s", entry.topic, reason, extra={"RUN_ID": entry.run_id or ""})
    queue.mark_parked(entry, reason)
