"""Log-Mel features. The recorder and training call the same functions.

With the low band, `n_fft` may be shorter than a frame. The lowest Mel bands, which need a long window,
are then computed from the low band, and the others cover only the center of each frame.
"""

from functools import cache
from typing import Annotated, Literal, Self

import numpy as np
import scipy.fft
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tracksense.array_types import Float32Array, Float64Array
from tracksense.audio.mel import build_mel_filterbank, compute_mel_edges_hz
from tracksense.limits import TRACK_RATE_HZ
from tracksense.surfaces.frontend import low_band

FLOOR_DB = -110.0  # just below the quantization noise of 16-bit audio
BANDS_PER_BLOCK = 16
SAMPLES_PER_BATCH = 3 << 15  # fits in the CPU's cache


class FeatureSpec(BaseModel):
    """The feature parameters, which the model card stores."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True)

    kind: Literal["mel", "stft", "mfcc"] = "mel"
    n_fft: int = Field(default=1280, ge=256, le=16384)
    hop_samples: int = Field(default=1024, ge=128)
    bands: int = Field(default=64, ge=16, le=256)
    corner_hz: float = Field(default=300.0, gt=0)  # the standard 700 Hz leaves too few bands for tire noise
    has_low_band: Annotated[bool, Field(alias="bass")] = False  # its bins then follow the Mel bands
    is_normalized: bool = False  # whether the DC offset and the recording level are removed

    @model_validator(mode="after")
    def _check_window_length(self) -> Self:
        if self.n_fft > 2 * self.hop_samples or not (self.has_low_band or self.n_fft > self.hop_samples):
            raise ValueError(
                f"n_fft is {self.n_fft}; it must be at most 2 * hop_samples ({2 * self.hop_samples}), "
                f"and without the low band more than hop_samples ({self.hop_samples})"
            )
        return self

    @property
    def hop_s(self) -> float:
        return self.hop_samples / TRACK_RATE_HZ


MEL_SPEC = FeatureSpec(is_normalized=True)
LOW_BAND_SPEC = FeatureSpec(is_normalized=True, has_low_band=True, n_fft=384)


def compute_band_centers_hz(spec: FeatureSpec) -> Float64Array:
    """Return the center of each Mel band or STFT bin, shape (bands,), without the low band's bins."""
    if spec.kind == "stft":
        return np.linspace(0, TRACK_RATE_HZ / 2, spec.n_fft // 2 + 1)
    return compute_mel_edges_hz(spec.bands, TRACK_RATE_HZ / 2, spec.corner_hz)[1:-1]


def _build_tukey_window(length: int, taper_samples: int, decimation: int = 1) -> Float32Array:
    """Build a window that is scaled to give white noise the same level at any length and `decimation`."""
    taper = np.sin(np.pi / 2 * (np.arange(taper_samples) + 0.5) / taper_samples) ** 2
    window = np.concatenate([taper, np.ones(length - 2 * taper_samples), taper[::-1]])
    return np.asarray(window * np.sqrt(decimation) / np.linalg.norm(window), np.float32)


class _PowerSpectrum:
    """Computes the power in each FFT bin or, given `edges_hz`, in each Mel band."""

    def __init__(self, window: Float32Array, rate_hz: float, edges_hz: Float64Array | None = None) -> None:
        self._window, self._mean_weights = window, window / window.sum()
        self._blocks: list[tuple[slice, Float32Array]] = []
        if edges_hz is not None:
            # The filterbank is zero outside a few dense blocks along its diagonal.
            filterbank = build_mel_filterbank(edges_hz, len(window), rate_hz)
            for first_band in range(0, filterbank.shape[1], BANDS_PER_BLOCK):
                weights = filterbank[:, first_band : first_band + BANDS_PER_BLOCK]
                nonzero_bins = np.flatnonzero(weights.any(axis=1))
                bins = slice(nonzero_bins[0], nonzero_bins[-1] + 1)
                self._blocks.append((bins, np.ascontiguousarray(weights[bins])))

    def compute_blocks(self, windows: Float32Array, remove_dc: bool) -> list[Float32Array]:
        """Transform the last samples of each row; return blocks of columns in ascending frequency."""
        samples = windows[:, -len(self._window) :]
        if remove_dc:
            samples = samples - (samples @ self._mean_weights)[:, None]
        power = np.abs(scipy.fft.rfft(samples * self._window))
        power *= power
        return [power[:, bins] @ weights for bins, weights in self._blocks] or [power]


_LOW_BAND_SPECTRUM = _PowerSpectrum(
    _build_tukey_window(low_band.WINDOW_SAMPLES, low_band.WINDOW_SAMPLES // 2, low_band.DECIMATION),
    low_band.RATE_HZ,
)


@cache
def _build_mel_spectra(spec: FeatureSpec) -> tuple[_PowerSpectrum | None, _PowerSpectrum]:
    """Return the transforms for the Mel bands that come from the low band, and for the others."""
    edges_hz = compute_mel_edges_hz(spec.bands, TRACK_RATE_HZ / 2, spec.corner_hz)
    if (overlap := spec.n_fft - spec.hop_samples) > 0:
        window = _build_tukey_window(spec.n_fft, overlap)  # a Hann window at 50% overlap
        return None, _PowerSpectrum(window, TRACK_RATE_HZ, None if spec.kind == "stft" else edges_hz)
    low_count = np.count_nonzero(edges_hz[2:] < low_band.RATE_HZ / 2)
    hop = spec.hop_samples // low_band.DECIMATION
    low_window = _build_tukey_window(hop + hop // 4, hop // 4, low_band.DECIMATION)
    return (
        _PowerSpectrum(low_window, low_band.RATE_HZ, edges_hz[: low_count + 2]),
        _PowerSpectrum(_build_tukey_window(spec.n_fft, spec.n_fft // 3), TRACK_RATE_HZ, edges_hz[low_count:]),
    )


def compute_power(windows: Float32Array, low_band_windows: Float32Array, spec: FeatureSpec) -> Float32Array:
    """Compute the features as linear power.

    Parameters
    ----------
    windows : shape (frames, n_fft)
    low_band_windows : shape (frames, low_band.WINDOW_SAMPLES)
        Ignored unless `spec.has_low_band`.

    Returns
    -------
    power : shape (frames, features)
        The bands, followed by `low_band.BIN_COUNT` bins if `spec.has_low_band`.
    """
    low_spectrum, high_spectrum = _build_mel_spectra(spec)
    batches, batch_frames, remove_dc = [], SAMPLES_PER_BATCH // spec.n_fft, spec.is_normalized
    for start in range(0, max(len(windows), 1), batch_frames):
        batch = slice(start, start + batch_frames)
        blocks = low_spectrum.compute_blocks(low_band_windows[batch], remove_dc) if low_spectrum else []
        blocks += high_spectrum.compute_blocks(windows[batch], remove_dc)
        if spec.has_low_band:
            blocks.append(
                _LOW_BAND_SPECTRUM.compute_blocks(low_band_windows[batch], remove_dc)[0][
                    :, : low_band.BIN_COUNT
                ]
            )
        batches.append(np.concatenate(blocks, axis=1))
    return np.concatenate(batches)


def compute_band_power(windows: Float32Array, spec: FeatureSpec) -> Float32Array:
    """Like `compute_power`, for a `spec` without the low band: (frames, n_fft) to (frames, bands)."""
    return compute_power(windows, windows[:, :0], spec)


def to_db(power: Float32Array) -> Float32Array:
    """Convert power of any shape to dB, with a soft floor at `FLOOR_DB`."""
    decibels: Float32Array = np.log10(power + np.float32(10 ** (FLOOR_DB / 10)))
    decibels *= 10
    return decibels
