import numpy as np
import pytest

from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.noise.band_levels import BAND_EDGES_HZ, FRAME_SAMPLES, BandLevelMeter


def measure_levels(samples, block_samples=1 << 18):
    meter = BandLevelMeter()
    for start in range(0, len(samples), block_samples):
        meter.push(samples[start : start + block_samples].astype(np.float32))
    return meter.finish()


@pytest.mark.parametrize("frequency_hz", [900, 2500, 6000])
def test_tone_with_a_dc_offset_has_its_level_in_its_band_only(frequency_hz):
    tone = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * frequency_hz * np.arange(8192) / TRACK_RATE_HZ)
    levels_db = measure_levels(tone + 0.3).mean_db[3]
    band = np.searchsorted(BAND_EDGES_HZ, frequency_hz) - 1
    assert levels_db[band] == pytest.approx(-20, abs=0.2)
    assert np.delete(levels_db, band).max() < -45


@pytest.mark.parametrize("block_samples", [1, 1023, 1025, 5000])
def test_block_size_does_not_change_the_levels(block_samples):
    samples = np.random.default_rng(0).normal(0, 0.1, 12_000)
    whole, blocks = measure_levels(samples), measure_levels(samples, block_samples)
    np.testing.assert_allclose(blocks.peak_db, whole.peak_db, atol=1e-3)


def test_impulse_has_the_same_energy_at_any_position_and_leaves_the_median():
    energies = []
    for offset in range(0, FRAME_SAMPLES, 37):
        levels = measure_levels(np.arange(5 * FRAME_SAMPLES) == 2 * FRAME_SAMPLES + offset)
        energies.append((10 ** (levels.mean_db[:, 7] / 10)).sum())
        assert levels.median_db.max() < -130
    assert np.ptp(energies) < 0.01 * np.mean(energies)
