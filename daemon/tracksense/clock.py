"""Clocks. On a board that boots offline the wall clock may be wrong by days, but uptime is correct."""

import ctypes
import functools
import time
from datetime import UTC, datetime
from pathlib import Path

UNSYNCED_ERROR_US = 16_000_000  # the initial and the maximum value of the kernel's error estimate


class _Timex(ctypes.Structure):
    _fields_ = (
        ("modes", ctypes.c_int),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("rest", ctypes.c_byte * 256),
    )


_libc = ctypes.CDLL(None)


def is_synced() -> bool:
    """Query the kernel, as timedatectl does, so that any NTP or PTP client is recognized."""
    timex = _Timex()
    return bool(_libc.adjtimex(ctypes.byref(timex)) >= 0 and timex.maxerror < UNSYNCED_ERROR_US)


@functools.cache
def get_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def get_uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def format_utc_time(uptime_s: float) -> str:
    """Convert an uptime of this boot to ISO 8601, using the current wall clock."""
    utc_time = datetime.fromtimestamp(time.time() - get_uptime_s() + uptime_s, UTC)
    return utc_time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
