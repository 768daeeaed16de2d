"""Steady sounds that mask a part of the spectrum. Each is a `NoiseSource`."""

import numpy as np
from numpy.random import Generator

from tracksense.array_types import Float32Array
from tracksense_model.surfaces.simulation.signals import (
    compute_sine_window,
    count_samples,
    draw_log_uniform,
    generate_band_noise,
    generate_gain_envelope,
    normalize_rms,
    scatter_events,
    synthesize_impact,
    synthesize_tone,
)


def generate_wind(rng: Generator, sample_count: int) -> Float32Array:
    """Generate the gusty low-frequency noise of an open window, or of air on the microphone."""
    noise = generate_band_noise(
        rng, sample_count, draw_log_uniform(rng, 5, 30), draw_log_uniform(rng, 50, 600)
    )
    gusts = generate_gain_envelope(rng, sample_count, draw_log_uniform(rng, 0.3, 3), rng.uniform(1, 8))
    return normalize_rms(noise * gusts)


def generate_buffeting(rng: Generator, sample_count: int) -> Float32Array:
    """Generate the cabin's Helmholtz resonance, which one open window excites."""
    hz = draw_log_uniform(rng, 11, 30) * generate_gain_envelope(rng, sample_count, 3, rng.uniform(0.1, 0.8))
    tone = synthesize_tone(hz, [1, *(rng.random(2) ** 4 * 0.2)], rng)
    return normalize_rms(tone * generate_gain_envelope(rng, sample_count, 2, rng.uniform(1, 5)))


def generate_rain(rng: Generator, sample_count: int) -> Float32Array:
    """Generate spray from the tires, and drops on the roof."""
    spray = generate_band_noise(
        rng, sample_count, draw_log_uniform(rng, 300, 3000), draw_log_uniform(rng, 4000, 10000)
    )
    low_hz = draw_log_uniform(rng, 300, 2000)
    drops = [synthesize_impact(rng, low_hz, 4 * low_hz, 0.003) for _ in range(8)]
    impacts = scatter_events(rng, sample_count, draw_log_uniform(rng, 5, 80), lambda: drops[rng.integers(8)])
    spray *= generate_gain_envelope(rng, sample_count, 3, rng.uniform(0, 4))
    return normalize_rms(spray + draw_log_uniform(rng, 0.1, 2) * normalize_rms(impacts))


def generate_hum(rng: Generator, sample_count: int) -> Float32Array:
    """Generate mains hum, or the whine of an inverter or a fan."""
    fundamental_hz = rng.choice([50, 60, 100, 120, draw_log_uniform(rng, 30, 2000)])
    harmonics = rng.random(20) ** 3 / np.arange(1, 21) ** rng.uniform(0, 2)
    return synthesize_tone(np.full(sample_count, fundamental_hz, np.float32), harmonics, rng)


def generate_horns(rng: Generator, sample_count: int) -> Float32Array:
    """Generate horns, sirens and chimes: harmonic tones that last up to a few seconds."""

    def synthesize_horn() -> Float32Array:
        length = count_samples(draw_log_uniform(rng, 0.2, 4))
        glide = generate_gain_envelope(rng, length, draw_log_uniform(rng, 0.15, 2), rng.choice([0.02, 2.0]))
        harmonics = rng.random(12) / np.arange(1, 13) ** rng.uniform(0.3, 2)
        tone = synthesize_tone(draw_log_uniform(rng, 250, 1400) * glide, harmonics, rng)
        return tone * compute_sine_window(length) ** 0.3

    return normalize_rms(scatter_events(rng, sample_count, 0.15, synthesize_horn))
