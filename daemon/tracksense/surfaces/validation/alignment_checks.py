"""Compares the segments of a lap with the track: order, stops, durations, sounds and boundaries."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tracksense.array_types import Float64Array, Int64Array
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.surfaces.acoustic.posteriors import MIN_STOP_S, FramePosteriors
from tracksense.surfaces.alignment.durations import compute_log_prior, compute_log_ratios
from tracksense.surfaces.alignment.path import MAX_ERROR_S
from tracksense.surfaces.alignment.segments import AlignedSegment
from tracksense.surfaces.alignment.track_model import FRAME_WEIGHT_PER_S
from tracksense.surfaces.frontend.masks import find_intervals
from tracksense.surfaces.model_card import SurfaceModelCard
from tracksense.surfaces.problems import create_problem

MAX_RISK = 0.05
MIN_MISPLACED_FRACTION = 0.4  # of a missing surface's duration: if detected elsewhere, it was not skipped
SWAP_DEGREES_OF_FREEDOM, MIN_SWAP_LOG_RATIO = 10, 1.0


def check_alignment(
    segments: list[AlignedSegment], posteriors: FramePosteriors, card: SurfaceModelCard
) -> Iterator[Problem]:
    yield from _check_missing_surfaces(segments, posteriors, card)
    yield from _check_swaps([segment for segment in segments if segment.on_track], posteriors, card)
    present = {segment.surface for segment in segments}
    for segment in segments:
        if segment.on_track:
            yield from _check_duration(segment, posteriors, card, is_whole=segment.surface + 1 in present)
            yield from _check_sound(segment, card)
        if segment.surface:
            yield from _check_boundary(segment, posteriors, card)


def _check_missing_surfaces(
    segments: list[AlignedSegment], posteriors: FramePosteriors, card: SurfaceModelCard
) -> Iterator[Problem]:
    names, first, last = card.surfaces, segments[0], segments[-1]
    if first.on_track:
        message = (
            f"The start of the track is missing; the first detected surface is {names[first.surface]}. "
            "Start the recording before the car enters the track."
        )
        yield create_problem(ProblemCode.LATE_START, message, names[first.surface])
    is_unexplained = np.ones(posteriors.frame_count, bool)
    for segment in segments:
        is_unexplained[segment.frames] = posteriors.match_score[segment.surface, segment.frames] < 0.5
    for surface in sorted(
        set(range(first.surface, last.surface)) - {segment.surface for segment in segments}
    ):
        name, elsewhere_s = names[surface], posteriors.surface[surface] @ is_unexplained * card.features.hop_s
        if elsewhere_s > MIN_MISPLACED_FRACTION * card.durations.expected_s[surface]:
            message = f"{name} was detected, but not directly after {names[surface - 1]}. Check the route."
            yield create_problem(ProblemCode.WRONG_ORDER, message, name)
        else:
            message = f"{name} was not detected. Check that the car drove on this surface."
            yield create_problem(ProblemCode.SKIPPED_SURFACE, message, name)
    if last.on_track:
        message = (
            f"The end of the track is missing; the last detected surface is {names[last.surface]}. "
            "Drive the whole track, and record until the car has left it."
        )
        yield create_problem(ProblemCode.UNFINISHED, message, names[last.surface])
    for segment, following in pairwise(segments):
        if following.surface == segment.surface + 1 and following.start_s > segment.end_s:
            message = (
                f"The audio from {segment.end_s:.1f} s to {following.start_s:.1f} s is neither "
                f"{names[segment.surface]} nor {names[following.surface]}. Check the route."
            )
            range_s = segment.end_s, following.start_s
            yield create_problem(ProblemCode.UNEXPECTED_SOUND, message, names[segment.surface], range_s)


def _check_swaps(
    track: list[AlignedSegment], posteriors: FramePosteriors, card: SurfaceModelCard
) -> Iterator[Problem]:
    """Compute the log-likelihood ratio of exchanging each two surfaces, by their sounds and durations."""
    surfaces, hop_s = [segment.surface for segment in track], card.features.hop_s
    frame_counts = np.array([segment.frames.stop - segment.frames.start for segment in track])
    tempo = np.median(compute_log_ratios(card, np.array(surfaces), frame_counts))

    def score_durations(surface: int, frame_counts: Int64Array) -> Float64Array:
        deviations = (
            compute_log_ratios(card, np.array(surface), frame_counts) - tempo
        ) / card.durations.log_std[surface]
        return compute_log_prior(deviations, SWAP_DEGREES_OF_FREEDOM)

    def score_pair(first: int, second: int, frames: slice) -> float:
        """Score two adjacent surfaces at their best boundary, which a swap moves."""
        leads = np.cumsum(posteriors.log_scores[first, frames] - posteriors.log_scores[second, frames])[:-1]
        sound = FRAME_WEIGHT_PER_S * hop_s * (leads + posteriors.log_scores[second, frames].sum())
        lengths = np.arange(1, len(leads) + 1)
        durations = score_durations(first, lengths) + score_durations(second, lengths[::-1])
        return float((sound + posteriors.onset_logit[frames][1:] + durations).max())

    # [surface, position]
    scores = np.stack([posteriors.log_scores[surfaces, s.frames].mean(axis=1) for s in track], axis=1)
    scores = scores + [score_durations(surface, frame_counts) for surface in surfaces]
    gains = scores - scores.diagonal()
    gains = np.triu(gains + gains.T)
    for index, (first, second) in enumerate(pairwise(surfaces)):
        frames = slice(track[index].frames.start, track[index + 1].frames.stop)
        gains[index, index + 1] = score_pair(second, first, frames) - score_pair(first, second, frames)
    if gains.max() > MIN_SWAP_LOG_RATIO:
        names = [card.surfaces[surfaces[index]] for index in np.unravel_index(gains.argmax(), gains.shape)]
        message = f"{' and '.join(names)} match the audio better in each other's position. Check the route."
        yield create_problem(ProblemCode.WRONG_ORDER, message, names[0])


def _check_duration(
    segment: AlignedSegment, posteriors: FramePosteriors, card: SurfaceModelCard, *, is_whole: bool
) -> Iterator[Problem]:
    name, expected_s = card.surfaces[segment.surface], card.durations.expected_s[segment.surface]
    duration_s, hop_s = segment.end_s - segment.start_s, card.features.hop_s
    stops_s = (segment.frames.start + find_intervals(posteriors.standing_mask[segment.frames])) * hop_s
    standing_s = np.diff(stops_s).sum()
    # A car that stood is late. Otherwise, a quiet part of the surface was scored as off-track.
    if standing_s and duration_s - expected_s > max(MIN_STOP_S, standing_s / 2):
        message = f"The car stood still for {standing_s:.0f} s on {name}. Repeat the run without a stop."
        yield create_problem(ProblemCode.STOPPED, message, name, stops_s.flat[[0, -1]])
    elif segment.is_duration_outlier and is_whole:
        code = ProblemCode.TOO_SLOW if duration_s > expected_s else ProblemCode.TOO_FAST
        message = (
            f"{name} took {duration_s:.1f} s; about {expected_s:.1f} s is expected. "
            "Drive at the speed of the training runs."
        )
        yield create_problem(code, message, name, (segment.start_s, segment.end_s))


def _check_sound(segment: AlignedSegment, card: SurfaceModelCard) -> Iterator[Problem]:
    """Another surface is a problem. An unfamiliar sound is not: it may be the defect that is sought."""
    if (substitute := segment.substitute) is not None:
        name = card.surfaces[segment.surface]
        message = (
            f"The audio from {segment.start_s:.1f} s to {segment.end_s:.1f} s should be {name}, but sounds "
            f"like {card.surfaces[substitute]}. Check that the car drove on {name}."
        )
        yield create_problem(ProblemCode.UNEXPECTED_SOUND, message, name, (segment.start_s, segment.end_s))


def _check_boundary(
    segment: AlignedSegment, posteriors: FramePosteriors, card: SurfaceModelCard
) -> Iterator[Problem]:
    has_onset = (
        posteriors.peak_onset_logit[segment.frames.start] >= card.thresholds.min_onset_logit[segment.surface]
    )
    if segment.risk > MAX_RISK or segment.tolerance_s > MAX_ERROR_S or not has_onset:
        name = card.surfaces[segment.surface]
        cause = ", because the car stopped near it" if posteriors.pause_mask[segment.frames.start] else ""
        message = (
            f"The start time of {name}, {segment.start_s:.1f} s, may be wrong by more than "
            f"{MAX_ERROR_S:.0f} s{cause}. Check it in the recording before you use it."
        )
        yield create_problem(ProblemCode.UNCERTAIN_BOUNDARY, message, name, (segment.start_s, segment.end_s))
