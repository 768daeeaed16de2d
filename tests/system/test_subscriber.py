"""The files for integrators: the schemas, the example subscriber and the example broker."""

import getpass
import hashlib
import json
import runpy
import sqlite3
import sys
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from support import schemas
from support.broker import PREFIX, Broker, MqttTestClient
from support.certificates import CertificateAuthority
from support.nginx import FileServer
from support.processes import ManagedProcess, wait_until
from support.pulseaudio import generate_noise

ROOT = Path(__file__).parents[2]


def test_schemas_match_the_models_and_asyncapi_lists_them():
    generator = runpy.run_path(str(schemas.CONTRACT / "generate.py"))
    channels = yaml.safe_load((schemas.CONTRACT / "asyncapi.yaml").read_text())["channels"]
    assert set(channels) == set(generator["MESSAGES"])
    for topic, channel in channels.items():
        schema = schemas.CONTRACT / channel["messages"][topic]["payload"]["$ref"]
        assert channel["address"] == f"{{prefix}}/{{recorder}}/{topic}"
        assert schema.read_text() == generator["format_schema"](topic), "run docs/contract/generate.py"


def test_real_messages_match_the_schemas(start_daemon, record_run, recorder, subscriber):
    start_daemon()
    record_run(id="a", vin="CAR1")
    subscriber.send_command("stop", id=2)
    subscriber.send_command("vehicle", vin="CAR2")
    subscriber.send_command("vehicle", vin="CAR3")
    (result,) = subscriber.wait_for_results(1)
    recorder.kill()
    subscriber.wait_for_status(connection="lost")

    schemas.validate_messages(subscriber, "segments", "missed", "status", "command", "reply")
    assert not schemas.load_validator("segments").is_valid(result | {"verdict": "fine"})
    assert not schemas.load_validator("status").is_valid(subscriber.get_messages("status")[0] | {"state": 1})


class ExampleSubscriberProcess(ManagedProcess):
    def start(self, port, *options):
        command = [sys.executable, ROOT / "examples/subscriber.py", "--prefix", PREFIX, "--port", str(port)]
        self.spawn([*command, *options], cwd=self.log_path.parent)

    def query_database(self, query):
        with closing(sqlite3.connect(self.log_path.with_name("example-subscriber.sqlite3"))) as database:
            return database.execute(query).fetchall()

    def wait_for_sequences(self, count):
        wait_until(lambda: self.query_database("SELECT count(*) FROM results") == [(count,)], "its commit")
        return [json.loads(line)["sequence"] for line in self.log.splitlines() if line.startswith("{")]


def test_example_gets_each_result_once_through_outages_and_gaps(
    start_daemon, record_run, broker, subscriber, tmp_path
):
    with ExampleSubscriberProcess(tmp_path / "example.log") as example:
        start_daemon()
        example.start(broker.port)
        wait_until(lambda: "as example-subscriber" in broker.log)
        record_run()
        wait_until(
            lambda: subscriber.send_command("resend", from_sequence=1) and example.log, "its subscription"
        )
        assert example.wait_for_sequences(1) == [1]

        example.kill()  # the broker keeps its session
        record_run()
        subscriber.wait_for_results(2)
        subscriber.send_command("resend", from_sequence=1)
        example.start(broker.port)
        assert example.wait_for_sequences(2) == [1, 2]

        example.kill()  # the broker loses its session, and with it the very last result
        with MqttTestClient(broker.port, name="example-subscriber"):
            record_run()
            subscriber.wait_for_results(3)
        example.start(broker.port)
        assert example.wait_for_sequences(3) == [1, 2, 3]

        for vin in ("CAR1", "CAR2"):
            subscriber.send_command("vehicle", vin=vin)
        subscriber.send_command("resend", topic="missed", from_sequence=1)
        subscriber.send_command("vehicle", vin="CAR3")
        wait_until(lambda: "'CAR2' has no result" in example.log, "the second notice")
        assert example.log.count("'CAR1' has no result") == 1
        assert example.query_database("SELECT reason FROM missed WHERE vin = 'CAR1'") == [("replaced",)]


def test_example_slices_only_verified_audio_from_its_server(broker, subscriber, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    samples = generate_noise(2)
    segments = [
        {"index": 1, "surface": "cobbles", "start_s": 0.2, "end_s": 1.0},
        {"index": 2, "surface": "ropes/bars", "start_s": 1.0, "end_s": 1.8},
    ]

    def publish_run(sequence, url, pcm):
        message = {
            "recorder": "rec-1",
            "stream_id": "s",
            "sequence": sequence,
            "run_id": str(uuid.uuid4()),
            "vin": f"CAR{sequence}",
            "started_at": None,
            "verdict": "ok",
            "segments": segments,
            "recording": {"pcm_sha256": hashlib.sha256(pcm).hexdigest()},
            "url": url,
            "lost": None,
        }
        for topic in ("recording", "segments"):  # the notice may overtake a parked result
            subscriber.client.publish(f"{PREFIX}/rec-1/{topic}", json.dumps(message), qos=1)

    with FileServer(tmp_path / "nginx") as server, ExampleSubscriberProcess(tmp_path / "log") as example:
        url, settings = f"{server.start().url}/run.flac", server.create_settings()
        server.get_file_path(url).parent.mkdir(parents=True)
        soundfile.write(server.get_file_path(url), samples, 22050)
        with MqttTestClient(broker.port, name="example-subscriber", persistent=True):
            pass  # the broker now queues messages for the example
        publish_run(1, url, samples[1:])
        publish_run(2, url.replace("/runs/", "/other/"), samples)
        publish_run(3, url, samples)
        options = ["--audio-ca-file", settings["ca_file"], "--token-file", settings["token_file"]]
        example.start(broker.port, "--audio-url", server.url, *options)
        wait_until(lambda: "do not match" in example.log and "not under --audio-url" in example.log)
        query = "SELECT vin, slice_directory FROM results JOIN recordings USING (run_id)"
        ((vin, directory),) = wait_until(
            lambda: example.query_database(f"{query} WHERE slice_directory > ''")
        )

    paths = sorted(tmp_path.glob("slices/*/*"))
    assert vin == "CAR3" and paths == [
        tmp_path / directory / name for name in ("01_cobbles.wav", "02_ropes%2Fbars.wav")
    ]
    np.testing.assert_array_equal(soundfile.read(paths[0], dtype="int16")[0], samples[4410:22050])
    np.testing.assert_array_equal(soundfile.read(paths[1], dtype="int16")[0], samples[22050:39690])


@pytest.fixture
def example_broker(tmp_path):
    """The example's own files, with /etc/mosquitto and the port moved."""
    with Broker(tmp_path / "plant-broker") as broker:
        authority = CertificateAuthority(broker.directory / "certs")
        authority.create_certificate("broker")
        passwords = broker.write_password_file(
            dict.fromkeys(("rec-1", "rec-2", "dispatcher", "reader"), "secret")
        )
        Path(passwords.split()[1]).rename(broker.directory / "tracksense.passwords")
        acl = (ROOT / "config/mosquitto/tracksense.acl").read_text()
        (broker.directory / "tracksense.acl").write_text(acl.replace("valencia/final/track1", PREFIX))
        text = (ROOT / "config/mosquitto/tracksense.conf").read_text()
        text = text.replace("/etc/mosquitto", str(broker.directory)).replace(
            "8883", f"{broker.port} 127.0.0.1"
        )
        config = broker.directory / "example.conf"
        config.write_text(f"{text}user {getpass.getuser()}\npersistence_location {broker.directory}/\n")
        yield broker.start_with(config), config, authority.certificate


def test_example_broker_persists_messages_and_enforces_its_acl(example_broker, recorder):
    broker, config, ca_file = example_broker

    def connect_as(user, **options):
        return MqttTestClient(broker.port, login=(user, "secret"), ca_file=ca_file, **options)

    with connect_as("reader", name="detector", persistent=True):
        pass
    (recorder.directory / "password").write_text("secret")
    mqtt = {"port": broker.port, "ca_file": ca_file, "username": "rec-1", "password_file": "password"}
    recorder.queue_results(2).configure(mqtt=mqtt).start()
    with connect_as("dispatcher") as dispatcher:
        dispatcher.wait_for_status(lambda status: not status["backlog"]["waiting"])
        for user in ("rec-1", "rec-2", "reader"):
            with connect_as(user) as other:
                other.publish_command('{"action": "start"}').wait_for_publish()
                if user != "rec-1":
                    other.client.publish(f"{PREFIX}/rec-1/segments", "{}", qos=1).wait_for_publish()
        assert dispatcher.send_command("stop")["reason"] == "no run is open"
        assert len(dispatcher.get_messages("command")) == 1 and {} not in dispatcher.get_messages("segments")
        dispatcher.wait_for_status(lambda status: status["microphone"]["ok"])
        for vin in ("CAR1", "CAR2"):
            dispatcher.send_command("vehicle", vin=vin)
        assert dispatcher.wait_for_results(1, "missed")[0]["vin"] == "CAR1"

    broker.stop()
    broker.start_with(config)
    with connect_as("reader", name="detector", persistent=True) as detector:
        assert [result["sequence"] for result in detector.wait_for_results(2)] == [1, 2]
