"""Fits the reference and the limit to unlabeled runs, of which up to 5% may be defective."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tracksense.array_types import BoolArray, Float64Array
from tracksense.surfaces.noise.band_levels import BAND_COUNT
from tracksense.surfaces.noise.features import RunFeatures
from tracksense.surfaces.noise.reference import Distribution, NoiseReference, split_levels
from tracksense.surfaces.noise.scoring import check_conditions, compute_deviations

MAX_DEFECTIVE_FRACTION = 0.05
MIN_RUN_COUNT = 20  # for the medians and spreads, whatever the false-alarm rate
FOLD_COUNT = 10
MIN_SPREAD = 0.5  # in dB; a smaller difference is not audible, however constant the normal cars are
MIN_SPECTRUM_SPREAD_DB = 1.0
MIN_LIMIT = 4.0
TAIL_QUANTILES = np.linspace(0.5, 0.9, 9)  # the defective runs are above these
OUTLIER_RATE = 0.005  # a run that normal cars exceed less often is taken to be defective


def compute_required_run_count(false_alarm_rate: float) -> int:
    """Return the number of runs among which one is expected to exceed the limit."""
    return max(MIN_RUN_COUNT, math.ceil(1 / false_alarm_rate))


def fit_reference(
    runs: Sequence[RunFeatures], false_alarm_rate: float
) -> tuple[NoiseReference, Float64Array]:
    """Fit the reference to at least `compute_required_run_count(false_alarm_rate)` runs.

    Returns
    -------
    reference
    scores : shape (runs,)
        The score of each run against a reference that was fitted without it; 1 is the limit.
    """
    deviations, is_comparable = _cross_validate(runs)
    if is_comparable.sum() < len(runs) / 2:  # the runs have no common condition
        is_comparable[:] = True
    ranked = np.sort(deviations[is_comparable])
    # The cutoff assumes the most defective runs, which would otherwise raise it above themselves.
    cutoff = _estimate_limit(ranked[: math.ceil((1 - MAX_DEFECTIVE_FRACTION) * len(ranked))], OUTLIER_RATE)
    limit = _estimate_limit(ranked[ranked <= cutoff], false_alarm_rate)
    reference = _fit_distributions(runs).model_copy(
        update={"limit": limit, "false_alarm_rate": false_alarm_rate}
    )
    return reference, deviations / limit


def _cross_validate(runs: Sequence[RunFeatures]) -> tuple[Float64Array, BoolArray]:
    """Return each run's highest deviation from the other folds, and whether it is comparable with them."""
    deviations, is_comparable = np.zeros(len(runs)), np.zeros(len(runs), bool)
    for fold in range(FOLD_COUNT):
        reference = _fit_distributions([run for index, run in enumerate(runs) if index % FOLD_COUNT != fold])
        for index in range(fold, len(runs), FOLD_COUNT):
            deviations[index] = compute_deviations(runs[index], reference).without_speech.max()
            is_comparable[index] = check_conditions(runs[index], reference) is None
    return deviations, is_comparable


def _estimate_limit(deviations: Float64Array, exceedance_rate: float) -> float:
    """Extrapolate the deviation that normal cars exceed at `exceedance_rate`.

    The empirical quantile would be that of a defective run. A run's deviation is a maximum over heavy-tailed
    values, so it has a Fréchet distribution, whose log quantiles are linear in -log(-log(probability)).
    """
    log_quantiles = np.log(np.quantile(deviations, TAIL_QUANTILES).clip(min=1))
    line = np.polyfit(-np.log(-np.log(TAIL_QUANTILES)), log_quantiles, 1)
    return max(MIN_LIMIT, round(math.exp(np.polyval(line, -np.log(-np.log1p(-exceedance_rate)))), 2))


def _fit_distributions(runs: Sequence[RunFeatures]) -> NoiseReference:
    """Return a reference whose limit is not set yet."""
    levels_db = np.array([run.level_db for run in runs])
    level_distribution = _fit_distribution(levels_db)
    steady_db, spectra_db = split_levels(level_distribution.subtract_median(levels_db))
    return NoiseReference(
        run_count=len(runs),
        false_alarm_rate=0,
        limit=MIN_LIMIT,
        level_db=level_distribution,
        steady_db=_fit_distribution(steady_db),
        click_db=_fit_distribution([run.click_db for run in runs]),
        shake=_fit_distribution([run.shake for run in runs]),
        voice_db=_fit_distribution([run.voice_db for run in runs]),
        spectrum_covariance=_fit_covariance(spectra_db).round(3).tolist(),
        confidence=np.median([run.confidence.tolist() for run in runs], axis=0).round(2).tolist(),
    )


def _fit_distribution(values: ArrayLike) -> Distribution:
    """Fit `values`, shape (runs, surfaces, bands). The spread is that of the upper side, which is tested."""
    median, upper = np.quantile(np.asarray(values, np.float64), [0.5, 0.84], axis=0)
    return Distribution(
        median=median.round(2).tolist(), spread=(upper - median).clip(min=MIN_SPREAD).round(2).tolist()
    )


def _fit_covariance(spectra_db: Float64Array) -> Float64Array:
    """Return the second moments of the closest 90% of `spectra_db`, so that a few wet runs do not widen them.

    These are the concentration steps of Rousseeuw and Van Driessen's minimum covariance determinant.
    """
    covariance = floor = MIN_SPECTRUM_SPREAD_DB**2 * np.eye(BAND_COUNT)
    for _ in range(3):
        distances = (spectra_db * np.linalg.solve(covariance, spectra_db.T).T).sum(axis=1)
        inliers = spectra_db[distances <= np.quantile(distances, 0.9)]
        covariance = floor + inliers.T @ inliers / len(inliers)
    return covariance
