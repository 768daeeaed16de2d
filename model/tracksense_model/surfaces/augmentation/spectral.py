"""Augments the power spectrum of an excerpt: another vehicle, interference, and another microphone."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import signal

from tracksense.array_types import Float32Array, Float64Array
from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.frontend import low_band
from tracksense.surfaces.frontend.log_mel import FeatureSpec, compute_band_centers_hz, to_db
from tracksense.surfaces.frontend.normalization import LevelNormalizer
from tracksense.surfaces.frontend.spectrogram import compute_frames
from tracksense_model.surfaces.simulation import maskers, noise_sources
from tracksense_model.surfaces.simulation.noise_sources import NoiseSource
from tracksense_model.surfaces.simulation.signals import draw_log_uniform, generate_white_noise, normalize_rms


class Interference(NamedTuple):
    source: NoiseSource
    probability: float  # for each excerpt
    min_db: float  # relative to the run's RMS
    max_db: float
    pitch_log_std: float = 0.25  # a pitch shift makes many sounds of few


INTERFERENCE = (
    Interference(noise_sources.generate_squeaks, 0.15, -25, 0),
    Interference(noise_sources.generate_rattles, 0.15, -25, 0),
    Interference(noise_sources.generate_knocks, 0.08, -25, 0),
    Interference(noise_sources.generate_noise_bursts, 0.1, -22, 2),
    Interference(noise_sources.generate_speech, 0.22, -14, 2),
    Interference(noise_sources.generate_radio, 0.12, -18, 3),
    Interference(noise_sources.generate_broadband_noise, 0.08, -25, -3),
    Interference(maskers.generate_horns, 0.06, -20, 3),
    Interference(maskers.generate_wind, 0.16, -15, 6, 0.1),
    Interference(maskers.generate_buffeting, 0.1, 0, 14, 0),
    Interference(maskers.generate_rain, 0.1, -35, -8),
    Interference(maskers.generate_hum, 0.05, -30, -3, 0),
    Interference(generate_white_noise, 0.25, -65, -28, 0),  # the converter's noise at a low gain
)
BACKGROUND = Interference(
    noise_sources.generate_broadband_noise, 0.15, -25, 0, 0.05
)  # the plant's recordings
CLIP_S, CLIPS_PER_SOURCE = 12, 20
PITCH_LOG_STD = 0.12  # of the road noise: the tones of ribbed surfaces follow the speed
BODY_PROBABILITY, MAX_BODY_STD_DB = 0.5, 5.0
INTERFERENCE_STD_DB, MICROPHONE_STD_DB = 3.0, 1.8
LOW_CUT_PROBABILITY, HIGH_CUT_PROBABILITY = 0.35, 0.25
GAIN_CONTROL_PROBABILITY = 0.2
MAX_DITHER_DB = 4.0  # keeps the network from memorizing the few labeled boundaries


class SpectralAugmenter:
    def __init__(self, spec: FeatureSpec, background: Sequence[Float32Array] = ()) -> None:
        """`background` holds recordings, shape (samples,), that also serve as interference."""
        self._spec = spec
        self._axes_hz = [compute_band_centers_hz(spec), *[low_band.BIN_CENTERS_HZ] * spec.has_low_band]
        self._hz = np.concatenate(self._axes_hz) + 1
        self._bandwidths = np.gradient(self._axes_hz[0]).astype(np.float32)
        self._interference = [(entry, _generate_clips(entry.source, spec)) for entry in INTERFERENCE]
        if background:
            self._interference.append((BACKGROUND, [_compute_unit_power(clip, spec) for clip in background]))

    def augment(self, rng: Generator, power: Float32Array, run_rms: float) -> Float32Array:
        """Convert `power`, shape (frames, features), to the network's input in dB."""
        power = self._shift_pitch(power, rng.normal(0, PITCH_LOG_STD)) / np.float32(run_rms**2)
        if rng.random() < BODY_PROBABILITY:
            body_db = self._draw_equalizer_db(rng, rng.uniform(0, MAX_BODY_STD_DB), 2000, rng.integers(8, 30))
            power *= _to_gain(body_db)
        for entry, clips in self._interference:
            if rng.random() < entry.probability:
                clip = clips[rng.integers(len(clips))]
                excerpt = clip.take(rng.integers(len(clip)) + np.arange(len(power)), axis=0, mode="wrap")
                color_db = self._draw_equalizer_db(rng, INTERFERENCE_STD_DB, 11000, rng.integers(4, 10))
                gains = _to_gain(rng.uniform(entry.min_db, entry.max_db) + color_db)
                power += gains * self._shift_pitch(excerpt, rng.normal(0, entry.pitch_log_std))
        power *= _to_gain(self._draw_microphone_db(rng))
        if rng.random() < GAIN_CONTROL_PROBABILITY:
            power = self._control_gain(rng, power)
        decibels = LevelNormalizer(self._spec.bands).push(to_db(power))
        return decibels + MAX_DITHER_DB * rng.random() * rng.standard_normal(decibels.shape, np.float32)

    def _shift_pitch(self, power: Float32Array, log_ratio: float) -> Float32Array:
        offsets = np.cumsum([0, *map(len, self._axes_hz)])
        columns = [
            offset + np.interp(hz / np.exp(log_ratio), hz, np.arange(len(hz)))
            for offset, hz in zip(offsets, self._axes_hz, strict=False)
        ]
        fractions, indices = np.modf(np.concatenate(columns).astype(np.float32))
        lower, upper = (power.take(indices.astype(int) + step, axis=1, mode="clip") for step in (0, 1))
        shifted: Float32Array = lower + (upper - lower) * fractions
        return shifted

    def _draw_equalizer_db(
        self, rng: Generator, std_db: float, max_hz: float, knot_count: np.int64
    ) -> Float64Array:
        knots_hz = np.geomspace(15, max_hz, knot_count)
        return np.asarray(np.interp(np.log(self._hz), np.log(knots_hz), rng.normal(0, std_db, knot_count)))

    def _draw_microphone_db(self, rng: Generator) -> Float64Array:
        """A random response, sometimes with Butterworth filters of up to the fourth order at its ends."""
        response_db = self._draw_equalizer_db(
            rng, rng.exponential(MICROPHONE_STD_DB), 11000, rng.integers(2, 20)
        )
        for probability, ratio in (
            (LOW_CUT_PROBABILITY, draw_log_uniform(rng, 40, 220) / self._hz),
            (HIGH_CUT_PROBABILITY, self._hz / draw_log_uniform(rng, 2500, 10000)),
        ):
            if rng.random() < probability:
                attenuation_db = 10 * np.log10(1 + ratio ** (2 * rng.choice([2, 3, 4])))
                response_db -= attenuation_db.clip(max=rng.uniform(25, 70))  # leakage and noise fill the rest
        return response_db

    def _control_gain(self, rng: Generator, power: Float32Array) -> Float32Array:
        """Apply automatic gain control with a time constant of 0.1 to 4 s."""
        total = power[:, : self._spec.bands] @ self._bandwidths
        decay = np.exp(-self._spec.hop_s / draw_log_uniform(rng, 0.1, 4))
        envelope, _ = signal.lfilter([1 - decay], [1, -decay], total, zi=[decay * total[:16].mean()])
        controlled: Float32Array = (
            power * (total.mean() / (envelope + 0.005 * total.mean() + 1e-20)).astype(np.float32)[:, None]
        )
        return controlled


def _to_gain(decibels: Float64Array) -> Float32Array:
    return np.asarray(10 ** (decibels / 10), np.float32)


def _compute_unit_power(samples: Float32Array, spec: FeatureSpec) -> Float32Array:
    """Return the features, as power, of `samples` at an RMS of 1."""
    return np.asarray(
        10 ** (compute_frames(normalize_rms(samples - samples.mean()), spec).decibels / 10), np.float32
    )


@cache
def _generate_clips(source: NoiseSource, spec: FeatureSpec) -> list[Float32Array]:
    rngs = np.random.default_rng(0).spawn(CLIPS_PER_SOURCE)
    return [_compute_unit_power(source(rng, CLIP_S * TRACK_RATE_HZ), spec) for rng in rngs]
