"""Signal primitives for the simulator. Every signal is float32, shape (sample_count,), at `RATE_HZ`."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from scipy import fft

from tracksense.array_types import Float32Array, Float64Array
from tracksense.limits import TRACK_RATE_HZ

RATE_HZ = TRACK_RATE_HZ
TABLE_SAMPLES = 4096


def count_samples(duration_s: float) -> int:
    return max(1, round(duration_s * RATE_HZ))


def compute_times_s(sample_count: int) -> Float32Array:
    return np.arange(sample_count, dtype=np.float32) / np.float32(RATE_HZ)


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def compute_rms(samples: Float32Array) -> float:
    return float(np.sqrt(np.mean(np.square(samples))))


def normalize_rms(samples: Float32Array) -> Float32Array:
    return samples / np.float32(max(compute_rms(samples), 1e-20))


def generate_white_noise(rng: Generator, sample_count: int) -> Float32Array:
    return rng.standard_normal(sample_count, dtype=np.float32)


def interpolate_knots(knots: Float64Array, sample_count: int) -> Float32Array:
    """Interpolate linearly between evenly spaced `knots`, shape (n_knots,), to `sample_count` samples."""
    step = -(-sample_count // (len(knots) - 1))
    points = knots.astype(np.float32)
    ramp = np.arange(step, dtype=np.float32) / np.float32(step)
    segments: Float32Array = points[:-1, None] + np.diff(points)[:, None] * ramp
    return segments.ravel()[:sample_count]


def generate_gain_envelope(
    rng: Generator, sample_count: int, knot_interval_s: float, depth_db: float
) -> Float32Array:
    """Generate a random, piecewise linear gain with a median of 1.

    Parameters
    ----------
    knot_interval_s
        Time between independent gain values.
    depth_db
        Standard deviation of those values.
    """
    knots = rng.standard_normal(sample_count // count_samples(knot_interval_s) + 2)
    return interpolate_knots(10 ** (depth_db * knots / 20), sample_count)


def filter_samples(
    samples: Float32Array, compute_gain: Callable[[Float32Array], Float32Array]
) -> Float32Array:
    """Apply a zero-phase filter by circular convolution.

    Parameters
    ----------
    samples : float32, shape (sample_count,)
    compute_gain
        Maps frequencies in Hz to amplitude gains of the same shape.
    """
    fft_size = fft.next_fast_len(len(samples), real=True)
    spectrum = fft.rfft(samples, fft_size)
    spectrum *= compute_gain(fft.rfftfreq(fft_size, 1 / RATE_HZ).astype(np.float32))
    result: Float32Array = fft.irfft(spectrum, fft_size)[: len(samples)]
    return result


def build_band_pass(low_hz: float, high_hz: float) -> Callable[[Float32Array], Float32Array]:
    """Return a frequency response that falls by 12 dB per octave below `low_hz` and above `high_hz`."""

    def compute_gain(frequency_hz: Float32Array) -> Float32Array:
        high_pass_ratio, low_pass_ratio = np.square(frequency_hz / low_hz), np.square(frequency_hz / high_hz)
        gain: Float32Array = (high_pass_ratio + 1e-6) / ((1 + high_pass_ratio) * (1 + low_pass_ratio))
        return gain

    return compute_gain


def generate_equalizer(
    rng: Generator, depth_db: float, knot_count: int = 12
) -> Callable[[Float32Array], Float32Array]:
    """Return a random frequency response for `filter_samples`.

    Parameters
    ----------
    depth_db
        Standard deviation of the gain at each knot.
    knot_count
        Number of log-spaced knots from 20 Hz to the Nyquist frequency.
    """
    knots_hz = np.geomspace(20, RATE_HZ / 2, knot_count)
    gains = 10 ** (depth_db * rng.standard_normal(knot_count) / 20)
    return lambda frequency_hz: np.interp(frequency_hz, knots_hz, gains).astype(np.float32)


def generate_band_noise(rng: Generator, sample_count: int, low_hz: float, high_hz: float) -> Float32Array:
    """Generate Gaussian noise of unit RMS between `low_hz` and `high_hz`."""
    return normalize_rms(
        filter_samples(generate_white_noise(rng, sample_count), build_band_pass(low_hz, high_hz))
    )


def synthesize_tone(
    frequency_hz: Float32Array, harmonics: Sequence[float] | Float64Array, rng: Generator
) -> Float32Array:
    """Synthesize a harmonic tone of unit RMS and random phases from a wavetable.

    Parameters
    ----------
    frequency_hz : float32, shape (sample_count,)
        Fundamental frequency at each sample.
    harmonics : shape (n_harmonics,)
        Relative amplitudes, starting at the fundamental. Those above the Nyquist frequency are dropped.
    """
    spectrum = np.zeros(TABLE_SAMPLES // 2 + 1, complex)
    amplitudes = np.asarray(harmonics)[: max(1, int(RATE_HZ / 2 / frequency_hz.max()))]
    spectrum[1 : len(amplitudes) + 1] = amplitudes * np.exp(2j * np.pi * rng.random(len(amplitudes)))
    table = normalize_rms(fft.irfft(spectrum).astype(np.float32))
    position = np.cumsum(frequency_hz * (TABLE_SAMPLES / RATE_HZ), dtype=np.float64).astype(np.int64)
    return table.take(position % TABLE_SAMPLES)


def compute_decay(sample_count: int, time_constant_s: float) -> Float32Array:
    # The floor keeps float32 out of its slow subnormal range.
    envelope: Float32Array = np.exp(
        np.maximum(compute_times_s(sample_count) / np.float32(-time_constant_s), -25)
    )
    return envelope


def synthesize_impact(rng: Generator, low_hz: float, high_hz: float, time_constant_s: float) -> Float32Array:
    """Synthesize an impact of unit RMS: five damped sinusoids between `low_hz` and `high_hz`."""
    sample_count = count_samples(6 * time_constant_s)
    phase_per_hz = 2 * np.pi * compute_times_s(sample_count)
    samples = np.zeros(sample_count, np.float32)
    for _ in range(5):
        envelope = compute_decay(sample_count, time_constant_s * rng.uniform(0.3, 1))
        samples += (
            rng.uniform(0.3, 1) * envelope * np.sin(phase_per_hz * draw_log_uniform(rng, low_hz, high_hz))
        )
    return normalize_rms(samples)


def compute_sine_window(sample_count: int) -> Float32Array:
    """Return half a sine period, shape (sample_count,)."""
    envelope: Float32Array = np.sin(
        (np.arange(sample_count, dtype=np.float32) + 0.5) * (np.pi / sample_count)
    )
    return envelope


def mix_into(destination: Float32Array, start_index: int, samples: Float32Array) -> None:
    """Add `samples` to `destination` in place from `start_index`, truncated at the end of `destination`."""
    overlap = destination[start_index : start_index + len(samples)]
    overlap += samples[: len(overlap)]


def scatter_events(
    rng: Generator, sample_count: int, events_per_s: float, generate_event: Callable[[], Float32Array]
) -> Float32Array:
    """Mix one event plus a Poisson process of `events_per_s`, each with a random gain."""
    samples = np.zeros(sample_count, np.float32)
    for start_index in rng.integers(
        max(1, sample_count * 9 // 10), size=1 + rng.poisson(events_per_s * sample_count / RATE_HZ)
    ):
        mix_into(samples, int(start_index), draw_log_uniform(rng, 0.3, 1) * generate_event())
    return samples
