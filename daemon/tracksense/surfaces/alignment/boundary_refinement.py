"""Refines the boundaries of an alignment path to sub-frame times, with their uncertainty."""

from dataclasses import dataclass

import numpy as np

from tracksense.array_types import BoolArray, Float32Array, Float64Array, Int64Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors
from tracksense.surfaces.alignment.acs_dtw import compute_cumulative_scores
from tracksense.surfaces.alignment.crossfade import estimate_fade_shifts
from tracksense.surfaces.alignment.durations import (
    OUTLIER_DEVIATION_SCALE,
    compute_log_prior,
    compute_log_ratios,
    estimate_tempo,
)
from tracksense.surfaces.alignment.path import COVERAGE, MAX_ERROR_S, AlignmentPath, BoundaryEstimates
from tracksense.surfaces.model_card import SurfaceModelCard
from tracksense.surfaces.odometry import Odometer, refine_posterior

SEARCH_RADIUS_S = 3.0
DEGREES_OF_FREEDOM = 8  # lighter tails than the path search uses, since outliers are already marked
COVERAGE_STDS = 3.29  # the width of a normal distribution's central 90% interval
WARP_LIMIT_S = 0.2


@dataclass(frozen=True)
class BoundaryCues:
    """Optional inputs that do not come from the network. Each enables one refinement step."""

    odometer: Odometer | None = None
    mel_bands_db: Float32Array | None = None  # (frames, bands)


NO_CUES = BoundaryCues()


def refine_boundaries(
    path: AlignmentPath,
    is_outlier: BoolArray,
    posteriors: FramePosteriors,
    card: SurfaceModelCard,
    cues: BoundaryCues = NO_CUES,
) -> BoundaryEstimates:
    """Estimate each boundary as the median of its posterior within `SEARCH_RADIUS_S` of `path`.

    The posterior combines the frame scores, the onset logits, the duration prior and the odometer.
    A crossfade fit then shifts the median by at most a few frames.

    Parameters
    ----------
    is_outlier : shape (segments,)
        The segments whose duration and odometry are unreliable, such as one that contains a stop.
    """
    decoder, hop_s = card.decoder, card.features.hop_s
    radius = round(SEARCH_RADIUS_S / hop_s)
    offsets = np.arange(-radius, radius + 1)
    previous, current, following = (path.edges[part, None] for part in (np.s_[:-2], np.s_[1:-1], np.s_[2:]))
    before, after = path.surfaces[:-1, None], path.surfaces[1:, None]
    frames = (current + offsets).clip(0, posteriors.frame_count - 1)  # (boundaries, offsets)

    score_differences = posteriors.log_scores[before, frames] - posteriors.log_scores[after, frames]
    scores = decoder.frame_weight * compute_cumulative_scores(score_differences[:, :-1])
    scores += decoder.onset_weight * posteriors.onset_logit[frames]
    # Each boundary stays between the midpoints of its two segments, so boundaries cannot cross.
    scores[(2 * offsets <= previous - current) | (2 * offsets >= following - current)] = -np.inf
    likelihood = np.exp(scores - scores.max(axis=1, keepdims=True))
    surfaces, is_outlier = path.surfaces[1:-1], is_outlier[1:-1]
    posterior = _apply_duration_prior(
        likelihood, posteriors.moving_frames[frames], surfaces, is_outlier, card
    )
    if cues.odometer and card.length_ratios:
        is_regular = (path.surfaces[2:] - path.surfaces[:-2] == 2) & ~is_outlier
        posterior = refine_posterior(
            posterior, frames, surfaces, is_regular, cues.odometer, card.length_ratios
        )

    grid_s = (np.arange(-radius, radius + 2) - 0.5) * hop_s
    quantiles = [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2]
    quantiles_s = [np.interp(quantiles, cdf, grid_s) for cdf in compute_cumulative_scores(posterior)]
    low_s, median_s, high_s = np.reshape(quantiles_s, (-1, 3)).T
    times_s = current[:, 0] * hop_s + median_s
    if decoder.fade_frames and cues.mel_bands_db is not None:
        stds_frames = (high_s - low_s) / COVERAGE_STDS / hop_s
        shifts = estimate_fade_shifts(cues.mel_bands_db, times_s / hop_s, stds_frames, decoder.fade_frames)
        times_s += hop_s * shifts
    return BoundaryEstimates(
        times_s=times_s,
        tolerance_s=decoder.tolerance_scale * warp_half_widths((high_s - low_s) / 2, decoder.tolerance_power),
        risk=(posterior * (np.abs(offsets * hop_s - median_s[:, None]) > MAX_ERROR_S)).sum(axis=1),
    )


def warp_half_widths(half_widths_s: Float64Array, power: float) -> Float64Array:
    """Raise half widths, shape (boundaries,), to `power` below `WARP_LIMIT_S`; scale linearly above it.

    An onset peak is wider than the error of a clear boundary, so narrow posteriors overstate the error.
    """
    return np.asarray(half_widths_s * np.minimum(half_widths_s, WARP_LIMIT_S) ** (power - 1))


def _apply_duration_prior(
    likelihood: Float64Array,
    moving_frames: Int64Array,
    surfaces: Int64Array,
    is_outlier: BoolArray,
    card: SurfaceModelCard,
) -> Float64Array:
    """Run the forward-backward algorithm over the chain of boundaries, linked by the duration prior.

    Parameters
    ----------
    likelihood, moving_frames : shape (boundaries, offsets)
        The unnormalized likelihood of each offset, and the cumulative count of moving frames there.
    surfaces, is_outlier : shape (boundaries - 1,)

    Returns
    -------
    posterior : shape (boundaries, offsets)
    """
    width = likelihood.shape[1]
    durations_frames = np.diff(moving_frames[:, 0])[:, None] + np.arange(1 - width, width)
    log_ratios = compute_log_ratios(card, surfaces[:, None], durations_frames)
    tempo = estimate_tempo(card, compute_log_ratios(card, surfaces, np.diff(moving_frames[:, width // 2])))
    deviations = (log_ratios - tempo) / np.take(card.durations.log_std, surfaces[:, None])
    deviations[is_outlier] *= OUTLIER_DEVIATION_SCALE
    transitions = np.exp(compute_log_prior(deviations, DEGREES_OF_FREEDOM))

    moving_offsets = moving_frames - moving_frames[:, :1]
    forward = _compute_messages(likelihood, moving_offsets, transitions)
    backward = _compute_messages(likelihood[::-1], moving_offsets[::-1], transitions[::-1, ::-1])[::-1]
    posterior = likelihood * forward * backward
    return np.asarray(posterior / posterior.sum(axis=1, keepdims=True))


def _compute_messages(
    likelihood: Float64Array, moving_offsets: Int64Array, transitions: Float64Array
) -> Float64Array:
    """Run one pass. A transition depends only on a difference of offsets, so each step is a correlation."""
    messages = np.ones_like(likelihood)
    for index, transition in enumerate(transitions):
        weights = np.bincount(moving_offsets[index], likelihood[index] * messages[index], likelihood.shape[1])
        message = np.correlate(transition, weights[::-1])
        messages[index + 1] = message[moving_offsets[index + 1]] / message.max()
    return messages
