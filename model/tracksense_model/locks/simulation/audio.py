"""The audio of a cycle: lock clicks, clutter from other work, and factory noise.

Every impact is a sum of damped sinusoids (modal synthesis). A connector's two clicks excite the same
housing, so they differ distant less than two parts do. `LATCH_CONTRAST_DB` is set so that the audio-only
network of Bricher and Müller (2020) scores no better here than on their data.
"""

from dataclasses import dataclass, replace

import numpy as np

from tracksense.array_types import Float32Array, Float64Array
from tracksense_model.locks.simulation.timeline import InsertionEvent

RATE_HZ = 250_000
NOISE_RMS = 0.001
LATCH_CONTRAST_DB = 0.9

HOUSING_MODES_HZ = {
    "sensor": (14_500, 27_000, 43_000, 66_000, 88_000),
    "injector": (12_500, 31_000, 47_000, 60_000, 93_000),
}
SECONDARY_TILT = np.array([-1, -1, 0, 1, 1])  # the smaller latch excites the higher modes more
RATCHET_MODES_HZ = (9_000, 21_000, 36_000, 54_000, 76_000)


@dataclass(frozen=True)
class ModalResonator:
    """An object at `distance_m` from the microphone. Each array has shape (n_modes,)."""

    modes_hz: Float64Array
    levels_db: Float64Array
    decays_s: Float64Array
    distance_m: float


class CycleSynthesizer:
    """Mixes the sounds of one cycle into `samples`, at `RATE_HZ`."""

    def __init__(self, rng: np.random.Generator, duration_s: float) -> None:
        self._rng = rng
        self._duration_s = duration_s
        self.samples = self._generate_factory_noise(round(duration_s * RATE_HZ))
        self.fake_times_s: list[float] = []

    def add_insertion(self, insertion: InsertionEvent) -> None:
        rng = self._rng
        part = self._create_resonator(
            self._draw_part_modes_hz(HOUSING_MODES_HZ[insertion.name]), 0.00022, rng.uniform(0.35, 0.8)
        )
        if insertion.is_occluded:
            part = replace(part, levels_db=part.levels_db - rng.uniform(0, 6) * part.modes_hz / 1e5)
        for time_s, sign in ((insertion.primary_s, -1), (insertion.secondary_s, 1)):
            if time_s is not None:
                levels_db = part.levels_db + sign * LATCH_CONTRAST_DB * SECONDARY_TILT
                self._add_impact(replace(part, levels_db=levels_db), time_s, rng.normal(0, 2))

    def add_clutter(self) -> None:
        """Add sounds that give candidates but are not clicks, as Poisson processes."""
        for add_sound, rate_per_s in (
            (self._add_screwdriver, 0.04),
            (self._add_dropped_part, 0.04),
            (self._add_cable_clip, 0.15),
            (self._add_distant_impact, 0.2),
            (self._add_air_burst, 0.15),
        ):
            for time_s in self._rng.uniform(
                0, self._duration_s, self._rng.poisson(rate_per_s * self._duration_s)
            ):
                add_sound(float(time_s))

    def _add_screwdriver(self, time_s: float) -> None:
        """Add a rising motor tone, followed by 2 to 5 impacts of the clutch."""
        rng = self._rng
        times_s = np.arange(round(0.4 * RATE_HZ)) / RATE_HZ
        motor_tone = np.sin(2 * np.pi * rng.uniform(2000, 5000) * times_s * (1 + times_s))
        self._mix_sound(3 * NOISE_RMS * motor_tone * np.hanning(len(motor_tone)), time_s - 0.3)
        tool = self._create_resonator(
            self._draw_part_modes_hz(RATCHET_MODES_HZ), 0.0003, rng.uniform(0.4, 1.0)
        )
        for slip_s in rng.uniform(0.04, 0.12) * np.arange(rng.integers(2, 6)):
            self._add_fake(tool, time_s + slip_s, rng.normal(0, 2))

    def _add_dropped_part(self, time_s: float) -> None:
        """Add 2 to 4 bounces. The first interval is similar to that of a connector's clicks."""
        rng = self._rng
        part = self._create_resonator(
            self._draw_random_modes_hz(), rng.uniform(0.0002, 0.001), rng.uniform(0.5, 1.2)
        )
        flight_s = rng.uniform(0.12, 0.35)
        for bounce in range(rng.integers(2, 5)):
            self._add_fake(part, time_s, 2 - 3 * bounce)
            time_s += flight_s * 0.65**bounce

    def _add_cable_clip(self, time_s: float) -> None:
        """Add an impact with the distance, level and decay of a click, but random modes."""
        clip = self._create_resonator(self._draw_random_modes_hz(), 0.00022, self._rng.uniform(0.35, 0.8))
        self._add_fake(clip, time_s, self._rng.normal(0, 2))

    def _add_distant_impact(self, time_s: float) -> None:
        rng = self._rng
        distant = self._create_resonator(
            rng.uniform(2000, 25_000, 8), rng.uniform(0.001, 0.004), rng.uniform(3, 8)
        )
        self._add_impact(distant, time_s, rng.normal(4, 3))

    def _add_air_burst(self, time_s: float) -> None:
        rng = self._rng
        length = round(rng.uniform(0.004, 0.08) * RATE_HZ)
        burst = rng.standard_normal(length) * np.exp(-5 * np.arange(length) / length)
        self._mix_sound(NOISE_RMS * rng.uniform(3, 15) * burst, time_s)

    def _generate_factory_noise(self, length: int) -> Float32Array:
        """Return white noise, low-frequency machine noise and an inverter tone, each at a random level."""
        rng = self._rng
        noise = rng.standard_normal(length, np.float32) * np.float32(NOISE_RMS * rng.lognormal(0, 0.25))
        for step, level in ((25, 1.5), (250, 8)):  # linear interpolation low-pass filters the noise
            knots = rng.standard_normal(length // step + 2, np.float32)
            knots *= NOISE_RMS * level * rng.lognormal(0, 0.4)
            lines = knots[:-1, None] + np.diff(knots)[:, None] * (np.arange(step, dtype=np.float32) / step)
            noise += lines.ravel()[:length]
        period = 2500
        tone = np.sin(2 * np.pi * rng.integers(160, 450) * np.arange(period) / period)
        noise += np.resize((NOISE_RMS * rng.uniform(0, 1.5) * tone).astype(np.float32), length)
        return noise

    def _draw_part_modes_hz(self, modes_hz: tuple[int, ...]) -> Float64Array:
        """Return one part's modes: temperature and molding shift them together, and each slightly."""
        shift = self._rng.lognormal(0, 0.035)
        return np.multiply(modes_hz, shift * self._rng.lognormal(0, 0.012, len(modes_hz)))

    def _draw_random_modes_hz(self) -> Float64Array:
        return self._rng.uniform(8000, 100_000, self._rng.integers(3, 8))

    def _create_resonator(self, modes_hz: Float64Array, decay_s: float, distance_m: float) -> ModalResonator:
        rng, count = self._rng, len(modes_hz)
        decays_s = decay_s * rng.lognormal(0, 0.15) * rng.lognormal(0, 0.15, count)
        return ModalResonator(modes_hz, rng.normal(0, 2.5, count), decays_s, distance_m)

    def _add_fake(self, resonator: ModalResonator, time_s: float, level_db: float) -> None:
        if time_s < self._duration_s:
            self._add_impact(resonator, time_s, level_db)
            self.fake_times_s.append(time_s)

    def _add_impact(self, resonator: ModalResonator, time_s: float, level_db: float) -> None:
        """Add an impact on `resonator`, with air absorption and two reflections off the engine."""
        rng, count = self._rng, len(resonator.modes_hz)
        times_s = np.arange(round(6 * resonator.decays_s.max() * RATE_HZ))[:, None] / RATE_HZ
        absorbed_db = 3.3 * resonator.distance_m * resonator.modes_hz / 1e5
        levels_db = level_db + resonator.levels_db + rng.normal(0, 2, count) - absorbed_db
        phases = 2 * np.pi * (resonator.modes_hz * times_s + rng.random(count))
        modes = 10 ** (levels_db / 20) * np.exp(-times_s / resonator.decays_s) * np.sin(phases)
        transient = rng.standard_normal(len(times_s)) * np.exp(-times_s[:, 0] / 40e-6)
        direct = 12 * NOISE_RMS / resonator.distance_m * (modes.sum(axis=1) + transient)
        self._mix_sound(direct, time_s)
        for delay_s in rng.uniform(0.0003, 0.003, 2):
            self._mix_sound(rng.uniform(-0.4, 0.4) * direct, time_s + delay_s)

    def _mix_sound(self, sound: Float64Array, time_s: float) -> None:
        start = round(time_s * RATE_HZ)
        sound = sound[max(-start, 0) :]
        target = self.samples[max(start, 0) :][: len(sound)]
        target += sound[: len(target)]
