"""Fits the card's priors to labeled runs: the duration and length of each surface."""

import math
from collections.abc import Sequence

import numpy as np

from tracksense.array_types import Float64Array, Int64Array
from tracksense.surfaces.frontend.levels import FrameLevels, LevelMeter
from tracksense.surfaces.frontend.log_mel import LOW_BAND_SPEC, FeatureSpec
from tracksense.surfaces.frontend.low_band import extract_low_band
from tracksense.surfaces.frontend.spectrogram import compute_frames
from tracksense.surfaces.model_card import DurationPrior, LengthRatioPrior
from tracksense.surfaces.odometry.distance_constraint import compute_pair_uncertainty
from tracksense.surfaces.odometry.odometer import Odometer
from tracksense_model.surfaces.corpus import TrainingRun

# Standard deviations are shrunk toward these priors, with the weight of PRIOR_RUN_COUNT runs.
PRIOR_LOG_STD, PRIOR_TEMPO_LOG_STD = 0.07, 0.08
PRIOR_RUN_COUNT = 3
MAX_LOG_DEVIATION = 0.5
MIN_FRACTION_STD = 1e-4
DEGREES_OF_FREEDOM = 3
EM_ITERATIONS = 20
STD_DOUBLING_RUN_COUNT = 6  # with this few runs, the std of a length fraction is doubled
# The odometer is used if its std, relative to that of the durations, is below MAX_STD_RATIO.
MAX_STD_RATIO = 0.75
SELECTION_BIAS = 1.3  # added to the logarithm of that ratio, divided by the number of runs
MAX_COMPARED_RUNS = 50

type RunLevels = tuple[FrameLevels, Int64Array]  # with the frame index of each boundary


def fit_durations(durations_s: Float64Array) -> DurationPrior:
    """Fit `durations_s`, shape (runs, surfaces). Deviations are clipped, so that a stop has little effect."""
    log_durations = np.log(durations_s)
    medians = np.median(log_durations, axis=0)
    deviations = (log_durations - medians).clip(-MAX_LOG_DEVIATION, MAX_LOG_DEVIATION)
    means = medians + deviations.mean(axis=0)
    deviations -= deviations.mean(axis=0)
    tempos = deviations[:, 1:-1].mean(axis=1)
    return DurationPrior(
        expected_s=np.exp(means).tolist(),
        min_s=durations_s.min(axis=0).tolist(),
        log_std=_estimate_predictive_std(deviations - tempos[:, None], PRIOR_LOG_STD).tolist(),
        tempo_log_std=float(_estimate_predictive_std(tempos, PRIOR_TEMPO_LOG_STD)),
    )


def measure_levels(run: TrainingRun, spec: FeatureSpec) -> RunLevels:
    frames = compute_frames(run.samples, spec)
    boundary_frames = np.rint(run.boundaries_s / spec.hop_s).astype(np.int64).clip(0, len(frames.samples))
    return FrameLevels(*LevelMeter(spec).measure(frames)), boundary_frames


def fit_length_ratios(runs: Sequence[TrainingRun], spec: FeatureSpec) -> LengthRatioPrior:
    """Fit Student's t to each pair's length fraction, by EM. Where odometry fails, the std is large."""
    fractions, uncertainties = np.stack([_measure_length_fractions(run, spec) for run in runs], axis=1)
    mean = np.median(fractions, axis=0)
    std = np.median(np.abs(fractions - mean) / uncertainties, axis=0) + MIN_FRACTION_STD
    for _ in range(EM_ITERATIONS):
        squares = np.square((fractions - mean) / uncertainties)
        weights = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM + squares / np.square(std))
        std = np.sqrt((weights * squares).mean(axis=0)).clip(MIN_FRACTION_STD)
        mean = np.average(fractions, axis=0, weights=weights / np.square(uncertainties))
    std = std * (1 + STD_DOUBLING_RUN_COUNT / len(runs))  # a few runs can agree by chance
    return LengthRatioPrior(fraction=mean.tolist(), std=std.tolist())


def is_odometry_informative(runs: Sequence[TrainingRun]) -> bool:
    """Return whether distances vary clearly less than durations, on the best quarter of the surface pairs."""
    runs = runs[:: 1 + len(runs) // MAX_COMPARED_RUNS]
    by_distance = [_measure_length_fractions(run, LOW_BAND_SPEC)[0] for run in runs]
    by_time = [_compute_pair_fractions(run.boundaries_s) for run in runs]
    distance_log_std, time_log_std = np.log(np.std([by_distance, by_time], axis=1) + MIN_FRACTION_STD)
    best = np.sort(distance_log_std - time_log_std)[: math.ceil(len(time_log_std) / 4)]
    return len(best) > 0 and bool(best.mean() + SELECTION_BIAS / len(runs) < np.log(MAX_STD_RATIO))


def _estimate_predictive_std(deviations: Float64Array, prior_std: float) -> Float64Array:
    """Estimate the standard deviation of a new run from `deviations`, shape (runs, ...)."""
    run_count = len(deviations)
    squares = np.square(deviations).sum(axis=0) + PRIOR_RUN_COUNT * prior_std**2
    std: Float64Array = np.sqrt(squares / (run_count - 1 + PRIOR_RUN_COUNT) * (1 + 1 / run_count))
    return std


def _compute_pair_fractions(boundaries: Float64Array) -> Float64Array:
    lengths = np.diff(boundaries) + 1e-9
    return lengths[:-1] / (lengths[:-1] + lengths[1:])


def _measure_length_fractions(run: TrainingRun, spec: FeatureSpec) -> Float64Array:
    """Return each pair's length fraction and the odometer's uncertainty over it, shape (2, pairs)."""
    frame_count = len(run.pcm) // spec.hop_samples
    odometer = Odometer(spec, frame_count)
    odometer.push(extract_low_band(run.samples, spec.hop_samples))
    estimate = odometer.estimate_distance(frame_count)
    frames = (run.boundaries_s / spec.hop_s).clip(0, frame_count)
    positions = np.interp(frames, np.arange(frame_count + 1), estimate.distance)
    return np.stack(
        [_compute_pair_fractions(positions), compute_pair_uncertainty(estimate, frames.astype(int))]
    )
