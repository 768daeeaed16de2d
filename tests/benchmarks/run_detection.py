"""Measures automatic run detection: missed runs, false runs, and the boundary error of detected runs.

usage: run_detection.py MODEL [--runs 200] [--stops 50] [--hours 10]
                        [--sounds DIRECTORY] [--laps RUNS] [--seed 1000]

Recordings under --sounds are inserted between the blocks of simulated background. With --laps, the shift
consists of a directory's labeled runs, with simulated pauses between them.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from tracksense.analysis.protocols import RunEndDetected, RunSamples, RunStartDetected, UnexplainedAudio
from tracksense.audio.discovery import AUDIO_SUFFIXES
from tracksense.audio.files import read_samples
from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.model import SurfaceModel
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.evaluation.metrics import compute_metrics
from tracksense_model.surfaces.simulation import shifts
from tracksense_model.surfaces.simulation.noise_sources import BACKGROUNDS
from tracksense_model.surfaces.simulation.runs import apply_microphone, plan_lap
from tracksense_model.surfaces.simulation.vehicle import simulate_drive


def detect_runs(model, blocks, unexplained=None):
    """Yield the start and end in seconds, and the result, of each run. Append unexplained audio to a list."""
    detector = model.create_run_detector()

    def iterate_events():
        for block in blocks:
            yield from detector.push(block)
        yield from detector.finish()

    for event in iterate_events():
        match event:
            case RunStartDetected(start_index):
                job, end_index = model.create_job(), start_index
            case RunSamples(samples):
                job.push(samples)
                end_index += len(samples)
            case UnexplainedAudio() if unexplained is not None:
                unexplained.append(event.end_sample / TRACK_RATE_HZ)
            case RunEndDetected():
                yield start_index / TRACK_RATE_HZ, end_index / TRACK_RATE_HZ, job.finish()


def generate_simulated_laps(track, seed, run_count):
    """Yield blocks of audio, each with the edges of its laps in seconds from the block's start."""
    elapsed_s = 0
    for block_with_labels in shifts.simulate_shift(track, seed, run_count):
        yield (
            block_with_labels.samples,
            [
                np.array([*(label.start_s for label in lap), lap[-1].end_s]) - elapsed_s
                for lap in block_with_labels.runs
            ],
        )
        elapsed_s += len(block_with_labels.samples) / TRACK_RATE_HZ


def generate_recorded_laps(directory, seed):
    rng = np.random.default_rng(seed)
    for run in read_runs(directory).labeled:
        samples = read_samples(run.audio, TRACK_RATE_HZ)
        yield samples, [np.array([0, *run.boundaries_s, len(samples) / TRACK_RATE_HZ])]
        for kind in rng.choice(list(BACKGROUNDS), rng.integers(3)):
            yield BACKGROUNDS[kind](rng, 15 * TRACK_RATE_HZ) * 0.3 * samples.std(), []


def compare_with_labels(model, laps):
    true_boundaries_s, manual_results = [], []

    def iterate_blocks():
        elapsed_s = 0
        for samples, edges in laps:
            for edges_s in edges:
                job = model.create_job()
                job.push(samples[int(edges_s[0] * TRACK_RATE_HZ) : int(edges_s[-1] * TRACK_RATE_HZ)])
                manual_results.append((edges_s[1:-1] - edges_s[0], job.finish()))
                true_boundaries_s.append(edges_s[1:-1] + elapsed_s)
            yield samples
            elapsed_s += len(samples) / TRACK_RATE_HZ

    unexplained_s = []
    runs = list(detect_runs(model, iterate_blocks(), unexplained_s))
    pairs = [
        ((true_s - start_s, result), manual, end_s - true_s[-1])
        for true_s, manual in zip(true_boundaries_s, manual_results, strict=True)
        for start_s, end_s, result in runs
        if start_s < true_s[0] and true_s[-1] < end_s
    ]
    other_count = len(runs) - len(pairs)
    print(f"Detected completely: {len(pairs)} of {len(true_boundaries_s)} laps. Other runs: {other_count}")
    following_laps = np.searchsorted([true_s[0] for true_s in true_boundaries_s], unexplained_s)
    print(f"  laps that would lose their VIN to unexplained audio: {len(set(following_laps))}")
    automatic, manual, tails_s = zip(*pairs, strict=True)
    for title, scored in (("detected", automatic), ("cut at their labels", manual)):
        metrics = compute_metrics(scored)
        codes = Counter(problem.code for _, result in scored for problem in result.problems)
        print(f"  {title}: mean error {metrics.mean_error_s:.4f} s, {metrics.verdicts}, {dict(codes)}")
    print(f"  a run ends {np.median(tails_s):.1f} s after its last surface (at most {max(tails_s):.1f} s)")


def report_long_stops(model, track, seed, run_count):
    """Stop for 120 s, 15 m into the first surface."""
    counts = Counter()
    for index in range(run_count):
        rng = np.random.default_rng([seed, index])
        before, first, *others = plan_lap(rng, track)
        samples, labels = simulate_drive(
            rng, (before, replace(first, stop_s=120, stop_at=15 / first.length_m), *others)
        )
        true_s = np.array([label.start_s for label in labels[1:]])
        runs = list(detect_runs(model, [apply_microphone(rng, samples)]))
        metrics = [compute_metrics([(true_s - start_s, result)]) for start_s, _, result in runs]
        counts["one run"] += len(runs) == 1
        counts["ok"] += sum(item.verdicts["ok"] for item in metrics)
        counts["ok with an error over 1 s"] += sum(item.ok_runs_beyond_limit for item in metrics)
    print(f"Long stops on the first surface, of {run_count}: {dict(counts)}")


def generate_background(seed, hours, sounds_directory):
    rng, remaining_samples = np.random.default_rng(seed), int(hours * 3600 * TRACK_RATE_HZ)
    paths = (
        sorted(path for path in sounds_directory.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
        if sounds_directory
        else []
    )
    recordings = cycle(rng.permutation(paths))
    for block_with_labels in shifts.simulate_background(seed, hours * 3600):
        blocks = [block_with_labels.samples]
        for _ in range(rng.integers(1, 7) if paths and rng.random() < 0.2 else 0):
            clip = read_samples(next(recordings), TRACK_RATE_HZ)
            blocks.append((clip * (10 ** (rng.uniform(-45, -18) / 20) / max(clip.std(), 1e-6))).clip(-1, 1))
        for block in blocks:
            yield block[:remaining_samples]
            remaining_samples = max(0, remaining_samples - len(block))
        if not remaining_samples:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--track", default="demo")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--stops", type=int, default=50)
    parser.add_argument("--laps", type=Path)
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--sounds", type=Path)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    model = SurfaceModel(options.model)
    if options.laps:
        compare_with_labels(model, generate_recorded_laps(options.laps, options.seed))
    elif options.runs:
        compare_with_labels(model, generate_simulated_laps(options.track, options.seed, options.runs))
    if options.stops:
        report_long_stops(model, options.track, options.seed, options.stops)
    if options.hours:
        false_runs = list(
            detect_runs(model, generate_background(options.seed, options.hours, options.sounds))
        )
        print(f"False runs in {options.hours:g} hours of background: {len(false_runs)}")
        for start_s, end_s, result in false_runs:
            print(f"  {start_s:.0f} to {end_s:.0f} s: {result.verdict}")


if __name__ == "__main__":
    main()
