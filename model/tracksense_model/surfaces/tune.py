"""Searches for the recipe with the lowest validation error."""

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
from optuna import Trial

from tracksense.errors import UserError
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.evaluation.metrics import compute_metrics
from tracksense_model.surfaces.recipe import PAPER_ONLY_KEYS, Recipe, read_recipe
from tracksense_model.surfaces.self_training import ANALYSIS_WORK, analyze_files
from tracksense_model.surfaces.train import estimate_work, train_model
from tracksense_model.training.progress import TrainingProgress
from tracksense_model.training.search import search

LOG_UNIFORM_RANGES = {"learning_rate": (5e-5, 4e-3), "weight_decay": (1e-4, 0.2)}
CHOICES: dict[str, list[Any]] = {
    "imagenet": [True, False],
    "features": ["mel", "stft", "mfcc"],
    "n_fft": [1024, 2048, 4096, 8192],
    "chunk_frames": [31, 61, 91, 121],
    "depth": [18, 34, 50, 101, 152],
    "mixup": [True, False],
    "waveform_augmentation": [True, False],
}
PAPER_SEARCH_BATCH = 16  # the paper's 512 fits in memory only with its smallest settings


def tune_recipe(
    runs_directory: Path, recipe_name: str, trials: int, output_path: Path, channel: int
) -> tuple[str, float]:
    """Search every setting that the named recipe leaves unset, and write the best recipe to `output_path`.

    Returns its TOML text and its mean boundary error in seconds. A second call resumes the search.
    """
    if output_path.exists() and Path(recipe_name).exists() and output_path.samefile(recipe_name):
        raise UserError(f"{output_path}: --out would overwrite the --recipe file; use another name for --out")
    dataset, base = (
        replace(read_runs(runs_directory, channel=channel), unlabeled=[]),
        read_recipe(recipe_name),
    )
    fixed = {"batch": PAPER_SEARCH_BATCH} if base.method == "paper" else {}
    fixed |= base.model_dump(exclude_unset=True)
    excluded_keys = {*fixed, *(PAPER_ONLY_KEYS if base.method == "default" else ())}
    boundaries_s = {run.audio: run.boundaries_s for run in dataset.labeled}

    def evaluate_trial(trial: Trial) -> float:
        recipe = Recipe.model_validate(fixed | _sample_settings(trial, excluded_keys))
        work = estimate_work(dataset, recipe) + ANALYSIS_WORK * len(dataset.labeled)
        with tempfile.TemporaryDirectory() as temporary_directory, TrainingProgress(work) as progress:
            model_path = Path(temporary_directory) / "trial.onnx"
            summary = train_model(dataset, recipe, model_path, "trial", progress)
            runs = analyze_files(
                model_path, summary.validation, channel, progress, f"Evaluating trial {trial.number + 1}"
            )
            return compute_metrics((boundaries_s[run.path], run.result) for run in runs).mean_error_s

    inputs = [fixed, channel, [(path.name, times_s) for path, times_s in boundaries_s.items()]]
    study_name = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    study_file = output_path.with_suffix(".study")
    best = search(evaluate_trial, trials=trials, study_file=study_file, study_name=study_name)
    text = tomli_w.dumps(fixed | best.params)
    output_path.write_text(text, encoding="utf-8")
    return text, best.values[0]


def _sample_settings(trial: Trial, excluded_keys: set[str]) -> dict[str, Any]:
    for key, (low, high) in LOG_UNIFORM_RANGES.items():
        if key not in excluded_keys:
            trial.suggest_float(key, low, high, log=True)
    for key, choices in CHOICES.items():
        if key not in excluded_keys:
            trial.suggest_categorical(key, choices)
    return trial.params
