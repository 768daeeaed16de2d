"""Training recordings in memory, as 16-bit samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tracksense.array_types import Float32Array, Float64Array, Int16Array
from tracksense.audio.files import TimeRange, read_blocks, read_info
from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.limits import TRACK_RATE_HZ

BACKGROUND_CLIP_S = 20
MAX_BACKGROUND_CLIPS = 360  # two hours
MIN_RMS = 10 ** (-90 / 20)  # about one 16-bit quantization step


@dataclass(frozen=True, eq=False)
class TrainingRun:
    path: Path
    pcm: Int16Array  # (samples,), at TRACK_RATE_HZ
    edges_s: Float64Array  # (surfaces + 1,): the start of each surface, then the end of the recording

    @property
    def samples(self) -> Float32Array:
        return from_pcm16(self.pcm)

    @property
    def boundaries_s(self) -> Float64Array:
        return self.edges_s[1:-1]


def has_signal(samples: Float32Array) -> bool:
    """Return whether `samples`, shape (samples,), last at least a second and reach `MIN_RMS`."""
    return len(samples) >= TRACK_RATE_HZ and bool(samples.std() >= MIN_RMS)


def load_run(path: Path, boundaries_s: Sequence[float], channel: int = 1) -> TrainingRun:
    pcm = _read_pcm(path, channel)
    return TrainingRun(path, pcm, np.array([0, *boundaries_s, len(pcm) / TRACK_RATE_HZ]))


def load_background(paths: Sequence[Path], channel: int) -> list[Int16Array]:
    """Load up to `MAX_BACKGROUND_CLIPS` clips of at least a second, evenly spaced over the recordings."""
    clips = [
        (path, channel, (start_s, start_s + BACKGROUND_CLIP_S))
        for path in paths
        for start_s in range(0, int(read_info(path).duration_s), BACKGROUND_CLIP_S)
    ]
    return [_read_pcm(*clip) for clip in clips[:: 1 + len(clips) // MAX_BACKGROUND_CLIPS]]


def _read_pcm(path: Path, channel: int, time_range: TimeRange | None = None) -> Int16Array:
    return np.concatenate(
        [to_pcm16(block) for block in read_blocks(path, TRACK_RATE_HZ, channel=channel, span=time_range)]
    )
