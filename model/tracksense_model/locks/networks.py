"""The four audio networks and the camera branch of Bricher and Müller (2020)."""

import torch
from torch import Tensor, nn

from tracksense_model.locks.recipe import NetworkKind

EMBEDDING_SIZE = 64


def _build_encoder(body: nn.Module, example: Tensor, dropout: float) -> nn.Sequential:
    """Append a dense layer of `EMBEDDING_SIZE` units to `body`, whose input is shaped like `example`."""
    size = body.eval()(example)[0].numel()
    return nn.Sequential(body, nn.Flatten(), nn.Dropout(dropout), nn.Linear(size, EMBEDDING_SIZE), nn.ReLU())


def _build_feed_forward(example: Tensor, width: int) -> nn.Module:
    size = example[0].numel()
    return nn.Sequential(nn.Flatten(), nn.Linear(size, 8 * width), nn.BatchNorm1d(8 * width), nn.ReLU())


def _build_cnn1d(example: Tensor, width: int) -> nn.Module:
    """Convolve along time, with the features' rows as channels."""
    channels, frames = example.shape[1:]
    kernel, stride = (33, 4) if channels == 1 else (3, 1)  # raw samples need kernels of a few periods
    layers: list[nn.Module] = []
    for _ in range(3):
        convolution = nn.Conv1d(channels, 4 * width, kernel, stride, kernel // 2, bias=False)
        frames = -(-frames // stride)
        pool = 3 if frames > 24 else 2
        layers += [convolution, nn.BatchNorm1d(4 * width), nn.ReLU(), nn.MaxPool1d(pool, ceil_mode=True)]
        channels, frames, kernel, stride = 4 * width, -(-frames // pool), 3, 1
    return nn.Sequential(*layers)


def _build_cnn2d(channels: int, width: int, first_stride: int = 1) -> nn.Module:
    layers: list[nn.Module] = []
    for out_channels, stride in ((width, first_stride), (2 * width, 1), (2 * width, 1)):
        convolution = nn.Conv2d(channels, out_channels, 2 * stride + 1, stride, stride, bias=False)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(out_channels), nn.ReLU()]
        channels = out_channels
    return nn.Sequential(*layers)


class LockNetwork(nn.Module):
    """Outputs class logits from sound alone and, if `example` has a `view`, from sound with the camera.

    One model has both heads, so that a cycle still gets a verdict if the camera fails during it.
    `example` maps each input's name to a batch of that input, and sets the layer sizes.
    """

    def __init__(
        self, kind: NetworkKind, example: dict[str, Tensor], class_count: int, *, width: int, dropout: float
    ) -> None:
        super().__init__()
        raw, features, view = example["raw"], example["features"], example.get("view")
        self.standardize = nn.BatchNorm1d(features.shape[1], affine=False)
        if kind == "feed_forward":
            body = _build_feed_forward(features, width)
        elif kind == "cnn2d":
            body = nn.Sequential(nn.Unflatten(1, (1, features.shape[1])), _build_cnn2d(1, width))
        else:
            body = _build_cnn1d(features, width)
        self.feature_encoder = _build_encoder(body, features, dropout)
        self.raw_encoder = (
            _build_encoder(_build_feed_forward(raw, width), raw, dropout) if kind == "joined" else None
        )
        sound_size = EMBEDDING_SIZE if self.raw_encoder is None else 2 * EMBEDDING_SIZE
        self.sound_head = nn.Linear(sound_size, class_count)
        if view is not None:
            self.view_encoder = _build_encoder(
                _build_cnn2d(3, 8, first_stride=2 if view.shape[2] > 50 else 1), view, dropout
            )
            self.fused_head = nn.Linear(sound_size + EMBEDDING_SIZE, class_count)
        # One for each head, fitted on validation cycles: the decoder needs calibrated odds.
        self.temperatures = nn.Buffer(torch.ones(2))

    def forward(self, raw: Tensor, features: Tensor, view: Tensor | None = None) -> list[Tensor]:
        embedding = self.feature_encoder(self.standardize(features))
        if self.raw_encoder is not None:
            embedding = torch.cat([embedding, self.raw_encoder(raw)], dim=1)
        logits = [self.sound_head(embedding)]
        if view is not None:
            logits.append(self.fused_head(torch.cat([embedding, self.view_encoder(view)], dim=1)))
        return [output / self.temperatures[index] for index, output in enumerate(logits)]
