"""Stores each result and each missed VIN once in SQLite, despite repeats, outages and gaps.

With --audio-url, it also cuts each uploaded run into one file for each surface. It needs paho-mqtt,
and soundfile for that option.

    python examples/subscriber.py --prefix valencia/final/track1 --host broker --port 8883 \
        --ca-file plant-ca.pem --username dispatcher --password-file password
"""

import argparse
import hashlib
import io
import json
import logging
import sqlite3
import ssl
import threading
import time
import urllib.request
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from paho.mqtt.client import CallbackAPIVersion, Client

TOPICS = ("segments", "missed", "recording")
RETRY_INTERVAL_S = 60
MAX_RESEND_REQUESTS = 5

parser = argparse.ArgumentParser(description="Store results and missed VINs, and slice the recordings.")
parser.add_argument("--prefix", default="tracksense")
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--ca-file", help="turns TLS on")
parser.add_argument("--username", help="must be allowed to write `command`, for `resend`")
parser.add_argument("--password-file", type=Path)
parser.add_argument("--name", default="example-subscriber", help="the broker queues messages under it")
parser.add_argument("--audio-url", help="the recorders' upload.url; turns slicing on")
parser.add_argument("--audio-ca-file", help="the CA of that server")
parser.add_argument("--token-file", type=Path, help="a bearer token for that server")
options = parser.parse_args()

DATABASE_PATH = f"{options.name}.sqlite3"
database = sqlite3.connect(DATABASE_PATH)
database.executescript("""
    PRAGMA journal_mode=WAL;
    CREATE TABLE IF NOT EXISTS received
        (topic, stream_id, sequence, PRIMARY KEY (topic, stream_id, sequence));
    CREATE TABLE IF NOT EXISTS results (vin, run_id PRIMARY KEY, recorder, started_at, verdict, json);
    CREATE TABLE IF NOT EXISTS missed (vin, recorder, reason, json);
    CREATE TABLE IF NOT EXISTS recordings (run_id PRIMARY KEY, url, lost, slice_directory);
    CREATE INDEX IF NOT EXISTS results_by_vin ON results (vin);
    CREATE INDEX IF NOT EXISTS missed_by_vin ON missed (vin);
""")
INSERTS = {
    "segments": "REPLACE INTO results VALUES (:vin, :run_id, :recorder, :started_at, :verdict, :json)",
    "missed": "INSERT INTO missed VALUES (:vin, :recorder, :reason, :json)",
    "recording": "REPLACE INTO recordings VALUES (:run_id, :url, :lost, NULL)",
}
request_times_s = defaultdict(list)
has_new_message = threading.Event()


def process_message(topic, message):
    """Your work goes here. If it raises, the message is not acknowledged, and arrives again."""
    database.execute(INSERTS[topic], message | {"json": json.dumps(message)})
    if topic == "missed":
        logging.warning("VIN %r has no result: %s", message["vin"], message["message"])
    elif topic == "segments":
        print(json.dumps(message), flush=True)


def write_slices(result, url):
    """Fetch and verify a run's audio, write one WAV file for each surface, and return their directory."""
    if not url.startswith(options.audio_url.rstrip("/") + "/"):  # the token must go to no other server
        raise ValueError("it is not under --audio-url")
    request = urllib.request.Request(url)
    if options.token_file:
        request.add_unredirected_header("Authorization", f"Bearer {options.token_file.read_text().strip()}")
    context = ssl.create_default_context(cafile=options.audio_ca_file)
    with urllib.request.urlopen(request, timeout=30, context=context) as response:
        samples, rate_hz = soundfile.read(io.BytesIO(response.read()), dtype="int16")
    if hashlib.sha256(samples.astype("<i2")).hexdigest() != result["recording"]["pcm_sha256"]:
        raise ValueError("its samples do not match the result's pcm_sha256")
    directory = Path("slices", str(uuid.UUID(result["run_id"])))
    directory.mkdir(parents=True, exist_ok=True)
    for segment in result["segments"]:
        name = f"{segment['index']:02d}_{quote(segment['surface'], safe='')}.wav"
        start, end = round(segment["start_s"] * rate_hz), round(segment["end_s"] * rate_hz)
        soundfile.write(directory / name, samples[start:end], rate_hz)
    return str(directory)


def slice_recordings():
    """Slice each run whose result and notice have both arrived. A download here does not delay MQTT."""
    connection = sqlite3.connect(DATABASE_PATH, autocommit=True)
    while True:
        has_new_message.clear()
        for run_id, result, url in connection.execute(
            "SELECT run_id, json, url FROM results JOIN recordings USING (run_id)"
            " WHERE url NOT NULL AND slice_directory IS NULL"
        ).fetchall():
            try:
                row = write_slices(json.loads(result), url), run_id
                connection.execute("UPDATE recordings SET slice_directory = ? WHERE run_id = ?", row)
            except Exception as error:  # noqa: BLE001  (one run must not stop the others)
                logging.warning("Cannot slice %r, and will retry: %s", url, error)
        has_new_message.wait(RETRY_INTERVAL_S)


def request_missing(topic, message, last_sequence):
    """Request a resend from the first sequence number that is missing since the first one received."""
    (sequence,) = database.execute(
        "WITH stream AS (SELECT sequence FROM received WHERE topic = ? AND stream_id = ?)"
        " SELECT min(sequence + 1) FROM stream WHERE sequence + 1 NOT IN stream",
        (topic, message["stream_id"]),
    ).fetchone()
    if sequence is None or sequence > last_sequence:
        return
    times_s = request_times_s[topic, message["stream_id"], sequence]
    if times_s and time.monotonic() - times_s[-1] < RETRY_INTERVAL_S:
        return
    times_s.append(time.monotonic())
    if len(times_s) > MAX_RESEND_REQUESTS:
        logging.error("%s message %d of %s is lost", topic, sequence, message["recorder"])
        with database:  # skip it, so that later gaps are still filled
            database.execute("INSERT INTO received VALUES (?, ?, ?)", (topic, message["stream_id"], sequence))
        return
    command = json.dumps({"action": "resend", "topic": topic, "from_sequence": sequence})
    client.publish(f"{options.prefix}/{message['recorder']}/command", command, qos=1)


def on_connect(_client, _userdata, _flags, reason, _properties):
    if reason.is_failure:
        logging.warning(
            "The broker rejected the connection (%s); check --username and --password-file", reason
        )
    else:
        client.subscribe([(f"{options.prefix}/+/{topic}", 1) for topic in (*TOPICS, "status")])


def on_message(_client, _userdata, received):
    if not received.payload:  # someone cleared a retained status
        return
    message = json.loads(received.payload)
    topic = received.topic.rpartition("/")[2]
    if topic in TOPICS:
        with database:
            key = topic, message["stream_id"], message["sequence"]
            if database.execute("INSERT OR IGNORE INTO received VALUES (?, ?, ?)", key).rowcount:
                process_message(topic, message)
        has_new_message.set()
        request_missing(topic, message, message["sequence"])
    elif message["connection"] == "online" and not message["backlog"]["waiting"]:
        for topic in TOPICS:  # only the status can show that the very last message is missing
            request_missing(topic, message, message["last_sequence"].get(topic, 0))


if options.audio_url:
    import soundfile

    threading.Thread(target=slice_recordings, daemon=True).start()

# With a fixed name and no clean session, the broker queues messages while this client is offline.
client = Client(CallbackAPIVersion.VERSION2, options.name, clean_session=False)
if options.ca_file:
    client.tls_set(options.ca_file)
if options.username:
    client.username_pw_set(
        options.username, options.password_file and options.password_file.read_text().strip()
    )
client.on_connect = on_connect
client.on_connect_fail = lambda *_: logging.warning("Cannot connect; check --host, --port and --ca-file")
client.on_disconnect = lambda *_: logging.warning("The connection ended; a TLS port needs --ca-file")
client.on_message = on_message
client.connect_async(options.host, options.port)
with suppress(KeyboardInterrupt):
    client.loop_forever(retry_first_connection=True)
