import getpass
import json
import subprocess
import threading
import time
import uuid

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support.processes import TIMEOUT_S, ManagedProcess, is_port_open, wait_until
from tracksense.demo import find_free_port, find_mosquitto
from tracksense.transport.mqtt_connection import set_tcp_nodelay

PREFIX = "plant/final/track1"


def get_problem_codes(result):
    return [problem["code"] for problem in result["problems"]]


class Broker(ManagedProcess):
    """mosquitto on a free loopback port."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        super().__init__(directory / "mosquitto.log")
        self.directory = directory
        self.port = find_free_port()

    def start(self, *settings):
        config = self.directory / "mosquitto.conf"
        basics = [f"listener {self.port} 127.0.0.1", "allow_anonymous true", f"user {getpass.getuser()}"]
        # With max_queued_messages 0, Debian's mosquitto disconnects after each rejected message.
        config.write_text(
            "\n".join([*basics, "set_tcp_nodelay true", "max_queued_messages 1000000", *settings, ""])
        )
        return self.start_with(config)

    def start_with(self, config):
        self.spawn([find_mosquitto(), "-c", config])
        wait_until(lambda: is_port_open(self.port), "mosquitto")
        return self

    def restart(self, *settings):
        self.stop()
        self.start(*settings)

    def get_persistence_settings(self):
        return "persistence true", f"persistence_location {self.directory}/"

    def write_password_file(self, logins):
        """Return the setting that names the file."""
        path = self.directory / "passwords"
        path.write_text("".join(f"{user}:{password}\n" for user, password in logins.items()))
        subprocess.run(["mosquitto_passwd", "-U", path], check=True, capture_output=True)
        return f"password_file {path}"

    def write_acl(self, text):
        """Return the setting that names the file."""
        (self.directory / "acl").write_text(text + "\n")
        return f"acl_file {self.directory / 'acl'}"


class MqttTestClient:
    """Sends commands and subscribes to all topics. It uses paho directly, not our transport."""

    def __init__(self, port, *, name=None, persistent=False, login=None, ca_file=None):
        self.received = []  # of (topic, payload, time.monotonic())
        self._message_arrived = threading.Condition()
        subscribed = threading.Event()
        self.client = Client(
            CallbackAPIVersion.VERSION2, name or f"plant-{uuid.uuid4()}", clean_session=not persistent
        )
        if login:
            self.client.username_pw_set(*login)
        if ca_file:
            self.client.tls_set(str(ca_file))
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.on_socket_open = set_tcp_nodelay
        self.client.on_connect = lambda client, *_: client.subscribe("#", qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = self._record_message
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert subscribed.wait(TIMEOUT_S)

    def _record_message(self, _, __, message):
        with self._message_arrived:
            self.received.append((message.topic, bytes(message.payload), time.monotonic()))
            self._message_arrived.notify_all()

    def get_payloads(self, leaf):
        return [payload for topic, payload, _ in self.received[:] if topic.endswith(f"/{leaf}") and payload]

    def get_messages(self, leaf):
        return [json.loads(payload) for payload in self.get_payloads(leaf)]

    def wait_until(self, condition):
        with self._message_arrived:
            value = self._message_arrived.wait_for(condition, TIMEOUT_S)
        assert value, f"timed out after {TIMEOUT_S} s; the last messages were {self.received[-3:]}"
        return value

    def wait_for_results(self, count, leaf="segments"):
        """Wait for `count` distinct messages, and return them in the order of their first arrival."""
        self.wait_until(lambda: len(set(self.get_payloads(leaf))) >= count)
        return [json.loads(payload) for payload in dict.fromkeys(self.get_payloads(leaf))]

    def wait_for_status(self, condition=lambda status: True, *, connection="online"):
        """Wait until the latest status meets the condition."""

        def get_matching_status():
            status = json.loads([b"{}", *self.get_payloads("status")][-1])
            return status.get("connection") == connection and condition(status) and status

        return self.wait_until(get_matching_status)

    def publish_command(self, payload, *, recorder="rec-1", retain=False):
        return self.client.publish(f"{PREFIX}/{recorder}/command", payload, qos=1, retain=retain)

    def send_payload(self, payload, **options):
        """Publish `payload` on the command topic, and return the next reply."""
        reply_count = len(self.get_payloads("reply"))
        self.publish_command(payload, **options)
        return json.loads(self.wait_until(lambda: self.get_payloads("reply")[reply_count:])[0])

    def send_command(self, action, **fields):
        return self.send_payload(json.dumps({"action": action, **fields}))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()
