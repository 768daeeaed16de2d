"""Readiness, status, watchdog and journal: the only module that imports systemd-python."""

import logging
import os
import time

from tracksense.errors import UserError

START_TIMEOUT_S = 60


class SystemdNotifier:
    """Sends notifications to systemd. It does nothing unless systemd started the daemon."""

    def __init__(self) -> None:
        self._watchdog_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self._last_feed_s = 0.0
        self._is_supervised = "NOTIFY_SOCKET" in os.environ
        if self._is_supervised:
            try:
                from systemd.daemon import notify
            except ImportError as error:
                raise UserError(
                    "the systemd extra is not installed, and a service needs it; run the installer again"
                ) from error
            self._notify = notify

    def create_log_handler(self) -> logging.Handler:
        """Under systemd, a record's upper-case `extra` fields become journal fields."""
        if self._is_supervised and "JOURNAL_STREAM" in os.environ:
            from systemd.journal import JournalHandler

            journal: logging.Handler = JournalHandler(SYSLOG_IDENTIFIER="tracksense")
            return journal
        # sounddevice redirects descriptor 2 to /dev/null while it scans for devices, so duplicate it.
        handler = logging.StreamHandler(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
        return handler

    def extend_start_timeout(self) -> None:
        self._send(f"EXTEND_TIMEOUT_USEC={START_TIMEOUT_S * 1_000_000}")

    def notify_ready(self) -> None:
        self._send("READY=1")

    def notify_stopping(self) -> None:
        self._send("STOPPING=1")

    def set_status(self, status: str) -> None:
        self._send("STATUS=" + " ".join(status.split()))  # a line break would start another assignment

    def feed_watchdog(self, stalled_s: float) -> None:
        """Send `WATCHDOG=1` eight times per `WatchdogSec`, unless `stalled_s` has reached half of that."""
        is_due = time.monotonic() - self._last_feed_s >= self._watchdog_s / 8
        if is_due and stalled_s < self._watchdog_s / 2:
            self._last_feed_s = time.monotonic()
            self._send("WATCHDOG=1")

    def _send(self, assignment: str) -> None:
        if self._is_supervised:
            self._notify(assignment)
