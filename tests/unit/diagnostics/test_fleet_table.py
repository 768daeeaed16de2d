import io
import json

from rich.console import Console

from tracksense.diagnostics.fleet_table import FleetTable
from tracksense.diagnostics.watch import WatchEvent

# As release 0.1.0 sends it.
STATUS = {
    "recorder": "rec-1",
    "connection": "online",
    "version": "0.1.0",
    "job": "surfaces",
    "model": "5d41402abc4b",
    "state": "listening",
    "stream_id": "s",
    "last_sequence": {},
    **dict.fromkeys(("run_id", "vin", "surface", "next_vin", "expired_vin")),
    "clock_synced": True,
    "microphone": {"ok": True},
    "config_errors": [],
    "backlog": {"waiting": 3, "parked": 0, "parked_reason": None, "uploads": 0, "upload_error": None},
    "disk": {"free_mb": 900, "set_aside": 0, "error": None},
}


def render_statuses(*statuses):
    """Return the lines, with single spaces between the cells."""
    table, console = FleetTable(), Console(file=io.StringIO(), width=160)
    for status in statuses:
        table.handle_event(WatchEvent(status["recorder"], "", "status", json.dumps(status).encode()))
    console.print(table)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_each_recorder_has_one_row_and_a_lost_one_keeps_its_details():
    lines = render_statuses(
        STATUS
        | {"recorder": "rec-2", "model_track": "valencia", "model_training_date": "2027-01-02"}
        | {"last_run": {"started_at": "2027-01-05T08:15:04.120Z", "verdict": "ok"}}
        | {"drift": [{"code": "microphone_level", "message": "the level is 20 dB lower"}]},
        STATUS,
        {"recorder": "rec-1", "connection": "lost"},
    )
    assert lines[2:] == [
        "rec-1 lost 0.1.0 5d41402abc4b 3 waiting",
        "rec-2 online listening 0.1.0 valencia 2027-01-02 5d41402abc4b ok 2027-01-05 08:15Z 3 waiting 1",
        "",
        "rec-2: the level is 20 dB lower",
    ]


def test_markup_and_control_characters_stay_text():
    lines = render_statuses(STATUS | {"config_errors": ["[/mqtt] \x1b[2J"]}, {"recorder": "[b]", "state": 1})
    assert "[b] unreadable" in lines and "rec-1: [/mqtt] ?[2J" in lines
