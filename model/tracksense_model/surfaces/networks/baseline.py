"""The published method (López-Chilet et al., arXiv 2402.18204): classifies a chunk per frame."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, pad

from tracksense.analysis.model_file import OnnxSession
from tracksense.array_types import Float32Array
from tracksense.audio.pcm import FULL_SCALE
from tracksense.errors import UserError
from tracksense.surfaces.baseline import normalize_features
from tracksense.surfaces.frontend.log_mel import compute_band_centers_hz, compute_band_power, to_db
from tracksense.surfaces.model_card import ReceptiveField, SurfaceModelCard
from tracksense_model.surfaces.augmentation.frame_reader import FrameReader
from tracksense_model.surfaces.calibration.baseline import calibrate_baseline
from tracksense_model.surfaces.calibration.common import CalibrationData
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.networks.resnet import ResNet
from tracksense_model.surfaces.recipe import Recipe
from tracksense_model.training.fit import enable_mixed_precision, select_device

MIXUP_ALPHA = 0.4
# By ResNet depth: the training memory for each (frame, band) cell of a batch.
TRAINING_BYTES_PER_CELL = {18: 500, 34: 700, 50: 1900, 101: 2800, 152: 3900}


class ChunkNetwork(nn.Module):
    """From features, shape (batch, 1, frames, bands), to logits, shape (batch, classes)."""

    def __init__(self, depth: int, classes: int, *, imagenet: bool) -> None:
        super().__init__()
        self.trunk = ResNet(depth)
        if imagenet:
            self.trunk.load_imagenet()
        width = self.trunk.widths[-1]
        self.head = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Linear(width, 2048),
            nn.BatchNorm1d(2048),
            nn.ReLU(),
            nn.Dropout(0.4),
            nn.Linear(2048, classes),
        )

    def forward(self, features: Tensor) -> Tensor:
        image = pad((features + 20) / 20, (0, 0, 0, 0, 0, 2))  # zeros for the other two color channels
        logits: Tensor = self.head(self.trunk(image)[-1].mean((2, 3)))
        return logits


class BaselineTrainingTask:
    """The paper's training: random chunks, optional waveform augmentation and mixup, and cross-entropy."""

    float_nodes = "head"
    uses_unlabeled_runs = False

    def __init__(self, recipe: Recipe, classes: Sequence[int]) -> None:
        self.dynamic_axes = {0: "batch"}
        self._recipe, self._spec, self._classes = recipe, recipe.feature_spec, np.array(classes)
        self._require_memory()
        left, right = recipe.chunk_frames // 2, (recipe.chunk_frames - 1) // 2
        self.receptive_field = ReceptiveField(
            form="chunks", stride_frames=1, left_frames=left, right_frames=right
        )
        self.network = ChunkNetwork(recipe.depth, max(classes) + 1, imagenet=recipe.imagenet)

    def _require_memory(self) -> None:
        recipe = self._recipe
        chunk_bytes = (
            recipe.chunk_frames
            * len(compute_band_centers_hz(self._spec))
            * TRAINING_BYTES_PER_CELL[recipe.depth]
        )
        max_batch = int(0.7 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / chunk_bytes)
        if recipe.batch > max_batch:
            raise UserError(
                f"batch = {recipe.batch} needs about {recipe.batch * chunk_bytes / 1e9:.0f} GB, too much "
                f"for this computer's memory; set batch = {max_batch} or less in the recipe"
            )

    def set_training_runs(self, runs: Sequence[TrainingRun]) -> None:
        self._runs = runs
        self._peaks = [max(1, int(run.pcm.max()), -int(run.pcm.min())) / FULL_SCALE for run in runs]

    def draw_inputs(self, rng: Generator) -> Float32Array:
        return np.stack([self._draw_chunk(rng)[0] for _ in range(8)])[:, None]

    def compute_loss(self, rng: Generator) -> Tensor:
        chunks, classes = zip(*(self._draw_chunk(rng) for _ in range(self._recipe.batch)), strict=True)
        features = torch.from_numpy(np.stack(chunks))[:, None].to(select_device())
        targets = one_hot(torch.tensor(classes), int(self._classes.max()) + 1).to(features)
        if self._recipe.mixup:
            mix_weight = rng.beta(MIXUP_ALPHA, MIXUP_ALPHA)
            features, targets = (
                features.lerp(features.roll(1, 0), mix_weight),
                targets.lerp(targets.roll(1, 0), mix_weight),
            )
        with enable_mixed_precision():
            return cross_entropy(self.network(features).float(), targets)

    def calibrate(self, network: OnnxSession, data: CalibrationData) -> SurfaceModelCard:
        return calibrate_baseline(network, self._spec, self.receptive_field, data)

    def _draw_chunk(self, rng: Generator) -> tuple[Float32Array, int]:
        index = int(rng.integers(len(self._runs)))
        run, peak, spec = self._runs[index], self._peaks[index], self._spec
        center_s = rng.uniform(0, run.edges_s[-1])
        offsets = np.arange(-self.receptive_field.left_frames, self.receptive_field.right_frames + 1)
        windows = FrameReader(run.pcm, spec).read_frames(center_s + offsets * spec.hop_s)
        add_clipping, add_noise, add_air_absorption = self._recipe.waveform_augmentation & (
            rng.random(3) < 0.5
        )
        if add_noise:
            windows += rng.uniform(0.001, 0.015) * peak * rng.standard_normal(windows.shape, np.float32)
        if add_clipping:
            ceiling = rng.uniform(0.3, 1) * np.abs(windows).max()
            windows = windows.clip(-ceiling, ceiling)
        decibels = to_db(compute_band_power(windows, spec))
        if add_air_absorption:  # about 0.1 dB/m at 8 kHz, proportional to the squared frequency
            decibels -= rng.uniform(10, 100) * 0.1 * np.square(compute_band_centers_hz(spec) / 8000)
        surface = np.searchsorted(run.boundaries_s, center_s)
        return normalize_features(decibels, peak, spec), int(self._classes[surface])
