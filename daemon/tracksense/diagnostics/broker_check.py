"""Connects as the daemon does, with its will and its subscription, and publishes a retained message."""

import queue
import uuid
from contextlib import closing

from tracksense.config import Config
from tracksense.diagnostics.check_result import CheckWarning
from tracksense.errors import UserError
from tracksense.messages.commands import Reply
from tracksense.system.status_file import LocalStatus
from tracksense.transport.credentials import load_mqtt_credentials
from tracksense.transport.mqtt_connection import Connected, Disconnected, MqttEvent, PublishAcknowledged
from tracksense.transport.publisher import RETAIN_WARNING, create_connection, describe_topic_rejection

TIMEOUT_S = 10


def check_broker(config: Config, daemon: LocalStatus | None) -> str:
    mqtt, recorder = config.mqtt, config.get_recorder_id()
    load_mqtt_credentials(mqtt)
    running = daemon and daemon.config_in_force
    if daemon and running and (running.mqtt, running.get_recorder_id()) == (mqtt, recorder):
        return _check_second_session(config, daemon)
    # Connecting with the id of a running recorder would disconnect that recorder.
    is_id_in_use = running and running.mqtt.client_id == mqtt.client_id
    return _check_session(config, None if is_id_in_use else mqtt.client_id, with_will=True)


def _check_second_session(config: Config, daemon: LocalStatus) -> str:
    """The daemon's connection is the real test. A second one tests the secrets as they are now."""
    if daemon.broker_error:
        raise UserError(f"the running recorder reports: {daemon.broker_error}")
    if reason := daemon.status.backlog.parked_reason:
        raise UserError(f"the broker rejected a message of the running recorder: {reason}")
    try:
        return _check_session(config, None, with_will=False)  # it could mark the running recorder as lost
    except UserError as error:
        raise CheckWarning(
            f"the running recorder is connected, but a second connection failed: {error}\n"
            "this is expected if the broker allows only one session or one client id for each login"
        ) from error


def _check_session(config: Config, client_id: str | None, *, with_will: bool) -> str:
    """Publish on `reply`, which every recorder may write and no subscriber interprets as a result."""
    mqtt, recorder, check_id = config.mqtt, config.get_recorder_id(), f"check-{uuid.uuid4().hex[:8]}"
    topic_root, address = f"{mqtt.topic_prefix}/{recorder}", "{}:{}".format(*mqtt.address)
    payload = Reply(recorder=recorder, id=check_id, done=True).model_dump_json()
    # Only MQTT 5 lets a retained message expire. Under 3.1.1, the retained will is the test.
    expiry_s = 1 if mqtt.protocol == "5" else None
    events: queue.SimpleQueue[MqttEvent] = queue.SimpleQueue()
    client_id = client_id or f"tracksense-{check_id}"
    with closing(create_connection(mqtt, recorder, client_id, events.put, with_will=with_will)):
        while True:
            try:
                event = events.get(timeout=TIMEOUT_S)
            except queue.Empty:
                raise UserError(
                    f"{address} gave no answer in {TIMEOUT_S} s; check mqtt.port, mqtt.tls and the firewall"
                ) from None
            match event:
                case Disconnected(reason, code=None):
                    raise UserError(
                        f"{reason}\ncheck mqtt.host, port and tls, and that the broker is running"
                    )
                case Disconnected(reason):
                    raise UserError(reason)
                case Connected(rejection=str(rejection)):
                    raise UserError(describe_topic_rejection(f"{topic_root}/command", rejection))
                case Connected(session):
                    session.publish_text(
                        f"{topic_root}/reply", payload, retain=bool(expiry_s), expiry_s=expiry_s
                    )
                case PublishAcknowledged(rejection=str(rejection)):
                    raise UserError(describe_topic_rejection(f"{topic_root}/reply", rejection))
                case PublishAcknowledged(session) if not session.supports_retain:
                    raise CheckWarning(f"{address} works, but {RETAIN_WARNING}")
                case PublishAcknowledged():
                    tls = "on" if mqtt.uses_tls else "off"
                    return f"{address} accepted a message under {topic_root}; TLS {tls}"
