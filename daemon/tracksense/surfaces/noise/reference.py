"""How normal cars sound on each surface. The model card stores it."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from tracksense.array_types import Float32Array, Float64Array
from tracksense.surfaces.noise.band_levels import BAND_COUNT
from tracksense.surfaces.noise.features import DEFECT_BANDS, VOICE_BANDS


class Distribution(BaseModel):
    """The distribution of a feature over normal cars. The fields are indexed [surface][band]."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    median: list[list[float]]
    spread: list[list[PositiveFloat]]  # a robust standard deviation

    def subtract_median(self, values: Float32Array | Float64Array) -> Float64Array:
        return np.asarray(values - np.array(self.median))

    def standardize(self, values: Float32Array | Float64Array) -> Float64Array:
        return np.asarray(self.subtract_median(values) / self.spread)


class NoiseReference(BaseModel):
    """The distributions of `RunFeatures`, and the limit. Index 0 is the first surface on the track."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    run_count: int
    false_alarm_rate: float
    limit: PositiveFloat  # in spreads; normal cars exceed it at `false_alarm_rate`
    level_db: Distribution
    steady_db: Distribution  # of the first result of `split_levels`
    click_db: Distribution
    shake: Distribution
    voice_db: Distribution
    # Of the second result of `split_levels`, in dB²; indexed [band][band].
    spectrum_covariance: list[list[float]]
    confidence: list[Annotated[float, Field(ge=0, le=1)]]  # the median for each surface

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        for name, bands in (
            ("level_db", slice(None)),
            ("steady_db", slice(None)),
            ("click_db", DEFECT_BANDS),
            ("shake", DEFECT_BANDS),
            ("voice_db", VOICE_BANDS),
        ):
            distribution, shape = getattr(self, name), (len(self.confidence), len(range(BAND_COUNT)[bands]))
            if not np.shape(distribution.median) == np.shape(distribution.spread) == shape:
                raise ValueError(f"{name} must have shape {shape}")
        if np.shape(self.spectrum_covariance) != (BAND_COUNT, BAND_COUNT):
            raise ValueError(f"spectrum_covariance must have shape {(BAND_COUNT, BAND_COUNT)}")
        return self


def split_levels(deviation_db: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Split the deviations of a run's levels into what differs between surfaces and what they share.

    Parameters
    ----------
    deviation_db : shape (..., surfaces, BAND_COUNT)
        The levels minus those of the reference.

    Returns
    -------
    steady_db : shape (..., surfaces, BAND_COUNT)
        What is particular to each surface, such as a buzz.
    spectrum_db : shape (..., BAND_COUNT)
        What the surfaces share, such as the fan, rain or the microphone's response, without the gain.
    """
    shared_db = np.median(deviation_db, axis=-2)
    return deviation_db - shared_db[..., None, :], shared_db - shared_db.mean(axis=-1, keepdims=True)
