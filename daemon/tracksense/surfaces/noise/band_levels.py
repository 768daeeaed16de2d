"""Reduces audio to band levels that still show clicks of a few milliseconds.

A frame is 46 ms long and consists of 8 subframes of 5.8 ms. Each frame keeps the mean, the median and the
maximum of its subframes' power in each band, which takes 2.3 kB per second of audio.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft

from tracksense.array_types import Float32Array
from tracksense.audio.framing import Framer
from tracksense.limits import TRACK_RATE_HZ

FFT_SAMPLES, SUBFRAME_SAMPLES, SUBFRAME_COUNT = 256, 128, 8
FRAME_SAMPLES = SUBFRAME_COUNT * SUBFRAME_SAMPLES
FRAME_S = FRAME_SAMPLES / TRACK_RATE_HZ
BATCH_FRAMES = 64  # the spectra of one batch fit in the L2 cache
MIN_POWER = 1e-14

BAND_EDGE_BINS = np.array([1, 2, 4, 8, 14, 23, 37, 59, 93, 116])
# 40, 130, 300, 640, 1160, 1940, 3140, 5040, 7970 and 9950 Hz
BAND_EDGES_HZ: list[int] = [
    round(int((edge - 0.5) * TRACK_RATE_HZ / FFT_SAMPLES), -1) for edge in BAND_EDGE_BINS
]
BAND_COUNT = len(BAND_EDGE_BINS) - 1


def _build_window() -> Float32Array:
    """Return the Vorbis window. Its overlapping squares sum to 1, so all samples have the same weight."""
    phase = np.pi * (np.arange(FFT_SAMPLES) + 0.5) / FFT_SAMPLES
    return np.sin(np.pi / 2 * np.sin(phase) ** 2).astype(np.float32)


def _build_band_weights() -> Float32Array:
    """Return the matrix from squared real and imaginary parts to band power. It undoes the pre-emphasis."""
    bins = np.arange(FFT_SAMPLES // 2 + 1).repeat(2)[:, None]
    in_band = (bins >= BAND_EDGE_BINS[:-1]) & (bins < BAND_EDGE_BINS[1:])
    emphasis = (2 * np.sin(np.pi * np.maximum(bins, 1) / FFT_SAMPLES)) ** 2
    return np.asarray(2 * in_band / (emphasis * FFT_SAMPLES * SUBFRAME_SAMPLES), np.float32)


WINDOW, BAND_WEIGHTS = _build_window(), _build_band_weights()


@dataclass(frozen=True)
class BandLevels:
    """Statistics over the subframes of each frame, in dBFS. Each has shape (frames, BAND_COUNT)."""

    mean_db: Float32Array
    median_db: Float32Array  # ignores a click
    peak_db: Float32Array

    def __getitem__(self, frames: slice) -> BandLevels:
        return BandLevels(self.mean_db[frames], self.median_db[frames], self.peak_db[frames])


class BandLevelMeter:
    """Measures a stream of samples at `TRACK_RATE_HZ`. The block size does not change the result."""

    def __init__(self) -> None:
        # The pre-emphasis consumes one sample.
        self._framer = Framer(FRAME_SAMPLES + FFT_SAMPLES - SUBFRAME_SAMPLES + 1, FRAME_SAMPLES)
        self._power = bytearray()  # a list would hold thousands of tiny arrays in live use

    def push(self, samples: Float32Array) -> None:
        windows = self._framer.push(samples)
        for start in range(0, len(windows), BATCH_FRAMES):
            self._power += _summarize_frames(windows[start : start + BATCH_FRAMES]).tobytes()

    def finish(self) -> BandLevels:
        power = np.frombuffer(self._power, np.float32).reshape(-1, BAND_COUNT, 3)
        return BandLevels(*(10 * np.log10(power + MIN_POWER)).transpose(2, 0, 1))


def _summarize_frames(windows: Float32Array) -> Float32Array:
    """Return the mean, median and peak power, shape (frames, BAND_COUNT, 3)."""
    # Without pre-emphasis, a DC offset and the road's rumble would leak into the other bands.
    subframes = sliding_window_view(np.diff(windows), FFT_SAMPLES, axis=1)[:, ::SUBFRAME_SAMPLES]
    parts = rfft(subframes * WINDOW).view(np.float32).reshape(-1, len(BAND_WEIGHTS))
    power = (np.square(parts, out=parts) @ BAND_WEIGHTS).reshape(-1, SUBFRAME_COUNT, BAND_COUNT)
    power.sort(axis=1)
    middle = SUBFRAME_COUNT // 2
    return np.stack([power.mean(axis=1), (power[:, middle - 1] + power[:, middle]) / 2, power[:, -1]], axis=2)
