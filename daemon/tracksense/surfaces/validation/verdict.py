"""The verdict on a run: its segments, and each way in which the audio does not match the track."""

from collections.abc import Sequence

from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import Segment
from tracksense.surfaces.acoustic.posteriors import FramePosteriors
from tracksense.surfaces.alignment.path import Lap
from tracksense.surfaces.alignment.segments import (
    AlignedSegment,
    BoundaryEstimator,
    build_segments,
    compute_match_scores,
)
from tracksense.surfaces.frontend.levels import FrameLevels
from tracksense.surfaces.model_card import SurfaceModelCard
from tracksense.surfaces.problems import ValidationResult, create_problem
from tracksense.surfaces.validation.alignment_checks import check_alignment
from tracksense.surfaces.validation.signal_checks import check_signal

MIN_UNFINISHED_SURFACES = 3  # so many from the start show that a rejected run began on this track


def validate_run(
    laps: Sequence[Lap],
    estimate_boundaries: BoundaryEstimator,
    posteriors: FramePosteriors,
    levels: FrameLevels,
    card: SurfaceModelCard,
    duration_s: float,
) -> ValidationResult:
    """Check the lap with the most detected surfaces. With half of them or fewer, there are no segments."""
    count = len(card.surfaces) - 2
    detections = [_list_detected_surfaces(lap, posteriors, card) for lap in laps]
    # Of two equal laps, the later one is the driver's second attempt.
    lap, detected = max(
        zip(laps[::-1], detections[::-1], strict=True), key=lambda pair: len(pair[1]), default=(Lap([]), [])
    )
    is_track = len(detected) > count / 2
    segments = (
        build_segments(lap, posteriors, card, estimate_boundaries) if is_track and not lap.is_reversed else []
    )
    if not segments:
        rejection = _explain_rejection(detected, card, is_reversed=is_track and lap.is_reversed)
        return [], [*check_signal(levels, card, slice(0, None)), rejection]

    # If the track's start or end is missing, the microphone may be why.
    first, last = segments[0], segments[-1]
    checked_frames = slice(
        0 if first.on_track else first.frames.stop, None if last.on_track else last.frames.start
    )
    problems = [*check_signal(levels, card, checked_frames), *check_alignment(segments, posteriors, card)]
    if (lap_count := sum(len(other.spans) == count for other in laps if not other.is_reversed)) > 1:
        message = f"The recording holds {lap_count} whole laps, and one is reported. Record one lap a run."
        problems.append(create_problem(ProblemCode.REPEATED_LAP, message))
    published = [
        _publish_segment(segment, levels, card, duration_s) for segment in segments if segment.was_driven
    ]
    return published, [_assign_surface(problem, published) for problem in problems]


def _list_detected_surfaces(lap: Lap, posteriors: FramePosteriors, card: SurfaceModelCard) -> list[int]:
    return [
        span.surface
        for span in lap.spans
        if compute_match_scores(posteriors, span.frames)[span.surface]
        >= card.thresholds.min_match_score[span.surface]
    ]


def _explain_rejection(detected: list[int], card: SurfaceModelCard, *, is_reversed: bool) -> Problem:
    if is_reversed:
        message = f"The surfaces were detected in reverse order. Start the run at {card.surfaces[1]}."
        return create_problem(ProblemCode.WRONG_DIRECTION, message)
    if detected[:MIN_UNFINISHED_SURFACES] == list(range(1, MIN_UNFINISHED_SURFACES + 1)):
        name = card.surfaces[detected[-1]]
        message = (
            f"Only {len(detected)} of {len(card.surfaces) - 2} surfaces were detected, "
            f"and none after {name}. Repeat the run to the end of the track."
        )
        return create_problem(ProblemCode.UNFINISHED, message, name)
    message = (
        f"The audio does not match the track {card.track}. "
        "Check that it is a run on this track, and that the microphone is in its position."
    )
    return create_problem(ProblemCode.NO_TRACK, message)


def _assign_surface(problem: Problem, segments: list[Segment]) -> Problem:
    """Set `surface` to the one on which the problem starts, unless it is set."""
    if problem.surface or problem.start_s is None:
        return problem
    begun = [segment.surface for segment in segments if segment.start_s <= problem.start_s]
    return problem.model_copy(update={"surface": begun[-1]}) if begun else problem


def _publish_segment(
    segment: AlignedSegment, levels: FrameLevels, card: SurfaceModelCard, duration_s: float
) -> Segment:
    return Segment(
        index=segment.surface,
        surface=card.surfaces[segment.surface],
        on_track=segment.on_track,
        start_s=round(segment.start_s, 3),
        end_s=round(duration_s if segment.frames.stop == len(levels.power) else segment.end_s, 3),
        start_tolerance_s=round(segment.tolerance_s, 3),
        confidence=round(min(segment.match_score, 1) * (1 - segment.risk), 2),
        level_dbfs=round(levels.compute_level_dbfs(segment.frames), 1),
    )
