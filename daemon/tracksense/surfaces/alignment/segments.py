"""Converts a decoded lap to segments with refined boundaries."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracksense.array_types import BoolArray, Float64Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors
from tracksense.surfaces.alignment.durations import compute_log_ratios, detect_duration_outliers
from tracksense.surfaces.alignment.path import AlignmentPath, BoundaryEstimates, Lap, SurfaceSpan
from tracksense.surfaces.frontend.masks import find_intervals
from tracksense.surfaces.model_card import SurfaceModelCard

MIN_ROAD_S = 0.9  # the network expects road at the ends of a recording, so less than this proves nothing
MIN_SUBSTITUTE_SCORE = 0.8  # the match score that shows that another surface was driven

type BoundaryEstimator = Callable[[AlignmentPath, BoolArray], BoundaryEstimates]


@dataclass(frozen=True)
class AlignedSegment:
    """A surface, or the road before or after the track. `tolerance_s` and `risk` are those of its start."""

    surface: int  # the index in the track's order
    on_track: bool
    frames: slice
    start_s: float
    end_s: float
    tolerance_s: float
    risk: float  # the probability of an error above MAX_ERROR_S
    match_scores: Float64Array  # (surfaces,): the mean for each surface, while the car moves
    is_duration_outlier: bool
    is_detected: bool  # its match score reaches the card's threshold
    has_stop: bool

    @property
    def match_score(self) -> float:
        return float(self.match_scores[self.surface])

    @property
    def substitute(self) -> int | None:
        """The surface that was driven in this one's position, if any. An unfamiliar sound is none."""
        is_substituted = (
            self.on_track and not self.is_detected and self.match_scores.max() > MIN_SUBSTITUTE_SCORE
        )
        return int(self.match_scores.argmax()) if is_substituted else None

    @property
    def was_driven(self) -> bool:
        """False if the car was on another surface, or stood, for the time that the decoder assigned."""
        return not self.on_track or self.is_detected or (self.substitute is None and not self.has_stop)


def compute_match_scores(posteriors: FramePosteriors, frames: slice) -> Float64Array:
    """Return each surface's mean match score over `frames`, without any pause; shape (surfaces,)."""
    weights = np.where(posteriors.pause_mask[frames], np.float32(1e-4), np.float32(1))
    return np.asarray(posteriors.match_score[:, frames] @ weights / weights.sum(), np.float64)


def build_segments(
    lap: Lap, posteriors: FramePosteriors, card: SurfaceModelCard, estimate_boundaries: BoundaryEstimator
) -> list[AlignedSegment]:
    """Return the segments of a forward `lap`. Those whose start was not recorded are omitted.

    Parameters
    ----------
    estimate_boundaries
        Takes a path over all frames, and a mask of its segments whose durations are unreliable.
    """
    hop_s, last_surface = card.features.hop_s, len(card.surfaces) - 1
    spans = _fill_gaps(lap, posteriors.frame_count, last_surface)
    surfaces = np.array([span.surface for span in spans])
    path = AlignmentPath(surfaces, np.array([0, *(span.frames.stop for span in spans)]))
    on_track = (surfaces > 0) & (surfaces < last_surface)
    is_outlier = detect_duration_outliers(
        card, surfaces, compute_log_ratios(card, surfaces, np.diff(path.edges))
    )
    has_stop = np.logical_or.reduceat(posteriors.standing_mask, path.edges[:-1])
    boundaries = estimate_boundaries(path, is_outlier | has_stop | ~on_track)

    edges_s = np.array([0, *boundaries.times_s, posteriors.frame_count * hop_s])
    tolerances_s = np.append(0, boundaries.tolerance_s)
    # A car at walking speed sounds like no surface, so a boundary may lie on either side of a stop.
    # At the track's ends no surface's duration would reveal a missed stop, so a possible one is enough.
    is_track_end = on_track[1:] != on_track[:-1]
    for mask, applies in ((posteriors.pause_mask, True), (posteriors.possible_pause_mask, is_track_end)):
        for start_s, end_s in find_intervals(mask) * hop_s:
            distances_s = np.maximum(edges_s[1:-1] - start_s, end_s - edges_s[1:-1])
            is_near = applies & (distances_s <= end_s - start_s)
            tolerances_s[1:] = np.where(is_near, distances_s, tolerances_s[1:])
    risks = np.maximum(np.append(0, boundaries.risk), [1 - span.probability for span in spans])
    log_ratios = compute_log_ratios(card, surfaces, np.diff(edges_s) / hop_s)
    is_outlier = detect_duration_outliers(card, surfaces, log_ratios)
    match_scores = [compute_match_scores(posteriors, span.frames) for span in spans]
    segments = [
        AlignedSegment(
            surface=span.surface,
            on_track=bool(on_track[index]),
            frames=span.frames,
            start_s=float(edges_s[index]),
            end_s=float(edges_s[index + 1]),
            tolerance_s=float(tolerances_s[index]),
            risk=float(risks[index]),
            match_scores=match_scores[index],
            is_detected=match_scores[index][span.surface] >= card.thresholds.min_match_score[span.surface],
            has_stop=bool(has_stop[index]),
            is_duration_outlier=bool(is_outlier[index]),
        )
        for index, span in enumerate(spans)
    ]

    track = [segment for segment in segments if segment.on_track and segment.start_s >= MIN_ROAD_S]
    before, after = segments[0], segments[-1]
    has_before = bool(track) and track[0].surface == 1
    has_after = bool(track) and track[-1].surface == last_surface - 1 and not after.on_track
    return [before] * has_before + track + [after] * (has_after and after.end_s - after.start_s >= MIN_ROAD_S)


def _fill_gaps(lap: Lap, frame_count: int, last_surface: int) -> list[SurfaceSpan]:
    """Cover all frames: with the first road up to the lap and within it, and with the last road after it."""
    spans, end = [], 0
    for span in lap.spans:
        if span.frames.start > end:
            spans.append(SurfaceSpan(0, slice(end, span.frames.start)))
        spans.append(span)
        end = span.frames.stop
    return spans + [SurfaceSpan(last_surface, slice(end, frame_count))] * (end < frame_count)
