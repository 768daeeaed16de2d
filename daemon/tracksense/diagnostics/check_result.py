"""The names and results of the checks. `--help` imports this module, so it imports no library."""

import enum
from typing import Literal, NamedTuple


class CheckName(enum.StrEnum):
    """In the order of execution."""

    CONFIG = "config"
    MODEL = "model"
    SPEED = "speed"
    MICROPHONE = "microphone"
    CAMERA = "camera"
    BROKER = "broker"
    UPLOAD = "upload"
    DISK = "disk"
    CLOCK = "clock"


class CheckResult(NamedTuple):
    name: CheckName
    outcome: Literal["ok", "note", "FAULT"]
    message: str


class CheckWarning(Exception):
    """Raised by a check for a condition that does not stop the recorder from working."""
