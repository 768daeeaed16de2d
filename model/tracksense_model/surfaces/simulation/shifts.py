"""Hours of continuous audio, generated block by block, as from a recorder that is never stopped.

Every trip begins and ends at a standstill and blocks are cross-faded, so no discontinuity marks a run.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.random import Generator

from tracksense.array_types import Float32Array
from tracksense.audio.labels import Label
from tracksense_model.surfaces.simulation.faults import ROUTE_FAULTS
from tracksense_model.surfaces.simulation.noise_sources import BACKGROUNDS, OVERLAYS
from tracksense_model.surfaces.simulation.roads import RoadSection, RoadSections, generate_ordinary_road
from tracksense_model.surfaces.simulation.runs import (
    MICROPHONE_GAIN_DB,
    add_rattles,
    apply_microphone,
    plan_lap,
)
from tracksense_model.surfaces.simulation.signals import RATE_HZ, compute_sine_window, count_samples
from tracksense_model.surfaces.simulation.vehicle import simulate_drive

FADE_SAMPLES = RATE_HZ
MAX_LAPS_PER_CAR = 3


@dataclass(frozen=True)
class LabeledAudioBlock:
    """Samples, shape (sample_count,), and the labels of each run in them, timed from the stream's start."""

    samples: Float32Array
    runs: list[list[Label]]


def simulate_shift(
    track: str, seed: int, run_count: int, *, fault: str | None = None, rattles: bool = False
) -> Iterator[LabeledAudioBlock]:
    """Simulate cars until `run_count` laps are driven. `fault`, a key of `ROUTE_FAULTS`, affects each lap."""
    rng = np.random.default_rng([seed, 0, 1])

    def generate_blocks(remaining_runs: int) -> Iterator[LabeledAudioBlock]:
        yield _simulate_standstill(rng, "hush")
        while remaining_runs:
            lap_count = min(remaining_runs, MAX_LAPS_PER_CAR, int(rng.geometric(0.65)))
            routes = [plan_lap(rng, track, 0.4, 1.2) for _ in range(lap_count)]
            if fault:
                routes = [ROUTE_FAULTS[fault](rng, route)[0] for route in routes]
            yield from _simulate_car(rng, routes, 15, rattles)
            remaining_runs -= lap_count

    return _crossfade_blocks(generate_blocks(run_count))


def simulate_background(seed: int, duration_s: float) -> Iterator[LabeledAudioBlock]:
    """Simulate `duration_s` of a shift in which no car reaches the track."""
    rng = np.random.default_rng([seed, 0, 2])

    def generate_blocks() -> Iterator[LabeledAudioBlock]:
        while True:
            yield from _simulate_car(rng, [], 90, rattles=rng.random() < 0.1)

    remaining_samples = count_samples(duration_s)
    for block in _crossfade_blocks(generate_blocks()):
        yield LabeledAudioBlock(block.samples[:remaining_samples], [])
        remaining_samples -= len(block.samples)
        if remaining_samples <= 0:
            return


def _simulate_car(
    rng: Generator, laps: list[RoadSections], max_road_s: float, rattles: bool
) -> Iterator[LabeledAudioBlock]:
    """Simulate carrying the recorder to a car, waiting, one trip, and leaving the car."""
    yield _simulate_standstill(rng, "handling")
    yield _simulate_standstill(rng, "doors")
    for background_name in rng.choice(list(BACKGROUNDS), rng.integers(1, 3)):
        yield _simulate_standstill(rng, background_name)
    yield _simulate_trip(rng, laps, max_road_s, rattles)
    yield _simulate_standstill(rng, "doors")


def _simulate_standstill(rng: Generator, background_name: str) -> LabeledAudioBlock:
    samples = BACKGROUNDS[background_name](rng, count_samples(rng.uniform(4, 20)))
    return LabeledAudioBlock(apply_microphone(rng, samples, MICROPHONE_GAIN_DB + rng.uniform(-28, -4)), [])


def _simulate_trip(
    rng: Generator, laps: list[RoadSections], max_road_s: float, rattles: bool
) -> LabeledAudioBlock:
    """Simulate driving to the track, consecutive `laps`, driving back and parking."""
    parking = RoadSection("road", "smooth", 10, 12, stop_s=rng.uniform(2, 8))
    approach_road = (parking, *generate_ordinary_road(rng, rng.uniform(0, max_road_s)))
    return_road = (*generate_ordinary_road(rng, rng.uniform(0, max_road_s)), replace(parking, stop_at=1))
    samples, labels = simulate_drive(
        rng, (*approach_road, *(section for route in laps for section in route), *return_road)
    )
    if rattles:
        samples = add_rattles(rng, samples)
    # On the track the driver listens for defects; elsewhere there may be talk or music.
    if not laps and rng.random() < 0.5:
        samples += rng.uniform(0.05, 0.6) * OVERLAYS[rng.choice(["talk", "radio"])](rng, len(samples))
    track_labels = iter(labels[len(approach_road) :])
    return LabeledAudioBlock(
        apply_microphone(rng, samples, rng.normal(MICROPHONE_GAIN_DB, 2)),
        [list(islice(track_labels, len(route))) for route in laps],
    )


def _crossfade_blocks(blocks: Iterable[LabeledAudioBlock]) -> Iterator[LabeledAudioBlock]:
    """Cross-fade `blocks`, and convert their label times from block-relative to stream-relative."""
    fade_in, fade_out = np.split(compute_sine_window(2 * FADE_SAMPLES), 2)
    tail, elapsed_samples = np.zeros(FADE_SAMPLES, np.float32), 0
    for block in blocks:
        samples, offset_s = block.samples[:-FADE_SAMPLES], elapsed_samples / RATE_HZ
        samples[:FADE_SAMPLES] = fade_in * samples[:FADE_SAMPLES] + fade_out * tail
        tail, elapsed_samples = block.samples[-FADE_SAMPLES:].copy(), elapsed_samples + len(samples)
        runs = [
            [Label(label.start_s + offset_s, label.end_s + offset_s, label.name) for label in run]
            for run in block.runs
        ]
        yield LabeledAudioBlock(samples, runs)
