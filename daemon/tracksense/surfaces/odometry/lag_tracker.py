"""Tracks the lag at which the low band repeats: the strongest ridge of its short-time autocorrelation."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from tracksense.array_types import Float32Array, Float64Array, Int16Array
from tracksense.surfaces.frontend.low_band import RATE_HZ

STEP_INPUT_SAMPLES = 128  # 0.19 s of the low band
STEP_SAMPLES = 64  # the same at half the rate: higher frequencies blur the ridge when the speed changes
LAGS = slice(64, 272)  # in samples at that rate: one wheelbase at 13 to 50 km/h
SPAN_STEPS = 6  # contains a window of two steps and its repetition
WHITENING_EXPONENT = 0.45  # of the power; 0.5 would flatten the spectrum completely

# Blocks of 6 s are searched in parallel, each with context on both sides.
BLOCK_STEPS, CONTEXT_STEPS = 32, 13
# Whitening drops two steps at each end, and a span starts one step before the step that it measures.
LEFT_STEPS, RIGHT_STEPS = CONTEXT_STEPS + 3, CONTEXT_STEPS + SPAN_STEPS

SCORE_SCALE = 16  # scores and costs are int16, with this many units per standard deviation
FORBIDDEN_SCORE = -(2**14)
JUMP_COST = 10 * SCORE_SCALE  # of a transition to any other lag
MAX_SHIFT = 5  # lags per step, without a jump
_SHIFTS = np.arange(-MAX_SHIFT, MAX_SHIFT + 1)[:, None]
_SHIFT_COSTS = np.rint(0.4 * SCORE_SCALE * (np.hypot(_SHIFTS, 3) - 3)).astype(np.int16)

_WINDOW, _INPUT_WINDOW = (
    np.sin(np.pi * (np.arange(2 * step, dtype=np.float32) + 0.5) / (2 * step))
    for step in (STEP_SAMPLES, STEP_INPUT_SAMPLES)
)
_BINS_HZ = np.arange(STEP_SAMPLES + 1) * RATE_HZ / len(_INPUT_WINDOW)
# The lowest frequencies get the highest weight, because their ridge survives hard braking.
_PASSBAND = (np.interp(_BINS_HZ, [3, 5, 54, _BINS_HZ[-1]], [0, 1, 1, 0]) * (_BINS_HZ + 11) ** -0.4).astype(
    np.float32
)


def track_lag(low_band: Float32Array) -> Float64Array:
    """Find the strongest ridge.

    Parameters
    ----------
    low_band : shape ((LEFT_STEPS + steps + RIGHT_STEPS) * STEP_INPUT_SAMPLES,)
        `steps` is a multiple of `BLOCK_STEPS`.

    Returns
    -------
    ridge : shape (2, steps)
        The lag in samples, and the correlation at that lag in standard deviations.
    """
    return _find_best_paths(_compute_correlogram(_normalize_spectrum(low_band)))


def _normalize_rows(rows: Float32Array, rms: float) -> Float32Array:
    gains = rms / np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + np.float32(1e-20))
    scaled: Float32Array = rows * gains[:, None]
    return scaled


def _normalize_spectrum(low_band: Float32Array) -> Float32Array:
    """Whiten the signal, normalize its level and halve its rate, by overlap-add."""
    windows = sliding_window_view(low_band, len(_INPUT_WINDOW))[::STEP_INPUT_SAMPLES]
    spectra = scipy.fft.rfft(windows * _INPUT_WINDOW)[:, : len(_PASSBAND)]
    power = np.square(np.abs(spectra)) + np.float32(1e-20)
    gains = _PASSBAND / (power[:-2] + power[1:-1] + power[2:]) ** np.float32(WHITENING_EXPONENT)
    whitened = _normalize_rows(scipy.fft.irfft(spectra[1:-1] * gains) * _WINDOW, 1)
    return (whitened[1:, :STEP_SAMPLES] + whitened[:-1, STEP_SAMPLES:]).ravel()


def _compute_correlogram(samples: Float32Array) -> Int16Array:
    """Correlate the window at each step with the samples that follow; return shape (steps, lags)."""
    spans = sliding_window_view(samples, SPAN_STEPS * STEP_SAMPLES)[::STEP_SAMPLES]
    # The longest lags wrap around, but only where the window has tapered to nearly zero.
    delayed = spans[:, LAGS.start :]
    products = scipy.fft.rfft(spans[:, : len(_WINDOW)] * np.square(_WINDOW), delayed.shape[1])
    np.conjugate(products, out=products)
    products *= scipy.fft.rfft(delayed)
    correlations = scipy.fft.irfft(products)[:, : LAGS.stop - LAGS.start]
    return _normalize_rows(correlations, SCORE_SCALE).astype(np.int16)


def _find_best_paths(scores: Int16Array) -> Float64Array:
    """Find each block's Viterbi path, as the argmax of the forward plus the backward max-sum scores.

    Both passes run in the same array operations, which in NumPy is faster than backtracking one.
    """
    lag_count, step_count = scores.shape[1], CONTEXT_STEPS + BLOCK_STEPS
    blocks = sliding_window_view(scores, step_count + CONTEXT_STEPS, axis=0)[::BLOCK_STEPS].transpose(2, 0, 1)
    # The lags of all passes are concatenated with forbidden gaps between them, so a step works on one row.
    shape = (step_count, 2, blocks.shape[1], lag_count + MAX_SHIFT)
    rows = np.full((step_count, np.prod(shape[1:]) + 2 * MAX_SHIFT), FORBIDDEN_SCORE, np.int16)
    shifted = sliding_window_view(rows, rows.shape[1] - 2 * MAX_SHIFT, axis=1)
    best = rows[:, MAX_SHIFT:-MAX_SHIFT].reshape(shape)
    best[:, 0, :, :lag_count], best[:, 1, :, :lag_count] = blocks[:step_count], blocks[::-1][:step_count]
    for step in range(1, step_count):
        after_shift = (shifted[step - 1] - _SHIFT_COSTS).max(axis=0).reshape(shape[1:])
        best[step] += np.maximum(after_shift, best[step - 1].max(axis=-1, keepdims=True) - JUMP_COST)

    local_scores, best = blocks[CONTEXT_STEPS:step_count], best[CONTEXT_STEPS:, ..., :lag_count]
    paths = (best[:, 0] + best[::-1, 1] - local_scores).argmax(axis=-1)
    heights = np.take_along_axis(local_scores, paths[..., None], axis=-1) / SCORE_SCALE
    return np.stack([LAGS.start + paths.T.ravel(), heights.T.ravel()])
