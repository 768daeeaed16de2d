import json
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import closing, suppress
from pathlib import Path

import tomli_w
from pydantic_core import to_jsonable_python

from support.broker import PREFIX
from support.processes import TIMEOUT_S, ManagedProcess, wait_until
from tracksense.storage.outbox import FILE_NAME, Outbox, RunRecord

TESTS = Path(__file__).parents[1]


def run_cli(*arguments, environment=None, **options):
    """Run a `tracksense` command to completion."""
    return subprocess.run(
        [sys.executable, "-m", "tracksense", *map(str, arguments)],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        timeout=3 * TIMEOUT_S,
        **options,
    )


class DaemonProcess(ManagedProcess):
    """The daemon as systemd would start it. It has the fake job, unless it is given a `model`."""

    def __init__(self, directory, port, sound_server=None, *, model=None, name="rec-1"):
        directory.mkdir(exist_ok=True)
        super().__init__(directory / "daemon.log")
        self.directory, self.config, self.data = directory, directory / "tracksense.toml", directory / "data"
        self.command = ["tracksense", "run", "--config"] if model else ["support.fake_model"]
        if not model:
            (model := directory / "fake.onnx").write_text("fake")
        self.settings = {
            "recorder": {"id": name, "trigger": "manual"},
            "audio": {"device": "headrest"},
            "model": {"path": model},
            "mqtt": {"port": port, "topic_prefix": PREFIX},
            "storage": {"directory": self.data, "reserve_mb": 0},
        }
        self.notifications = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"\0{(address := uuid.uuid4())}")
        threading.Thread(target=self._receive_notifications, daemon=True).start()
        self.environment = (sound_server.environment if sound_server else {}) | {
            "PYTHONPATH": str(TESTS),
            "NOTIFY_SOCKET": f"@{address}",
            "JOURNAL_STREAM": None,
            "OPENBLAS_NUM_THREADS": "1",
            "no_proxy": "*",
        }
        self.configure()

    def configure(self, **sections):
        """Change settings; None removes one."""
        for section, changes in sections.items():
            self.settings[section] = self.settings.get(section, {}) | changes
        document = {
            section: {key: value for key, value in settings.items() if value is not None}
            for section, settings in self.settings.items()
        }
        self.config.write_text(tomli_w.dumps(to_jsonable_python(document)))
        return self

    def as_service(self):
        """Give it the directories of the unit: for its last good settings, and for its status."""
        self.environment |= dict.fromkeys(("STATE_DIRECTORY", "RUNTIME_DIRECTORY"), str(self.directory))
        return self

    def get_cli_environment(self):
        """Return the environment in which a command finds this daemon and its microphone."""
        return {name: value for name, value in self.environment.items() if value and name != "NOTIFY_SOCKET"}

    def send(self, action):
        self.send_signal({"start": signal.SIGUSR1, "stop": signal.SIGUSR2}[action])

    def launch(self, *wrapper):
        self.notifications.clear()
        environment = {name: value for name, value in (os.environ | self.environment).items() if value}
        command = [*wrapper, sys.executable, "-m", *self.command, self.config]
        self.spawn(command, env=environment, stdin=subprocess.PIPE)
        return self

    def start(self, *wrapper):
        self.launch(*wrapper)
        wait_until(lambda: "READY=1" in self.notifications or self.process.poll() is not None, "READY")
        assert "READY=1" in self.notifications, self.log
        return self

    def play_file(self, path, **sections):
        """Run on a file to the end, and return the exit code."""
        return self.configure(audio={"device": None, "file": path}, **sections).launch().wait()

    def reload(self, **sections):
        self.configure(**sections).send_signal(signal.SIGHUP)

    def _receive_notifications(self):
        with self._socket:
            while notification := self._socket.recv(65536):
                self.notifications.append(notification.decode())

    def wait_for_local_status(self, condition=lambda local: True):
        """Wait until the status file meets the condition."""

        path = Path(self.environment.get("RUNTIME_DIRECTORY", self.data), "status.json")

        def get_matching_status():
            with suppress(FileNotFoundError):
                local = json.loads(path.read_text())
                local["broker_error"] = local["broker_error"] or ""
                return condition(local) and local

        return wait_until(get_matching_status, "the status file")

    def list_recordings(self, directory):
        return sorted((self.data / directory).glob("*.wav"))

    def wait_for_recording(self, result):
        """Wait for the file, which is moved just after the result is published."""
        path = self.data / "recordings" / result["recording"]["name"]
        wait_until(path.exists, path)
        return path

    def wait_for_audio(self, duration_s):
        """Wait until the open run is this long."""
        wait_until(
            lambda: any(
                f.stat().st_size > 2 * 22050 * duration_s for f in self.list_recordings("unfinished")
            ),
            "audio",
        )

    def drive_pin(self, number, action):
        self.process.stdin.write(f"{number} {action}\n".encode())
        self.process.stdin.flush()

    def queue_results(self, count, padding=0):
        """Put results into the outbox of a daemon that is not running."""
        self.data.mkdir(exist_ok=True)
        with closing(Outbox(self.data / FILE_NAME)) as outbox:
            for _ in range(count):
                fields = {"run_id": str(uuid.uuid4()), "recorder": self.settings["recorder"]["id"]}
                outbox.add_message(
                    "segments",
                    RunRecord(fields["run_id"]),
                    _create_payload_factory(fields | {"padding": "x" * padding}),
                )
        return self

    def __exit__(self, *_):
        self.kill()
        self._socket.shutdown(socket.SHUT_RD)


def _create_payload_factory(fields):
    return lambda stream_id, sequence: fields | {"stream_id": stream_id, "sequence": sequence}
