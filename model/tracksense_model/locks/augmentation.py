"""Data augmentation: part-to-part variation, acoustic paths, hard negatives and lighting."""

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from tracksense.array_types import BoolArray, Float32Array, Float64Array
from tracksense.locks.peaks import PRE_PEAK_S, WINDOW_S

OVERSAMPLING = 4
KNOT_COUNT = 8
# Standard deviations of the log frequency ratio:
PART_SHIFT_STD = 0.015  # of all resonances together
PART_WARP_STD = 0.007  # of each region of the spectrum independently
NEGATIVE_WARP_STD = 0.2
EQUALIZER_STD_DB = 2.0
MAX_ECHO_GAIN = 0.3
JITTER_STD_S = 0.00005


def augment_windows(
    windows: Float32Array, is_negative: BoolArray, rate_hz: int, rng: np.random.Generator
) -> Float32Array:
    """Warp each window's spectrum, equalize it, and add an echo, time jitter and noise.

    Parameters
    ----------
    windows : float32, shape (n_windows, n_samples)
        Values of `Peak.window`, sampled at `rate_hz`.
    is_negative : bool, shape (n_windows,)
        Windows to warp so strongly that they represent a different object. Labeled `fake`, they train
        the network to reject impacts that are absent from the training set.

    Returns
    -------
    float32, shape (n_windows, n_samples)
    """
    count, length = windows.shape
    peak_index = round(length * PRE_PEAK_S / WINDOW_S)
    # With the peak at time zero, warping the spectrum does not move it.
    centered = np.zeros((count, OVERSAMPLING * length), np.float32)
    centered[:, np.arange(length) - peak_index] = windows - windows.mean(axis=1, keepdims=True)
    oversampled = scipy.fft.rfft(centered)

    bins = np.arange(length // 2 + 1)
    warp_std = np.where(is_negative, NEGATIVE_WARP_STD, PART_WARP_STD)[:, None]
    warp = warp_std * _draw_curves(rng, count, len(bins))
    ratios = np.exp(rng.normal(0, PART_SHIFT_STD, (count, 1)) + warp)
    nyquist_bin = oversampled.shape[1] - 1
    source_bins = np.rint(OVERSAMPLING * bins * ratios).astype(int)
    source_bins = nyquist_bin - np.abs(nyquist_bin - source_bins)  # reflected at the Nyquist frequency
    spectra = np.take_along_axis(oversampled, source_bins.clip(0), axis=1)

    def compute_delay_response(delays_s: Float64Array) -> NDArray[np.complex64]:
        angles = (-2 * np.pi * rate_hz / length * delays_s * bins).astype(np.float32)
        phasors: NDArray[np.complex64] = np.cos(angles) + 1j * np.sin(angles)
        return phasors

    spectra *= 10 ** (EQUALIZER_STD_DB / 20 * _draw_curves(rng, count, len(bins)))
    echo_gains = rng.uniform(-MAX_ECHO_GAIN, MAX_ECHO_GAIN, (count, 1))
    spectra *= 1 + echo_gains * compute_delay_response(rng.uniform(0.0002, 0.001, (count, 1)))
    peak_times_s = PRE_PEAK_S + rng.normal(0, JITTER_STD_S, (count, 1))
    spectra *= compute_delay_response(peak_times_s) * rng.choice([-1, 1], (count, 1))
    noise_std = np.diff(windows[:, : peak_index // 2]).std(axis=1, keepdims=True)
    noise = noise_std * rng.uniform(0, 1, (count, 1)) ** 2 * rng.standard_normal((count, length), np.float32)
    augmented: Float32Array = (scipy.fft.irfft(spectra, length) + noise).astype(np.float32)
    return augmented


def _draw_curves(rng: np.random.Generator, count: int, length: int) -> Float64Array:
    """Return piecewise linear curves through standard normal knots, shape (count, length)."""
    weights = (1 - np.abs(np.linspace(0, KNOT_COUNT - 1, length) - np.arange(KNOT_COUNT)[:, None])).clip(0)
    curves: Float64Array = rng.standard_normal((count, KNOT_COUNT)) @ weights
    return curves


def augment_views(views: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Vary the brightness and the color balance, and translate the views by up to 4% of their height.

    Parameters
    ----------
    views : float32, shape (n_views, 3, height, width)
        From `compute_camera_input`. The result has the same shape and scale.
    """
    gains = rng.lognormal(0, 0.15, (len(views), 1, 1, 1)) * rng.lognormal(0, 0.08, (len(views), 3, 1, 1))
    max_shift = max(views.shape[2] // 25, 1)
    shifted = np.roll(views, rng.integers(-max_shift, max_shift + 1, 2).tolist(), axis=(2, 3))
    augmented: Float32Array = (shifted + 2) * gains.astype(np.float32) - 2
    return augmented
