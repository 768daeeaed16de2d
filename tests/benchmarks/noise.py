"""Compares squeak and rattle detection with an autoencoder like the baseline of DCASE 2020, task 2.

usage: noise.py MODEL TRAINING_RUNS NORMAL_RUNS OTHER_RUNS...

MODEL must be calibrated on TRAINING_RUNS. A run is defective if its NAME.truth.json lists `rattles`, as
`tracksense simulate --rattles` writes it. Each AUC is against NORMAL_RUNS; `unknown` counts as a score of 0.
The autoencoder uses the model's segments, and its limit flags 5% of NORMAL_RUNS, which favors it.
"""

import argparse
import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import nn

from tracksense.analysis.file_analysis import analyze_file
from tracksense.audio.discovery import require_recordings
from tracksense.audio.files import read_samples
from tracksense.audio.framing import Framer
from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.frontend.log_mel import FeatureSpec, compute_band_power, to_db
from tracksense.surfaces.model import SurfaceModel

SPEC = FeatureSpec(n_fft=1024, hop_samples=512, bands=128, corner_hz=700)
CONTEXT_FRAMES = 5
LAYER_WIDTHS = (CONTEXT_FRAMES * SPEC.bands, 128, 128, 128, 128, 8, 128, 128, 128, 128)


def read_log_mel(path):
    windows = Framer(SPEC.n_fft, SPEC.hop_samples).push(read_samples(path, TRACK_RATE_HZ))
    return torch.from_numpy(to_db(compute_band_power(windows, SPEC)))


def train_autoencoder(paths, step_count):
    """Return a function from a recording to the reconstruction error of each frame."""
    torch.manual_seed(0)
    frames = torch.cat([read_log_mel(path) for path in paths])
    mean, std = frames.mean(0), frames.std()
    layers = [
        nn.Sequential(nn.Linear(*widths), nn.BatchNorm1d(widths[1]), nn.ReLU())
        for widths in pairwise(LAYER_WIDTHS)
    ]
    network = nn.Sequential(*layers, nn.Linear(LAYER_WIDTHS[-1], LAYER_WIDTHS[0]))

    def compute_errors(levels_db, starts):
        vectors = ((levels_db[starts[:, None] + torch.arange(CONTEXT_FRAMES)] - mean) / std).flatten(1)
        return (network(vectors) - vectors).square().mean(1)

    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_errors(frames, torch.randint(len(frames) - CONTEXT_FRAMES, (256,))).mean().backward()
        optimizer.step()
    network.eval().requires_grad_(False)

    def compute_run_errors(path):
        levels_db = read_log_mel(path)
        return compute_errors(levels_db, torch.arange(len(levels_db) - CONTEXT_FRAMES)).numpy()

    return compute_run_errors


def measure_runs(model, compute_run_errors, directory):
    """Return the noise verdicts, and the scores, errors and truth, each of shape (runs, surfaces)."""
    paths = require_recordings(directory)
    scores, errors, truth = np.zeros((3, len(paths), len(model.card.surfaces) - 2))
    verdicts = Counter()
    for row, path in enumerate(paths):
        result, frame_errors = analyze_file(model, path).result, compute_run_errors(path)
        truth_path = path.with_suffix(".truth.json")
        rattles = json.loads(truth_path.read_text()).get("rattles", []) if truth_path.exists() else []
        verdicts[result.noise.verdict] += 1
        for segment in (segment for segment in result.segments if segment.on_track):
            cell, middle_s = (row, segment.index - 1), (segment.start_s + segment.end_s) / 2
            scores[cell] = segment.noise_score or 0
            errors[cell] = frame_errors[
                int(segment.start_s / SPEC.hop_s) : int(segment.end_s / SPEC.hop_s) + 1
            ].mean()
            truth[cell] = any(rattle["start_s"] < middle_s < rattle["end_s"] for rattle in rattles)
    return verdicts, scores, errors, truth.astype(bool)


def compute_auc(positives, negatives):
    return mannwhitneyu(positives, negatives).statistic / (len(positives) * len(negatives))


def describe_scores(scores, normal_scores, limit, truth):
    is_flagged = scores.max(axis=1) > limit
    text = f"{is_flagged.sum()} flagged"
    if truth.any():
        located_count = (is_flagged & truth[np.arange(len(truth)), scores.argmax(axis=1)]).sum()
        text += (
            f", {located_count} on the right surface, "
            f"run AUC {compute_auc(scores.max(axis=1), normal_scores.max(axis=1)):.3f}, "
            f"segment AUC {compute_auc(scores[truth], normal_scores.ravel()):.3f}"
        )
    return text


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("training_runs", type=Path)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=3000, help="of the autoencoder's training")
    args = parser.parse_args()
    model = SurfaceModel(args.model)
    compute_run_errors = train_autoencoder(require_recordings(args.training_runs), args.steps)
    measurements = [measure_runs(model, compute_run_errors, directory) for directory in args.directories]
    _, normal_scores, normal_errors, _ = measurements[0]
    typical_errors = np.median(normal_errors, axis=0)  # some surfaces are harder to reconstruct
    error_limit = np.quantile((normal_errors / typical_errors).max(axis=1), 0.95)
    for directory, (verdicts, scores, errors, truth) in zip(args.directories, measurements, strict=True):
        print(f"{directory}: {len(scores)} runs, {dict(verdicts)}")
        print("  tracksense: ", describe_scores(scores, normal_scores, 1, truth))
        print(
            "  autoencoder:",
            describe_scores(errors / typical_errors, normal_errors / typical_errors, error_limit, truth),
        )


if __name__ == "__main__":
    main()
