"""A lasting difference between the recent runs and the model's reference."""

import enum

from pydantic import Field

from tracksense.messages.base import Message


class DriftCode(enum.StrEnum):
    """Every code that this release sends. docs/messages.md explains each."""

    MICROPHONE_LEVEL = "microphone_level"
    MICROPHONE_RESPONSE = "microphone_response"
    SURFACE_CHANGED = "surface_changed"
    SURFACE_CONFIDENCE = "surface_confidence"
    TRACK_NOT_RECOGNIZED = "track_not_recognized"


class Drift(Message):
    """One way in which the recent runs differ from the model's reference."""

    # `str`, not `DriftCode`: a reader must accept the codes of a later release.
    code: str = Field(description="Stable and machine-readable. New codes may appear.")
    surface: str | None = Field(default=None, description="Null unless the code concerns one surface.")
    message: str = Field(description="What has changed, and what to do. Its wording may change.")
