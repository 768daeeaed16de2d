"""The network's inputs. Training and inference call the same functions."""

from typing import Literal

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict, Field

from tracksense.array_types import Float32Array
from tracksense.audio.mel import build_mel_filterbank, compute_mel_edges_hz
from tracksense.locks.crops import Image
from tracksense.locks.peaks import WINDOW_S

MAX_FREQUENCY_HZ = 100_000
MEL_BAND_COUNT = 26
MEL_CORNER_HZ = 10_000  # speech's 700 Hz would put half of the bands below the clicks
MFCC_COUNT = 13
POWER_FLOOR = 1e-3

FeatureKind = Literal["raw", "stft", "mfcc"]


class FeatureSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: FeatureKind = "stft"
    fft_s: float = Field(default=0.0005, ge=0.0002, le=WINDOW_S)
    hop_s: float = Field(default=0.000125, ge=0.00002, le=0.0005)


def compute_sound_inputs(
    windows: Float32Array, rate_hz: int, settings: FeatureSettings
) -> dict[str, Float32Array]:
    """Compute the gain-invariant audio inputs, keyed by their ONNX tensor names.

    Parameters
    ----------
    windows : float32, shape (n_windows, n_samples)
        Values of `Peak.window`, sampled at `rate_hz`.

    Returns
    -------
    raw : float32, shape (n_windows, n_samples)
        The windows with zero mean and unit variance.
    features : float32, shape (n_windows, n_rows, n_frames)
        By `settings.kind`: one row of samples, the log-STFT bins up to 100 kHz, or 13 MFCC. `fft_s` 0.0004
        and `hop_s` 0.00002 give the 40 by 150 and 13 by 150 inputs of Bricher and Müller (2020).
    """
    raw = windows - windows.mean(axis=1, keepdims=True)
    raw /= raw.std(axis=1, keepdims=True) + np.float32(1e-9)
    if settings.kind == "raw":
        return {"raw": raw, "features": raw[:, None]}

    n_fft, hop_samples = round(settings.fft_s * rate_hz), max(round(settings.hop_s * rate_hz), 1)
    padded = np.pad(raw, ((0, 0), (n_fft // 2, (n_fft - 1) // 2)))
    frames = sliding_window_view(padded, n_fft, axis=1)[:, ::hop_samples]
    spectra = scipy.fft.rfft(frames * (np.hanning(n_fft) / np.sqrt(n_fft)).astype(np.float32))
    power = spectra.real**2 + spectra.imag**2
    max_hz = min(MAX_FREQUENCY_HZ, rate_hz / 2)
    if settings.kind == "stft":
        features = np.log(power[..., 1 : int(max_hz * n_fft / rate_hz) + 1] + POWER_FLOOR)
    else:
        bands = power @ build_mel_filterbank(
            compute_mel_edges_hz(MEL_BAND_COUNT, max_hz, MEL_CORNER_HZ), n_fft, rate_hz
        )
        features = scipy.fft.dct(np.log(bands + POWER_FLOOR), norm="ortho")[..., :MFCC_COUNT]
    return {"raw": raw, "features": np.ascontiguousarray(features.transpose(0, 2, 1))}


def compute_camera_input(views: Image, step_pixels: int) -> Float32Array:
    """Decimate and normalize views.

    Parameters
    ----------
    views : uint8, shape (n_views, height, width, 3)

    Returns
    -------
    float32, shape (n_views, 3, height / step_pixels, width / step_pixels), in [-2, 2)
    """
    decimated = views[:, ::step_pixels, ::step_pixels].transpose(0, 3, 1, 2)
    return np.ascontiguousarray(decimated, np.float32) / 64 - 2
