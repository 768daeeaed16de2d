"""The card of a surface model: the track, and every parameter that training fitted.

An alias is the key under which model files store a field. `model_copy(update=...)` takes field names,
and ignores an alias silently.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tracksense.analysis.model_file import ModelCard
from tracksense.array_types import Int64Array
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.noise.reference import NoiseReference

INPUT_NAME, OUTPUT_NAME = "features", "logits"  # the network's ONNX tensors


class CardSection(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )


class ReceptiveField(CardSection):
    """The outputs for `stride_frames` frames depend on `left_frames` before and `right_frames` after."""

    form: Literal["one_pass", "chunks"]  # the default method's network, or the baseline's
    stride_frames: int = Field(gt=0)
    left_frames: int = Field(ge=0)
    right_frames: int = Field(ge=0)


class DurationPrior(CardSection):
    """The duration of each surface: log-normal, after a tempo factor that the whole run shares."""

    expected_s: Annotated[list[float], Field(alias="usual_s")]
    min_s: Annotated[list[float], Field(alias="shortest_s")]
    log_std: Annotated[list[float], Field(alias="spread")]  # given the run's tempo
    tempo_log_std: Annotated[float, Field(alias="pace_spread")]

    @property
    def track_s(self) -> float:
        """The expected duration of the track, without the road before and after it."""
        return sum(self.expected_s[1:-1])


class LengthRatioPrior(CardSection):
    """For each pair of adjacent track surfaces, the first one's fraction of their total length."""

    fraction: Annotated[list[float], Field(alias="share")]
    std: Annotated[list[float], Field(alias="spread")]  # of `fraction`, at an odometer uncertainty of 1


class DecoderParameters(CardSection):
    """The weights of the boundary posterior, and the calibration of its tolerance."""

    frame_weight: float = 0.01  # far below 1, because adjacent frames are strongly correlated
    onset_weight: Annotated[float, Field(alias="change_weight")] = 1.0
    fade_frames: float = Field(default=0, ge=0)  # the length of a crossfade; 0 disables that refinement
    # tolerance = tolerance_scale * warp_half_widths(half the posterior's 90% interval, tolerance_power)
    tolerance_scale: float = 1.0
    tolerance_power: float = 1.0


class Thresholds(CardSection):
    """The limits that a good run stays within."""

    # [surface][class], from 0 to 1: how much the probability of that class counts toward the surface.
    similarity: Annotated[list[list[float]], Field(alias="likeness")]
    min_match_score: Annotated[list[float], Field(alias="least_fit")]  # for each surface
    min_onset_logit: Annotated[list[float], Field(alias="least_change")]  # for the start of each surface
    # A working microphone in a moving car is above this level.
    silence_dbfs: Annotated[float, Field(alias="dead_dbfs")]
    # A covered microphone is below both this tilt and this level.
    min_spectral_tilt_db: Annotated[float, Field(alias="least_brightness_db")]
    min_high_band_db: float = 0.0
    masking_dbfs: float = -40.0  # noise above this level could mask a lap


class SurfaceModelCard(ModelCard):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    job: Literal["surfaces"] = "surfaces"
    track: str
    surfaces: list[str] = Field(min_length=3)  # in order, including the road before and after the track
    features: FeatureSpec
    receptive_field: Annotated[ReceptiveField, Field(alias="geometry")]
    durations: DurationPrior
    length_ratios: Annotated[LengthRatioPrior | None, Field(alias="lengths")] = None
    decoder: DecoderParameters
    thresholds: Thresholds
    noise_reference: NoiseReference | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        count = len(self.surfaces)
        for section, field_names, expected_shape in (
            (self.durations, ("expected_s", "min_s", "log_std"), (count,)),
            (self.thresholds, ("min_match_score", "min_onset_logit"), (count,)),
            (self.thresholds, ("similarity",), (count, len(set(self.surfaces)))),
            (self.length_ratios, ("fraction", "std"), (count - 3,)),
            (self.noise_reference, ("confidence",), (count - 2,)),
        ):
            for name in field_names if section else ():
                if (shape := np.shape(getattr(section, name))) != expected_shape:
                    raise ValueError(f"{name} has shape {shape}; {count} surfaces require {expected_shape}")
        return self

    @property
    def distinct_surfaces(self) -> Int64Array:
        """The indices of the track surfaces that do not sound like the road; all of them if none differs."""
        similarity = np.array(self.thresholds.similarity)[:, map_to_classes(self.surfaces)]
        is_distinct = np.maximum(similarity, similarity.T)[[0, -1], 1:-1].max(axis=0) < 0.5
        return 1 + np.flatnonzero(is_distinct | ~is_distinct.any())

    def compute_min_frames(self, scale: float = 1.0) -> Int64Array:
        """Return `scale` times each surface's minimum duration, as at least 1 frame; shape (surfaces,)."""
        hop_s = self.features.hop_s
        return np.array([max(1, scale * min_s / hop_s) for min_s in self.durations.min_s], np.int64)


def map_to_classes(surfaces: Sequence[str]) -> list[int]:
    """Return the network's class index for each surface. Surfaces with the same name share a class."""
    names = list(dict.fromkeys(surfaces))
    return [names.index(name) for name in surfaces]
