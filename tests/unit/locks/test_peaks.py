import numpy as np
import pytest

from support.interference import generate_interference
from tracksense.locks.features import FeatureSettings, compute_sound_inputs
from tracksense.locks.peaks import PeakSettings, find_peaks
from tracksense_model.locks.augmentation import augment_windows
from tracksense_model.locks.recipe import PAPER_RECIPE


def synthesize_clicks(rate_hz, amplitude_by_time_s, duration_s=0.8):
    samples = np.random.default_rng(0).normal(0, 0.001, round(duration_s * rate_hz))
    times_s = np.arange(round(0.001 * rate_hz)) / rate_hz
    for time_s, amplitude in amplitude_by_time_s.items():
        start = round(time_s * rate_hz)
        samples[start : start + len(times_s)] += (
            amplitude * np.exp(-times_s / 2e-4) * np.cos(2e4 * np.pi * times_s)
        )
    return samples.astype(np.float32)


def find_peak_times_s(samples, rate_hz, **settings):
    return [peak.time_s for peak in find_peaks([samples], rate_hz, PeakSettings(**settings))]


@pytest.mark.parametrize("rate_hz", [44_100, 48_000, 192_000, 250_000, 384_000, 4_000_000])
def test_clicks_are_found_at_any_rate_also_at_the_edges_of_chunks_and_file(rate_hz):
    expected_s = [0.0002, 0.2499, 0.5, 0.7989]
    actual_s = find_peak_times_s(synthesize_clicks(rate_hz, dict.fromkeys(expected_s, 0.1)), rate_hz)
    np.testing.assert_allclose(actual_s, expected_s, atol=1e-4)


@pytest.mark.parametrize("rate_hz", [44_100, 1_000_000])
@pytest.mark.parametrize("block_samples", [37, 11_000, 100_001])
def test_block_size_does_not_change_the_peaks(rate_hz, block_samples):
    samples = synthesize_clicks(rate_hz, dict.fromkeys(np.arange(0.01, 0.79, 0.031), 0.1))
    whole = list(find_peaks([samples], rate_hz, PeakSettings()))
    blocks = np.split(samples, range(block_samples, len(samples), block_samples))
    blockwise = list(find_peaks(blocks, rate_hz, PeakSettings()))
    assert len(whole) == 26
    assert [peak.time_s for peak in blockwise] == [peak.time_s for peak in whole]
    np.testing.assert_allclose(
        [peak.window for peak in blockwise], [peak.window for peak in whole], atol=1e-6
    )


def test_the_window_runs_from_1_ms_before_the_peak_to_2_ms_after():
    (peak,) = find_peaks([synthesize_clicks(250_000, {0.3: 0.5})], 250_000, PeakSettings())
    assert len(peak.window) == 750
    assert np.abs(peak.window).argmax() == 250


def test_threshold_separation_and_echoes():
    samples = synthesize_clicks(48_000, {0.1: 0.1, 0.12: 0.08, 0.3: 0.3, 0.33: 0.04, 0.6: 0.04})
    assert find_peak_times_s(samples, 48_000) == pytest.approx([0.1, 0.12, 0.3, 0.6], abs=1e-4)
    assert find_peak_times_s(samples, 48_000, separation_s=0.03) == pytest.approx([0.1, 0.3, 0.6], abs=1e-4)
    assert find_peak_times_s(samples, 48_000, snr_db=35) == pytest.approx([0.3], abs=1e-4)


def test_silence_stationary_noise_and_one_lsb_have_no_peaks():
    one_lsb = np.zeros(48_000, np.float32)
    one_lsb[1000] = 2**-15
    for samples in (one_lsb[:0], one_lsb[:5], one_lsb, synthesize_clicks(48_000, {}, duration_s=20)):
        assert find_peak_times_s(samples, 48_000) == []


def synthesize_interference(seed, duration_s, amplitude, click_amplitude_by_time_s):
    """Return 44.1 kHz audio with a noise RMS of 0.00005, interference and clicks."""
    gain = 0.05
    clicks = {time_s: value / gain for time_s, value in click_amplitude_by_time_s.items()}
    samples = gain * synthesize_clicks(44_100, clicks, duration_s)
    samples += generate_interference(np.random.default_rng(seed), len(samples), 44_100, amplitude)
    return samples


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("amplitude", [0.0006, 0.002])  # near the SNR threshold; 50 dB below the click
def test_impulsive_interference_gives_the_click_and_no_more_than_20_candidates(seed, amplitude):
    duration_s, click_s = 3 + seed, 0.2 + 1.3 * seed
    samples = synthesize_interference(seed, duration_s, amplitude, {click_s: 0.63})
    times_s = np.array(find_peak_times_s(samples, 44_100))
    assert len(times_s) <= 20
    assert np.abs(times_s - click_s).min() < 0.001
    assert len(list(find_peaks([samples], 44_100, PeakSettings(), min_click_power=0))) > 20


def test_peak_as_loud_as_a_trained_click_is_kept_in_equally_loud_interference():
    (click,) = find_peaks([synthesize_interference(0, 4, 0, {2: 0.002})], 44_100, PeakSettings())
    samples = synthesize_interference(0, 4, 0.002, {2: 0.002})
    for min_click_power, is_expected in ((np.inf, False), (click.power / 10, True)):
        peaks = find_peaks([samples], 44_100, PeakSettings(), min_click_power)
        assert any(abs(peak.time_s - 2) < 0.001 for peak in peaks) == is_expected


def test_one_second_of_loud_impacts_does_not_mask_a_weaker_click():
    expected_s = [0.3, *np.arange(0.5, 1.5, 0.03), 1.7]
    samples = synthesize_clicks(44_100, dict.fromkeys(expected_s, 0.5) | {0.3: 0.03, 1.7: 0.03}, 2)
    np.testing.assert_allclose(find_peak_times_s(samples, 44_100), expected_s, atol=1e-3)


@pytest.mark.parametrize("block_samples", [997, 30_000])
def test_block_size_does_not_change_the_adaptive_threshold(block_samples):
    samples = synthesize_interference(1, 9, 0.002, dict.fromkeys((0.1, 4, 8.9), 0.63))
    samples[5 * 44_100 :] *= 4
    blocks = np.split(samples, range(block_samples, len(samples), block_samples))
    blockwise_s = [peak.time_s for peak in find_peaks(blocks, 44_100, PeakSettings())]
    assert len(blockwise_s) >= 3
    assert blockwise_s == find_peak_times_s(samples, 44_100)


def test_paper_features_have_the_published_shapes_and_correct_frequency_bins():
    tone = np.sin(2 * np.pi * 50_000 * np.arange(750) / 250_000).astype(np.float32)[None]
    stft = compute_sound_inputs(tone, 250_000, PAPER_RECIPE.features)["features"][0]
    mfcc = compute_sound_inputs(tone, 250_000, PAPER_RECIPE.features.model_copy(update={"kind": "mfcc"}))[
        "features"
    ][0]
    assert (stft.shape, mfcc.size) == ((40, 150), 1950)
    assert stft[:, 75].argmax() == 50_000 // 2500 - 1


@pytest.mark.parametrize("kind", ["raw", "stft", "mfcc"])
def test_features_are_gain_invariant(kind):
    window = np.random.default_rng(0).standard_normal((1, 144), np.float32)
    loud, quiet = (
        compute_sound_inputs(gain * window, 48_000, FeatureSettings(kind=kind)) for gain in (1, 0.01)
    )
    np.testing.assert_allclose(quiet["features"], loud["features"], atol=1e-3)


def test_augmentation_preserves_the_peak_index_and_warps_only_negatives_strongly():
    (peak,) = find_peaks([synthesize_clicks(250_000, {0.3: 0.5})], 250_000, PeakSettings())
    is_negative = np.arange(100) < 50
    augmented = augment_windows(
        np.tile(peak.window, (100, 1)), is_negative, 250_000, np.random.default_rng(0)
    )
    shift = np.abs(np.abs(np.fft.rfft(augmented)).argmax(axis=1) * 250_000 / 750 / 10_000 - 1)
    assert np.median(shift[~is_negative]) < 0.04 < np.median(shift[is_negative])
    assert np.median(np.abs(np.abs(augmented).argmax(axis=1) - 250)) < 25
