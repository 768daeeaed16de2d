"""Height profiles of road sections. A section has the same profile on every drive, as a real road does."""

import zlib
from functools import lru_cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from tracksense.array_types import Float32Array, Float64Array
from tracksense_model.surfaces.simulation.roads import RoadSection

STEP_M = 0.005
LINE_COUNT = 4  # two for each side of the car; a wheel's line is a blend of its side's two
ASPHALT_TEXTURE_MM, ASPHALT_UNDULATION_MM = 0.25, 0.8


@lru_cache(maxsize=64)
def get_profile_mm(section: RoadSection) -> Float32Array:
    """Return the heights along `LINE_COUNT` lines: float32, shape (LINE_COUNT, steps of `STEP_M`)."""
    rng = np.random.default_rng(zlib.crc32(repr((section.name, section.height, section.pitch_m)).encode()))
    position_m = np.arange(max(2, round(section.length_m / STEP_M))) * STEP_M
    lines = [
        _generate_asphalt_mm(rng, position_m)
        + section.height * _generate_texture_mm(rng, section, position_m)
        for _ in range(LINE_COUNT)
    ]
    return np.array(lines, np.float32)


def _generate_asphalt_mm(rng: Generator, position_m: Float64Array) -> Float64Array:
    """Fine texture on undulations of three wavelengths, which are zero at both ends of the section."""
    heights_mm = ASPHALT_TEXTURE_MM * rng.standard_normal(len(position_m))
    for wavelength_m in (0.1, 0.4, 1.6):
        knots = np.pad(rng.standard_normal(int(position_m[-1] / wavelength_m)), 1)
        undulation = np.interp(position_m, np.linspace(0, position_m[-1], len(knots)), knots)
        heights_mm += ASPHALT_UNDULATION_MM * np.sqrt(wavelength_m) * undulation
    return heights_mm


def _generate_texture_mm(rng: Generator, section: RoadSection, position_m: Float64Array) -> Float64Array:
    """The profile of `section.texture` at a height of 1."""
    heights_mm: Float64Array
    match section.texture:
        case "smooth":
            heights_mm = np.zeros_like(position_m)
        case "grain":
            heights_mm = 7 * ndimage.gaussian_filter1d(rng.laplace(size=len(position_m)), 1.2)
        case "stones":
            heights_mm = _generate_stones_mm(rng, section.pitch_m, position_m)
        case "bars":
            heights_mm = 18.0 * (position_m % section.pitch_m < 0.045)
        case "waves":
            heights_mm = 14 * np.abs(np.sin(np.pi * position_m / section.pitch_m)) ** 1.3
        case "pothole":
            heights_mm = np.pad(np.full(len(position_m) - 2, -15.0), 1)
        case "hump":
            heights_mm = 40 * np.sin(np.pi * position_m / position_m[-1])
    return heights_mm


def _generate_stones_mm(rng: Generator, pitch_m: float, position_m: Float64Array) -> Float64Array:
    """Domed stones of varying length, each with its own height and tilt."""
    stone_count = int(position_m[-1] / pitch_m / 0.7) + 2
    joints_m = np.cumulative_sum(pitch_m * rng.uniform(0.7, 1.3, stone_count), include_initial=True)
    fraction, stone = np.modf(np.interp(position_m, joints_m, np.arange(stone_count + 1)))
    offset_mm, tilt_mm, dome_mm = (rng.normal([0, 0, 8], [6, 5, 3], (stone_count, 3))[stone.astype(int)]).T
    across = 2 * fraction - 1
    return np.asarray(offset_mm + tilt_mm * across / 2 - dome_mm * across**4)
