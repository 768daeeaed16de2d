"""The default method's network: one pass of ResNet-18 along the spectrogram.

A feature pyramid (FPN; Lin et al. 2017) merges its stages back to the frame rate.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from tracksense.analysis.model_file import OnnxSession
from tracksense.array_types import Float32Array, Int16Array
from tracksense.surfaces.model_card import ReceptiveField, SurfaceModelCard
from tracksense_model.surfaces.augmentation.sampler import ExcerptSampler
from tracksense_model.surfaces.calibration.common import CalibrationData
from tracksense_model.surfaces.calibration.default import calibrate_default
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.networks.backbone import load_backbone
from tracksense_model.surfaces.networks.resnet import ResNet
from tracksense_model.surfaces.recipe import Recipe
from tracksense_model.training.fit import enable_mixed_precision, select_device

# (time, frequency) strides of the stem, its pooling and the last three stages. They leave 4, 2, 1
# and 1 of the 64 rows: twice as many cost twice as much and found boundaries no better.
STRIDES = ((2, 4), (2, 4), (2, 2), (2, 2), (2, 2))
RECEPTIVE_FIELD = ReceptiveField(form="one_pass", stride_frames=32, left_frames=288, right_frames=256)
ROWS = 64
HEAD_WIDTH = 64
EXCERPT_FRAMES = 384
ONSET_LOSS_WEIGHT = 8.0
LOCALIZATION_LOSS_WEIGHT = 0.2
LOCALIZATION_RADIUS_FRAMES = 40
CLASSIFIER_EXCERPTS, CLASSIFIER_LOGIT, RIDGE = 96, 10.0, 1e-3


def _build_conv_block(in_channels: int, kernel: tuple[int, int]) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, HEAD_WIDTH, kernel, padding=(kernel[0] // 2, 0), bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(HEAD_WIDTH), nn.ReLU())


class FoldedStem(nn.Conv2d):
    """The 7x7 stem, with the Mel bands and the low-band bins as separate input planes.

    The rows of each stride are folded into channels, because in int8 few channels are slow.
    """

    FOLD = STRIDES[0][1]

    def __init__(self, taps: Tensor, planes: int) -> None:
        """`taps` has shape (64, 7, 7)."""
        super().__init__(planes * self.FOLD, len(taps), (7, 2), (STRIDES[0][0], 1), (3, 0), bias=False)
        self.weight = nn.Parameter(self._fold_rows(taps.repeat(1, 1, planes) / planes**0.5, 1).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self._fold_rows(x, self.FOLD))

    def _fold_rows(self, x: Tensor, padding: int) -> Tensor:
        """From shape (batch, ..., time, features) to (batch, channels, time, (padding + rows) / FOLD)."""
        batch, time, count = x.shape[0], x.shape[-2], self.in_channels // self.FOLD
        planes = functional.pad(x.reshape(batch, time, count, -1), (padding, 0))
        folds = planes.reshape(batch, time, count, -1, self.FOLD).transpose(2, 3)
        # Channels stay last, as in onnxruntime's int8 layout, which removes this permutation.
        return folds.reshape(batch, time, -1, self.in_channels).permute(0, 3, 1, 2)


class FpnNetwork(nn.Module):
    """From dB, shape (batch, 1, frames, features), to logits, shape (batch, classes + 2, frames, 1).

    The last two outputs are off-track and onset. `frames` is a multiple of the stride.
    """

    def __init__(self, feature_count: int, classes: int, *, imagenet: bool = False) -> None:
        super().__init__()
        self.trunk = ResNet(18, STRIDES)
        if imagenet:
            self.trunk.load_imagenet()
        self._fit_trunk_to_spectrograms(feature_count // ROWS)
        with torch.no_grad():
            feature_maps = self.eval()._compute_feature_maps(torch.zeros(1, 1, EXCERPT_FRAMES, feature_count))
        # Each lateral spans all rows: where a sound lies in frequency matters as much as its shape.
        self.laterals = nn.ModuleList(
            _build_conv_block(feature_map.shape[1], (1, feature_map.shape[3])) for feature_map in feature_maps
        )
        self.merges = nn.ModuleList(_build_conv_block(HEAD_WIDTH, (3, 1)) for _ in feature_maps)
        self.output = nn.Conv2d(HEAD_WIDTH, classes + 2, 1)
        self.output.bias = nn.Parameter(torch.tensor([0.0] * (classes + 1) + [-4.0]))  # onsets are rare
        # A splice differs from a real boundary. A separate output, used only in training, lets the
        # shared layers learn from splices without biasing the onset output.
        self.splice = nn.Conv2d(HEAD_WIDTH, 1, 1)
        self.splice.bias = nn.Parameter(torch.tensor([-4.0]))

    def _fit_trunk_to_spectrograms(self, planes: int) -> None:
        """Sum the stem's color channels, pool over every row, and drop the taps that meet only padding."""
        trunk = self.trunk
        trunk.conv1 = FoldedStem(trunk.conv1.weight.detach().sum(1), planes)
        trunk.maxpool = nn.MaxPool2d((3, STRIDES[1][1]), STRIDES[1], (1, 0))
        for name, conv in trunk.named_modules():
            if (
                isinstance(conv, nn.Conv2d)
                and conv.kernel_size == (3, 3)
                and name.startswith(("layer3", "layer4"))
            ):
                rows = 2 if name == "layer3.0.conv1" else 1
                conv.weight = nn.Parameter(conv.weight.detach()[..., 1 : 1 + rows].clone())
                conv.kernel_size, conv.padding = (3, rows), (1, 0)

    def _compute_feature_maps(self, decibels: Tensor) -> list[Tensor]:
        """Return the normalized input and each stage's output. Each has half the previous frame rate."""
        x = decibels * 0.1
        return [x, *self.trunk(x)]

    def merge_feature_maps(self, decibels: Tensor) -> Tensor:
        """Run the top-down pathway; return shape (batch, HEAD_WIDTH, frames, 1)."""
        feature_maps = self._compute_feature_maps(decibels)
        x: Tensor = self.merges[-1](self.laterals[-1](feature_maps[-1]))
        for level in reversed(range(len(feature_maps) - 1)):
            coarse = functional.interpolate(x, scale_factor=(2, 1))
            x = self.merges[level](self.laterals[level](feature_maps[level]) + coarse)
        return x

    def forward(self, decibels: Tensor) -> Tensor:
        logits: Tensor = self.output(self.merge_feature_maps(decibels))
        return logits


class FpnTrainingTask:
    """Trains on augmented excerpts, with a class loss and two onset losses."""

    float_nodes = "output"
    uses_unlabeled_runs = True

    def __init__(
        self,
        recipe: Recipe,
        classes: Sequence[int],
        background: Sequence[Int16Array],
    ) -> None:
        self.dynamic_axes = {0: "batch", 2: "frames"}
        self._recipe, self._classes, self._background = recipe, classes, background
        self.network = FpnNetwork(ROWS * (2 if recipe.bass else 1), max(classes) + 1)
        if recipe.imagenet:
            load_backbone(self.network)
        self._needs_classifier = recipe.imagenet

    def set_training_runs(self, runs: Sequence[TrainingRun]) -> None:
        self._sampler = ExcerptSampler(runs, self._classes, self._background, self._recipe.feature_spec)
        if self._needs_classifier:
            self._needs_classifier = False
            self._initialize_classifier()

    @torch.no_grad()
    def _initialize_classifier(self) -> None:
        """Fit the class outputs to the backbone by ridge regression, so early gradients do not harm it."""
        rng = np.random.default_rng(0)
        batches = [self._draw_batch(rng)[:2] for _ in range(-(-CLASSIFIER_EXCERPTS // self._recipe.batch))]
        decibels, target_mask = (
            torch.from_numpy(np.concatenate(x)).to(select_device()) for x in zip(*batches, strict=True)
        )
        merged = torch.cat(
            [self.network.eval().merge_feature_maps(x[:, None]) for x in torch.split(decibels, 16)]
        )
        inputs = functional.pad(merged[..., 0].transpose(1, 2).flatten(0, 1), (0, 1), value=1)
        targets = CLASSIFIER_LOGIT * target_mask.flatten(0, 1).float()
        covariance = inputs.T @ inputs + RIDGE * len(inputs) * torch.eye(HEAD_WIDTH + 1).to(inputs)
        weights = torch.linalg.solve(covariance, inputs.T @ targets).T
        output = self.network.output.state_dict()
        output["weight"][:-1, :, 0, 0], output["bias"][:-1] = weights[:, :-1], weights[:, -1]

    def _draw_batch(self, rng: Generator) -> list[Float32Array]:
        examples = [self._sampler.draw(rng, EXCERPT_FRAMES) for _ in range(self._recipe.batch)]
        return [np.stack(column) for column in zip(*examples, strict=True)]

    def draw_inputs(self, rng: Generator) -> Float32Array:
        return self._draw_batch(rng)[0][:, None]

    def compute_loss(self, rng: Generator) -> Tensor:
        decibels, *targets = (torch.from_numpy(x).to(select_device()) for x in self._draw_batch(rng))
        with enable_mixed_precision():
            merged = self.network.merge_feature_maps(decibels[:, None])
        merged = merged.float()
        return compute_excerpt_loss(self.network.output(merged), self.network.splice(merged), *targets)

    def calibrate(self, network: OnnxSession, data: CalibrationData) -> SurfaceModelCard:
        return calibrate_default(network, self._recipe.feature_spec, RECEPTIVE_FIELD, data)


def compute_excerpt_loss(
    logits: Tensor, splice_logits: Tensor, target_mask: Tensor, onset_target: Tensor, splice_mask: Tensor
) -> Tensor:
    """Sum the class and onset losses, for `FpnNetwork`'s logits and `TrainingExample`'s targets."""
    classes = logits[:, :-1, :, 0].transpose(1, 2)
    onset_logits = torch.where(splice_mask, splice_logits[:, 0, :, 0], logits[:, -1, :, 0])
    class_loss: Tensor = -classes.log_softmax(-1).masked_fill(~target_mask, -1e4).logsumexp(-1).mean()
    onset_loss = functional.binary_cross_entropy_with_logits(onset_logits, onset_target)
    localization_loss = _compute_localization_loss(onset_logits, onset_target)
    return class_loss + ONSET_LOSS_WEIGHT * onset_loss + LOCALIZATION_LOSS_WEIGHT * localization_loss


def _compute_localization_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy over the frames around each onset, which is the distribution that the decoder uses."""
    radius = LOCALIZATION_RADIUS_FRAMES
    peaks = (target > 0.8) & (target >= functional.max_pool1d(target, 3, 1, 1))

    def crop_around_peaks(values: Tensor, padding_value: float) -> Tensor:
        return functional.pad(values, (radius, radius), value=padding_value).unfold(1, 2 * radius + 1, 1)[
            peaks
        ]

    target_windows = crop_around_peaks(target, 0) * (torch.arange(-radius, radius + 1).to(target).abs() <= 5)
    total = functional.cross_entropy(
        crop_around_peaks(logits, -1e4), target_windows / target_windows.sum(1, keepdim=True), reduction="sum"
    )
    return total / peaks.sum().clamp(min=1)
