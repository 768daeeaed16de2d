"""The streaming spectrogram: each frame's Mel bands, followed by its low-band bins."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracksense.array_types import Float32Array
from tracksense.audio.framing import Framer, crop_center
from tracksense.surfaces.frontend import low_band
from tracksense.surfaces.frontend.log_mel import FeatureSpec, compute_power, to_db
from tracksense.surfaces.frontend.normalization import LevelNormalizer


@dataclass(frozen=True)
class FeatureFrames:
    """Consecutive frames of a stream."""

    samples: Float32Array  # (frames, hop_samples)
    decibels: Float32Array  # (frames, features)
    network_input: Float32Array  # the same, without the recording level if `spec.is_normalized`
    low_band: Float32Array  # the same samples, decimated and flat; empty unless `spec.has_low_band`


class Spectrogram:
    """A frame's low-band window ends with the frame, so the long window adds no delay."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._spec, self._framer = spec, Framer(spec.n_fft, spec.hop_samples)
        self._decimator = low_band.Decimator()
        self._normalizer = LevelNormalizer(spec.bands)
        self._low_band_history = np.zeros(low_band.WINDOW_SAMPLES, np.float32)

    @property
    def padding(self) -> Float32Array:
        """The zeros that complete the window of the last whole frame."""
        return np.zeros(self._framer.lookahead_samples, np.float32)

    def push(self, samples: Float32Array) -> FeatureFrames:
        """Take shape (samples,); return the frames whose windows are now complete."""
        spec, windows = self._spec, self._framer.push(samples)
        frame_samples = crop_center(windows, spec.hop_samples)
        decimated = self._decimator.push(frame_samples) if spec.has_low_band else np.empty(0, np.float32)
        buffer = np.concatenate([self._low_band_history, decimated])
        self._low_band_history = buffer[-low_band.WINDOW_SAMPLES :]
        hop = spec.hop_samples // low_band.DECIMATION
        low_band_windows = sliding_window_view(buffer, low_band.WINDOW_SAMPLES)[hop::hop]
        power = compute_power(crop_center(windows, spec.n_fft), low_band_windows, spec)
        decibels = to_db(power)
        network_input = self._normalizer.push(decibels) if spec.is_normalized else decibels
        return FeatureFrames(frame_samples, decibels, network_input, decimated)

    def finish(self, samples: Float32Array) -> FeatureFrames:
        """Like `push`, for the stream's last `samples`: return all remaining whole frames."""
        return self.push(np.concatenate([samples, self.padding]))


def compute_frames(samples: Float32Array, spec: FeatureSpec) -> FeatureFrames:
    """Compute the `len(samples) // spec.hop_samples` frames of a whole recording, shape (samples,)."""
    return Spectrogram(spec).finish(samples)
