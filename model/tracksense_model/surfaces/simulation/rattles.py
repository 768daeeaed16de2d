"""Simulates a loose part, which the road excites on a few rough surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from tracksense.array_types import Float32Array
from tracksense.audio.labels import Label
from tracksense_model.surfaces.simulation.noise_sources import generate_rattles, generate_squeaks
from tracksense_model.surfaces.simulation.roads import RoadSections
from tracksense_model.surfaces.simulation.signals import (
    build_band_pass,
    count_samples,
    filter_samples,
    normalize_rms,
)

MAX_SURFACE_COUNT = 3
LAYER_COUNT = 8  # each generator is silent most of the time
ENVELOPE_S = 0.08
RADIATED_BAND_HZ = (2000, 9000)
MIN_LEVEL_DB, MAX_LEVEL_DB = -20.0, -10.0


@dataclass(frozen=True)
class AddedRattle:
    surface: str
    start_s: float
    end_s: float
    level_db: float  # relative to the whole sound of that surface


def add_loose_part(
    rng: Generator, samples: Float32Array, sections: RoadSections, labels: Sequence[Label]
) -> tuple[Float32Array, list[AddedRattle]]:
    """Add squeaks and rattles wherever the body shakes more than its median, on one to three surfaces.

    Parameters
    ----------
    samples : float32, shape (sample_count,)
        The drive over `sections`, with one of `labels` for each.
    """
    rough = [label for section, label in zip(sections, labels, strict=True) if section.texture != "smooth"]
    samples, added = samples.copy(), []
    for index in sorted(rng.permutation(len(rough))[: rng.integers(1, MAX_SURFACE_COUNT + 1)]):
        label, level_db = rough[index], round(rng.uniform(MIN_LEVEL_DB, MAX_LEVEL_DB), 1)
        span = samples[count_samples(label.start_s) : count_samples(label.end_s)]
        envelope = ndimage.uniform_filter1d(np.abs(span), count_samples(ENVELOPE_S))
        layers = [
            generate(rng, len(span)) for generate in (generate_squeaks, *[generate_rattles] * LAYER_COUNT)
        ]
        sound = filter_samples(np.sum(layers, axis=0), build_band_pass(*RADIATED_BAND_HZ))
        gate = (envelope / np.median(envelope) - 1).clip(0, 0.2)
        span += 10 ** (level_db / 20) * span.std() * normalize_rms(sound * gate)
        added.append(AddedRattle(label.name, round(label.start_s, 4), round(label.end_s, 4), level_db))
    return samples, added
