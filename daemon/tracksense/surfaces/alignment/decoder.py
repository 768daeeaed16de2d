"""Decodes laps: ACS-DTW and the onset peaks propose boundaries, and the track model chooses among them."""

import numpy as np

from tracksense.array_types import Float64Array, Int64Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors
from tracksense.surfaces.alignment.acs_dtw import align_acs_dtw, compute_cumulative_scores
from tracksense.surfaces.alignment.hsmm import Lattice, StateSpan
from tracksense.surfaces.alignment.path import Lap, SurfaceSpan
from tracksense.surfaces.alignment.track_model import (
    FILLER_PROBABILITY,
    FRAME_WEIGHT_PER_S,
    StateKind,
    build_lattice,
)
from tracksense.surfaces.frontend.masks import find_intervals
from tracksense.surfaces.model_card import SurfaceModelCard

ACS_STEP_FRAMES = 4  # the first pass needs no finer resolution
PEAK_WINDOW_S, PEAKS_PER_WINDOW = 6.0, 4  # bounds the number of candidates
MAX_TEMPO, MAX_TEMPO_DEVIATION = 0.65, 0.2  # log ratios; beyond them the first pass has found no lap
MAX_SURFACE_LOG_RATIO = 5.0  # one surface is no lap, however long a steady noise resembles it


def decode_laps(posteriors: FramePosteriors, card: SurfaceModelCard, *, smooth: bool = True) -> list[Lap]:
    """Return the whole and partial laps of a recording, in order.

    Parameters
    ----------
    smooth
        Also run the backward pass. Without it, every span has a probability of 1.
    """
    first_pass, tempo = _run_first_pass(posteriors, card)
    pause_edges = find_intervals(posteriors.pause_mask), find_intervals(posteriors.standing_mask)
    peaks = _find_onset_peaks(posteriors, card)
    # Two candidates on one onset would let a segment of a few frames collect its score twice.
    first_pass = first_pass[np.abs(first_pass[:, None] - peaks).min(axis=1, initial=99) > ACS_STEP_FRAMES]
    proposals = [0, posteriors.frame_count], first_pass, peaks, *pause_edges
    candidates = np.unique(np.concatenate(proposals, axis=None))
    lattice = build_lattice(posteriors, card, candidates, tempo)
    count = len(card.surfaces) - 2
    probabilities = np.ones((len(candidates) - 1, count))
    if smooth:
        occupancy = lattice.compute_occupancy()[:, :-1].reshape(len(probabilities), -1, count)
        probabilities = occupancy.sum(axis=1) - occupancy[:, StateKind.FILLER]
    laps = _split_laps(lattice.trace_path(), count)
    return [_build_lap(spans, lattice, candidates, probabilities) for spans in laps]


def _run_first_pass(posteriors: FramePosteriors, card: SurfaceModelCard) -> tuple[Int64Array, float]:
    """Align one whole lap with ACS-DTW. Return its boundaries, which need no onset peak, and its tempo."""
    step_count = posteriors.frame_count // ACS_STEP_FRAMES
    min_steps = card.compute_min_frames(0.5 / ACS_STEP_FRAMES)
    min_steps[[0, -1]] = 1
    if min_steps.sum() > step_count:
        return np.empty(0, np.int64), 0.0
    scores = posteriors.sum_log_scores(ACS_STEP_FRAMES * np.arange(step_count + 1))
    boundaries = ACS_STEP_FRAMES * align_acs_dtw(compute_cumulative_scores(scores), min_steps)[1:-1]
    log_ratios = np.log(np.diff(boundaries) * card.features.hop_s / card.durations.expected_s[1:-1])
    tempo = float(np.median(log_ratios))
    is_lap = abs(tempo) < MAX_TEMPO and np.median(np.abs(log_ratios - tempo)) < MAX_TEMPO_DEVIATION
    return boundaries, tempo if is_lap else 0.0


def _find_onset_peaks(posteriors: FramePosteriors, card: SurfaceModelCard) -> Int64Array:
    """Return the highest peaks of each window, except those of a standing car."""
    onset = posteriors.onset_logit
    is_peak = (onset == posteriors.peak_onset_logit) & ~posteriors.standing_mask
    is_peak[1:] &= onset[1:] > onset[:-1]  # a plateau counts once
    window_frames = round(min(PEAK_WINDOW_S, 2 * min(card.durations.expected_s)) / card.features.hop_s) + 1
    heights = np.pad(
        np.where(is_peak, -onset, np.inf), (0, -len(onset) % window_frames), constant_values=np.inf
    )
    starts = np.arange(0, len(heights), window_frames)[:, None]
    highest = (starts + heights.reshape(-1, window_frames).argsort(axis=1)[:, :PEAKS_PER_WINDOW]).ravel()
    return highest[np.isfinite(heights[highest])]


def _split_laps(path: list[StateSpan], count: int) -> list[list[StateSpan]]:
    """Split `path` where it leaves the track or restarts."""
    laps: list[list[StateSpan]] = []
    previous_kind, previous_surface = int(StateKind.OFF_TRACK), 0
    for span in path:
        kind, surface = divmod(span.state, count)
        resumes = kind in (StateKind.PAUSE, StateKind.FILLER, StateKind.REVERSED) or (
            (previous_kind, kind, surface) == (StateKind.PAUSE, StateKind.IRREGULAR, previous_surface)
        )
        if kind != StateKind.OFF_TRACK:
            if previous_kind == StateKind.OFF_TRACK or not (resumes or surface > previous_surface):
                laps.append([])
            laps[-1].append(span)
        previous_kind, previous_surface = kind, surface
    return [
        lap
        for lap in laps
        if any(span.state // count not in (StateKind.PAUSE, StateKind.FILLER) for span in lap)
    ]


def _build_lap(
    path: list[StateSpan], lattice: Lattice, candidates: Int64Array, probabilities: Float64Array
) -> Lap:
    """Merge the states of each surface, and compute the log-likelihood ratio against the off-track state."""
    count = probabilities.shape[1]
    extents: dict[int, tuple[int, int]] = {}
    log_ratio, previous_state = 0.0, StateKind.OFF_TRACK * count
    for index, (state, start, end) in enumerate(path):
        kind, surface = divmod(state, count)
        log_ratio += max(lattice.transitions[previous_state, state], lattice.initial.min())
        previous_state = state
        if (
            kind == StateKind.PAUSE
            and index + 1 < len(path)
            and surface in extents
            and extents[surface][1] == start
        ):
            extents[surface] = extents[surface][0], end
        elif kind not in (StateKind.PAUSE, StateKind.FILLER):
            extents[surface] = extents.get(surface, (start, end))[0], end
            scores = lattice.interval_scores[start:end]  # their first columns are the untimed surfaces'
            log_ratio += np.clip((scores[:, surface] - scores[:, -1]).sum(), 0, MAX_SURFACE_LOG_RATIO)
    spans = []
    for surface, (start, end) in extents.items():
        center = np.searchsorted(candidates, (candidates[start] + candidates[end]) // 2, "right") - 1
        frames = slice(int(candidates[start]), int(candidates[end]))
        spans.append(SurfaceSpan(surface + 1, frames, float(probabilities[center, surface])))
    return Lap(spans, path[0].state // count == StateKind.REVERSED, float(log_ratio))


def estimate_lap_log_ratio(card: SurfaceModelCard) -> float:
    """Return the `log_ratio` of a lap that the network scores perfectly."""
    log_ratios = -FRAME_WEIGHT_PER_S * np.log(FILLER_PROBABILITY) * np.array(card.durations.expected_s)
    return float(log_ratios[card.distinct_surfaces].clip(max=MAX_SURFACE_LOG_RATIO).sum())
