"""One run, as recorded between a manual start and stop."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator
from scipy import signal

from tracksense.array_types import Float32Array
from tracksense.audio.labels import Label
from tracksense_model.surfaces.simulation import noise_sources
from tracksense_model.surfaces.simulation.faults import RECORDING_FAULTS, ROUTE_FAULTS
from tracksense_model.surfaces.simulation.rattles import AddedRattle, add_loose_part
from tracksense_model.surfaces.simulation.roads import TRACKS, RoadSections
from tracksense_model.surfaces.simulation.signals import (
    RATE_HZ,
    build_band_pass,
    draw_log_uniform,
    filter_samples,
    generate_equalizer,
    generate_white_noise,
)
from tracksense_model.surfaces.simulation.vehicle import simulate_drive

LOW_CUT_HZ, HIGH_CUT_HZ = 75, 10000
MICROPHONE_GAIN_DB = -26.0  # the level in dBFS of a sound with an RMS of 1
SELF_NOISE_DBFS = -85.0


@dataclass(frozen=True)
class SimulatedRun:
    samples: Float32Array  # shape (sample_count,), at RATE_HZ, within [-1, 1]
    labels: list[Label]  # the sections that were driven, also in a faulty run
    fault: str | None  # a description; None in a normal run
    rattles: list[AddedRattle] = field(default_factory=list)


def plan_lap(
    rng: Generator, track: str, min_road_factor: float = 0.6, max_road_factor: float = 1.6
) -> RoadSections:
    """Return the sections of `track`, with the lengths of `before` and `after` scaled by random factors."""
    before, *surfaces, after = TRACKS[track]
    before, after = (
        replace(road, length_m=road.length_m * rng.uniform(min_road_factor, max_road_factor))
        for road in (before, after)
    )
    return (before, *surfaces, after)


def add_rattles(rng: Generator, samples: Float32Array) -> Float32Array:
    """Mix in squeaks and rattles at least as loud as the roughest surface. `samples` has an RMS near 1."""
    for generate_defect in (noise_sources.generate_squeaks, noise_sources.generate_rattles):
        samples = samples + rng.uniform(0.3, 0.8) * generate_defect(rng, len(samples))
    return samples


def apply_microphone(
    rng: Generator, samples: Float32Array, gain_db: float = MICROPHONE_GAIN_DB
) -> Float32Array:
    """Record `samples`, shape (sample_count,), with a lavalier microphone: a low cut, a gain and self-noise.

    The gain is lowered if the peak would exceed 0.9.
    """
    band = signal.butter(2, [LOW_CUT_HZ, HIGH_CUT_HZ], "band", fs=RATE_HZ, output="sos")
    filtered: Float32Array = signal.sosfilt(band.astype(np.float32), samples)
    filtered *= np.float32(min(10 ** (gain_db / 20), 0.9 / np.abs(filtered).max()))
    return filtered + np.float32(10 ** (SELF_NOISE_DBFS / 20)) * generate_white_noise(rng, len(samples))


def apply_random_response(rng: Generator, samples: Float32Array) -> Float32Array:
    """Filter `samples`, shape (sample_count,), with a random band-pass and equalizer."""
    band_pass = build_band_pass(draw_log_uniform(rng, 30, 150), draw_log_uniform(rng, 4000, 10000))
    equalizer = generate_equalizer(rng, 4)
    return filter_samples(samples, lambda hz: band_pass(hz) * equalizer(hz))


def simulate_run(
    track: str,
    seed: int,
    index: int = 0,
    *,
    fault: str | None = None,
    rattles: bool = False,
    other_microphone: bool = False,
) -> SimulatedRun:
    """Simulate one run. `rattles`, `other_microphone` and recording faults do not change the motion.

    Parameters
    ----------
    track
        A key of `TRACKS`.
    seed, index
        Each pair gives an independent, reproducible run.
    fault
        A member of `FAULTS`.
    """
    rng, fault_rng, rattle_rng, microphone_rng = np.random.default_rng([seed, index]).spawn(4)
    sections, fault_description = plan_lap(rng, track), None
    if fault in ROUTE_FAULTS:
        sections, fault_description = ROUTE_FAULTS[fault](fault_rng, sections)
    samples, labels = simulate_drive(rng, sections)
    samples, added_rattles = (
        add_loose_part(rattle_rng, samples, sections, labels) if rattles else (samples, [])
    )
    if other_microphone:
        samples = apply_random_response(microphone_rng, samples)
    samples = apply_microphone(rng, samples, rng.normal(MICROPHONE_GAIN_DB, 2))
    if fault and fault not in ROUTE_FAULTS:
        samples, fault_description = RECORDING_FAULTS[fault](fault_rng, samples, labels)
    end_s = len(samples) / RATE_HZ
    recorded_labels = [
        replace(label, end_s=min(label.end_s, end_s)) for label in labels if label.start_s < end_s
    ]
    return SimulatedRun(samples, recorded_labels, fault_description, added_rattles)
