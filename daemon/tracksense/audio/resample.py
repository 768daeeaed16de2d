"""Streaming sample-rate conversion."""

import numpy as np
import soxr

from tracksense.array_types import Float32Array


class Resampler:
    """Converts mono blocks from `from_hz` to `to_hz` with libsoxr. Equal rates change no sample."""

    def __init__(self, from_hz: int, to_hz: int) -> None:
        self._stream = None if from_hz == to_hz else soxr.ResampleStream(from_hz, to_hz, 1, "float32")

    def push(self, samples: Float32Array, *, last: bool = False) -> Float32Array:
        """Resample `samples`, shape (sample_count,). `last` also flushes the delayed output."""
        samples = np.ascontiguousarray(samples)
        return samples if self._stream is None else self._stream.resample_chunk(samples, last=last)
