"""Splits samples into frames. Frame `i` covers samples `i * hop_samples` to `(i + 1) * hop_samples`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracksense.array_types import Float32Array


def crop_center(windows: Float32Array, sample_count: int) -> Float32Array:
    """Return a view of the central `sample_count` columns of `windows`, shape (frames, sample_count)."""
    return windows[:, (windows.shape[1] - sample_count) // 2 :][:, :sample_count]


class Framer:
    """Splits a stream into windows that are centered on their frames and at least one hop long.

    Attributes
    ----------
    lookahead_samples
        How far a window extends past the end of its frame.
    """

    def __init__(self, window_samples: int, hop_samples: int) -> None:
        self._window_samples, self._hop_samples = max(window_samples, hop_samples), hop_samples
        self._pending = np.zeros((self._window_samples - hop_samples) // 2, np.float32)
        self.lookahead_samples = self._window_samples - hop_samples - len(self._pending)

    def push(self, samples: Float32Array) -> Float32Array:
        """Return a read-only view of the windows that `samples` complete, shape (frames, window samples)."""
        buffer = np.concatenate([self._pending, samples]) if len(self._pending) else samples
        buffer = np.ascontiguousarray(buffer, np.float32)
        if len(buffer) < self._window_samples:
            windows = np.empty((0, self._window_samples), np.float32)
        else:
            windows = sliding_window_view(buffer, self._window_samples)[:: self._hop_samples]
        self._pending = buffer[len(windows) * self._hop_samples :].copy()
        return windows
