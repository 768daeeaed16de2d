"""Selects the runs to label next, and finds labels that contradict the model. Does not import torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.cluster.hierarchy import fcluster, linkage

from tracksense.analysis.file_analysis import FileRunResult
from tracksense.audio.files import read_samples
from tracksense.limits import TRACK_RATE_HZ
from tracksense.messages.problems import ProblemCode
from tracksense.messages.results import SurfaceResult
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.frontend.spectrogram import compute_frames
from tracksense_model.surfaces.corpus import has_signal
from tracksense_model.surfaces.dataset import LabeledRun
from tracksense_model.surfaces.evaluation.metrics import score_run
from tracksense_model.surfaces.self_training import compute_mean_confidence

SUGGESTED_RUN_COUNT = 5
INLIER_FRACTION = 0.85  # the other recordings are more often faulty than unusual
MIN_LABEL_ERROR_S = 0.5
# A run with one of these problems cannot be labeled with all surfaces in order.
INCOMPLETE_RUN_CODES = frozenset(
    {ProblemCode.LATE_START, ProblemCode.SKIPPED_SURFACE, ProblemCode.UNFINISHED, ProblemCode.WRONG_ORDER}
)


def select_diverse_runs(paths: Sequence[Path], channel: int = 1) -> list[Path]:
    """Cluster the runs by duration and spectrum (Ward's method); return the most central of each cluster."""
    progress = track(paths, "Comparing the recordings", console=Console(stderr=True))
    descriptors = {
        path: descriptor for path in progress if (descriptor := _compute_descriptor(path, channel))
    }
    paths = list(descriptors)
    if len(paths) <= SUGGESTED_RUN_COUNT:
        return paths
    points = np.array(list(descriptors.values()))
    points = (points - np.median(points, axis=0)) / (points.std(axis=0) + 1e-6)
    inlier_count = max(SUGGESTED_RUN_COUNT, round(INLIER_FRACTION * len(paths)))
    inliers = np.argsort(np.linalg.norm(points, axis=1))[:inlier_count]
    clusters = fcluster(linkage(points[inliers], "ward"), SUGGESTED_RUN_COUNT, "maxclust")
    selected = []
    for cluster in np.unique(clusters):
        members = inliers[clusters == cluster]
        distances = np.linalg.norm(points[members] - points[members].mean(axis=0), axis=1)
        selected.append(paths[members[distances.argmin()]])
    return sorted(selected)


def _compute_descriptor(path: Path, channel: int) -> list[float] | None:
    """Return the log duration, the level variation and the spectral shape; None without a signal."""
    samples = np.nan_to_num(read_samples(path, TRACK_RATE_HZ, channel=channel)).clip(-1, 1)
    if not has_signal(samples):
        return None
    decibels = compute_frames(samples, FeatureSpec(bands=16)).decibels
    spectrum_db = decibels.mean(axis=0).reshape(4, -1).mean(axis=1)
    return [np.log(len(decibels)), float(decibels.std(axis=0).mean()), *(spectrum_db - spectrum_db.mean())]


def select_uncertain_runs(runs: Sequence[FileRunResult[SurfaceResult]]) -> list[tuple[Path, float]]:
    """Return the complete runs with the lowest mean confidence, each with that confidence."""
    complete = [
        (run.path, compute_mean_confidence(run.result))
        for run in runs
        if run.result.segments
        and not INCOMPLETE_RUN_CODES & {problem.code for problem in run.result.problems}
    ]
    return sorted(complete, key=lambda pair: pair[1])[:SUGGESTED_RUN_COUNT]


def find_inconsistent_labels(run: LabeledRun, result: SurfaceResult, surfaces: Sequence[str]) -> list[str]:
    """Return a message for each label that is far from the boundary in `result`."""
    if not result.segments:
        return [f"{run.labels}: the model rejects this run. {result.problems[-1].message}"]
    score = score_run(run.boundaries_s, result)
    messages = []
    for name, label_s, line, error_s, tolerance_s in zip(
        surfaces[1:], run.boundaries_s, run.lines, score.errors_s, score.tolerances_s, strict=True
    ):
        if np.isnan(error_s) or abs(error_s) > max(MIN_LABEL_ERROR_S, 2 * tolerance_s):
            detection = (
                "does not detect it" if np.isnan(error_s) else f"detects it at {label_s + error_s:.2f} s"
            )
            messages.append(
                f"{run.labels}, line {line}: {name} is labeled at {label_s:.2f} s, but the model {detection}"
            )
    return messages
