"""The first stage of a job: features and levels from blocks of any size."""

import numpy as np

from tracksense.array_types import Float32Array
from tracksense.surfaces.frontend.levels import FrameLevels, LevelMeter
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.frontend.spectrogram import FeatureFrames, Spectrogram

BATCH_FRAMES = 64  # a smaller batch costs nearly as much CPU, and the network could not use it sooner


class StreamingFrontend:
    """Computes frames in multiples of `BATCH_FRAMES`. Keeps their levels, and not their audio."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._spectrogram, self._meter = Spectrogram(spec), LevelMeter(spec)
        self._batch_samples = BATCH_FRAMES * spec.hop_samples
        self._pending = np.empty(0, np.float32)
        self._levels: list[Float32Array] = []

    def push(self, samples: Float32Array) -> FeatureFrames | None:
        """Take shape (samples,); return the new frames, or None until a batch is complete."""
        buffer = np.concatenate([self._pending, samples]) if len(self._pending) else samples
        end = len(buffer) - len(buffer) % self._batch_samples
        self._pending = buffer[end:].copy()
        if not end:
            return None
        frames = self._spectrogram.push(buffer[:end])
        self._levels.append(self._meter.measure(frames))
        return frames

    def finish(self) -> tuple[FeatureFrames, FrameLevels]:
        """End the stream; return the remaining frames, and the levels of all frames."""
        frames = self._spectrogram.finish(self._pending)
        return frames, FrameLevels(*np.concatenate([*self._levels, self._meter.measure(frames)], axis=1))
