"""Per-frame signal levels, which do not depend on the network."""

from dataclasses import dataclass

import numpy as np

from tracksense.array_types import BoolArray, Float32Array
from tracksense.surfaces.frontend.log_mel import FeatureSpec, compute_band_centers_hz, to_db
from tracksense.surfaces.frontend.spectrogram import FeatureFrames

TILT_LOW_RANGE_HZ, TILT_HIGH_RANGE_HZ = (30, 150), (500, 3000)
SILENCE_DEPTH_DB = 30.0


@dataclass(frozen=True)
class FrameLevels:
    """The levels of a run. Each array has shape (frames,), and full scale is 1."""

    power: Float32Array  # the variance, so a DC offset does not count
    peak: Float32Array  # the largest absolute sample
    spectral_tilt_db: Float32Array  # the mean level in TILT_HIGH_RANGE_HZ minus that in TILT_LOW_RANGE_HZ
    high_band_db: Float32Array  # the mean level in TILT_HIGH_RANGE_HZ

    def detect_silence(self, silence_dbfs: float) -> BoolArray:
        """Return a mask of the frames without a signal, shape (frames,).

        These are below `silence_dbfs`, and far below the run's loud frames: a low gain is not a dropout.
        """
        loud_power = float(np.quantile(self.power, 0.9))
        return self.power <= min(10 ** (silence_dbfs / 10), loud_power * 10 ** (-SILENCE_DEPTH_DB / 10))

    def compute_level_dbfs(self, frames: slice) -> float:
        """Return the RMS level of a non-empty range of frames."""
        power = self.power[frames]
        return to_db(power.sum(keepdims=True) / len(power)).item()


class LevelMeter:
    def __init__(self, spec: FeatureSpec) -> None:
        centers_hz = compute_band_centers_hz(spec)
        # The bands within each range, or the nearest band if the range contains none.
        distances_hz = (
            np.abs(centers_hz - centers_hz.clip(*range_hz))
            for range_hz in (TILT_LOW_RANGE_HZ, TILT_HIGH_RANGE_HZ)
        )
        is_low, is_high = (distance_hz == distance_hz.min() for distance_hz in distances_hz)
        self._band_weights = np.stack([is_low / is_low.sum(), is_high / is_high.sum()]).astype(np.float32)

    def measure(self, frames: FeatureFrames) -> Float32Array:
        """Return the fields of `FrameLevels` as rows, shape (4, frames)."""
        samples, decibels = frames.samples, frames.decibels
        rows = np.arange(len(samples))  # along rows, argmin and argmax are twice as fast as min and max
        minima, maxima = samples[rows, samples.argmin(axis=1)], samples[rows, samples.argmax(axis=1)]
        centered = samples - (minima + maxima)[:, None] / 2  # avoids cancellation under a large DC offset
        power = (np.vecdot(centered, centered) / samples.shape[1] - np.square(centered.mean(axis=1))).clip(0)
        low_db, high_db = self._band_weights @ decibels[:, : self._band_weights.shape[1]].T
        return np.stack([power, np.maximum(maxima, -minima), high_db - low_db, high_db])
