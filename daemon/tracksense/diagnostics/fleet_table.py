"""The table that `tracksense watch` shows on a terminal: one row for each recorder."""

from collections import deque
from contextlib import suppress
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tracksense.diagnostics.watch import WatchEvent
from tracksense.formatting import replace_control_characters
from tracksense.messages.status import LastWill, Status

COLUMNS = ("recorder", "connection", "state", "version", "model", "last result", "backlog", "faults")
CONNECTION_COLORS = {"online": "green", "stopped": "yellow", "lost": "red"}
EVENT_LINE_COUNT = 5
_STATUS_ADAPTER: TypeAdapter[Status | LastWill] = TypeAdapter(
    Annotated[Status | LastWill, Field(discriminator="connection")]
)


class FleetTable:
    """A rich renderable: the recorders, then the full text of their faults, then the latest other events."""

    def __init__(self) -> None:
        self._connections: dict[str, str] = {}
        self._statuses: dict[str, Status] = {}  # the last will has no details, so these outlast it
        self._broker_state = "connecting"
        self._event_lines: deque[str] = deque(maxlen=EVENT_LINE_COUNT)

    def handle_event(self, event: WatchEvent) -> None:
        if event.topic is None:
            self._broker_state = event.text
        elif event.topic != "status":
            self._event_lines.append(event.format_line())
        else:
            self._connections[event.source] = "unreadable"
            with suppress(ValidationError):
                status = _STATUS_ADAPTER.validate_json(event.payload)
                self._connections[event.source] = status.connection
                if isinstance(status, Status):
                    self._statuses[event.source] = status

    def __rich__(self) -> Group:
        table = Table(*COLUMNS, box=None, pad_edge=False, collapse_padding=True)
        for column in table.columns:
            column.overflow = "fold"
        fault_lines = []
        for recorder, connection in sorted(self._connections.items()):
            cells = [_create_text(recorder), _create_text(connection, CONNECTION_COLORS.get(connection, ""))]
            if status := self._statuses.get(recorder):
                faults = status.list_faults()
                cells += map(_create_text, _format_cells(status, is_online=connection == "online"))
                cells.append(_create_text(str(len(faults) or ""), "red"))
                fault_lines += [_create_text(f"{recorder}: {fault}", "red") for fault in faults]
            table.add_row(*cells)
        event_lines = (_create_text(line, "dim") for line in self._event_lines)
        return Group(_create_text(f"broker: {self._broker_state}"), table, "", *fault_lines, *event_lines)


def _format_cells(status: Status, *, is_online: bool) -> list[str]:
    backlog = status.backlog
    counts = {"waiting": backlog.waiting, "parked": backlog.parked, "to upload": backlog.uploads}
    return [
        status.describe_activity() if is_online else "",
        status.version,
        status.describe_model() or "none",
        status.last_run.describe() if status.last_run else "",
        ", ".join(f"{count} {name}" for name, count in counts.items() if count),
    ]


def _create_text(text: str, style: str = "") -> Text:
    """A `Text` is not parsed for markup."""
    return Text(replace_control_characters(text), style)
