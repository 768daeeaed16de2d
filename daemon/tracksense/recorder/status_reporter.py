"""Sends the status to the broker, the status file, systemd and the LED."""

import math
import time
from pathlib import Path
from typing import Any

from tracksense.system.gpio import GpioController
from tracksense.system.status_file import LocalStatus, StatusFile
from tracksense.system.systemd import SystemdNotifier
from tracksense.transport.publisher import Publisher

PUBLISH_INTERVAL_S = 60
WRITE_INTERVAL_S = 1.5
# These change constantly, so a change in them alone does not trigger a report.
_VOLATILE_FIELDS: dict[str, Any] = {
    "status": {"time": True, "board": True, "microphone": {"level_dbfs"}, "disk": {"free_mb"}}
}


class StatusReporter:
    """Reports a status immediately if it has changed, and otherwise at fixed intervals."""

    def __init__(
        self, storage_directory: Path, publisher: Publisher, notifier: SystemdNotifier, gpio: GpioController
    ) -> None:
        self._file = StatusFile(storage_directory)
        self._publisher = publisher
        self._notifier = notifier
        self._gpio = gpio
        self._last_snapshot = ""
        self._last_publish_s = self._last_write_s = -math.inf

    def report(self, local_status: LocalStatus) -> None:
        now_s, status = time.monotonic(), local_status.status
        snapshot = local_status.model_dump_json(exclude=_VOLATILE_FIELDS)
        has_changed, self._last_snapshot = snapshot != self._last_snapshot, snapshot
        if has_changed or now_s - self._last_publish_s >= PUBLISH_INTERVAL_S:
            self._last_publish_s = now_s
            self._publisher.publish_transient(status)
        if has_changed or now_s - self._last_write_s >= WRITE_INTERVAL_S:
            self._last_write_s = now_s
            self._file.write(local_status)
        if has_changed:
            parts = [
                status.describe_activity(),
                f"{status.backlog.waiting} waiting",
                *local_status.list_faults(),
            ]
            self._notifier.set_status("; ".join(parts))
            # An unreachable broker is not a fault for the driver, because results are queued.
            has_fault = bool(status.list_led_faults())
            self._gpio.set_led("recording" if status.run_id else "fault" if has_fault else "ready")

    def invalidate(self) -> None:
        """Treat the next status as changed, as a new connection requires."""
        self._last_snapshot = ""

    def close(self) -> None:
        self._file.close()
