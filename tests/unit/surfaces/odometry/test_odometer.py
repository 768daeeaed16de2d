"""The odometer on signals with known distances, and the length ratios that training fits with it."""

import numpy as np
import pytest
from scipy import ndimage

from tracksense.surfaces.frontend.log_mel import LOW_BAND_SPEC
from tracksense.surfaces.frontend.spectrogram import Spectrogram
from tracksense.surfaces.odometry.odometer import Odometer
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.track_statistics import fit_length_ratios, is_odometry_informative

SPEC, RATE_HZ = LOW_BAND_SPEC, 22050


def simulate_positions_m(rng, seconds=30):
    time_s = np.arange(seconds * RATE_HZ) / RATE_HZ
    speed_variation = 0.15 * np.sin(2 * np.pi * (time_s / rng.uniform(25, 40) + rng.random()))
    return np.cumsum(rng.uniform(5, 8) * (1 + speed_variation)) / RATE_HZ


def simulate_two_axles(rng, positions_m):
    road, wheelbase_m = ndimage.gaussian_filter1d(rng.standard_normal(100_000), 2), rng.uniform(2.4, 3)
    return sum(
        np.interp(200 * (positions_m + ahead_m), range(len(road)), road) for ahead_m in (0, wheelbase_m)
    )


def simulate_ribs(rng, positions_m):
    return 2.0 * (positions_m % rng.uniform(0.7, 1.5) < 0.03)


def estimate_distance(samples, chunk_frames=4000, blocks=1):
    odometer, spectrogram = Odometer(SPEC, chunk_frames), Spectrogram(SPEC)
    for block in np.array_split(samples.astype(np.float32), blocks):
        odometer.push(spectrogram.push(block).low_band)
    return odometer.estimate_distance(max(0, len(samples) // SPEC.hop_samples - 1))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("source", [simulate_two_axles, simulate_ribs])
def test_distance_error_is_a_tenth_of_constant_speed_error(source, seed):
    rng = np.random.default_rng(seed)
    positions_m = simulate_positions_m(rng)
    distance = estimate_distance(source(rng, positions_m) + rng.normal(0, 1, len(positions_m))).distance[
        20:-20
    ]
    true_m = positions_m[:: SPEC.hop_samples][20:][: len(distance)]

    def compute_max_error(reading):
        fraction = (reading - reading[0]) / (reading[-1] - reading[0])
        return np.abs(fraction - (true_m - true_m[0]) / (true_m[-1] - true_m[0])).max()

    assert compute_max_error(distance) < compute_max_error(np.arange(len(distance))) / 10


@pytest.mark.parametrize(("chunk_frames", "blocks"), [(1, 300), (130, 7), (300, 1000)])
def test_block_and_chunk_sizes_do_not_change_the_distance(chunk_frames, blocks):
    rng = np.random.default_rng(0)
    samples = simulate_two_axles(rng, simulate_positions_m(rng))
    np.testing.assert_allclose(
        estimate_distance(samples, chunk_frames, blocks).distance,
        estimate_distance(samples).distance,
        rtol=1e-3,
    )


def test_estimate_does_not_depend_on_how_far_the_lag_was_tracked():
    rng = np.random.default_rng(0)
    low_band = (
        Spectrogram(SPEC).push(simulate_two_axles(rng, simulate_positions_m(rng)).astype(np.float32)).low_band
    )
    live, lazy = Odometer(SPEC, 1), Odometer(SPEC, 4000)
    live.push(low_band)
    lazy.push(low_band)
    np.testing.assert_allclose(live.estimate_distance(200).distance, lazy.estimate_distance(200).distance)


def test_variance_is_higher_without_repetition():
    rng = np.random.default_rng(0)
    sound = simulate_two_axles(rng, simulate_positions_m(rng))
    driven, noise = (estimate_distance(samples).variance[-20] for samples in (sound, rng.permutation(sound)))
    assert noise > 3 * driven


@pytest.mark.parametrize("frames", [0, 1, 5, 127, 128, 129, 200])
def test_silence_of_any_length_gives_an_estimate_for_each_frame(frames):
    estimate = estimate_distance(np.zeros(frames * SPEC.hop_samples + 200))
    assert len(estimate.distance) == len(estimate.variance) == frames + 1
    assert (np.diff(estimate.distance) > 0).all() and np.isfinite(estimate.variance).all()


def generate_runs(source):
    for rng in np.random.default_rng(0).spawn(5):
        positions_m = simulate_positions_m(rng)
        edges_s = np.searchsorted(positions_m, [0, 10, 40, 100, 120, np.inf]) / RATE_HZ
        yield TrainingRun(None, (3000 * source(rng, positions_m)).astype(np.int16), edges_s)


def test_odometry_is_informative_only_with_a_repeating_signal():
    assert is_odometry_informative([*generate_runs(simulate_two_axles)])
    assert not is_odometry_informative(
        [*generate_runs(lambda rng, positions_m: rng.standard_normal(len(positions_m)))]
    )


def test_length_ratios_are_independent_of_speed():
    lengths = fit_length_ratios([*generate_runs(simulate_two_axles)], SPEC)
    assert lengths.fraction == pytest.approx([1 / 3, 3 / 4], abs=0.003)
    assert max(lengths.std) < 0.003
