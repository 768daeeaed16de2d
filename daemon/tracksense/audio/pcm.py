"""16-bit PCM, the format in which runs are stored and hashed."""

import hashlib

import numpy as np

from tracksense.array_types import Float32Array, Int16Array

FULL_SCALE = 32768


def to_pcm16(samples: Float32Array) -> Int16Array:
    """Round and clip samples in [-1, 1] to int16 of the same shape. Non-finite samples become 0.

    This is the exact inverse of `from_pcm16`.
    """
    scaled: Float32Array = samples.clip(-1, (FULL_SCALE - 1) / FULL_SCALE)
    scaled[~np.isfinite(samples)] = 0
    scaled *= FULL_SCALE
    np.rint(scaled, out=scaled)
    return scaled.astype("<i2")


def from_pcm16(pcm: Int16Array) -> Float32Array:
    """Scale int16 samples to float32 in [-1, 1) of the same shape."""
    samples = pcm.astype(np.float32)  # faster than one multiplication with mixed types
    samples *= 1 / FULL_SCALE
    return samples


class PcmHash:
    """Computes `pcm_sha256` incrementally: the SHA-256 of mono samples as little-endian int16."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def push(self, samples: Float32Array) -> None:
        self.push_pcm(to_pcm16(samples))

    def push_pcm(self, pcm: Int16Array) -> None:
        self._hash.update(np.ascontiguousarray(pcm, "<i2").data)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()
