"""The low band: the signal below 345 Hz, which has most of the road noise, at a low sample rate.

The Mel bands cannot separate the tone of a ribbed surface from an engine harmonic, nor resolve the road
noise between two harmonics. A window of 0.19 s can, and is cheap at this rate.
"""

import numpy as np

from tracksense.array_types import Float32Array
from tracksense.limits import TRACK_RATE_HZ

DECIMATION = 32
RATE_HZ = TRACK_RATE_HZ / DECIMATION
WINDOW_SAMPLES = 128
BIN_COUNT = WINDOW_SAMPLES // 2
BIN_CENTERS_HZ = np.arange(BIN_COUNT) * RATE_HZ / WINDOW_SAMPLES

TAPS_PER_PHASE = 8
CUTOFF_HZ = 375  # aliasing from above 345 Hz offsets the roll-off below it, so white noise stays white

_TAP_OFFSETS = np.arange(TAPS_PER_PHASE * DECIMATION) - (TAPS_PER_PHASE * DECIMATION - 1) / 2
_TAPS = np.sinc(2 * CUTOFF_HZ / TRACK_RATE_HZ * _TAP_OFFSETS) * np.kaiser(len(_TAP_OFFSETS), 5)
_POLYPHASE_TAPS = np.ascontiguousarray((_TAPS / _TAPS.sum()).reshape(TAPS_PER_PHASE, -1).T, np.float32)


class Decimator:
    """A streaming polyphase FIR decimator, as a matrix product: SciPy's takes ten times as long."""

    def __init__(self) -> None:
        self._history = np.zeros((TAPS_PER_PHASE - 1, TAPS_PER_PHASE), np.float32)

    def push(self, frames: Float32Array) -> Float32Array:
        """Decimate shape (frames, hop_samples) to (frames * hop_samples / DECIMATION,)."""
        # One product for each frame, so that rounding does not depend on the number of frames.
        products = frames.reshape(len(frames), frames.shape[1] // DECIMATION, DECIMATION) @ _POLYPHASE_TAPS
        partial_sums = np.concatenate([self._history, products.reshape(-1, TAPS_PER_PHASE)])
        sample_count = len(partial_sums) - len(self._history)
        self._history = partial_sums[sample_count:].copy()
        samples = np.zeros(sample_count, np.float32)
        for lag in range(TAPS_PER_PHASE):
            samples += partial_sums[lag : lag + sample_count, lag]
        return samples


def extract_low_band(samples: Float32Array, hop_samples: int) -> Float32Array:
    """Decimate the whole frames of a recording, shape (samples,), to `RATE_HZ`."""
    return Decimator().push(samples[: len(samples) // hop_samples * hop_samples].reshape(-1, hop_samples))
