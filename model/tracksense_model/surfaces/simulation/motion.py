"""Driver model: the position and speed of a car along road sections."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from tracksense.array_types import Float64Array
from tracksense_model.surfaces.simulation.roads import RoadSections

PLAN_STEP_M = 0.1
REACTION_STD_M = 5.0  # a driver changes speed this far before or after a boundary


@dataclass(frozen=True)
class Motion:
    """Position and speed of the front axle at increasing times. Each array has shape (n_points,)."""

    time_s: Float64Array
    position_m: Float64Array
    speed_m_s: Float64Array


def plan_motion(rng: Generator, sections: RoadSections, edges_m: Float64Array) -> Motion:
    """Plan a human driver's motion: smoothed speed changes, random speed drift, and braking for stops.

    Parameters
    ----------
    edges_m : float64, shape (len(sections) + 1,)
        The start of each section, and the end of the last.
    """
    position_m = np.arange(0, edges_m[-1], PLAN_STEP_M)
    section_indices = np.searchsorted(edges_m[1:-1], position_m, "right")

    def smooth_over_distance(values: Float64Array, sigma_m: float) -> Float64Array:
        smoothed: Float64Array = ndimage.gaussian_filter1d(values, sigma_m / PLAN_STEP_M)
        return smoothed

    reactions_m = np.sort(edges_m[1:-1] + rng.normal(0, REACTION_STD_M, len(sections) - 1))
    set_speeds_m_s = np.array([section.speed_kmh / 3.6 for section in sections])
    speed = smooth_over_distance(set_speeds_m_s[np.searchsorted(reactions_m, position_m)], 8)
    speed *= np.exp(
        smooth_over_distance(np.log([section.speed_factor for section in sections])[section_indices], 2)
    )
    knots_m = np.arange(0, edges_m[-1] + 30, 30)
    drift = smooth_over_distance(
        np.interp(position_m, knots_m, rng.normal(0, 0.09, len(knots_m)).clip(-0.25, 0.25)), 5
    )
    speed *= rng.uniform(0.87, 1.13) * (1 + drift)

    stop_durations_s = {}
    for section, start_m in zip(sections, edges_m, strict=False):
        if section.stop_s:
            stop_index = min(
                round((start_m + section.stop_at * section.length_m) / PLAN_STEP_M), len(position_m) - 1
            )
            distance_to_stop_m = position_m[stop_index] - position_m
            acceleration = np.where(distance_to_stop_m > 0, rng.uniform(1.5, 3), rng.uniform(1, 2))
            speed = np.minimum(speed, np.sqrt(2 * acceleration * np.abs(distance_to_stop_m)))
            stop_durations_s[stop_index] = section.stop_s
    steps_s = np.concatenate([[0], 2 * PLAN_STEP_M / (speed[:-1] + speed[1:])])
    stop_indices = np.array(list(stop_durations_s), int)
    return Motion(
        np.cumsum(np.insert(steps_s, stop_indices + 1, list(stop_durations_s.values()))),
        np.insert(position_m, stop_indices + 1, position_m[stop_indices]),
        np.insert(speed, stop_indices + 1, 0),
    )
