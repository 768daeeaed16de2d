"""Augments whole validation runs, so that a few runs are enough to calibrate thresholds."""

import numpy as np
from numpy.random import Generator

from tracksense.array_types import Int64Array
from tracksense.audio.pcm import to_pcm16
from tracksense.limits import TRACK_RATE_HZ
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.simulation.noise_sources import OVERLAYS
from tracksense_model.surfaces.simulation.signals import filter_samples, generate_equalizer


def augment_run(rng: Generator, run: TrainingRun) -> TrainingRun:
    """Apply a random time shift, equalizer, additive noise at -35 to -18 dB, and gain."""
    skipped_samples = int(rng.uniform(0, min(1.5, run.edges_s[1] / 2)) * TRACK_RATE_HZ)
    samples = filter_samples(run.samples[skipped_samples:], generate_equalizer(rng, 1))
    noise = list(OVERLAYS.values())[rng.integers(len(OVERLAYS))](rng, 20 * TRACK_RATE_HZ)
    samples += np.resize(noise, len(samples)) * float(samples.std() * 10 ** (rng.uniform(-35, -18) / 20))
    samples *= 10 ** (rng.uniform(-6, 0) / 20)
    return TrainingRun(run.path, to_pcm16(samples), (run.edges_s - skipped_samples / TRACK_RATE_HZ).clip(0))


def shuffle_surfaces(rng: Generator, run: TrainingRun) -> tuple[TrainingRun, Int64Array]:
    """Return the run with its surfaces in a random order, and that order, shape (surfaces,)."""
    edges = (run.edges_s * TRACK_RATE_HZ).astype(int)
    # Far from the track, the first and last segments can contain any sound.
    edges[0], edges[-1] = max(0, edges[1] - 6 * TRACK_RATE_HZ), min(edges[-1], edges[-2] + 6 * TRACK_RATE_HZ)
    order = rng.permutation(len(edges) - 1)
    pcm = np.concatenate([run.pcm[edges[surface] : edges[surface + 1]] for surface in order])
    edges_s = np.cumulative_sum(np.diff(edges)[order], include_initial=True) / TRACK_RATE_HZ
    return TrainingRun(run.path, pcm, edges_s), order
