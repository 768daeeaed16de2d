"""The `noise` field of a result: whether the car squeaks or rattles."""

from typing import Literal

from pydantic import Field

from tracksense.messages.base import Message

NoiseVerdict = Literal["normal", "abnormal", "unknown"]


class NoiseEvent(Message):
    """A sound on one surface that normal cars do not make. It may pause between `start_s` and `end_s`."""

    surface: str
    start_s: float
    end_s: float
    low_hz: int
    high_hz: int
    excess_db: float = Field(description="How far the clicks or the steady level in the band exceed normal.")
    score: float = Field(description="The `noise_score` of the segment.")


class Noise(Message):
    """The comparison of the car with normal cars. It says nothing about the segmentation."""

    verdict: NoiseVerdict = Field(description="`unknown` means that the car was not checked.")
    score: float | None = Field(
        default=None, description="The highest `noise_score`; 1 is the limit. Null if `unknown`."
    )
    reason: str | None = Field(default=None, description="For a person: why the verdict is `unknown`.")
    events: list[NoiseEvent] = Field(default=[], description="One for each surface above the limit.")
