"""From a dataset of runs to a model file: fit, self-train, quantize, calibrate."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from tracksense.analysis.model_file import OnnxSession
from tracksense.array_types import Float32Array
from tracksense.audio.files import compute_pcm_sha256
from tracksense.errors import UserError
from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.model_card import INPUT_NAME, OUTPUT_NAME, SurfaceModelCard, map_to_classes
from tracksense_model.labels.errors import LabelError
from tracksense_model.surfaces.calibration.common import CalibrationData
from tracksense_model.surfaces.corpus import TrainingRun, has_signal, load_background, load_run
from tracksense_model.surfaces.dataset import RunDataset
from tracksense_model.surfaces.networks.baseline import BaselineTrainingTask
from tracksense_model.surfaces.networks.fpn import FpnTrainingTask
from tracksense_model.surfaces.recipe import Recipe
from tracksense_model.surfaces.self_training import ANALYSIS_WORK, select_pseudo_labeled_runs
from tracksense_model.training.export import to_int8, to_onnx, write_model
from tracksense_model.training.fit import fit, select_device
from tracksense_model.training.progress import TrainingProgress

MIN_LABELED_RUNS = 2  # one for training and one for validation
VALIDATION_FRACTION, MAX_VALIDATION_RUNS = 0.18, 20
TEACHER_STEP_FRACTION = 0.4  # extra steps on the labeled runs, for the model that aligns the unlabeled ones
MIN_LABELED_FRACTION = 0.25  # of the training examples, for any number of pseudo-labeled runs
QUANTIZATION_BATCHES = 12
PREPARATION_WORK, EXPORT_WORK = 60.0, 80.0  # in training steps


class TrainingTask(Protocol):
    """Everything that differs between the default method and the baseline."""

    float_nodes: str  # the network's last module, which is not quantized
    dynamic_axes: dict[int, str]  # of the network's input
    uses_unlabeled_runs: bool

    @property
    def network(self) -> nn.Module: ...

    def set_training_runs(self, runs: Sequence[TrainingRun]) -> None:
        """Draw the following batches from `runs`."""

    def draw_inputs(self, rng: Generator) -> Float32Array:
        """Draw a small batch of network inputs, shape (batch, 1, frames, features)."""

    def compute_loss(self, rng: Generator) -> Tensor:
        """Draw a training batch and return its loss."""

    def calibrate(self, network: OnnxSession, data: CalibrationData) -> SurfaceModelCard:
        """Fit the card for the exported `network`."""


@dataclass(frozen=True)
class TrainingSummary:
    validation: list[Path]  # the labeled runs that were held out
    pseudo_labeled: list[Path]  # the unlabeled runs that were trained on


def estimate_work(dataset: RunDataset, recipe: Recipe) -> float:
    """Return the work of `train_model` in training steps, for a `TrainingProgress`."""
    steps = recipe.apply_method_defaults().steps
    work = PREPARATION_WORK + steps + EXPORT_WORK
    if dataset.unlabeled and recipe.method == "default":
        work += TEACHER_STEP_FRACTION * steps + EXPORT_WORK + ANALYSIS_WORK * len(dataset.unlabeled)
    return work


def train_model(
    dataset: RunDataset,
    recipe: Recipe,
    output_path: Path,
    track: str,
    progress: TrainingProgress,
    *,
    float_path: Path | None = None,
) -> TrainingSummary:
    """Write an int8 model to `output_path`, and the same in float32 to `float_path`.

    A second call with the same dataset and recipe resumes from the checkpoint.
    """
    recipe = recipe.apply_method_defaults()
    labeled, hashes = _load_labeled_runs(dataset)
    validation_count = int(np.clip(round(VALIDATION_FRACTION * len(labeled)), 1, MAX_VALIDATION_RUNS))
    validation, training = labeled[:validation_count], labeled[validation_count:]
    with progress.run_stage("Preparing the runs", PREPARATION_WORK):
        task = _create_task(recipe, dataset)
        task.network.to(select_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        task.set_training_runs(training)
    checkpoints: list[Path] = []

    def fit_network(runs: Sequence[TrainingRun], steps: int, title: str) -> None:
        inputs = [recipe.model_dump(), dataset.surfaces, dataset.background, steps]
        inputs += [[hashes[run.path], run.edges_s.round(3).tolist()] for run in runs]
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]
        checkpoints.append(output_path.with_name(f"{output_path.name}.{digest}.checkpoint"))
        task.set_training_runs(runs)
        fit(
            task.network,
            task.compute_loss,
            steps=steps,
            learning_rate=recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            seed=recipe.seed + len(checkpoints),
            checkpoint=checkpoints[-1],
            title=title,
            progress=progress,
        )

    def export_model(runs: Sequence[TrainingRun], int8_path: Path, float_path: Path | None = None) -> None:
        with progress.run_stage("Quantizing and calibrating", EXPORT_WORK):
            float_graph, int8_graph = export_graphs(task)
            card = task.calibrate(
                OnnxSession(int8_graph), CalibrationData(track, dataset.surfaces, runs, validation)
            )
        card = card.model_copy(update={"trained_on": sorted(set(hashes.values()))})
        write_model(int8_path, int8_graph, card)
        if float_path:
            write_model(float_path, float_graph, card)

    pseudo_labeled: list[TrainingRun] = []
    if dataset.unlabeled and task.uses_unlabeled_runs:
        fit_network(
            training, max(1, round(TEACHER_STEP_FRACTION * recipe.steps)), "Training on the labeled runs"
        )
        with tempfile.TemporaryDirectory() as temporary_directory:
            export_model(labeled, teacher_path := Path(temporary_directory) / "teacher.onnx")
            accepted = select_pseudo_labeled_runs(
                teacher_path, dataset.unlabeled, dataset.channel, set(hashes.values()), progress
            )
        pseudo_labeled = [run for run, _ in accepted]
        hashes |= {run.path: pcm_hash for run, pcm_hash in accepted}
    labeled_ratio = MIN_LABELED_FRACTION / (1 - MIN_LABELED_FRACTION)
    repeat_count = max(1, round(labeled_ratio * len(pseudo_labeled) / len(training)))
    fit_network(training * repeat_count + pseudo_labeled, recipe.steps, "Training")
    export_model(labeled + pseudo_labeled, output_path, float_path)
    for checkpoint in checkpoints:
        checkpoint.unlink()
    return TrainingSummary([run.path for run in validation], [run.path for run in pseudo_labeled])


def export_graphs(task: TrainingTask) -> tuple[bytes, bytes]:
    """Return the task's network as a float32 and an int8 ONNX graph."""
    rng = np.random.default_rng(0)
    batches = [{INPUT_NAME: task.draw_inputs(rng)} for _ in range(QUANTIZATION_BATCHES)]
    graph = to_onnx(task.network, batches[0], [OUTPUT_NAME], {INPUT_NAME: task.dynamic_axes})
    return graph, to_int8(graph, batches, keep_float=task.float_nodes)


def _create_task(recipe: Recipe, dataset: RunDataset) -> TrainingTask:
    torch.manual_seed(recipe.seed)
    classes = map_to_classes(dataset.surfaces)
    if recipe.method == "paper":
        return BaselineTrainingTask(recipe, classes)
    return FpnTrainingTask(recipe, classes, load_background(dataset.background, dataset.channel))


def _load_labeled_runs(dataset: RunDataset) -> tuple[list[TrainingRun], dict[Path, str]]:
    """Return the labeled runs and the `pcm_sha256` of each.

    The runs are sorted by that hash, so renaming files does not change the validation split, and adding
    files changes it little.
    """
    if len(dataset.labeled) < MIN_LABELED_RUNS:
        raise UserError(
            f"training needs at least {MIN_LABELED_RUNS} labeled runs, but found {len(dataset.labeled)}; "
            "label more runs (5 or more are recommended)"
        )
    runs = [load_run(run.audio, run.boundaries_s, dataset.channel) for run in dataset.labeled]
    hashes = {run.path: compute_pcm_sha256(run.path, TRACK_RATE_HZ, channel=dataset.channel) for run in runs}
    if errors := list(_check_runs(runs, hashes)):
        raise LabelError(errors)
    return sorted(runs, key=lambda run: hashes[run.path]), hashes


def _check_runs(runs: Sequence[TrainingRun], hashes: dict[Path, str]) -> Iterator[str]:
    paths_by_hash: dict[str, Path] = {}
    for run in runs:
        if not has_signal(run.samples):
            yield f"{run.path}: the recording is silent or shorter than 1 s; remove it and its label file"
        elif (original := paths_by_hash.setdefault(hashes[run.path], run.path)) != run.path:
            # One copy could be in the training set and the other in the validation set.
            yield f"{run.path}: the recording has the same audio as {original.name}; remove one of them"
