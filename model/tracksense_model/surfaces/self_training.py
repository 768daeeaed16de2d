"""Self-training: unlabeled runs that a first model aligns with confidence become training runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tracksense.analysis.file_analysis import FileRunResult, analyze_file
from tracksense.errors import UserError
from tracksense.messages.problems import ProblemCode
from tracksense.messages.results import SurfaceResult
from tracksense.surfaces.model import SurfaceModel
from tracksense_model.surfaces.corpus import TrainingRun, load_run
from tracksense_model.training.progress import TrainingProgress

MAX_PSEUDO_LABELED_S = 10 * 3600  # 1.6 GB, and more than one training samples
# A briefly trained model reports these for good runs, and those runs teach it the most.
TOLERATED_CODES = frozenset({ProblemCode.UNCERTAIN_BOUNDARY, ProblemCode.UNEXPECTED_SOUND})
MIN_MEAN_CONFIDENCE = 0.4
ANALYSIS_WORK = 0.25  # of one run, in training steps


def analyze_files(
    model_path: Path, paths: Sequence[Path], channel: int, progress: TrainingProgress, stage: str
) -> Iterator[FileRunResult[SurfaceResult]]:
    """Analyze each recording. An unreadable file is reported and skipped."""
    model = SurfaceModel(model_path)
    for path in progress.track(paths, stage, ANALYSIS_WORK):
        try:
            yield analyze_file(model, path, channel=channel)
        except UserError as error:
            progress.console.print(f"Skipped {error}")


def compute_mean_confidence(result: SurfaceResult) -> float:
    return float(np.mean([segment.confidence for segment in result.segments if segment.on_track]))


def select_pseudo_labeled_runs(
    model_path: Path,
    paths: Sequence[Path],
    channel: int,
    excluded_hashes: set[str],
    progress: TrainingProgress,
) -> list[tuple[TrainingRun, str]]:
    """Return the accepted runs with the model's boundaries, each with its `pcm_sha256`."""
    accepted = {
        run.pcm_sha256: run
        for run in analyze_files(model_path, paths, channel, progress, "Aligning the unlabeled runs")
        if run.result.segments
        and {problem.code for problem in run.result.problems} <= TOLERATED_CODES
        and compute_mean_confidence(run.result) >= MIN_MEAN_CONFIDENCE
        and run.pcm_sha256 not in excluded_hashes
    }
    runs, total_s = [], 0.0
    # Hash order gives an unbiased sample; the runs with the highest confidence would all be similar.
    for pcm_hash, run in sorted(accepted.items()):
        total_s += run.duration_s
        if total_s <= MAX_PSEUDO_LABELED_S:
            runs.append(
                (
                    load_run(run.path, [segment.start_s for segment in run.result.segments[1:]], channel),
                    pcm_hash,
                )
            )
    return runs
