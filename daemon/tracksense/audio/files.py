"""Reads and writes audio files in blocks."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from tracksense.array_types import Float32Array
from tracksense.audio.header import DEFAULT_REPAIR_HINT, validate_length
from tracksense.audio.pcm import PcmHash, from_pcm16
from tracksense.audio.resample import Resampler
from tracksense.errors import UserError

BLOCK_SAMPLES = 1 << 18  # larger blocks evict the data of other cores from the shared cache
MIN_RATE_HZ = 1000

type TimeRange = tuple[float, float]  # start and end in seconds


@dataclass(frozen=True)
class AudioInfo:
    """The format and the length of an audio file."""

    rate_hz: int
    channels: int
    duration_s: float
    truncated: bool  # the file ends before the end of its audio stream


@contextmanager
def _open_audio(path: Path) -> Iterator[soundfile.SoundFile]:
    if path.is_fifo():  # its header and its samples could not both be read
        raise UserError(f"{path}: this is a pipe; save the audio to a file first")
    try:
        # Given a name, libsndfile would call a missing file a "System error".
        with soundfile.SoundFile(os.open(path, os.O_RDONLY)) as file:
            yield file
    except OSError as error:
        raise UserError(f"{path}: cannot read the file ({error.strerror}); check the path") from error
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"{path}: cannot read the file as audio, because its header is invalid or unsupported "
            f"({error.error_string.rstrip('.')}); copy it again from its source, or {DEFAULT_REPAIR_HINT}"
        ) from error


def read_info(path: Path) -> AudioInfo:
    """Raise a `UserError` if the file is not audio, or if its header would hide a part of the audio."""
    with _open_audio(path) as file:
        frame_count, is_truncated = validate_length(path, file)
        return AudioInfo(file.samplerate, file.channels, frame_count / file.samplerate, is_truncated)


def require_channel(path: Path, channel: int, channel_count: int) -> None:
    if not 1 <= channel <= channel_count:
        raise UserError(f"{path}: the file has no channel {channel}; choose from 1 to {channel_count}")


def read_blocks(
    path: Path,
    rate_hz: int,
    *,
    channel: int = 1,
    span: TimeRange | None = None,
    pcm_hash: PcmHash | None = None,
) -> Iterator[Float32Array]:
    """Yield one channel of a file, resampled, in blocks of about `BLOCK_SAMPLES` or fewer.

    Parameters
    ----------
    rate_hz
        The sample rate of the blocks.
    channel
        The channel number, from 1.
    span
        The part of the file to read. By default, all of it.
    pcm_hash
        Is updated with the yielded samples.

    Yields
    ------
    float32, shape (sample_count,)
        At least one block. The last may be empty.
    """
    if span is None:
        read_info(path)  # refuses a header that would end the audio early
    with _open_audio(path) as file:
        require_channel(path, channel, file.channels)
        if file.samplerate < MIN_RATE_HZ:
            raise UserError(
                f"{path}: the sample rate is {file.samplerate} Hz; record at {MIN_RATE_HZ} Hz or more"
            )
        # Limit the block size both before channel selection and after resampling.
        block_frames = max(1, min(BLOCK_SAMPLES // file.channels, BLOCK_SAMPLES * file.samplerate // rate_hz))
        if (file.subtype, file.samplerate) == ("PCM_16", rate_hz):
            # The recorder's own format is hashed as it is read, and NumPy converts it faster than libsndfile.
            for block in _read_frames(path, file, span, block_frames, "int16"):
                if pcm_hash:
                    pcm_hash.push_pcm(block[:, channel - 1])
                yield from_pcm16(block[:, channel - 1])
            return
        resampler = Resampler(file.samplerate, rate_hz)
        for block in _read_frames(path, file, span, block_frames, "float32"):
            samples = resampler.push(block[:, channel - 1], last=len(block) < block_frames)
            if pcm_hash:
                pcm_hash.push(samples)
            yield samples


def _read_frames(
    path: Path, file: soundfile.SoundFile, span: TimeRange | None, block_frames: int, dtype: str
) -> Iterator[Any]:
    """Yield arrays of shape (frames, channels). Only the last has fewer than `block_frames` frames."""
    position, end = 0, file.frames
    try:
        if span:
            position, end = (min(round(seconds * file.samplerate), file.frames) for seconds in span)
            file.seek(position)
        while (
            len(block := file.read(min(block_frames, end - position), dtype, always_2d=True)) == block_frames
        ):
            position += block_frames
            yield block
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"{path}: the header gives a length of {file.frames / file.samplerate:.1f} s, "
            f"but decoding failed after {position / file.samplerate:.1f} s; "
            f"copy the file again from its source, or {DEFAULT_REPAIR_HINT}"
        ) from error
    yield block


def copy_time_range(source: Path, span: TimeRange, target: Path) -> None:
    """Write `span` of `source` to the WAV file `target`, with the same rate, channels and sample values."""
    with _open_audio(source) as file:
        subtype = file.subtype if file.subtype in ("PCM_16", "PCM_24", "PCM_32", "DOUBLE") else "FLOAT"
        blocks = _read_frames(source, file, span, BLOCK_SAMPLES // file.channels, "float64")
        write_wav(target, blocks, file.samplerate, file.channels, subtype)


def write_wav(
    path: Path, blocks: Iterable[NDArray[Any]], rate_hz: int, channels: int = 1, subtype: str = "PCM_16"
) -> None:
    try:
        with soundfile.SoundFile(os.fsencode(path), "w", rate_hz, channels, subtype, format="WAV") as file:
            for block in blocks:
                file.write(block)
    except soundfile.LibsndfileError as error:
        raise UserError(f"{path}: cannot write the file; check the free space and the permissions") from error


def read_samples(path: Path, rate_hz: int, *, channel: int = 1) -> Float32Array:
    """Return one whole channel at `rate_hz`, shape (sample_count,)."""
    return np.concatenate(list(read_blocks(path, rate_hz, channel=channel)))


def compute_pcm_sha256(path: Path, rate_hz: int, *, channel: int = 1) -> str:
    """Return the hash of one channel at `rate_hz`, as in the `recording` field of a result."""
    pcm_hash = PcmHash()
    for _ in read_blocks(path, rate_hz, channel=channel, pcm_hash=pcm_hash):
        pass
    return pcm_hash.hexdigest()
