"""Derives the boundaries of a run from its labels, and the order of surfaces from all runs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise, product
from pathlib import Path

from tracksense.audio.labels import Label
from tracksense_model.labels.errors import LabelError

BEFORE, AFTER = "before", "after"  # default names of the road at the two ends of a run
MIN_SURFACES, MAX_SURFACES = 3, 100
MAX_GAP_S = 1.0  # a gap or an overlap up to this length is an imprecise selection, not a surface
MIN_REGION_S = 0.1  # a shorter region is a point label that was dragged by accident
MAX_ORDER_CANDIDATES = 10


@dataclass(frozen=True)
class LabelInterpretation:
    """The surfaces of one run. A surface that the labels do not name has an empty name."""

    names: tuple[str, ...]
    lines: tuple[int, ...]  # the line number of each surface's label, or of the nearest label
    boundaries_s: tuple[float, ...]

    def is_compatible(self, surfaces: Sequence[str]) -> bool:
        """Whether the names equal `surfaces` after normalization. An empty name matches any name."""
        return len(self.names) == len(surfaces) and all(
            not name or not surface or normalize_name(name) == normalize_name(surface)
            for name, surface in zip(self.names, surfaces, strict=True)
        )


def normalize_name(name: str) -> str:
    """Return one key for `Asphalt 1`, `asphalt_1` and `asphalt-1`, ignoring zero-width characters."""
    return re.sub(r"[\s_\u200b-\u200f\ufeff-]", "", name.casefold()) or name


def list_interpretations(path: Path, labels: list[Label], duration_s: float) -> list[LabelInterpretation]:
    """Return the possible interpretations of a run's `labels`, the preferred one first.

    Unlabeled audio at either end of the recording is a surface of its own, or part of the adjacent label.

    Raises
    ------
    LabelError
        If the labels do not form a sequence of surfaces within `duration_s`. The messages name `path`.
    """
    if not 0 < len(labels) <= MAX_SURFACES:
        hint = f"label 1 to {MAX_SURFACES} surfaces, or delete the file to leave the run unlabeled"
        raise LabelError([f"{path}: the file has {len(labels)} labels; {hint}"])
    uses_points = 2 * sum(map(_is_point, labels)) > len(labels)
    if uses_points and len(labels) > 1 and abs(labels[-1].start_s - duration_s) < MIN_REGION_S:
        labels = labels[:-1]  # it marks the end of the recording
    if errors := list(_find_timing_errors(labels, uses_points, duration_s)):
        raise LabelError([f"{path}, line {line}: {message}" for line, message in errors])

    first, last = labels[0], labels[-1]
    inner_boundaries_s = tuple(
        label.start_s if uses_points else (previous.end_s + label.start_s) / 2
        for previous, label in pairwise(labels)
    )
    leading_s, trailing_s = first.start_s, 0 if uses_points else duration_s - last.end_s
    first_name, last_name = normalize_name(first.name), normalize_name(last.name)
    # A name that is first and last, and extends to an end of the recording, is the name of the road.
    is_road_named = (
        len(labels) > 2 and first_name == last_name != "" and min(leading_s, trailing_s) < MAX_GAP_S
    )
    is_first_road = first_name == BEFORE or (is_road_named and not uses_points)
    is_last_road = last_name == AFTER or is_road_named
    return [
        LabelInterpretation(
            ("",) * leading + tuple(label.name for label in labels) + ("",) * trailing,
            (first.line,) * leading + tuple(label.line for label in labels) + (last.line,) * trailing,
            (first.start_s,) * leading + inner_boundaries_s + (last.end_s,) * trailing,
        )
        for leading, trailing in product(
            _list_implicit_surface_counts(leading_s, first, is_first_road),
            _list_implicit_surface_counts(trailing_s, last, is_last_road),
        )
    ]


def infer_track_order(runs: Sequence[LabelInterpretation]) -> tuple[str, ...]:
    """Return the order that is compatible with the most `runs`, in each name's most frequent spelling."""
    keys = [tuple(map(normalize_name, run.names)) for run in runs]
    run_counts, run_by_key = Counter(keys), dict(zip(keys, runs, strict=True))

    def score_order(order: tuple[str, ...]) -> tuple[int, int]:
        votes = sum(count for key, count in run_counts.items() if run_by_key[key].is_compatible(order))
        return votes, len(order)

    best_order = max((key for key, _ in run_counts.most_common(MAX_ORDER_CANDIDATES)), key=score_order)
    compatible_names = [run.names for run in runs if run.is_compatible(best_order)]
    spelling_counts = Counter(name for names in compatible_names for name in names if name)
    spelling_by_key = {normalize_name(name): name for name, _ in reversed(spelling_counts.most_common())}
    surfaces = []
    for index, names in enumerate(zip(*compatible_names, strict=True)):
        if key_counts := Counter(normalize_name(name) for name in names if name):
            [(key, _)] = key_counts.most_common(1)
            surfaces.append(spelling_by_key[key])
        else:
            surfaces.append({0: BEFORE, len(best_order) - 1: AFTER}.get(index, f"surface_{index}"))
    return tuple(surfaces)


def describe_differences(
    run: LabelInterpretation, surfaces: Sequence[str], reference: str
) -> Iterator[tuple[int, str]]:
    """Yield a line number and a message for each difference from `surfaces`, the order of `reference`."""
    names = list(run.names)
    names[0], names[-1] = names[0] or surfaces[0], names[-1] or surfaces[-1]
    if not all(names) and len(names) != len(surfaces):
        yield run.lines[0], f"found {len(names)} surfaces, expected {len(surfaces)} as in {reference}"
        return
    names = [name or surfaces[index] for index, name in enumerate(names)]
    matcher = SequenceMatcher(None, list(map(normalize_name, names)), list(map(normalize_name, surfaces)))
    for operation, start, end, expected_start, expected_end in matcher.get_opcodes():
        found = ", ".join(map(repr, names[start:end]))
        expected = ", ".join(map(repr, surfaces[expected_start:expected_end]))
        line = run.lines[min(start, len(names) - 1)]
        if operation == "replace":
            yield line, f"found {found}, expected {expected} as in {reference}"
        elif operation == "delete":
            yield line, f"found {found}, which is not at this position in {reference}"
        elif operation == "insert":
            position = f"after {names[start - 1]!r}" if start else "at the start"
            yield line, f"{expected} is missing, expected {position} as in {reference}"


def _is_point(label: Label) -> bool:
    return label.end_s - label.start_s < MIN_REGION_S


def _list_implicit_surface_counts(unlabeled_s: float, adjacent: Label, is_adjacent_road: bool) -> list[int]:
    """Return how many surfaces the `unlabeled_s` seconds at one end may be: 0, 1, or either."""
    if unlabeled_s < MAX_GAP_S or is_adjacent_road:
        return [0]
    # Without a name to compare, the second interpretation would accept a run with one label too many.
    return [1, 0] if adjacent.name else [1]


def _find_timing_errors(
    labels: list[Label], uses_points: bool, duration_s: float
) -> Iterator[tuple[int, str]]:
    """Yield a line number and a message for each label with invalid times or the wrong type."""
    for label in labels:
        if label.start_s > duration_s - MIN_REGION_S or label.end_s > duration_s + MAX_GAP_S:
            message = f"{label.end_s:g} s is after the end of the recording at {duration_s:.1f} s"
            yield label.line, f"{message}; check that the times are in seconds and belong to this recording"
            break
    wrong_type = [label for label in labels if _is_point(label) != uses_points]
    found, expected = ("region", "point") if uses_points else ("point", "region")
    for label in wrong_type:
        yield label.line, f"this label is a {found}, but the others are {expected}s; delete or change it"
    for previous, label in pairwise(label for label in labels if label not in wrong_type):
        other, gap_s = f"{previous.name!r} (line {previous.line})", label.start_s - previous.end_s
        if label.start_s - previous.start_s < MIN_REGION_S or label.end_s - previous.end_s < MIN_REGION_S:
            yield label.line, f"{label.name!r} covers the same time as {other}; delete or move one of them"
        elif not uses_points and not wrong_type and abs(gap_s) > MAX_GAP_S:
            relation = f"{abs(gap_s):.1f} s {'after' if gap_s > 0 else 'before'} the end of"
            hint = "move the boundary, or add the missing label"
            yield label.line, f"{label.name!r} starts {relation} {other}; {hint}"
