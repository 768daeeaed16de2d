"""Constrains boundaries by distance: speeds differ between runs, but the surfaces' lengths do not.

The odometer's scale drifts, so each surface is compared only with the next. Their common boundary lies
at a fixed fraction of their total length.
"""

import numpy as np

from tracksense.array_types import BoolArray, Float64Array, Int64Array
from tracksense.surfaces.model_card import LengthRatioPrior
from tracksense.surfaces.odometry.odometer import Odometer, OdometryEstimate

OUTLIER_ODDS = 0.005  # that the odometer loses its lag within a pair of surfaces, at an uncertainty of 1
OUTLIER_STD = 0.05  # of the resulting error, as a fraction of the pair's length
OUTLIER_RADIUS_PAIRS = 2  # outliers further from a boundary are ignored for it


def refine_posterior(
    posterior: Float64Array,
    frames: Int64Array,
    surfaces: Int64Array,
    is_regular: BoolArray,
    odometer: Odometer,
    prior: LengthRatioPrior,
) -> Float64Array:
    """Multiply each boundary's posterior by what the other boundaries and the length ratios predict.

    Parameters
    ----------
    posterior : shape (boundaries, offsets)
        Each row sums to 1.
    frames : shape (boundaries, offsets)
        The frame index of each probability. The central column is the alignment path's boundary.
    surfaces : shape (boundaries - 1,)
        The index in the track's order of each surface between two boundaries.
    is_regular : shape (boundaries - 1,)
        Whether that surface was driven completely, without a stop and in its normal time.
    odometer
        It has received the whole run.

    Returns
    -------
    posterior : shape (boundaries, offsets)
    """
    pairs = np.flatnonzero(is_regular[:-1] & is_regular[1:] & (np.diff(surfaces) == 1))
    if not len(pairs):
        return posterior
    boundary_frames = frames[:, frames.shape[1] // 2]
    estimate = odometer.estimate_distance(int(boundary_frames[-1]))
    positions = estimate.distance[frames]
    means = np.vecdot(posterior, positions)
    positions -= means[:, None]
    quantization_variances = np.square((positions[:, -1] - positions[:, 0]) / positions.shape[1]) / 6
    variances = np.vecdot(posterior, np.square(positions)) + quantization_variances

    # Each pair constrains three boundaries: middle = (1 - fraction) * first + fraction * last.
    fractions, stds = np.array([prior.fraction, prior.std])[:, surfaces[pairs] - 1]
    constraints = np.zeros((len(pairs), len(means)))
    columns = pairs + np.arange(3)[:, None]
    constraints[range(len(pairs)), columns] = fractions - 1, np.ones(len(pairs)), -fractions
    constraints /= np.maximum(means[pairs + 2] - means[pairs], np.sqrt(quantization_variances[pairs]))[
        :, None
    ]
    uncertainty = compute_pair_uncertainty(estimate, boundary_frames)[pairs]
    outlier_odds = OUTLIER_ODDS * uncertainty**4
    # No hypothesis has two outliers, so each constraint's own std allows for a second one.
    stds = np.hypot(stds * uncertainty, OUTLIER_STD * outlier_odds / (1 + outlier_odds))
    weights, shifts, predicted_variances = _predict_leave_one_out(
        constraints, constraints @ means, variances, stds, outlier_odds
    )
    weights[1:][np.abs(pairs[:, None] + 1 - np.arange(len(means))) > OUTLIER_RADIUS_PAIRS] = 0
    likelihood = _evaluate_mixture(positions, weights, shifts, predicted_variances + quantization_variances)
    posterior = posterior * likelihood
    return np.asarray(posterior / posterior.sum(axis=1, keepdims=True))


def compute_pair_uncertainty(estimate: OdometryEstimate, boundary_frames: Int64Array) -> Float64Array:
    """Return the RMS uncertainty over each pair of adjacent surfaces, shape (len(boundary_frames) - 2,)."""
    sums = estimate.variance[boundary_frames]
    frame_counts = np.maximum(boundary_frames[2:] - boundary_frames[:-2], 1)
    uncertainty: Float64Array = np.sqrt((sums[2:] - sums[:-2]) / frame_counts)
    return uncertainty


def _evaluate_mixture(
    positions: Float64Array, weights: Float64Array, means: Float64Array, variances: Float64Array
) -> Float64Array:
    """Evaluate a mixture of Student's t densities with 3 degrees of freedom, up to a constant.

    `positions` and the result have shape (boundaries, offsets); the others (hypotheses, boundaries).
    """
    scales = 3 * variances
    terms = positions - means[..., None]
    terms *= terms  # in place, because allocation costs more than the arithmetic
    terms += scales[..., None]
    terms *= terms
    return np.asarray(np.divide((weights * scales**1.5)[..., None], terms, out=terms).sum(axis=0))


def _predict_leave_one_out(
    constraints: Float64Array,
    residuals: Float64Array,
    variances: Float64Array,
    stds: Float64Array,
    outlier_odds: Float64Array,
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Predict each boundary from the constraints and the other boundaries, in a linear Gaussian model.

    Under hypothesis 0 every constraint holds; under hypothesis `i + 1`, constraint `i` is an outlier.

    Parameters
    ----------
    constraints : shape (pairs, boundaries)
    residuals, stds, outlier_odds : shape (pairs,)
    variances : shape (boundaries,)

    Returns
    -------
    weights, shifts, variances : shape (1 + pairs, boundaries)
        The odds of each hypothesis against hypothesis 0, and its prediction relative to the current mean.
    """
    inverse = np.linalg.inv((constraints * variances) @ constraints.T + np.diag(np.square(stds)))
    gains, weighted_residuals = inverse @ constraints, inverse @ residuals
    # An outlier adds to one diagonal entry, which is a rank-one update of the inverse (Sherman-Morrison).
    updates = 1 / (OUTLIER_STD**-2 + inverse.diagonal())
    log_odds = np.log(outlier_odds / OUTLIER_STD) + (np.log(updates) + updates * weighted_residuals**2) / 2
    precisions, information = np.zeros((2, 1 + len(constraints), len(variances)))
    precisions[1:] = -updates[:, None] * np.square(gains)
    information[1:] = (updates * weighted_residuals)[:, None] * gains
    precisions += np.vecdot(constraints.T, gains.T) + 1e-9 / variances
    information -= residuals @ gains

    # Remove each boundary's own contribution from the odds: the caller multiplies by its posterior.
    own_terms = (np.square(information) / precisions - np.log(precisions)) / 2
    log_odds = np.append(0, log_odds)[:, None] + own_terms
    weights = np.exp((log_odds - log_odds[0]).clip(-50, 50))
    return weights, information / precisions, np.maximum(1 / precisions - variances, 0)
