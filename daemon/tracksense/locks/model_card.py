"""The card of a locks model, and the order of its classes. Aliases are the keys that model files store."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from tracksense.analysis.model_file import ModelCard
from tracksense.locks.crops import FrameSize
from tracksense.locks.features import FeatureSettings
from tracksense.locks.peaks import PeakSettings

BACKGROUND, FAKE = 0, 1  # the clutter classes
FIRST_CLICK_CLASS = 2  # followed by each connector's clicks
CLICK_NAMES = ("primary", "secondary")

type ClickCounts = Mapping[str, int]
"""For each connector, in the order of the classes: 2 if it has a secondary lock, otherwise 1."""

_CARD_CONFIG = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


def map_click_classes(click_counts: ClickCounts) -> dict[str, list[int]]:
    """Return each connector's class indices: of its primary click, and of its secondary if it has one."""
    indices = itertools.count(FIRST_CLICK_CLASS)
    return {name: list(itertools.islice(indices, count)) for name, count in click_counts.items()}


def list_class_names(click_counts: ClickCounts) -> list[str]:
    click_names = (f"{name} {click}" for name, count in click_counts.items() for click in CLICK_NAMES[:count])
    return ["background", "fake", *click_names]


class ClickIntervalPrior(BaseModel):
    """The log-normal time from a primary click to its secondary. A lock is within `min_s` to `max_s`."""

    model_config = _CARD_CONFIG

    median_s: float = Field(gt=0)
    log_std: Annotated[float, Field(gt=0, alias="log_spread")]
    min_s: Annotated[float, Field(alias="shortest_s")]
    max_s: Annotated[float, Field(alias="longest_s")]


class LockModelCard(ModelCard):
    model_config = _CARD_CONFIG

    job: Literal["locks"] = "locks"
    rate_hz: int
    peaks: PeakSettings
    min_click_power: float = Field(default=0, ge=0)
    """For `PeakFinder`. With 0, no peak is dropped as interference."""
    features: FeatureSettings
    camera_step_pixels: int | None
    """None when the model has no camera branch."""
    frame_size: FrameSize | None = None
    """Of the training videos, to which the crops refer. None if it is unknown."""
    intervals: dict[str, ClickIntervalPrior | None]
    """For each connector, in the order of the classes. None if it has a primary click only."""
    cycle_s: float
    """The mean duration of the training cycles, which converts class odds to rates."""
    clutter_count_p90: Annotated[float, Field(ge=1, alias="busy_cycle_sounds")]
    """The 90th percentile, over the training cycles, of the number of candidates that are not clicks."""
    locked_probability: float
    """The minimum probability for the verdict `locked`."""

    @property
    def connectors(self) -> list[str]:
        return list(self.intervals)

    @property
    def click_counts(self) -> ClickCounts:
        return {name: 2 if interval else 1 for name, interval in self.intervals.items()}
