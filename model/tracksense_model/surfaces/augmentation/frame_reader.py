"""Random access to the frames of a recording, and a bank of simulated noises in the same form.

A raw frame is one row: `n_fft` samples, then its low-band window if the features have one. Raw frames
are linear in the signal, so they can be scaled and mixed before the features are computed.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from tracksense.array_types import Float32Array, Float64Array, Int16Array, Int64Array
from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.frontend import low_band
from tracksense.surfaces.frontend.log_mel import FeatureSpec, compute_power
from tracksense_model.surfaces.simulation.noise_sources import NoiseSource
from tracksense_model.surfaces.simulation.signals import (
    build_band_pass,
    draw_log_uniform,
    filter_samples,
    normalize_rms,
)

NOISE_CLIP_S = 12
CLIPS_PER_NOISE_SOURCE = 20
NOISE_RMS = 0.03  # leaves headroom for the peaks of an impact in 16 bits


class FrameReader:
    """Reads raw frames at any sample position of `pcm`."""

    def __init__(self, pcm: Int16Array, spec: FeatureSpec) -> None:
        self._spec = spec
        self._windows = sliding_window_view(pcm, spec.n_fft)
        if spec.has_low_band:
            decimated = low_band.extract_low_band(from_pcm16(pcm), spec.hop_samples)
            padded = np.pad(decimated, low_band.WINDOW_SAMPLES)
            self._low_band_windows = sliding_window_view(padded, low_band.WINDOW_SAMPLES)

    def read_frames(self, centers_s: Float64Array) -> Float32Array:
        """Return a raw frame for each of `centers_s`, shape (frames,), which are clipped to the recording."""
        starts = np.rint(centers_s * TRACK_RATE_HZ - self._spec.n_fft / 2).astype(np.int64)
        return self._read_at(starts.clip(0, len(self._windows) - 1))

    def draw_frames(self, rng: Generator, frame_count: int) -> Float32Array:
        """Return consecutive raw frames from a random position, wrapping around at the end."""
        starts = rng.integers(len(self._windows)) + np.arange(frame_count) * self._spec.hop_samples
        return self._read_at(starts % len(self._windows))

    def _read_at(self, starts: Int64Array) -> Float32Array:
        windows = from_pcm16(self._windows[starts])
        if not self._spec.has_low_band:
            return windows
        ends = starts + (self._spec.n_fft + self._spec.hop_samples) // 2
        return np.hstack([windows, self._low_band_windows[ends // low_band.DECIMATION]])


def compute_frame_power(raw_frames: Float32Array, spec: FeatureSpec) -> Float32Array:
    """Convert raw frames to features as linear power, shape (frames, features)."""
    return compute_power(raw_frames[:, : spec.n_fft], raw_frames[:, spec.n_fft :], spec)


def mix_frames(
    old: Float32Array, new: Float32Array, fractions: Float64Array, spec: FeatureSpec
) -> Float32Array:
    """Crossfade two sequences of raw frames at constant power.

    Parameters
    ----------
    old, new : shape (frames, raw frame length)
    fractions : shape (frames,)
        The fraction of the power that comes from `new`. A low-band window spans several frames, and each
        of its samples uses the fraction of the frame that it belongs to.
    """
    # For each column, its distance in samples from the end of the frame; 0 within the `n_fft` window.
    low_band_ages = np.arange(old.shape[1] - spec.n_fft)[::-1] * low_band.DECIMATION
    ages = np.append(np.zeros(spec.n_fft, int), low_band_ages)
    source_frames = np.arange(len(fractions))[:, None] - ages // spec.hop_samples
    sample_fractions = np.append(0, fractions).astype(np.float32)[(source_frames + 1).clip(0)]
    frames: Float32Array = old * np.sqrt(1 - sample_fractions) + new * np.sqrt(sample_fractions)
    return frames


def build_noise_bank(sources: Iterable[NoiseSource], spec: FeatureSpec) -> list[FrameReader]:
    """Return `CLIPS_PER_NOISE_SOURCE` clips of each source, at `NOISE_RMS`."""
    return [clip for source in sources for clip in _generate_clips(source, spec)]


@cache
def _generate_clips(source: NoiseSource, spec: FeatureSpec) -> list[FrameReader]:
    clips = []
    for rng in np.random.default_rng(0).spawn(CLIPS_PER_NOISE_SOURCE):
        # Otherwise sound below the microphone's low cut would mark a clip as off-track.
        band_pass = build_band_pass(draw_log_uniform(rng, 10, 120), TRACK_RATE_HZ)
        samples = filter_samples(source(rng, NOISE_CLIP_S * TRACK_RATE_HZ), band_pass)
        clips.append(FrameReader(to_pcm16(normalize_rms(samples) * NOISE_RMS), spec))
    return clips
