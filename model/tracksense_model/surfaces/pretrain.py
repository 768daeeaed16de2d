"""Pretrains the backbone on random simulated tracks: `python -m tracksense_model.surfaces.pretrain`.

The backbone starts from ResNet-18's ImageNet weights. Each track has its own classifier, and all share the
backbone and the onset output, so the backbone learns what distinguishes surfaces in any vehicle.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tracksense.array_types import Float32Array
from tracksense.audio.pcm import to_pcm16
from tracksense.surfaces.frontend.log_mel import LOW_BAND_SPEC, MEL_SPEC
from tracksense_model.surfaces.augmentation.sampler import ExcerptSampler
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.networks.backbone import BACKBONE_PATH, save_backbone
from tracksense_model.surfaces.networks.fpn import (
    EXCERPT_FRAMES,
    HEAD_WIDTH,
    FpnNetwork,
    compute_excerpt_loss,
)
from tracksense_model.surfaces.simulation import noise_sources
from tracksense_model.surfaces.simulation.roads import RoadSection, generate_track
from tracksense_model.surfaces.simulation.runs import apply_microphone
from tracksense_model.surfaces.simulation.signals import (
    RATE_HZ,
    count_samples,
    filter_samples,
    generate_equalizer,
)
from tracksense_model.surfaces.simulation.vehicle import generate_vehicle, simulate_drive
from tracksense_model.training.fit import enable_mixed_precision, fit, select_device

SURFACE_COUNT, RUNS_PER_TRACK = 11, 4
CLASS_COUNT = SURFACE_COUNT + 2  # with the road before and after
LAVALIER_FRACTION = 0.6  # of the tracks; the others are recorded without a low cut
MIXED_FLEET_FRACTION = 0.4  # of the tracks: each run is driven by another vehicle model
MACHINERY_FRACTION = 0.1  # of the tracks: spliced steady noises, for timbres that no simulated road has
FEATURE_COUNT = 2 * LOW_BAND_SPEC.bands
LEARNING_RATE, WEIGHT_DECAY = 2.5e-3, 0.05


def simulate_track_runs(rng: Generator) -> list[TrainingRun]:
    """Drive a random track `RUNS_PER_TRACK` times."""
    before, after = (RoadSection(name, "smooth", 45, rng.uniform(15, 32)) for name in ("before", "after"))
    track, vehicle = (before, *generate_track(rng, SURFACE_COUNT), after), generate_vehicle(rng)
    has_lavalier, is_mixed_fleet = rng.random(2) < (LAVALIER_FRACTION, MIXED_FLEET_FRACTION)
    runs = []
    for _ in range(RUNS_PER_TRACK):
        if is_mixed_fleet:
            vehicle = replace(vehicle, body_seed=int(rng.integers(2**32)), wheelbase_m=rng.uniform(2.4, 3.1))
        tempo = rng.lognormal(0, 0.08)
        samples, labels = simulate_drive(rng, tuple(replace(s, speed_factor=tempo) for s in track), vehicle)
        samples = apply_microphone(rng, samples) if has_lavalier else samples
        runs.append(_build_run(samples, [0, *(label.end_s for label in labels)]))
    return runs


def splice_noise_runs(rng: Generator) -> list[TrainingRun]:
    """Splice the same sequence of steady noises `RUNS_PER_TRACK` times, from other parts of each."""
    noises = [noise_sources.generate_machinery_noise(rng, count_samples(30)) for _ in range(CLASS_COUNT)]
    hall = noise_sources.generate_broadband_noise(rng, count_samples(30)) * rng.uniform(0, 2)
    expected_s = rng.uniform(3.5, 9, CLASS_COUNT)
    runs = []
    for _ in range(RUNS_PER_TRACK):
        lengths = (expected_s * rng.lognormal(0, 0.08, CLASS_COUNT) * RATE_HZ).astype(int)
        pieces = [
            filter_samples(
                np.roll(noise + hall, rng.integers(len(noise)))[:length], generate_equalizer(rng, 2)
            )
            for noise, length in zip(noises, lengths, strict=True)
        ]
        runs.append(_build_run(np.concatenate(pieces), [0, *(np.cumsum(lengths) / RATE_HZ)]))
    return runs


def _build_run(samples: Float32Array, edges_s: list[float]) -> TrainingRun:
    return TrainingRun(Path(), to_pcm16(samples * np.float32(0.8 / np.abs(samples).max())), np.array(edges_s))


class SimulatedExcerpts(IterableDataset[tuple[object, ...]]):
    """Endless examples, each followed by its track's index. Each worker simulates its own tracks."""

    def __init__(self, track_count: int) -> None:
        self._track_count = track_count

    def __iter__(self) -> Iterator[tuple[object, ...]]:
        worker = get_worker_info()
        tracks = (
            range(worker.id, self._track_count, worker.num_workers) if worker else range(self._track_count)
        )
        samplers = [self._build_sampler(np.random.default_rng(track)) for track in tracks]
        rng = np.random.default_rng([self._track_count, tracks.start])
        while True:
            index = int(rng.integers(len(tracks)))
            decibels, *targets = samplers[index].draw(rng, EXCERPT_FRAMES)
            # Zeros stand for a missing low band, so a model without one can drop those weights.
            yield np.pad(decibels, ((0, 0), (0, FEATURE_COUNT - decibels.shape[1]))), *targets, tracks[index]

    @staticmethod
    def _build_sampler(rng: Generator) -> ExcerptSampler:
        runs = splice_noise_runs(rng) if rng.random() < MACHINERY_FRACTION else simulate_track_runs(rng)
        return ExcerptSampler(runs, range(CLASS_COUNT), [], LOW_BAND_SPEC if rng.random() < 0.5 else MEL_SPEC)


class MultiTrackNetwork(nn.Module):
    """The backbone, with a classifier for each track. The off-track and onset outputs are shared."""

    def __init__(self, track_count: int) -> None:
        super().__init__()
        self.backbone = FpnNetwork(FEATURE_COUNT, 0, imagenet=True)
        self.weights = nn.Parameter(torch.zeros(track_count, CLASS_COUNT, HEAD_WIDTH + 1))

    def forward(self, decibels: Tensor, tracks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits as `FpnNetwork` does, and the splice logits."""
        with enable_mixed_precision():
            merged = self.backbone.merge_feature_maps(decibels[:, None])
        merged, weights = merged.float(), self.weights[tracks]
        classes = weights[..., :-1] @ merged[..., 0] + weights[..., -1:]
        return torch.cat([classes[..., None], self.backbone.output(merged)], 1), self.backbone.splice(merged)


def pretrain(out: Path = BACKBONE_PATH, tracks: int = 100, steps: int = 5000, batch: int = 8) -> None:
    """Write the backbone. The simulated tracks take 20 MB of memory each."""
    torch.manual_seed(0)
    network = MultiTrackNetwork(tracks).to(select_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    worker_count = min(tracks, max(1, (os.process_cpu_count() or 1) - 1))
    batches = iter(DataLoader(SimulatedExcerpts(tracks), batch, num_workers=worker_count))

    def compute_loss(_: Generator) -> Tensor:
        decibels, *targets, track_indices = (tensor.to(select_device()) for tensor in next(batches))
        return compute_excerpt_loss(*network(decibels, track_indices), *targets)

    checkpoint = out.with_suffix(".checkpoint")
    fit(
        network,
        compute_loss,
        steps=steps,
        learning_rate=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        checkpoint=checkpoint,
    )
    save_backbone(network.backbone, out)
    checkpoint.unlink()


if __name__ == "__main__":
    typer.run(pretrain)
