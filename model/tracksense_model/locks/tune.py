"""A hyperparameter search over features, networks and optimizer settings."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

import optuna

from tracksense.locks.classifier import Classifier
from tracksense.locks.features import FeatureKind
from tracksense_model.locks.dataset import LabeledCandidates
from tracksense_model.locks.evaluate import evaluate_cycles
from tracksense_model.locks.recipe import NetworkKind, Recipe
from tracksense_model.training.search import search

SINGLE_ERROR_WEIGHT = 0.1  # breaks ties: decoded errors are so rare that many trials have the same count


def tune_recipe(
    base: Recipe,
    train_recipe: Callable[[Recipe, Path], None],
    validation: Sequence[LabeledCandidates],
    *,
    trial_count: int,
    study_path: Path,
    study_name: str,
) -> Recipe:
    """Return the recipe with the lowest error on `validation`. The first trial is `base` itself.

    `train_recipe` trains with a recipe and writes the model to a path.
    """

    def compute_trial_error(trial: optuna.Trial) -> float:
        is_base_done = any(previous.value is not None for previous in trial.study.get_trials(deepcopy=False))
        recipe = _sample_recipe(trial, base) if is_base_done else base
        trial.set_user_attr("recipe", recipe.model_dump())
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_path = Path(temporary_directory) / "trial.onnx"
            train_recipe(recipe, model_path)
            evaluation = evaluate_cycles(Classifier(model_path), validation)
        return sum(
            (1 - counts.accuracy) * (SINGLE_ERROR_WEIGHT if method == "single" else 1)
            for (_, method), counts in evaluation.counts.items()
        )

    best = search(compute_trial_error, trials=trial_count, study_file=study_path, study_name=study_name)
    return Recipe.model_validate(best.user_attrs["recipe"])


def _sample_recipe(trial: optuna.Trial, base: Recipe) -> Recipe:
    network = trial.suggest_categorical("network", get_args(NetworkKind))
    if network in ("cnn2d", "joined"):
        kind = trial.suggest_categorical("spectral_kind", ("stft", "mfcc"))
    else:
        kind = trial.suggest_categorical("kind", get_args(FeatureKind))
    fft_s = trial.suggest_categorical("fft_s", (0.00025, 0.0004, 0.0005, 0.0008, 0.0016))
    changes = {
        "network": network,
        "features": {"kind": kind, "fft_s": fft_s, "hop_s": fft_s / 4},
        "width": trial.suggest_categorical("width", (8, 16, 24)),
        "dropout": trial.suggest_float("dropout", 0, 0.5),
        "learning_rate": trial.suggest_float("learning_rate", 5e-4, 1e-2, log=True),
        "weight_decay": trial.suggest_float("weight_decay", 1e-3, 0.3, log=True),
    }
    return Recipe.model_validate(base.model_dump() | changes)
