"""Road sections, ordinary roads, random tracks and the built-in tracks."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from tracksense_model.surfaces.simulation.signals import draw_log_uniform

type Texture = Literal["smooth", "grain", "stones", "bars", "waves", "pothole", "hump"]

PITCH_RANGES_M: dict[Texture, tuple[float, float]] = {
    "smooth": (1, 1),
    "grain": (1, 1),
    "stones": (0.07, 0.3),
    "bars": (0.2, 4),
    "waves": (0.2, 0.9),
}
SIMILAR_NEIGHBOR_FRACTION = 0.12  # of a random track's surfaces


@dataclass(frozen=True)
class RoadSection:
    """A length of road with one texture, and the speed and stop with which it is driven."""

    name: str
    texture: Texture
    length_m: float
    speed_kmh: float
    height: float = 0  # amplitude of the texture; 1 is a rough surface
    pitch_m: float = 0  # between stones, bars or crests
    speed_factor: float = 1  # driven speed divided by speed_kmh
    stop_s: float = 0
    stop_at: float = 0  # position of the stop, as a fraction of length_m


type RoadSections = tuple[RoadSection, ...]

TRACKS: dict[str, RoadSections] = {
    # Deliberately difficult: three identical asphalt sections, and two pairs of similar adjacent surfaces.
    "demo": (
        RoadSection("before", "smooth", 45, 19),
        RoadSection("cobbles", "stones", 42, 21, 1.0, 0.15),
        RoadSection("ropes", "bars", 34, 19, 0.9, 0.8),
        RoadSection("asphalt_1", "smooth", 28, 25),
        RoadSection("slabs", "bars", 66, 31, 0.33, 2.8),
        RoadSection("chip_seal", "grain", 74, 35, 0.21),
        RoadSection("rumble_strips", "bars", 30, 33, 0.42, 0.28),
        RoadSection("washboard", "waves", 48, 27, 0.8, 0.33),
        RoadSection("asphalt_2", "smooth", 42, 27),
        RoadSection("gravel", "grain", 52, 23, 0.55),
        RoadSection("belgian_blocks", "stones", 58, 20, 1.15, 0.18),
        RoadSection("granite_setts", "stones", 42, 20, 0.85, 0.12),
        RoadSection("drain_covers", "bars", 38, 18, 1.25, 1.7),
        RoadSection("asphalt_3", "smooth", 21, 22),
        RoadSection("ripples", "waves", 38, 25, 0.65, 0.45),
        RoadSection("brick", "stones", 64, 24, 0.42, 0.21),
        RoadSection("after", "smooth", 45, 19),
    ),
    "short": (
        RoadSection("before", "smooth", 27, 22),
        RoadSection("cobbles", "stones", 25, 22, 1.1, 0.14),
        RoadSection("washboard", "waves", 28, 26, 1.2, 0.3),
        RoadSection("gravel", "grain", 26, 24, 0.8),
        RoadSection("after", "smooth", 27, 22),
    ),
    "proving": (
        RoadSection("before", "smooth", 60, 28),
        RoadSection("sleepers", "bars", 26, 24, 1.1, 0.6),
        RoadSection("asphalt", "smooth", 70, 38),
        RoadSection("corrugations", "waves", 120, 42, 0.6, 0.55),
        RoadSection("joints", "bars", 150, 46, 0.5, 3.6),
        RoadSection("asphalt", "smooth", 40, 30),
        RoadSection("river_stones", "stones", 75, 16, 1.4, 0.24),
        RoadSection("ballast", "grain", 18, 17, 0.9),
        RoadSection("grit", "grain", 90, 30, 0.35),
        RoadSection("pavers", "stones", 55, 32, 0.5, 0.1),
        RoadSection("after", "smooth", 60, 26),
    ),
}


def generate_ordinary_road(rng: Generator, duration_s: float) -> RoadSections:
    """Generate about `duration_s` of asphalt road at 8 to 70 km/h, with some potholes, humps and stops."""
    sections, speed_kmh = [], rng.uniform(12, 45)
    while duration_s > 0:
        speed_kmh = float(np.clip(speed_kmh * rng.uniform(0.7, 1.4), 8, 70))
        section_duration_s, roughness = rng.uniform(4, 20), rng.choice([0, rng.uniform(0, 0.12)])
        stop_s = rng.uniform(1, 12) if rng.random() < 0.08 else 0
        length_m = section_duration_s * speed_kmh / 3.6
        sections.append(
            RoadSection("road", "grain", length_m, speed_kmh, roughness, stop_s=stop_s, stop_at=0.5)
        )
        duration_s -= section_duration_s + stop_s
        if duration_s > 0 and rng.random() < 0.3:
            obstacle: Texture = "pothole" if rng.random() < 0.6 else "hump"
            sections.append(
                RoadSection("road", obstacle, rng.uniform(0.3, 1.2), speed_kmh, rng.uniform(0.5, 1.5))
            )
    return tuple(sections)


def generate_track(rng: Generator, surface_count: int) -> RoadSections:
    """Generate a random track of `surface_count` sections, without `before` and `after`."""
    textures, sections = list(PITCH_RANGES_M), list[RoadSection]()
    for index in range(surface_count):
        texture, speed_kmh = textures[rng.integers(len(textures))], rng.uniform(15, 40)
        height, pitch_m = draw_log_uniform(rng, 0.15, 1.5), draw_log_uniform(rng, *PITCH_RANGES_M[texture])
        section = RoadSection("", texture, 0, speed_kmh, height, pitch_m)
        if sections and rng.random() < SIMILAR_NEIGHBOR_FRACTION:
            previous = sections[-1]
            height, pitch_m = rng.lognormal(0, 0.35, 2) * (previous.height, previous.pitch_m)
            section = replace(previous, height=height, pitch_m=pitch_m)
        length_m = rng.uniform(3, 13) * section.speed_kmh / 3.6
        sections.append(replace(section, name=f"other_{index + 1}", length_m=length_m))
    return tuple(sections)
