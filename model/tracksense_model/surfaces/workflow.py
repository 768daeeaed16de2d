"""What `tracksense train` does: read the runs, train, review the labels and calibrate the noise limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracksense.errors import UserError
from tracksense.surfaces.calibrate import Calibration, calibrate_noise, write_reference
from tracksense.surfaces.model import SurfaceModel
from tracksense_model.surfaces.active_learning import (
    find_inconsistent_labels,
    select_diverse_runs,
    select_uncertain_runs,
)
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.evaluation.metrics import compute_metrics
from tracksense_model.surfaces.recipe import read_recipe
from tracksense_model.surfaces.self_training import ANALYSIS_WORK, analyze_files
from tracksense_model.training.progress import TrainingProgress


@dataclass(frozen=True)
class LabelingRequest:
    """No run is labeled, so no model was written."""

    paths: list[Path]  # the runs to label first


@dataclass(frozen=True)
class TrainingReport:
    uses_odometry: bool
    labeled_count: int
    validation_count: int
    validation_error_s: float  # the mean boundary error
    rejects_all_validation_runs: bool
    label_warnings: list[str]
    unlabeled_count: int
    pseudo_labeled_count: int
    uncertain_runs: list[tuple[Path, float]]  # the unlabeled runs to label next, with their mean confidence
    calibration: Calibration


def run_training(
    runs_directory: Path,
    recipe_name: str,
    output_path: Path,
    *,
    track: str,
    channel: int,
    float_path: Path | None,
    false_alarm_rate: float,
    on_start: Callable[[Sequence[str]], None],
) -> TrainingReport | LabelingRequest:
    """Train on the runs in `runs_directory`. `on_start` gets the track's surfaces before training starts."""
    if float_path and float_path.resolve() == output_path.resolve():
        raise UserError(f"{output_path}: --out and --float-out are the same file; use two different names")
    recipe, dataset = read_recipe(recipe_name), read_runs(runs_directory, channel=channel)
    if not dataset.labeled:
        if paths := select_diverse_runs(dataset.unlabeled, channel):
            return LabelingRequest(paths)
        raise UserError(
            f"{runs_directory}: every recording is silent or shorter than 1 s; check the microphone"
        )

    from tracksense_model.surfaces.train import estimate_work, train_model  # the steps above need no torch

    on_start(dataset.surfaces)
    labeled = {run.audio: run for run in dataset.labeled}
    review_work = ANALYSIS_WORK * (len(labeled) + len(dataset.unlabeled))
    with TrainingProgress(estimate_work(dataset, recipe) + review_work) as progress:
        summary = train_model(dataset, recipe, output_path, track, progress, float_path=float_path)
        reviewed = analyze_files(output_path, list(labeled), channel, progress, "Checking the labels")
        results = {run.path: run.result for run in reviewed}
        unlabeled = list(
            analyze_files(output_path, dataset.unlabeled, channel, progress, "Ranking the unlabeled runs")
        )
    metrics = compute_metrics((labeled[path].boundaries_s, results[path]) for path in summary.validation)
    calibration = calibrate_noise(
        output_path, [*labeled, *dataset.unlabeled], false_alarm_rate, channel=channel
    )
    if calibration.reference:
        for path in filter(None, (output_path, float_path)):
            write_reference(path, calibration.reference, path)
    return TrainingReport(
        uses_odometry=SurfaceModel(output_path).card.length_ratios is not None,
        labeled_count=len(labeled),
        validation_count=len(summary.validation),
        validation_error_s=metrics.mean_error_s,
        rejects_all_validation_runs=not any(results[path].segments for path in summary.validation),
        label_warnings=[
            warning
            for path, result in results.items()
            for warning in find_inconsistent_labels(labeled[path], result, dataset.surfaces)
        ],
        unlabeled_count=len(dataset.unlabeled),
        pseudo_labeled_count=len(summary.pseudo_labeled),
        uncertain_runs=select_uncertain_runs(unlabeled),
        calibration=calibration,
    )
