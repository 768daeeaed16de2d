"""Estimates the distance driven from the low band.

The low band repeats after fixed distances: the rear axle crosses what the front axle crossed, and ribs
are evenly spaced. The lag of a repetition is inversely proportional to the speed. The odometer tracks
the strongest one without knowing its source, so it measures the speed only up to a scale factor.
"""

from dataclasses import dataclass

import numpy as np

from tracksense.array_types import Float32Array, Float64Array
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.frontend.low_band import DECIMATION
from tracksense.surfaces.odometry.lag_tracker import (
    BLOCK_STEPS,
    LEFT_STEPS,
    RIGHT_STEPS,
    STEP_INPUT_SAMPLES,
    track_lag,
)

BLOCK_SAMPLES = BLOCK_STEPS * STEP_INPUT_SAMPLES
CONTEXT_SAMPLES = (LEFT_STEPS + RIGHT_STEPS) * STEP_INPUT_SAMPLES
MAX_LOG_LAG_STEP = 0.15  # a larger change in one step is a jump to another ridge
MIN_VARIANCE = 0.05
MIN_RIDGE_HEIGHT = 1.7  # in standard deviations; the best path through noise averages 1.4


@dataclass(frozen=True)
class OdometryEstimate:
    """Cumulative sums over the frames, shape (frames + 1,)."""

    distance: Float64Array  # in an unknown unit that is constant over several seconds
    variance: Float64Array  # relative; grows fastest where the ridge is weak, steep or discontinuous


class Odometer:
    """Takes the low band as a stream, and tracks its lag in chunks of about `chunk_frames` frames."""

    def __init__(self, spec: FeatureSpec, chunk_frames: int) -> None:
        self._hop_samples = spec.hop_samples // DECIMATION
        self._chunk_blocks = max(1, chunk_frames * self._hop_samples // BLOCK_SAMPLES)
        self._pending = [np.zeros(LEFT_STEPS * STEP_INPUT_SAMPLES, np.float32)]
        self._frame_count = self._tracked_blocks = 0
        self._ridges: list[Float64Array] = []

    def push(self, low_band: Float32Array) -> None:
        """Take the low-band samples of whole frames, shape (samples,)."""
        self._frame_count += len(low_band) // self._hop_samples
        self._pending.append(low_band)
        usable_samples = self._frame_count * self._hop_samples - RIGHT_STEPS * STEP_INPUT_SAMPLES
        if (block_count := usable_samples // BLOCK_SAMPLES - self._tracked_blocks) >= self._chunk_blocks:
            self._track_blocks(block_count)

    def estimate_distance(self, until_frame: int) -> OdometryEstimate:
        """Call after the last `push`. Beyond the block of `until_frame`, the speed is held constant."""
        block_count = until_frame * self._hop_samples // BLOCK_SAMPLES + 1
        if block_count > self._tracked_blocks:
            self._pending.append(np.zeros(BLOCK_SAMPLES + CONTEXT_SAMPLES, np.float32))
            self._track_blocks(block_count - self._tracked_blocks)
        lags, heights = np.concatenate(self._ridges, axis=1)[:, : block_count * BLOCK_STEPS]
        deceleration = np.append(0, np.diff(np.log(lags)))
        is_jump = np.abs(deceleration) > MAX_LOG_LAG_STEP
        deceleration[is_jump] = 0
        log_speed = -np.cumsum(deceleration)
        speed = np.exp((log_speed - log_speed.mean()).clip(-8, 8))
        height_deficit = (MIN_RIDGE_HEIGHT - _smooth(heights, 8)).clip(0)
        jerk = _smooth(deceleration, 5) - _smooth(deceleration, 15)  # small for a car, large for noise
        # Each divisor is the amount of its error source that gave the same distance error in simulation.
        error_sources = [deceleration / 0.015, jerk / 0.003, height_deficit / 0.2, is_jump / 0.07]
        variance = MIN_VARIANCE + np.square(error_sources).sum(axis=0)
        # A lag measures the mean speed until the repetition, so it applies about one step later.
        steps = np.arange(self._frame_count) * self._hop_samples // STEP_INPUT_SAMPLES - 1
        steps = steps.clip(0, len(lags) - 1)
        return OdometryEstimate(
            *(np.cumulative_sum(values[steps], include_initial=True) for values in (speed, variance))
        )

    def _track_blocks(self, block_count: int) -> None:
        buffer = np.concatenate(self._pending)
        self._ridges.append(track_lag(buffer[: block_count * BLOCK_SAMPLES + CONTEXT_SAMPLES]))
        self._pending = [buffer[block_count * BLOCK_SAMPLES :]]
        self._tracked_blocks += block_count


def _smooth(values: Float64Array, window_steps: int) -> Float64Array:
    return np.asarray(np.convolve(values, np.full(window_steps, 1 / window_steps), "same"), np.float64)
