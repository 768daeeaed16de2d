"""Problems: the reasons why a result is not `ok`."""

import enum

from pydantic import Field

from tracksense.messages.base import Message


class ProblemCode(enum.StrEnum):
    """Every code that this release sends. docs/messages.md explains each."""

    # The route
    NO_TRACK = "no_track"
    TOO_SHORT = "too_short"
    WRONG_DIRECTION = "wrong_direction"
    WRONG_ORDER = "wrong_order"
    SKIPPED_SURFACE = "skipped_surface"
    LATE_START = "late_start"
    UNFINISHED = "unfinished"
    STOPPED = "stopped"
    REPEATED_LAP = "repeated_lap"
    TOO_FAST = "too_fast"
    TOO_SLOW = "too_slow"
    UNEXPECTED_SOUND = "unexpected_sound"
    UNCERTAIN_BOUNDARY = "uncertain_boundary"

    # The signal
    CLIPPING = "clipping"
    COVERED_MICROPHONE = "covered_microphone"
    DEAD_MICROPHONE = "dead_microphone"
    DROPPED_AUDIO = "dropped_audio"
    NON_FINITE = "non_finite"
    WRONG_SAMPLE_RATE = "wrong_sample_rate"
    REPEATED_AUDIO = "repeated_audio"
    LOW_LEVEL = "low_level"

    # The recorder
    INTERRUPTED = "interrupted"
    MICROPHONE_LOST = "microphone_lost"
    TOO_LONG = "too_long"
    TRUNCATED = "truncated"
    ANALYSIS_FAILED = "analysis_failed"
    REBUILT = "rebuilt"
    CAMERA_FAILED = "camera_failed"


class Problem(Message):
    """One reason why a result may be wrong."""

    # `str`, not `ProblemCode`: a reader must accept the codes of a later release.
    code: str = Field(description="Stable and machine-readable. New codes may appear.")
    surface: str | None = None
    start_s: float | None = None
    end_s: float | None = None
    message: str = Field(description="Human-readable. Its wording may change.")
