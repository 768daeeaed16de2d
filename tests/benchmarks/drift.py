"""Measures false drift alarms on normal runs, and the number of runs until each change is reported.

usage: drift.py MODEL [NORMAL_RUN_COUNT]

MODEL must be a calibrated model of the simulated `demo` track. Each change begins after 20 normal runs.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from tracksense.analysis.protocols import DRIFT_RUN_COUNT
from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.surfaces.model import SurfaceModel
from tracksense_model.surfaces.simulation.roads import TRACKS
from tracksense_model.surfaces.simulation.runs import simulate_run
from tracksense_model.surfaces.simulation.signals import filter_samples

NORMAL_SEED, RESURFACED_SEED = 9001, 9002
TRACKS["resurfaced"] = tuple(
    replace(section, texture="smooth", height=0) if section.name == "gravel" else section
    for section in TRACKS["demo"]
)


def simulate_normal_run(index):
    return simulate_run("demo", NORMAL_SEED, index).samples


CHANGES = {
    "low-pass at 3 kHz, fourth order": lambda index: filter_samples(
        simulate_normal_run(index), lambda hz: 1 / np.sqrt(1 + (hz / 3000) ** 8)
    ),
    "loss of 20 dB": lambda index: simulate_normal_run(index) * np.float32(0.1),
    "gravel replaced by asphalt": lambda index: simulate_run("resurfaced", RESURFACED_SEED, index).samples,
}


def measure_profiles(model, simulate, run_count):
    jobs = ((model.create_job(), simulate(index)) for index in range(run_count))
    for job, samples in jobs:
        job.push(from_pcm16(to_pcm16(samples)))
        job.finish()
        yield job.profile


def list_reports(detect_drift, history, profiles):
    """Return the drift that the recorder would report after each of `profiles`."""
    runs = [*history, *profiles]
    return [detect_drift(runs[: end + 1][-DRIFT_RUN_COUNT:]) for end in range(len(history), len(runs))]


def print_figures(detect_drift, normal_profiles, profiles_by_change):
    alarm_count = sum(map(bool, list_reports(detect_drift, [], normal_profiles)))
    print(f"normal: an alarm after {alarm_count} of {len(normal_profiles)} runs")
    for name, profiles in profiles_by_change.items():
        reports = list_reports(detect_drift, normal_profiles[-DRIFT_RUN_COUNT:], profiles)
        first_count = next((count for count, report in enumerate(reports, 1) if report), None)
        drift_reports = [(drift.code, drift.surface) for drift in reports[-1]]
        print(f"{name}: first reported after {first_count} runs; after {len(reports)}: {drift_reports}")


if __name__ == "__main__":
    model = SurfaceModel(Path(sys.argv[1]))
    print_figures(
        model.create_drift_detector(),
        list(measure_profiles(model, simulate_normal_run, int(sys.argv[2]) if sys.argv[2:] else 500)),
        {name: list(measure_profiles(model, change, DRIFT_RUN_COUNT)) for name, change in CHANGES.items()},
    )
