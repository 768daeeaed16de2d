"""The network's outputs as per-frame probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracksense.array_types import BoolArray, Float32Array, Int64Array
from tracksense.surfaces.frontend.masks import compute_moving_fraction, find_intervals
from tracksense.surfaces.model_card import SurfaceModelCard, map_to_classes

# Bounds the cost of one frame, so that a knock or a spoken word cannot exclude the correct path.
PROBABILITY_FLOOR = 0.01
MIN_ONSET_LOGIT = -8.0
# A masked surface resembles noise, and a stop is far rarer in a run than in the training examples.
OFF_TRACK_BIAS = 4.0
PEAK_RADIUS_FRAMES = 4
SILENCE_RADIUS_FRAMES = 3
MIN_STOP_S = 2.0
POSSIBLE_STOP_PROBABILITY = 0.04  # of off-track, after the bias
BRAKING_S = 3.0  # for this long before and after a stop, the car is too slow to sound like its surface


@dataclass(frozen=True)
class FramePosteriors:
    """What the network reports for each frame of a run.

    Attributes
    ----------
    surface : shape (surfaces, frames)
        The probability of each surface's class.
    match_score : shape (surfaces, frames)
        The same, plus the probabilities of similar classes, weighted by the card's `similarity`.
    off_track : shape (frames,)
        The probability that the car is stationary, or that the sound is not a drive at all.
    onset_logit : shape (frames,)
        The log-odds that a surface starts at the frame.
    distinct : shape (frames,)
        The probability of any track surface that does not sound like the road.
    standing_mask, pause_mask : shape (frames,)
        The frames of each stop, and the same with the braking before it and the acceleration after it.
    possible_pause_mask : shape (frames,)
        `pause_mask`, and the stops for which the evidence is weak.
    """

    surface: Float32Array
    match_score: Float32Array
    off_track: Float32Array
    onset_logit: Float32Array
    distinct: Float32Array
    standing_mask: BoolArray
    pause_mask: BoolArray
    possible_pause_mask: BoolArray

    @property
    def frame_count(self) -> int:
        return len(self.onset_logit)

    @cached_property
    def peak_onset_logit(self) -> Float32Array:
        """The maximum of `onset_logit` within `PEAK_RADIUS_FRAMES` of each frame, shape (frames,)."""
        padded = np.pad(self.onset_logit, PEAK_RADIUS_FRAMES, mode="edge")
        return np.asarray(sliding_window_view(padded, self.frame_count).max(axis=0))

    @cached_property
    def log_scores(self) -> Float32Array:
        """The alignment scores, shape (surfaces, frames). An off-track frame favors no surface."""
        scores: Float32Array = self.surface + (self.off_track + PROBABILITY_FLOOR)
        return np.log(scores, out=scores)

    @cached_property
    def moving_frames(self) -> Int64Array:
        """The cumulative count of frames in which the car moves, shape (frames + 1,)."""
        return np.cumulative_sum(self.off_track < 0.5, include_initial=True)

    def sum_log_scores(self, edges: Int64Array) -> Float32Array:
        """Sum `log_scores` between ascending frame indices; return shape (surfaces, len(edges) - 1).

        An empty interval counts as one frame.
        """
        starts = np.minimum(edges[:-1], edges[-1] - 1)
        return np.add.reduceat(self.log_scores[:, : edges[-1]], starts, axis=1)


def compute_posteriors(
    logits: Float32Array, card: SurfaceModelCard, silent_mask: BoolArray | None = None
) -> FramePosteriors:
    """Convert the default network's outputs.

    Parameters
    ----------
    logits : shape (classes + 2, frames)
        A row for each class, then the off-track row, then the onset row.
    silent_mask : shape (frames,)
        Frames without a signal, which count as off-track.
    """
    class_logits = logits[:-1].copy()
    class_logits[-1] -= OFF_TRACK_BIAS
    probabilities = compute_softmax(class_logits)
    off_track = probabilities[-1].copy()  # a view would keep every row in memory
    return build_posteriors(
        probabilities[:-1], off_track, logits[-1].clip(MIN_ONSET_LOGIT), card, silent_mask
    )


def build_posteriors(
    class_probabilities: Float32Array,
    off_track: Float32Array,
    onset_logit: Float32Array,
    card: SurfaceModelCard,
    silent_mask: BoolArray | None,
) -> FramePosteriors:
    """Map classes to surfaces, after overwriting the silent frames of the three arrays in place.

    Parameters
    ----------
    class_probabilities : shape (classes, frames)
    off_track, onset_logit, silent_mask : shape (frames,)
    """
    if silent_mask is not None and silent_mask.any():
        class_probabilities[:, silent_mask], off_track[silent_mask] = 0, 1
        # The edges of a dropout look like onsets.
        onset_logit[compute_moving_fraction(silent_mask, 2 * SILENCE_RADIUS_FRAMES + 1) > 0] = MIN_ONSET_LOGIT
    match_score = np.array(card.thresholds.similarity, np.float32) @ class_probabilities
    surface = class_probabilities[map_to_classes(card.surfaces)]
    distinct = class_probabilities[
        np.unique(np.take(map_to_classes(card.surfaces), card.distinct_surfaces))
    ].sum(axis=0)
    masks = _detect_stops(off_track if silent_mask is None else off_track * ~silent_mask, card.features.hop_s)
    return FramePosteriors(surface, match_score, off_track, onset_logit, distinct, *masks)


def _detect_stops(off_track: Float32Array, hop_s: float) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return the standing, pause and possible-pause masks, by thresholding `off_track` with hysteresis."""

    def find_stops(min_probability: float) -> Int64Array:
        fraction = compute_moving_fraction(off_track >= min_probability, round(1 / hop_s))
        return find_intervals(fraction > 0.5, MIN_STOP_S / hop_s)

    standing_mask, pause_mask, possible_pause_mask = np.zeros((3, len(off_track)), bool)
    braking_frames, confirmed_starts = round(BRAKING_S / hop_s), find_stops(0.5)[:, 0]
    for start, end in find_stops(POSSIBLE_STOP_PROBABILITY):
        with_braking = slice(max(0, start - braking_frames), end + braking_frames)
        possible_pause_mask[with_braking] = True
        if ((start <= confirmed_starts) & (confirmed_starts < end)).any():
            standing_mask[start:end] = pause_mask[with_braking] = True
    return standing_mask, pause_mask, possible_pause_mask


def compute_softmax(logits: Float32Array) -> Float32Array:
    """Normalize `logits`, shape (classes, frames), over the classes."""
    probabilities: Float32Array = logits - logits.max(axis=0)
    np.exp(probabilities, out=probabilities)
    probabilities /= probabilities.sum(axis=0)
    return probabilities
