"""Counts the verdicts on normal and faulty runs that were not used for training.

usage: verdicts.py MODEL [--track demo] [--good 200] [--faulty 30] [--seed 1000] [--kinds KIND...]
       verdicts.py MODEL --cut RUNS       faults spliced from a directory of labeled runs
"""

import argparse
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from tracksense.audio.files import read_samples
from tracksense.audio.labels import Label
from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.limits import TRACK_RATE_HZ
from tracksense.parallel import map_parallel
from tracksense.surfaces.model import SurfaceModel
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.evaluation.metrics import compute_metrics, score_run
from tracksense_model.surfaces.simulation.faults import FAULTS, RECORDING_FAULTS
from tracksense_model.surfaces.simulation.noise_sources import generate_idling, generate_radio
from tracksense_model.surfaces.simulation.runs import add_rattles, apply_microphone, plan_lap, simulate_run
from tracksense_model.surfaces.simulation.vehicle import simulate_drive

SPLICED_FAULTS = (
    "skipped",
    "wrong-order",
    "reversed",
    "unfinished",
    "stop",
    "too-fast",
    "too-slow",
    *RECORDING_FAULTS,
)
NORMAL_KINDS = ("good", "rattles", "other-microphone", "radio")
TRUNCATED_KINDS = ("begins-late", "ends-early")  # by up to MAX_TRUNCATION_S
MAX_TRUNCATION_S = 4
# A stop of 5 to 30 s: the section's index, whether near its end or start, and the maximum distance in m.
STOP_KINDS = {
    "stop-before": (0, True, 20),
    "stop-on-first": (1, False, 12),
    "stop-on-last": (-2, True, 12),
    "stop-after": (-1, False, 20),
}
load_model = cache(SurfaceModel)


def analyze_samples(model_path, samples):
    job = load_model(model_path).create_job()
    job.push(from_pcm16(to_pcm16(samples)))
    return job.finish()


def analyze_stop_run(model_path, track, seed, kind, index):
    rng, (section_index, near_end, max_distance_m) = np.random.default_rng([seed, index]), STOP_KINDS[kind]
    sections = list(plan_lap(rng, track))
    fraction = min(0.9, rng.uniform(0.3, max_distance_m) / sections[section_index].length_m)
    sections[section_index] = replace(
        sections[section_index], stop_s=rng.uniform(5, 30), stop_at=1 - fraction if near_end else fraction
    )
    samples, labels = simulate_drive(rng, tuple(sections))
    return (
        [label.start_s for label in labels[1:]],
        analyze_samples(model_path, apply_microphone(rng, samples)),
        None,
    )


def analyze_simulated_run(model_path, track, seed, kind, index):
    """Return the true boundaries in seconds, the result, and a description of the fault or None."""
    if kind in STOP_KINDS:
        return analyze_stop_run(model_path, track, seed, kind, index)
    fault = kind if kind in FAULTS else None
    run = simulate_run(
        track,
        seed,
        index,
        fault=fault,
        rattles=kind == "rattles",
        other_microphone=kind == "other-microphone",
    )
    boundaries_s = [label.start_s for label in run.labels[1:]]
    if kind == "radio":  # as loud as the road
        radio = generate_radio(np.random.default_rng([seed, index, 1]), len(run.samples))
        return boundaries_s, analyze_samples(model_path, run.samples + run.samples.std() * radio), None
    if kind not in TRUNCATED_KINDS:
        return boundaries_s, analyze_samples(model_path, run.samples), run.fault
    truncation_s = np.random.default_rng([seed, index]).uniform(0, MAX_TRUNCATION_S)
    if kind == "begins-late":
        samples = run.samples[int((boundaries_s[0] + truncation_s) * TRACK_RATE_HZ) :]
    else:
        samples = run.samples[: int((boundaries_s[-1] - truncation_s) * TRACK_RATE_HZ)]
    return (
        boundaries_s,
        analyze_samples(model_path, samples),
        f"{truncation_s:.1f} s of the track were not recorded",
    )


def analyze_spliced_run(model_path, runs, kind, index):
    rng, run = np.random.default_rng([index, len(kind)]), runs[index % len(runs)]
    samples = read_samples(run.audio, TRACK_RATE_HZ)
    boundaries_s = np.array(run.boundaries_s)
    segments = np.split(samples, (boundaries_s * TRACK_RATE_HZ).astype(int))
    first, second = rng.choice(np.arange(1, len(segments) - 1), 2, replace=False)
    segment = segments[first]
    match kind:
        case "skipped":
            del segments[first]
        case "wrong-order":
            segments[first], segments[second] = segments[second], segment
        case "reversed":
            segments.reverse()
        case "unfinished":
            segments[min(first, second) + 1 : -1] = []
        case "stop":
            idling = generate_idling(rng, int(rng.uniform(5, 60) * TRACK_RATE_HZ)) * 0.15 * samples.std()
            segments[first] = np.insert(segment, len(segment) // 2, idling)
            boundaries_s[first:] += len(idling) / TRACK_RATE_HZ
        case "too-fast":
            segments[first] = segment[: int(0.4 * len(segment))]
        case "too-slow":
            segments[first] = np.resize(segment, int(2.5 * len(segment)))
        case "rattles":
            with_rattles = add_rattles(rng, samples / samples.std())
            segments = [with_rattles * min(samples.std(), 0.9 / np.abs(with_rattles).max())]
        case _ if kind in RECORDING_FAULTS:
            edges_s = [0, *boundaries_s, len(samples) / TRACK_RATE_HZ]
            labels = [Label(edges_s[n], edges_s[n + 1], "") for n in range(len(segments))]
            segments = [RECORDING_FAULTS[kind](rng, samples, labels)[0]]
    return (
        boundaries_s,
        analyze_samples(model_path, np.concatenate(segments)),
        f"surfaces {first} and {second} of {run.audio.name}",
    )


def report_verdicts(kind, outcomes):
    """Print one line, and return how many runs were `ok`."""
    verdicts = Counter(result.verdict for _, result, _ in outcomes)
    codes = Counter(code for _, result, _ in outcomes for code in {p.code for p in result.problems})
    line = (
        f"{kind:17} ok {verdicts['ok']:3}  suspect {verdicts['suspect']:3}  rejected {verdicts['rejected']:3}"
    )
    if kind in (*NORMAL_KINDS, *STOP_KINDS):
        metrics = compute_metrics((true_s, result) for true_s, result, _ in outcomes)
        line += (
            f"  mean {metrics.mean_error_s:.3f} s  within tolerance {metrics.within_tolerance:.1%}"
            f"  ok with an error over 1 s {metrics.ok_runs_beyond_limit}"
        )
    if kind == "stop":
        costs_s = np.array([score_run(true_s, result).costs_s for true_s, result, _ in outcomes])
        line += f"  boundaries within 1 s {np.mean(costs_s <= 1):.1%}  median {np.median(costs_s):.3f} s"
    print(line, dict(codes.most_common(4)), flush=True)
    for _, result, fault in outcomes if kind not in (*NORMAL_KINDS, *STOP_KINDS) else ():
        if result.verdict == "ok":
            print(f"    ok despite the fault: {fault}")
    return verdicts["ok"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--track", default="demo")
    parser.add_argument("--cut", type=Path)
    parser.add_argument("--good", type=int, default=200)
    parser.add_argument("--faulty", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--kinds", nargs="+", help="only these kinds of run")
    options = parser.parse_args()
    if options.cut:
        runs = read_runs(options.cut).labeled
        analyze_run, run_counts = (
            partial(analyze_spliced_run, options.model, runs),
            dict.fromkeys((*NORMAL_KINDS[:2], *SPLICED_FAULTS), len(runs)),
        )
    else:
        analyze_run = partial(analyze_simulated_run, options.model, options.track, options.seed)
        run_counts = dict.fromkeys(
            (*NORMAL_KINDS, *TRUNCATED_KINDS, *STOP_KINDS), options.good
        ) | dict.fromkeys(FAULTS, options.faulty)
        run_counts = {kind: run_counts[kind] for kind in options.kinds or run_counts}
    ok_counts = {
        kind: report_verdicts(kind, list(map_parallel(partial(analyze_run, kind), range(count), kind)))
        for kind, count in run_counts.items()
        if count
    }
    fault_kinds = [kind for kind in ok_counts if kind not in (*NORMAL_KINDS, *TRUNCATED_KINDS, *STOP_KINDS)]
    ok_count = sum(ok_counts[kind] for kind in fault_kinds)
    print(f"Faulty runs with verdict ok: {ok_count} of {sum(run_counts[kind] for kind in fault_kinds)}")


if __name__ == "__main__":
    main()
