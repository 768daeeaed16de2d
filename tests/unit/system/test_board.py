from types import SimpleNamespace

import psutil
import pytest

from tracksense.messages.status import BoardStatus
from tracksense.system import board

WIRELESS_HEADER = (
    "Inter-| sta-|   Quality        |   Discarded packets               | Missed | WE\n"
    " face | tus | link level noise |  nwid  crypt   frag  retry   misc | beacon | 22\n"
)


@pytest.mark.parametrize(
    ("row", "expected_dbm"),
    [(" wlan0: 0000   49.  -61.  -256  0 0 0 0 0 0\n", -61), (" wlan0: 0000    0  -256  -256  0 0\n", None)],
)
def test_wifi_signal_is_the_level_column(tmp_path, monkeypatch, row, expected_dbm):
    monkeypatch.setattr(board, "WIRELESS_PATH", tmp_path / "wireless")
    board.WIRELESS_PATH.write_text(WIRELESS_HEADER + row)
    assert board.read_board_status().wifi_signal_dbm == expected_dbm


def test_failing_sensor_does_not_hide_the_others(tmp_path, monkeypatch):
    sensors = {"cpu": [SimpleNamespace(current=61.3)], "pmic": [SimpleNamespace(current=40.0)]}
    monkeypatch.setattr(board, "WIRELESS_PATH", tmp_path / "absent")
    monkeypatch.setattr(psutil, "sensors_battery", (tmp_path / "absent").read_text)
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: sensors)
    assert board.read_board_status() == BoardStatus(temperature_c=61)


def test_empty_battery_is_described():
    assert BoardStatus(battery_percent=0, wifi_signal_dbm=-61).describe() == "battery 0%, Wi-Fi -61 dBm"
