"""From labeled cycles to a locks model file."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tracksense.array_types import Float32Array, Float64Array, Int64Array
from tracksense.errors import UserError
from tracksense.locks.classifier import Classifier
from tracksense.locks.features import compute_camera_input, compute_sound_inputs
from tracksense.locks.model_card import (
    CLICK_NAMES,
    FAKE,
    FIRST_CLICK_CLASS,
    ClickCounts,
    ClickIntervalPrior,
    LockModelCard,
    list_class_names,
)
from tracksense.locks.peaks import get_working_rate_hz
from tracksense.parallel import map_parallel
from tracksense_model.locks.augmentation import augment_views, augment_windows
from tracksense_model.locks.dataset import (
    Cycle,
    CycleDataset,
    LabeledCandidates,
    measure_clicks,
    read_candidates,
    read_dataset,
)
from tracksense_model.locks.evaluate import Evaluation, evaluate_cycles
from tracksense_model.locks.networks import LockNetwork
from tracksense_model.locks.recipe import Recipe, format_recipe
from tracksense_model.locks.tune import tune_recipe
from tracksense_model.training.export import to_onnx, write_model
from tracksense_model.training.fit import fit, select_device

VALIDATION_STRIDE = 5
MIN_LOCKED_CYCLES = 10
MAX_INTERVAL_Z_SCORE = 3.5
MIN_LOG_STD = 0.05
STD_PER_MAD = 1.4826  # for a normal distribution
WEAK_CLICK_QUANTILE = 0.05  # not the minimum, which one label on an interference pulse would set
CLICK_POWER_MARGIN = 10 ** (-10 / 10)
NEGATIVE_FRACTION = 0.2
CALIBRATION_BATCH_SIZE = 256


def train_on_directory(
    directory: Path,
    recipe: Recipe,
    output_path: Path,
    *,
    trial_count: int,
    camera: bool,
    channel: int,
    report: Callable[[str], None],
) -> Evaluation:
    """Train a model on the labeled cycles of `directory`, and return its scores on the held-out ones.

    Parameters
    ----------
    output_path
        The model file. The checkpoint, the study and the best recipe are written beside it.
    trial_count
        If not zero, first search this many recipes, starting from `recipe`, and train the best.
    camera
        Whether to train a camera branch, if the directory has videos.
    channel
        The microphone's channel in every recording, from 1.
    report
        Receives progress messages.
    """
    dataset = read_dataset(directory, camera=camera, channel=channel)
    for connector, interval in fit_interval_priors(dataset.click_counts, dataset.cycles).items():
        if interval:
            condition = f"its clicks are {interval.min_s:.3f} to {interval.max_s:.3f} s apart"
        else:
            condition = "its primary click is detected, because no label names a secondary click"
        report(f"{connector}: locked when {condition}")
    clicks = map_parallel(partial(measure_clicks, settings=recipe.peaks), dataset.cycles, "Measuring clicks")
    min_click_power = estimate_min_click_power(chain.from_iterable(clicks))
    read_cycle = partial(
        read_candidates, settings=recipe.peaks, min_click_power=min_click_power, frame_size=dataset.frame_size
    )
    cycles = list(map_parallel(read_cycle, dataset.cycles, "Finding peaks"))
    if missed := [
        f"{labeled.cycle.audio_path.name} at {click.start_s:.3f} s"
        for labeled in cycles
        for click in labeled.missed_clicks
    ]:
        report(f"Labeled clicks with no peak: {len(missed)}, such as {', '.join(missed[:3])}")
    training, validation = split_cycles(cycles)
    train_recipe = partial(train_model, dataset, training, validation, min_click_power=min_click_power)

    if trial_count:
        recipe = tune_recipe(
            recipe,
            train_recipe,
            validation,
            trial_count=trial_count,
            study_path=output_path.with_suffix(".study"),
            study_name=_hash_inputs(recipe, cycles),
        )
        recipe_path = output_path.with_suffix(".best.toml")
        recipe_path.write_text(format_recipe(recipe))
        report(f"Wrote the best recipe to {recipe_path}")
    checkpoint_path = output_path.with_suffix(f".{_hash_inputs(recipe, cycles)}.checkpoint")
    train_recipe(recipe, output_path, checkpoint_path=checkpoint_path)
    checkpoint_path.unlink()
    return evaluate_cycles(Classifier(output_path), validation)


def _hash_inputs(recipe: Recipe, cycles: Sequence[LabeledCandidates]) -> str:
    """Return a key that changes with anything that a checkpoint or a study depends on."""
    inputs = (recipe, [(labeled.pcm_sha256, labeled.cycle.events, labeled.cycle.crops) for labeled in cycles])
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def split_cycles(
    cycles: Sequence[LabeledCandidates],
) -> tuple[list[LabeledCandidates], list[LabeledCandidates]]:
    """Return the training and validation sets, split by cycle because a part's clicks are correlated."""
    training = [cycle for index, cycle in enumerate(cycles) if index % VALIDATION_STRIDE]
    return training, list(cycles[::VALIDATION_STRIDE])


def estimate_min_click_power(clicks: Iterable[tuple[int, float]]) -> float:
    """Return a power safely below the weakest click class, from the pairs that `measure_clicks` returns."""
    powers_by_class = defaultdict(list)
    for class_index, power in clicks:
        powers_by_class[class_index].append(power)
    low_powers = (float(np.quantile(powers, WEAK_CLICK_QUANTILE)) for powers in powers_by_class.values())
    return CLICK_POWER_MARGIN * min(low_powers, default=0)


def fit_interval_priors(
    click_counts: ClickCounts, cycles: Sequence[Cycle]
) -> dict[str, ClickIntervalPrior | None]:
    """Return `LockModelCard.intervals`. Raise `UserError` if a connector is locked in too few cycles."""
    priors = {}
    for connector, click_count in click_counts.items():
        locks_s = [times_s for cycle in cycles if (times_s := cycle.lock_times_s.get(connector))]
        # Two clicks that are labeled at the same time have no log interval.
        locks_s = [times_s for times_s in locks_s if len(set(times_s)) == click_count]
        if len(locks_s) < MIN_LOCKED_CYCLES:
            hint = "; if it has no secondary lock, remove its secondary labels" if click_count == 2 else ""
            raise UserError(
                f"{connector!r} is locked in {len(locks_s)} labeled cycles; label its "
                f"{' and '.join(CLICK_NAMES[:click_count])} click in at least {MIN_LOCKED_CYCLES}, "
                f"or correct the name if it is mistyped{hint}"
            )
        priors[connector] = _fit_log_normal(np.diff(locks_s).ravel()) if click_count == 2 else None
    return priors


def _fit_log_normal(gaps_s: Float64Array) -> ClickIntervalPrior:
    """Fit by median and MAD, so that a few slow insertions or wrong labels do not widen the limits."""
    median_s = float(np.median(gaps_s))
    deviations = np.abs(np.log(gaps_s / median_s))
    log_std = max(STD_PER_MAD * float(np.median(deviations)), MIN_LOG_STD)
    max_ratio = float(np.exp(MAX_INTERVAL_Z_SCORE * log_std))
    return ClickIntervalPrior(
        median_s=median_s, log_std=log_std, min_s=median_s / max_ratio, max_s=median_s * max_ratio
    )


def train_model(
    dataset: CycleDataset,
    training: Sequence[LabeledCandidates],
    validation: Sequence[LabeledCandidates],
    recipe: Recipe,
    output_path: Path,
    *,
    min_click_power: float,
    checkpoint_path: Path | None = None,
) -> None:
    """Fit on `training`, calibrate on `validation` and write the model, with a camera branch given views.

    `min_click_power` is the value with which the candidates were read.
    """
    all_labeled = [*training, *validation]
    cycles = [labeled.cycle for labeled in all_labeled]
    intervals = fit_interval_priors(dataset.click_counts, cycles)
    examples, held_out = _Examples.from_cycles(training, recipe), _Examples.from_cycles(validation, recipe)
    class_names = list_class_names(dataset.click_counts)
    for index in range(FIRST_CLICK_CLASS, len(class_names)):
        if index not in examples.classes or not len(held_out.classes):
            raise UserError(
                f"too few peaks are at the labels {class_names[index]!r}; move the labels to the times that "
                f"`locks peaks` prints, or lower peaks.snr_db (now {recipe.peaks.snr_db:g}) in a recipe"
            )

    sampler = _BatchSampler(recipe, get_working_rate_hz(dataset.rate_hz))
    example_inputs = sampler.get_inputs(examples, np.arange(1))
    torch.manual_seed(recipe.seed)
    tensors = {name: torch.from_numpy(array) for name, array in example_inputs.items()}
    network = LockNetwork(
        recipe.network, tensors, len(class_names), width=recipe.width, dropout=recipe.dropout
    )
    network.to(select_device())

    def compute_batch_loss(rng: np.random.Generator) -> Tensor:
        inputs, classes = sampler.draw_batch(examples, rng)
        target = torch.from_numpy(classes).to(select_device())
        return torch.stack([cross_entropy(logits, target) for logits in _run_network(network, inputs)]).sum()

    fit(
        network,
        compute_batch_loss,
        steps=recipe.steps,
        learning_rate=recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        seed=recipe.seed,
        checkpoint=checkpoint_path,
    )
    _calibrate_temperatures(network, sampler, held_out)
    clutter_counts = [np.sum(labeled.classes < FIRST_CLICK_CLASS) for labeled in all_labeled]
    card = LockModelCard(
        trained_on=[labeled.pcm_sha256 for labeled in all_labeled],
        rate_hz=dataset.rate_hz,
        peaks=recipe.peaks,
        min_click_power=min_click_power,
        features=recipe.features,
        camera_step_pixels=None if examples.views is None else recipe.camera_step_pixels,
        frame_size=None if examples.views is None else dataset.frame_size,
        intervals=intervals,
        cycle_s=float(np.mean([cycle.duration_s for cycle in cycles])),
        clutter_count_p90=max(float(np.quantile(clutter_counts, 0.9)), 1),
        locked_probability=recipe.locked_probability,
    )
    output_names = ["by_sound"] if examples.views is None else ["by_sound", "by_both"]
    write_model(output_path, to_onnx(network, example_inputs, output_names, {}), card)


@dataclass(frozen=True)
class _Examples:
    windows: Float32Array  # shape (n_examples, n_samples)
    views: Float32Array | None  # shape (n_examples, 3, height, width)
    classes: Int64Array  # shape (n_examples,)

    @classmethod
    def from_cycles(cls, cycles: Sequence[LabeledCandidates], recipe: Recipe) -> _Examples:
        views = [
            compute_camera_input(view[None], recipe.camera_step_pixels)
            for labeled in cycles
            for view in labeled.views or ()
        ]
        return cls(
            np.array([peak.window for labeled in cycles for peak in labeled.peaks]),
            np.concatenate(views) if views else None,
            np.concatenate([labeled.classes for labeled in cycles]),
        )


@dataclass(frozen=True)
class _BatchSampler:
    recipe: Recipe
    rate_hz: int

    def get_inputs(self, examples: _Examples, indices: Int64Array) -> dict[str, Float32Array]:
        """Return the network's inputs for the examples at `indices`, without augmentation."""
        views = None if examples.views is None else examples.views[indices]
        return self._compute_inputs(examples.windows[indices], views)

    def draw_batch(
        self, examples: _Examples, rng: np.random.Generator
    ) -> tuple[dict[str, Float32Array], Int64Array]:
        """Return the inputs and the classes of a random batch."""
        indices = rng.integers(len(examples.classes), size=self.recipe.batch)
        classes = examples.classes[indices]
        if not self.recipe.augment:
            return self.get_inputs(examples, indices), classes
        is_negative = (rng.random(len(indices)) < NEGATIVE_FRACTION) & (classes >= FAKE)
        windows = augment_windows(examples.windows[indices], is_negative, self.rate_hz, rng)
        classes = np.where(is_negative, FAKE, classes)
        # Clutter is independent of the image, so it gets a random view: a hand alone must not imply a click.
        view_indices = np.where(classes < FIRST_CLICK_CLASS, rng.permutation(indices), indices)
        views = None if examples.views is None else augment_views(examples.views[view_indices], rng)
        return self._compute_inputs(windows, views), classes

    def _compute_inputs(self, windows: Float32Array, views: Float32Array | None) -> dict[str, Float32Array]:
        inputs = compute_sound_inputs(windows, self.rate_hz, self.recipe.features)
        return inputs if views is None else {**inputs, "view": views}


def _run_network(network: LockNetwork, inputs: dict[str, Float32Array]) -> list[Tensor]:
    tensors = {name: torch.from_numpy(array).to(select_device()) for name, array in inputs.items()}
    outputs: list[Tensor] = network(**tensors)
    return outputs


@torch.no_grad()
def _calibrate_temperatures(network: LockNetwork, sampler: _BatchSampler, examples: _Examples) -> None:
    """Fit each output's temperature (Guo et al., ICML 2017). It is at least 1, so confidence never rises."""
    count = len(examples.classes)
    batch_outputs = [
        _run_network(network, sampler.get_inputs(examples, indices))
        for indices in np.array_split(np.arange(count), count // CALIBRATION_BATCH_SIZE + 1)
    ]
    target = torch.from_numpy(examples.classes)
    for index, batches in enumerate(zip(*batch_outputs, strict=True)):
        logits = torch.cat(batches).cpu()
        losses = {t: float(cross_entropy(logits / t, target)) for t in np.geomspace(1, 10, 50).tolist()}
        network.temperatures[index] = min(losses, key=losses.__getitem__)
