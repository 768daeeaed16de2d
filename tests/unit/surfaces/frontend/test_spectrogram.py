import numpy as np
import pytest
from scipy import signal

from tracksense.audio.mel import build_mel_filterbank, compute_mel_edges_hz
from tracksense.surfaces.frontend import low_band
from tracksense.surfaces.frontend.log_mel import (
    LOW_BAND_SPEC,
    MEL_SPEC,
    FeatureSpec,
    compute_band_centers_hz,
    to_db,
)
from tracksense.surfaces.frontend.spectrogram import Spectrogram, compute_frames

RATE_HZ = 22050
FORMAT_2_SPEC = FeatureSpec(has_low_band=True)
BASELINE_SPEC = FeatureSpec(n_fft=4096, hop_samples=2048, bands=70, corner_hz=700)
NOISE = np.random.default_rng(0).normal(0, 0.1, 30_000).astype(np.float32)


def compute_decibels(samples, spec):
    return compute_frames(samples, spec).decibels


@pytest.mark.parametrize("spec", [LOW_BAND_SPEC, MEL_SPEC, FORMAT_2_SPEC, BASELINE_SPEC])
@pytest.mark.parametrize("block_samples", [1, 127, 1024, 1025, 9999])
def test_block_size_does_not_change_features(spec, block_samples):
    spectrogram = Spectrogram(spec)
    blocks = np.split(NOISE, range(block_samples, len(NOISE), block_samples))
    streamed = np.concatenate(
        [frames.decibels for frames in [*map(spectrogram.push, blocks), spectrogram.finish(NOISE[:0])]]
    )
    assert len(streamed) == len(NOISE) // spec.hop_samples
    np.testing.assert_allclose(streamed, compute_decibels(NOISE, spec), atol=0.01)


@pytest.mark.parametrize("spec", [LOW_BAND_SPEC, MEL_SPEC])
@pytest.mark.parametrize("band", [2, 5, 11, 20, 47, 63])
def test_tone_peaks_in_its_band(spec, band):
    tone = np.sin(2 * np.pi * compute_band_centers_hz(spec)[band] * np.arange(RATE_HZ) / RATE_HZ)
    assert compute_decibels(tone.astype(np.float32), spec)[:, : spec.bands].mean(axis=0).argmax() == band


def test_click_appears_only_in_its_frame():
    samples = np.zeros(20_000, np.float32)
    samples[7 * 1024 + 512] = 1
    assert np.flatnonzero(compute_decibels(samples, FeatureSpec()).max(axis=1) > -100).tolist() == [7]


def test_baseline_features_match_scipy_spectrogram_with_dense_filterbank():
    hann = np.sin(np.pi * (np.arange(4096) + 0.5) / 4096) ** 2
    _, _, density = signal.spectrogram(NOISE[1024:], 2, hann, noverlap=2048, detrend=False)
    filterbank = build_mel_filterbank(compute_mel_edges_hz(70, RATE_HZ / 2), 4096, RATE_HZ)
    expected = 10 * np.log10(density.T @ filterbank)
    np.testing.assert_allclose(
        compute_decibels(NOISE, BASELINE_SPEC)[1 : 1 + len(expected)], expected, atol=0.01
    )


def test_low_band_resolves_two_tones_that_mel_bands_merge():
    time_s = np.arange(RATE_HZ) / RATE_HZ
    tones = sum(np.sin(2 * np.pi * hz * time_s) for hz in low_band.BIN_CENTERS_HZ[[6, 10]])
    bands, bins = np.split(compute_decibels(tones.astype(np.float32), LOW_BAND_SPEC)[5:-1].mean(axis=0), 2)
    assert signal.find_peaks(bins, height=bins.max() - 45)[0].tolist() == [6, 10]
    assert len(signal.find_peaks(bands[compute_band_centers_hz(LOW_BAND_SPEC) < 300], prominence=3)[0]) < 2


@pytest.mark.parametrize("spec", [LOW_BAND_SPEC, MEL_SPEC, FORMAT_2_SPEC])
def test_white_noise_has_the_same_level_in_every_feature(spec):
    noise = np.random.default_rng(1).normal(0, 0.1, 120 * RATE_HZ).astype(np.float32)
    levels_db = to_db((10 ** (compute_decibels(noise, spec) / 10)).mean(axis=0))
    dc_bins = [spec.bands, spec.bands + 1] if spec is LOW_BAND_SPEC else []  # these lose the frame's mean
    np.testing.assert_allclose(np.delete(levels_db, dc_bins), -20, atol=0.7)


def test_low_band_covers_an_impulse_between_two_short_windows():
    samples = np.zeros(20_000, np.float32)
    samples[7 * 1024 + 100] = 1
    assert compute_decibels(samples, LOW_BAND_SPEC)[7, :12].min() > -35
