"""The prior on segment durations."""

from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracksense.array_types import BoolArray, Float64Array, Int64Array
from tracksense.surfaces.model_card import SurfaceModelCard

MAX_DEVIATIONS = 4.5
# However uniform the training runs were, a run and a surface within its run may differ by these ratios.
MIN_TEMPO_LIMIT, MIN_SURFACE_LIMIT = 1.5, 1.3
# Braking and accelerating also take time, so the prior is this much weaker for a segment with a stop.
OUTLIER_DEVIATION_SCALE = 0.15


def compute_log_prior[Array: NDArray[Any]](deviations: Array, degrees_of_freedom: int) -> Array:
    """Return the log density of Student's t, up to a constant, for standardized `deviations` of any shape.

    Its heavy tails let the audio override the prior when a driver is far too fast or too slow.
    """
    log_prior: Array = -(degrees_of_freedom + 1) / 2 * np.log1p(np.square(deviations) / degrees_of_freedom)
    return log_prior


def compute_log_ratios(
    card: SurfaceModelCard, surfaces: Int64Array, durations_frames: Float64Array | Int64Array
) -> Float64Array:
    """Return log(duration / expected duration). The indices in `surfaces` broadcast with the durations."""
    expected_frames = np.take(card.durations.expected_s, surfaces) / card.features.hop_s
    log_ratios: Float64Array = np.log(np.maximum(durations_frames, 1) / expected_frames)
    return log_ratios


def estimate_tempo(card: SurfaceModelCard, log_ratios: Float64Array) -> float:
    """Return the median of `log_ratios`, shape (segments,), shrunk toward 0 when there are few."""
    if not len(log_ratios):
        return 0.0
    prior_variance = card.durations.tempo_log_std**2
    sample_variance = median(card.durations.log_std) ** 2 / len(log_ratios)
    return float(median(log_ratios.tolist())) * prior_variance / (prior_variance + sample_variance)


def detect_duration_outliers(
    card: SurfaceModelCard, surfaces: Int64Array, log_ratios: Float64Array
) -> BoolArray:
    """Return which segments differ too much from the run's tempo. All arrays have shape (segments,)."""
    on_track = (surfaces > 0) & (surfaces < len(card.surfaces) - 1)
    tempo = estimate_tempo(card, log_ratios[on_track])
    tempo_limit = max(MAX_DEVIATIONS * card.durations.tempo_log_std, np.log(MIN_TEMPO_LIMIT))
    limits = np.maximum(MAX_DEVIATIONS * np.take(card.durations.log_std, surfaces), np.log(MIN_SURFACE_LIMIT))
    return np.asarray(on_track & ((np.abs(log_ratios - tempo) > limits) | (abs(tempo) > tempo_limit)))
