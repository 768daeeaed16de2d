"""Vehicle model: converts road sections to the sound at the headrest.

Each of four wheels rolls along its own line of the road. Its tire smooths the profile, and the vertical
velocity of its hub excites its own transfer path to the cabin. Airborne tire noise, the engine and the fan
are added. A surface starts when the front axle reaches it. Gains are constant, so levels are comparable
between routes.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

from tracksense.array_types import Float32Array, Float64Array
from tracksense.audio.labels import Label
from tracksense_model.surfaces.simulation import noise_sources
from tracksense_model.surfaces.simulation.motion import plan_motion
from tracksense_model.surfaces.simulation.profiles import STEP_M, get_profile_mm
from tracksense_model.surfaces.simulation.roads import RoadSection, RoadSections
from tracksense_model.surfaces.simulation.signals import (
    RATE_HZ,
    count_samples,
    draw_log_uniform,
    generate_gain_envelope,
    generate_white_noise,
    interpolate_knots,
    normalize_rms,
    synthesize_tone,
)

KNOT_SAMPLES = 140  # speed and engine speed change slowly, so they are interpolated between knots
OVERSAMPLING = 4  # structure-borne noise is computed at RATE_HZ / OVERSAMPLING
STRUCTURE_RATE_HZ = RATE_HZ / OVERSAMPLING
MODE_COUNT = 24
LINE_CORRELATION_M = 0.12  # lines of the road this far apart have little in common
REFERENCE_SPEED_M_S = 7.0
TIRE_NOISE_DB = {"grain": 14.0, "stones": 4.0, "bars": 1.5}  # above asphalt's, for a texture of height 1


@dataclass(frozen=True)
class Vehicle:
    """A vehicle model. Each car of it gets slightly different modes, tires and engine."""

    body_seed: int = 0  # draws the modes of the four transfer paths
    wheelbase_m: float = 2.7
    contact_patch_m: float = 0.16
    harshness: float = 0.08  # the fraction of the profile that the tire passes unsmoothed
    max_mode_hz: float = 1000.0
    mode_quality: float = 8.0
    structure_gain: float = 1.0
    mode_slope: float = 0.4  # the exponent of a mode's gain over its frequency
    tire_noise_hz: float = 650.0
    tire_noise_rms: float = 0.035  # on asphalt at REFERENCE_SPEED_M_S
    off_tracking_m: float = 0.04  # of the rear wheels from the front wheels' line


def generate_vehicle(rng: Generator) -> Vehicle:
    """Draw a vehicle model from a range that is wider than that of passenger cars."""
    return Vehicle(
        body_seed=int(rng.integers(2**32)),
        wheelbase_m=rng.uniform(2.3, 3.2),
        contact_patch_m=rng.uniform(0.1, 0.2),
        harshness=draw_log_uniform(rng, 0.03, 0.9),
        max_mode_hz=draw_log_uniform(rng, 700, 2400),
        mode_quality=draw_log_uniform(rng, 2, 12),
        structure_gain=draw_log_uniform(rng, 0.3, 1.5),
        mode_slope=rng.uniform(-0.3, 0.7),
        tire_noise_hz=draw_log_uniform(rng, 450, 1200),
        tire_noise_rms=draw_log_uniform(rng, 0.005, 0.07),
        off_tracking_m=rng.uniform(0, 0.07),
    )


def simulate_drive(
    rng: Generator, sections: RoadSections, vehicle: Vehicle | None = None
) -> tuple[Float32Array, list[Label]]:
    """Drive a new car of the model `vehicle` over `sections`.

    Returns
    -------
    samples : float32, shape (sample_count,)
        The sound at `RATE_HZ` before any microphone. Above 75 Hz, the demo track has an RMS near 1.
    labels
        One label for each section.
    """
    vehicle = vehicle or Vehicle()
    # Only the geometry identifies a profile.
    profiles_mm = [get_profile_mm(replace(section, speed_factor=1, stop_s=0)) for section in sections]
    edges_m = STEP_M * np.cumsum([0, *(profile.shape[1] for profile in profiles_mm)])
    motion = plan_motion(rng, sections, edges_m)
    knot_count = int(motion.time_s[-1] * RATE_HZ / KNOT_SAMPLES)
    sample_count = knot_count * KNOT_SAMPLES
    knots_s = np.arange(knot_count + 1) * (KNOT_SAMPLES / RATE_HZ)
    speed_m_s = np.interp(knots_s, motion.time_s, motion.speed_m_s)
    times_s = np.arange(sample_count // OVERSAMPLING) / STRUCTURE_RATE_HZ
    position_m = np.interp(times_s, motion.time_s, motion.position_m)
    knot_sections = np.searchsorted(edges_m[1:-1], np.interp(knots_s, motion.time_s, motion.position_m))

    samples = _synthesize_structure_noise(rng, vehicle, np.hstack(profiles_mm), position_m)
    samples += _synthesize_tire_noise(rng, vehicle, [sections[index] for index in knot_sections], speed_m_s)
    samples += _synthesize_engine(rng, speed_m_s, sample_count)
    samples += _synthesize_fan(rng, sample_count)
    samples += rng.uniform(0.01, 0.06) * noise_sources.generate_noise_bursts(rng, sample_count)
    boundaries_s = np.interp(edges_m[1:-1], motion.position_m, motion.time_s).tolist()
    edges_s = [0, *boundaries_s, sample_count / RATE_HZ]
    return samples, [Label(edges_s[i], edges_s[i + 1], section.name) for i, section in enumerate(sections)]


def simulate_standing_car(rng: Generator, sample_count: int) -> Float32Array:
    """Return the engine and the fan of a standing car at an RMS of 1, shape (sample_count,)."""
    engine = _synthesize_engine(rng, np.zeros(sample_count // KNOT_SAMPLES + 2), sample_count)
    return normalize_rms(engine + _synthesize_fan(rng, sample_count))


def _synthesize_structure_noise(
    rng: Generator, vehicle: Vehicle, profile_mm: Float32Array, position_m: Float64Array
) -> Float32Array:
    """Sum the four wheels. `position_m` is the front axle's, at `STRUCTURE_RATE_HZ`."""
    step_count = profile_mm.shape[1]

    def generate_drift(period_m: float) -> Float32Array:
        return interpolate_knots(rng.standard_normal(int(step_count * STEP_M / period_m) + 2), step_count)

    lane_m = rng.normal(0, 0.1) + 0.06 * generate_drift(15)
    off_tracking_m = vehicle.off_tracking_m * (0.5 + generate_drift(25))
    patch = signal.windows.hann(round(vehicle.contact_patch_m * rng.uniform(0.85, 1.15) / STEP_M) | 1)
    body_rng = np.random.default_rng(vehicle.body_seed)
    samples = np.zeros(len(position_m), np.float32)
    for delay_m, offset_m in ((0, lane_m), (vehicle.wheelbase_m, lane_m + off_tracking_m)):
        # The rear wheels start before the road does, on its mirror image.
        fractions, steps = np.modf(np.abs(position_m - delay_m) / STEP_M)
        fractions, steps = fractions.astype(np.float32), steps.astype(np.int32)
        angle = offset_m / LINE_CORRELATION_M
        for first_line, second_line in profile_mm.reshape(2, 2, -1):
            # What the two lines share, such as a bar across the road, is the same on every line.
            line_mm = (first_line + second_line + np.cos(angle) * (first_line - second_line)) / 2
            smoothed_mm = ndimage.convolve1d(line_mm, patch / patch.sum())
            hub_mm = (smoothed_mm + vehicle.harshness * (line_mm - smoothed_mm)).astype(np.float32)
            heights_mm = (
                hub_mm.take(steps, mode="clip") + np.diff(hub_mm).take(steps, mode="clip") * fractions
            )
            velocity = np.diff(heights_mm, prepend=heights_mm[:1])
            samples += signal.oaconvolve(velocity, _build_transfer_path(body_rng, rng, vehicle))[
                : len(samples)
            ]
    return np.asarray(signal.resample_poly(samples, OVERSAMPLING, 1), np.float32)


def _build_transfer_path(body_rng: Generator, car_rng: Generator, vehicle: Vehicle) -> Float32Array:
    """Return an impulse response: the model's modes from `body_rng`, detuned for one car by `car_rng`."""
    detuning = body_rng.normal(0, 0.08, MODE_COUNT) + car_rng.normal(0, 0.03, MODE_COUNT)
    modes_hz = np.geomspace(13, vehicle.max_mode_hz, MODE_COUNT) * np.exp(detuning)
    gains = body_rng.standard_normal(MODE_COUNT) * 10 ** (car_rng.normal(0, 2, MODE_COUNT) / 20)
    gains *= (modes_hz / 200) ** vehicle.mode_slope * np.where(
        np.abs(modes_hz - 220) < 25, 2.5, 1
    )  # tire cavity
    phase = 2 * np.pi * modes_hz[:, None] * np.arange(round(0.3 * STRUCTURE_RATE_HZ)) / STRUCTURE_RATE_HZ
    response = gains @ (np.exp(-phase / (2 * vehicle.mode_quality)) * np.sin(phase))
    return np.asarray(vehicle.structure_gain * response / np.sqrt(vehicle.mode_quality), np.float32)


def _synthesize_tire_noise(
    rng: Generator, vehicle: Vehicle, knot_sections: list[RoadSection], speed_m_s: Float64Array
) -> Float32Array:
    """Airborne rolling noise, and loose stones that hit the wheel arches. Both arguments are at the knots."""
    sample_count = (len(speed_m_s) - 1) * KNOT_SAMPLES
    texture_db = [TIRE_NOISE_DB.get(section.texture, 0) * section.height**0.5 for section in knot_sections]
    axle_knots = count_samples(0.35) // KNOT_SAMPLES  # the rear axle adds its half this much later
    gains = np.convolve(10 ** (np.array(texture_db) / 20), np.ones(axle_knots) / axle_knots)[: len(speed_m_s)]
    gains *= vehicle.tire_noise_rms * rng.lognormal(0, 0.25) * (speed_m_s / REFERENCE_SPEED_M_S) ** 1.5
    center_hz = vehicle.tire_noise_hz * rng.uniform(0.88, 1.14)
    band = signal.butter(2, [center_hz / 1.8, center_hz * 1.8], "band", fs=RATE_HZ, output="sos")
    samples = normalize_rms(signal.sosfilt(band.astype(np.float32), generate_white_noise(rng, sample_count)))
    samples *= interpolate_knots(gains, sample_count)

    is_loose = np.array([section.texture == "grain" and section.height > 0.5 for section in knot_sections])
    impact_probability = 2.5 * is_loose * speed_m_s * KNOT_SAMPLES / RATE_HZ  # 2.5 stones a meter
    for knot in np.flatnonzero(rng.random(len(speed_m_s) - 1) < impact_probability[:-1]):
        decay = np.exp(-np.arange(KNOT_SAMPLES) / 8)
        impact = np.diff(rng.laplace(0, 0.12) * decay * rng.standard_normal(KNOT_SAMPLES), prepend=0)
        samples[knot * KNOT_SAMPLES : (knot + 1) * KNOT_SAMPLES] += impact
    return samples


def _synthesize_engine(rng: Generator, speed_m_s: Float64Array, sample_count: int) -> Float32Array:
    """Synthesize three or four cylinders in second, third and fifth gear, or a quiet electric motor."""
    upshift_speed_m_s = rng.uniform(6.3, 8.2)
    rpm_per_m_s = np.array([285, 190, 125])[np.searchsorted([upshift_speed_m_s, 13], speed_m_s)]
    rpm = np.maximum(speed_m_s * rpm_per_m_s, rng.uniform(750, 950))
    firing_hz = ndimage.uniform_filter1d(rpm, count_samples(0.3) // KNOT_SAMPLES) * rng.choice([1.5, 2]) / 60
    harmonics = rng.uniform(0.2, 1, 10) / np.arange(1, 11) ** rng.uniform(1, 1.8)
    samples = synthesize_tone(interpolate_knots(firing_hz, sample_count), harmonics, rng)
    return float(rng.choice([0.01, 0.25, 0.55])) * samples * generate_gain_envelope(rng, sample_count, 2, 3)


def _synthesize_fan(rng: Generator, sample_count: int) -> Float32Array:
    pole = np.array([1, -rng.uniform(0.955, 0.98)], np.float32)
    noise = signal.lfilter(np.ones(1, np.float32), pole, generate_white_noise(rng, sample_count))
    return rng.uniform(0.01, 0.1) * normalize_rms(noise) * generate_gain_envelope(rng, sample_count, 1.5, 1.5)
