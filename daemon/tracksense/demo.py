"""The demo: simulates a recording, plays it through `tracksense run`, and subscribes to the result.

The simulators and matplotlib are imported inside the functions, so that a missing broker is reported at once.
"""

import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import tomli_w

from tracksense.config import MqttSettings
from tracksense.errors import UserError
from tracksense.messages.lock_results import LocksMessage
from tracksense.messages.results import SegmentsMessage, SurfaceResult
from tracksense.transport.mqtt_connection import Connected, MessageReceived, MqttConnection, MqttEvent

TIMEOUT_S = 120

type ProgressCallback = Callable[[str], None]


class SurfacesDemoResult(NamedTuple):
    message: SegmentsMessage
    true_boundaries_s: list[float]
    plot_path: Path
    report_path: Path


class LocksDemoResult(NamedTuple):
    message: LocksMessage
    true_states: Mapping[str, str]  # by connector name


def run_surfaces_demo(
    output_directory: Path, seed: int, on_progress: ProgressCallback, *, rattles: bool = False
) -> SurfacesDemoResult:
    """Write `drive.wav`, or `rattle.wav` with `rattles`, with its labels, message, plot and report."""
    find_mosquitto()
    from tracksense.analysis.file_analysis import FileRunResult
    from tracksense.surfaces.plot import plot_run
    from tracksense.surfaces.run_report import render_run_report
    from tracksense_model.surfaces.simulation.files import write_run
    from tracksense_model.surfaces.simulation.runs import simulate_run

    stem, car = ("rattle", "car that rattles") if rattles else ("drive", "normal car")
    on_progress(f"Simulating a {car} on the demo track.")
    output_directory.mkdir(parents=True, exist_ok=True)
    audio_path, plot_path, report_path = (
        output_directory / f"{stem}.{suffix}" for suffix in ("wav", "png", "html")
    )
    run = simulate_run("demo", seed, rattles=rattles)
    write_run(audio_path, run)
    payload = _play_recording(audio_path, "surfaces", SegmentsMessage.topic, on_progress)
    message = SegmentsMessage.model_validate_json(payload)
    true_boundaries_s = [label.start_s for label in run.labels[1:]]
    title = f"A simulated {car}"
    plot_run(audio_path, message, title, true_boundaries_s=true_boundaries_s).savefig(plot_path)
    file_run = FileRunResult[SurfaceResult](
        audio_path, 0, message.duration_s, message.recording.pcm_sha256, message
    )
    report_path.write_text(render_run_report(file_run, title), encoding="utf-8")
    return SurfacesDemoResult(message, true_boundaries_s, plot_path, report_path)


def run_locks_demo(output_directory: Path, seed: int, on_progress: ProgressCallback) -> LocksDemoResult:
    """Write `cycle.wav`, its labels and `cycle.json` to `output_directory`."""
    find_mosquitto()
    from tracksense_model.locks.simulation import write_cycle

    on_progress("Simulating an assembly cycle.")
    output_directory.mkdir(parents=True, exist_ok=True)
    true_states = write_cycle(output_directory / "cycle", seed, video=False)
    payload = _play_recording(output_directory / "cycle.wav", "locks", LocksMessage.topic, on_progress)
    return LocksDemoResult(LocksMessage.model_validate_json(payload), true_states)


def find_mosquitto() -> str:
    # Debian installs it in /usr/sbin, which is not on the PATH of an unprivileged user.
    executable = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if executable is None:
        raise UserError("the demo needs the MQTT broker mosquitto; install it: sudo apt install mosquitto")
    return executable


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _play_recording(audio_path: Path, job: str, topic: str, on_progress: ProgressCallback) -> bytes:
    """Run the daemon on a file. Save the payload that a subscriber to `topic` receives, and return it."""
    events: queue.SimpleQueue[MqttEvent] = queue.SimpleQueue()
    topics = [f"tracksense/+/{topic}"]
    with (
        tempfile.TemporaryDirectory() as directory,
        _run_broker(Path(directory)) as port,
        closing(MqttConnection(MqttSettings(port=port), "demo-subscriber", topics, events.put)),
    ):
        try:
            while not isinstance(event := events.get(timeout=TIMEOUT_S), MessageReceived):
                if isinstance(event, Connected):
                    on_progress(f"Playing {audio_path} through `tracksense run` to 127.0.0.1:{port}.")
                    _run_daemon(Path(directory), audio_path, job, port)
        except queue.Empty, subprocess.TimeoutExpired:
            raise UserError(
                f"the subscriber received no result within {TIMEOUT_S} s; "
                "check that mosquitto can start and that the machine is not overloaded"
            ) from None
    message_path = audio_path.with_suffix(".json")
    message_path.write_bytes(event.payload + b"\n")
    on_progress(f"The subscriber received this on {event.topic} (saved as {message_path}):\n")
    return event.payload


def _run_daemon(directory: Path, audio_path: Path, job: str, port: int) -> None:
    settings = {
        "recorder": {"id": "demo", "job": job},
        "audio": {"file": str(audio_path.absolute())},
        "model": {"path": "demo"},
        "mqtt": {"port": port},
        "storage": {"directory": "data", "reserve_mb": 0},
    }
    config_path = directory / "tracksense.toml"
    config_path.write_text(tomli_w.dumps(settings), encoding="utf-8")
    command = [sys.executable, "-m", "tracksense", "run", "--config", str(config_path)]
    daemon = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    if daemon.returncode:
        raise UserError(f"the daemon exited with status {daemon.returncode}:\n{daemon.stderr.strip()}")


@contextmanager
def _run_broker(directory: Path) -> Iterator[int]:
    """Run mosquitto on a free loopback port, and yield the port."""
    port, config_path = find_free_port(), directory / "mosquitto.conf"
    config_path.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n")
    with subprocess.Popen([find_mosquitto(), "-c", config_path], stdout=subprocess.DEVNULL) as broker:
        try:
            yield port
        finally:
            broker.terminate()
