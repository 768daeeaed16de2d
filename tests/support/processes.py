import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

TIMEOUT_S = 60


def wait_until(condition, description="the condition", timeout_s=TIMEOUT_S):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"timed out after {timeout_s} s waiting for {description}")
        time.sleep(0.01)
    return value


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ManagedProcess:
    """A child process that can be stopped, killed, suspended and restarted. Its output goes to `log_path`."""

    def __init__(self, log_path):
        self.log_path = log_path
        self.process = None

    def spawn(self, command, **options):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def send_signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        if self.process.stdin:
            self.process.stdin.close()
        return self.process.wait(TIMEOUT_S)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.wait()

    @contextmanager
    def freeze(self):
        """Suspend the process with SIGSTOP for the duration of the block."""
        self.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def measure_usage(self):
        """Return resident memory, thread and descriptor counts, and cumulative CPU time and wake-ups."""
        directory = Path(f"/proc/{self.process.pid}")
        tasks = list((directory / "task").iterdir())
        schedules = [(task / "schedstat").read_text().split() for task in tasks]
        return {
            "resident_mb": int((directory / "statm").read_text().split()[1]) * 4096 / 1e6,
            "threads": len(tasks),
            "files": len(list((directory / "fd").iterdir())),
            "cpu_s": sum(int(schedule[0]) for schedule in schedules) / 1e9,
            "wake_ups": sum(int(schedule[2]) for schedule in schedules),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
