"""Boundary errors, chunk accuracy and chunk F1 of results, against the true boundaries."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from tracksense.array_types import Float64Array
from tracksense.messages.results import SurfaceResult, Verdict

LIMITS_S = (0.2, 0.5, 1.0)
MISSING_COST_S = 5.0  # so that a model cannot lower its mean error by rejecting hard runs


@dataclass(frozen=True)
class RunScore:
    """The comparison of one run with its labels. Boundary `i` is the start of surface `i + 1`."""

    verdict: Verdict
    errors_s: Float64Array  # (boundaries,): found minus true; NaN where the boundary is missing
    tolerances_s: Float64Array  # (boundaries,): `start_tolerance_s`; NaN where the boundary is missing
    confusion_s: Float64Array  # (surfaces, surfaces + 1): true by found; the last column is unassigned time

    @property
    def costs_s(self) -> Float64Array:
        return np.nan_to_num(np.abs(self.errors_s), nan=MISSING_COST_S)


def score_run(
    true_boundaries_s: Sequence[float], result: SurfaceResult, duration_s: float | None = None
) -> RunScore:
    """Compare `result` with the true boundaries. `duration_s` defaults to the latest time in either."""
    end_s = duration_s or max(true_boundaries_s[-1], *(segment.end_s for segment in result.segments), 0)
    edges_s = np.array([0, *true_boundaries_s, end_s])
    surface_count = len(edges_s) - 1
    starts_s, tolerances_s = np.full((2, surface_count), np.nan)
    confusion_s = np.zeros((surface_count, surface_count + 1))
    for segment in result.segments:
        starts_s[segment.index], tolerances_s[segment.index] = segment.start_s, segment.start_tolerance_s
        confusion_s[:, segment.index] = np.diff(edges_s.clip(segment.start_s, segment.end_s))
    confusion_s[:, -1] = (np.diff(edges_s) - confusion_s.sum(axis=1)).clip(0)
    return RunScore(result.verdict, starts_s[1:] - edges_s[1:-1], tolerances_s[1:], confusion_s)


@dataclass(frozen=True)
class Metrics:
    """A missing boundary costs `MISSING_COST_S` in `mean_error_s`, and exceeds every limit.

    The field names are the keys of `evaluate --format json`.
    """

    runs: int
    verdicts: dict[str, int]
    boundaries: int
    missing: int
    mean_error_s: float
    found_mean_error_s: float | None
    found_worst_error_s: float | None
    within: dict[float, float]  # the fraction of boundaries within each of `LIMITS_S`
    within_tolerance: float
    ok_runs_beyond_limit: int  # `ok` runs with a missing boundary or an error above 1 s
    chunk_accuracy: float  # the fraction of the time that is assigned to the true surface, after alignment
    chunk_f1: float  # averaged over surfaces


def summarize_scores(scores: Sequence[RunScore]) -> Metrics:
    """Aggregate one or more runs of the same track."""
    errors_s = np.abs([score.errors_s for score in scores])
    found_s = errors_s[~np.isnan(errors_s)]
    confusion_s = sum_confusion_matrices(scores)
    correct_s = confusion_s.diagonal()
    f1 = 2 * correct_s / np.maximum(confusion_s.sum(axis=1) + confusion_s.sum(axis=0)[:-1], 1e-9)
    verdicts = Counter(score.verdict for score in scores)
    return Metrics(
        runs=len(scores),
        verdicts={verdict: verdicts[verdict] for verdict in get_args(Verdict)},
        boundaries=errors_s.size,
        missing=errors_s.size - found_s.size,
        mean_error_s=float(np.mean([score.costs_s for score in scores])),
        found_mean_error_s=float(found_s.mean()) if found_s.size else None,
        found_worst_error_s=float(found_s.max()) if found_s.size else None,
        within={limit_s: float(np.mean(errors_s <= limit_s)) for limit_s in LIMITS_S},
        within_tolerance=float(np.mean(errors_s <= np.array([score.tolerances_s for score in scores]))),
        ok_runs_beyond_limit=sum(
            score.verdict == "ok" and bool(score.costs_s.max() > LIMITS_S[-1]) for score in scores
        ),
        chunk_accuracy=float(correct_s.sum() / confusion_s.sum()),
        chunk_f1=float(f1.mean()),
    )


def compute_metrics(runs: Iterable[tuple[Sequence[float], SurfaceResult]]) -> Metrics:
    """Score and aggregate pairs of true boundaries and results."""
    return summarize_scores([score_run(true_boundaries_s, result) for true_boundaries_s, result in runs])


def sum_confusion_matrices(scores: Sequence[RunScore]) -> Float64Array:
    """Return the sum of `confusion_s` over the runs, shape (surfaces, surfaces + 1)."""
    total: Float64Array = np.sum([score.confusion_s for score in scores], axis=0)
    return total


def describe_metrics(metrics: Metrics) -> list[tuple[str, str]]:
    """Return the display name and the formatted value of each metric."""

    def format_seconds(value: float | None) -> str:
        return "none found" if value is None else f"{value:.3f} s"

    rows = [("Mean boundary error", format_seconds(metrics.mean_error_s))]
    if metrics.missing:
        rows = [
            (f"Mean boundary error, with {MISSING_COST_S:g} s per missing boundary", rows[0][1]),
            ("Mean error of the found boundaries", format_seconds(metrics.found_mean_error_s)),
        ]
    return [
        *rows,
        ("Worst error of a found boundary", format_seconds(metrics.found_worst_error_s)),
        *((f"Within {limit_s} s", f"{fraction:.1%}") for limit_s, fraction in metrics.within.items()),
        ("Within the stated tolerance (target: 90%)", f"{metrics.within_tolerance:.1%}"),
        ("Missing boundaries", f"{metrics.missing} of {metrics.boundaries}"),
        ("Chunk accuracy", f"{metrics.chunk_accuracy:.3f}"),
        ("Chunk F1", f"{metrics.chunk_f1:.3f}"),
        ("Runs ok / suspect / rejected", " / ".join(map(str, metrics.verdicts.values()))),
        (f"Runs ok with an error above {LIMITS_S[-1]:g} s", str(metrics.ok_runs_beyond_limit)),
    ]
