"""Simulated electrical interference, as a radio or a switching supply induces it in a microphone."""

import numpy as np

BURST_S = 0.05
BURSTS_PER_S = 10


def generate_interference(rng, sample_count, rate_hz, amplitude):
    """Return bursts of pulses with a median `amplitude`, which varies by burst and by pulse.

    Each call draws its own pulse rate (100 to 400 Hz), ringing frequency and amplitude variation.
    """
    duration_s = sample_count / rate_hz
    burst_starts_s = np.arange(-rng.uniform(0, 0.1), duration_s, rng.uniform(0.95, 1.05) / BURSTS_PER_S)
    offsets_s = np.arange(0, BURST_S, 1 / rng.uniform(100, 400))
    shape = (len(burst_starts_s), len(offsets_s))
    times_s = burst_starts_s[:, None] + offsets_s + rng.normal(0, 0.0003, shape)
    gains_db = rng.normal(0, rng.uniform(0, 3), (shape[0], 1)) + rng.normal(0, rng.uniform(1, 4), shape)
    is_inside = (times_s >= 0) & (times_s < duration_s)
    impulses = np.zeros(sample_count)
    impulses[(times_s[is_inside] * rate_hz).astype(int)] = amplitude * 10 ** (gains_db[is_inside] / 20)
    pulse_times_s = np.arange(round(0.0005 * rate_hz)) / rate_hz
    pulse = np.exp(-pulse_times_s / 0.0001) * np.cos(2 * np.pi * rng.uniform(8000, 18_000) * pulse_times_s)
    return np.convolve(impulses, pulse)[:sample_count]
