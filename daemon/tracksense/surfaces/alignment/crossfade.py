"""The last refinement of a boundary: fits a crossfade between the spectra of its two surfaces.

Both spectra are estimated from the run itself, so a car that differs from the training data does not
bias the result, as it can bias the network.
"""

import numpy as np

from tracksense.array_types import Float32Array, Float64Array

CANDIDATE_SHIFTS_FRAMES = np.arange(-2.5, 3, 0.5)
# Frames relative to the boundary: those that are fitted, and those that contain only one surface.
FIT_OFFSETS = np.arange(-9, 9)
BEFORE_OFFSETS, AFTER_OFFSETS = np.arange(-35, -5), np.arange(5, 35)
DEGREES_OF_FREEDOM = 6
MIN_VARIANCE = 0.02  # of the natural logarithm of a band's power
LIKELIHOOD_WEIGHT = 0.025  # far below 1, because bands and frames are strongly correlated
MAX_STD_FRAMES = 1.5  # a less certain boundary may lie outside the candidate shifts


def estimate_fade_shifts(
    decibels: Float32Array, boundary_frames: Float64Array, stds_frames: Float64Array, fade_frames: float
) -> Float64Array:
    """Estimate the shift from each boundary to the center of its crossfade, as a posterior mean.

    Parameters
    ----------
    decibels : shape (frames, bands)
    boundary_frames, stds_frames : shape (boundaries,)
        The mean and standard deviation of each boundary's Gaussian prior, in fractional frames.
    fade_frames
        The length of the raised-cosine crossfade.

    Returns
    -------
    shifts_frames : shape (boundaries,)
        Zero for a boundary that is too uncertain, or too close to another.
    """
    scores = LIKELIHOOD_WEIGHT * _compute_log_likelihoods(decibels, boundary_frames, fade_frames)
    scores -= np.square(CANDIDATE_SHIFTS_FRAMES / stds_frames[:, None]) / 2
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    gaps = np.diff(boundary_frames, prepend=0, append=len(decibels))
    is_usable = (stds_frames < MAX_STD_FRAMES) & (np.minimum(gaps[:-1], gaps[1:]) > len(FIT_OFFSETS))
    shifts: Float64Array = np.where(is_usable, weights @ CANDIDATE_SHIFTS_FRAMES / weights.sum(axis=1), 0)
    return shifts


def _compute_log_likelihoods(
    decibels: Float32Array, boundary_frames: Float64Array, fade_frames: float
) -> Float64Array:
    """Score a fade at each candidate shift with Student's t; return shape (boundaries, shifts)."""
    nearest = np.rint(boundary_frames).astype(np.int64)[:, None]
    # Natural logarithms of power. From here on, the axes are boundaries, shifts, frames and bands.
    before, observed, after = (
        decibels.take(nearest + offsets, axis=0, mode="clip")[:, None] * np.float32(np.log(10) / 10)
        for offsets in (BEFORE_OFFSETS, FIT_OFFSETS, AFTER_OFFSETS)
    )
    centers = boundary_frames[:, None] + CANDIDATE_SHIFTS_FRAMES
    from_center = (nearest + FIT_OFFSETS + 0.5)[:, None] - centers[..., None]
    progress = (from_center / fade_frames + 0.5).clip(0, 1)
    fraction = np.sin(np.pi / 2 * progress, dtype=np.float32)[..., None] ** 2
    old_power = (1 - fraction) * np.exp(np.median(before, axis=2, keepdims=True))
    new_power = fraction * np.exp(np.median(after, axis=2, keepdims=True))
    power = old_power + new_power
    variances = old_power * before.var(axis=2, keepdims=True) + new_power * after.var(axis=2, keepdims=True)
    variances = variances / power + MIN_VARIANCE
    residual_costs = np.log1p(np.square(observed - np.log(power)) / (DEGREES_OF_FREEDOM * variances))
    costs = (DEGREES_OF_FREEDOM + 1) * residual_costs + np.log(variances)
    return np.asarray(-costs.sum(axis=(2, 3)) / 2, np.float64)
