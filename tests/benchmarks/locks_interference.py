"""Candidates per recording in simulated impulsive interference, with and without the adaptive threshold.

usage: locks_interference.py

Each recording is 3 to 10 s at 44.1 kHz, with one click 50 dB above the interference.
Target: the click is found, among at most 20 candidates. Settings were chosen on seed 100.
"""

import numpy as np

from support.interference import generate_interference
from tracksense.locks.peaks import PeakSettings, find_peaks

RATE_HZ, TEST_SEED, RECORDING_COUNT = 44_100, 920, 50

for pulse_to_noise_db in (16, 20, 26, 32, 40):  # a pulse's amplitude over the noise's RMS
    rows = []
    for index in range(RECORDING_COUNT):
        rng = np.random.default_rng([TEST_SEED, index])
        sample_count, amplitude = rng.integers(3 * RATE_HZ, 10 * RATE_HZ), 10 ** (-50 / 20)
        samples = rng.normal(0, amplitude * 10 ** (-pulse_to_noise_db / 20), sample_count)
        samples += generate_interference(rng, sample_count, RATE_HZ, amplitude)
        start, offsets = rng.integers(sample_count - 100), np.arange(100)
        samples[start : start + 100] += np.exp(-offsets / 10) * np.cos(1.5 * offsets)
        fixed, adaptive = (
            list(find_peaks([samples.astype(np.float32)], RATE_HZ, PeakSettings(), min_click_power))
            for min_click_power in (0, np.inf)
        )
        is_found = any(abs(peak.time_s - start / RATE_HZ) < 0.001 for peak in adaptive)
        rows.append((len(fixed), len(adaptive), is_found))
    fixed_counts, adaptive_counts, found = np.transpose(rows)
    print(
        f"pulses {pulse_to_noise_db} dB above the noise: {fixed_counts.min()} to {fixed_counts.max()} "
        f"candidates, {adaptive_counts.min()} to {adaptive_counts.max()} with the adaptive threshold; "
        f"{found.sum()} of {RECORDING_COUNT} clicks found"
    )
