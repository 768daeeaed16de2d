"""Mel filterbanks."""

import numpy as np

from tracksense.array_types import Float32Array, Float64Array


def compute_mel_edges_hz(band_count: int, max_hz: float, corner_hz: float = 700.0) -> Float64Array:
    """Return the vertices of the triangular filters, shape (band_count + 2,), from 0 to `max_hz`.

    They are evenly spaced in `log(1 + hz / corner_hz)`, which is the HTK Mel scale at 700 Hz.
    """
    return corner_hz * np.expm1(np.linspace(0, np.log1p(max_hz / corner_hz), band_count + 2))


def build_mel_filterbank(edges_hz: Float64Array, n_fft: int, rate_hz: float) -> Float32Array:
    """Build triangular filters whose weights sum to 1, so that each band is a mean of its bins.

    Parameters
    ----------
    edges_hz : shape (bands + 2,)
        The vertices, from `compute_mel_edges_hz`.
    n_fft, rate_hz
        The FFT length and the sample rate of the spectra to be filtered.

    Returns
    -------
    filterbank : shape (n_fft // 2 + 1, bands)
    """
    bin_hz = rate_hz / n_fft
    offset_hz = np.arange(n_fft // 2 + 1)[:, None] * bin_hz - edges_hz[1:-1]
    # No slope is narrower than a bin, so no band is empty.
    widths_hz = np.maximum(np.diff(edges_hz), bin_hz)
    weights = np.maximum(0, 1 - np.maximum(-offset_hz / widths_hz[:-1], offset_hz / widths_hz[1:]))
    filterbank: Float32Array = (weights / weights.sum(axis=0)).astype(np.float32)
    return filterbank
