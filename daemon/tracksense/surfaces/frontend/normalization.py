"""Removes the recording level from the features, so that no gain setting changes the network's input."""

import numpy as np

from tracksense.array_types import Float32Array

WINDOW_FRAMES = 128  # 6 s


class LevelNormalizer:
    """Subtracts from each frame the level of the last `WINDOW_FRAMES` frames, or of all frames so far.

    A frame's level is the mean of its Mel bands in dB, so one loud band has little effect. The levels are
    averaged as amplitudes: a mean of powers would follow each knock, and a mean of dB each dropout.
    """

    def __init__(self, band_count: int) -> None:
        self._band_count = band_count
        self._history = np.empty(0)

    def push(self, decibels: Float32Array) -> Float32Array:
        """Normalize the next frames, shape (frames, features), whose first columns are the Mel bands."""
        levels_db = decibels[:, : self._band_count].mean(axis=1, dtype=np.float64)
        amplitudes = np.append(self._history, 10 ** (levels_db / 20))
        sums = np.cumulative_sum(amplitudes, include_initial=True)
        ends = np.arange(len(self._history), len(amplitudes)) + 1
        starts = np.maximum(ends - WINDOW_FRAMES, 0)
        self._history = amplitudes[-WINDOW_FRAMES:]
        reference_db = 20 * np.log10((sums[ends] - sums[starts]) / (ends - starts))
        normalized: Float32Array = decibels - reference_db.astype(np.float32)[:, None]
        return normalized
