"""One line of text for each message that recorders publish."""

import json
import math
import queue
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from tracksense.config import MqttSettings
from tracksense.errors import UserError
from tracksense.formatting import replace_control_characters
from tracksense.messages.status import Status
from tracksense.transport.mqtt_connection import (
    Connected,
    Disconnected,
    MessageReceived,
    MqttConnection,
    MqttEvent,
)

TOPICS = ("status", "segments", "locks", "recording", "missed")


@dataclass(frozen=True)
class WatchEvent:
    source: str  # a recorder id, or "broker"
    text: str
    topic: str | None = None  # the last topic level; None for a change of the broker connection
    payload: bytes = b""

    def format_line(self) -> str:
        return replace_control_characters(f"{time.strftime('%H:%M:%S')}  {self.source}  {self.text}")


def omit_repeated_states(events: Iterable[WatchEvent]) -> Iterator[WatchEvent]:
    states: dict[str, str] = {}
    for event in events:
        if event.topic not in (None, "status"):
            yield event
        elif states.get(event.source) != event.text:
            states[event.source] = event.text
            yield event


def watch_broker(settings: MqttSettings, duration_s: float | None) -> Iterator[WatchEvent]:
    """Yield events for `duration_s`, or forever if it is None."""
    was_connected = False
    for event in _receive_events(settings, duration_s):
        match event:
            case Connected(rejection=None):
                was_connected = True
                yield WatchEvent("broker", f"watching {settings.topic_prefix}/#")
            case Connected(rejection=rejection):
                raise UserError(
                    f"the broker rejected the subscription to {settings.topic_prefix}/# ({rejection}); "
                    "use a login that the broker's ACL allows to read these topics"
                )
            case Disconnected(reason):
                yield WatchEvent("broker", reason)
            case MessageReceived(topic, payload) if payload:
                *_, source, leaf = topic.split("/")
                yield WatchEvent(source, describe_message(leaf, payload), leaf, payload)
    if not was_connected:
        raise UserError("could not connect to the broker; `tracksense check --only broker` shows the cause")


def _receive_events(settings: MqttSettings, duration_s: float | None) -> Iterator[MqttEvent]:
    events: queue.SimpleQueue[MqttEvent] = queue.SimpleQueue()
    topics = [f"{settings.topic_prefix}/+/{topic}" for topic in TOPICS]
    deadline_s = math.inf if duration_s is None else time.monotonic() + duration_s
    client_id = f"tracksense-watch-{uuid.uuid4().hex[:8]}"
    with closing(MqttConnection(settings, client_id, topics, events.put)), suppress(queue.Empty):
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            yield events.get(timeout=None if duration_s is None else remaining_s)


def describe_message(topic: str, payload: bytes) -> str:
    """Summarize any payload, valid or not. `topic` is the last topic level."""
    try:
        message = json.loads(payload)
        if topic == "status":
            return _describe_status(message)
        if topic == "recording":
            return f"recording #{message['sequence']}: {message['url'] or 'lost: ' + message['lost']}"
        if topic == "missed":
            return "missed #{sequence} VIN {vin}: {reason}. {message}".format_map(message)
        return _describe_result(topic, message)
    except ValueError, LookupError, TypeError, RecursionError:
        return f"an unreadable message on {topic}"


def _describe_status(message: dict[str, Any]) -> str:
    if message["connection"] != "online":
        return str(message["connection"])
    status = Status.model_validate(message)
    waiting = [f"{status.backlog.waiting} waiting"] if status.backlog.waiting > 1 else []
    model = [f"model {status.describe_model()}"] if status.model else []
    return "; ".join([status.describe_activity(), *model, *waiting, *status.list_faults()])


def _describe_result(topic: str, message: dict[str, Any]) -> str:
    if topic == "locks":
        outcome = ", ".join(
            f"{connector['name']} {connector['verdict']}" for connector in message["connectors"]
        )
    else:
        outcome = f"{message['verdict']}, {len(message['segments'])} segments"
    vin = f" VIN {message['vin']}" if message["vin"] else ""
    codes = "".join(f"; {problem['code']}" for problem in message["problems"])
    return f"{topic} #{message['sequence']}{vin}, {message['duration_s']:.1f} s: {outcome}{codes}"
