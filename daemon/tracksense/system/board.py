"""The board's battery, temperature and Wi-Fi signal, as far as its kernel reports them."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import psutil

from tracksense.messages.status import BoardStatus

WIRELESS_PATH = Path("/proc/net/wireless")  # psutil has no Wi-Fi statistics


def read_board_status() -> BoardStatus:
    battery, temperatures_c = None, []
    # A sensor's driver may fail a read, or return text that is not a number.
    with warnings.catch_warnings(action="ignore"):
        with suppress(OSError, ValueError):
            battery = psutil.sensors_battery()
        with suppress(OSError, ValueError):
            temperatures_c = [
                round(sensor.current) for chip in psutil.sensors_temperatures().values() for sensor in chip
            ]
    return BoardStatus(
        battery_percent=round(battery.percent) if battery else None,
        has_external_power=battery.power_plugged if battery else None,
        temperature_c=max(temperatures_c, default=None),
        wifi_signal_dbm=_read_wifi_signal_dbm(),
    )


def _read_wifi_signal_dbm() -> int | None:
    """The columns are the interface, its status, the link quality and the level; -256 means no link."""
    with suppress(OSError):
        levels = re.findall(r":\s+\S+\s+\S+\s+(-\d+)", WIRELESS_PATH.read_text())
        return max((level for level in map(int, levels) if level > -256), default=None)
    return None
