"""Validates the length that the header of an audio file declares.

libsndfile trusts the header. It returns less audio without an error if the file is truncated, and stops
early if the declared length is too small, as a killed recorder or an encoder that wrote to a pipe leaves it.
Both cases are detected from libsndfile's log and from the file offset at which it stops decoding.
"""

import mmap
import os
import re
from bisect import bisect_left
from pathlib import Path

import soundfile

from tracksense.errors import UserError

UNKNOWN_FRAME_COUNT = 2**63 - 1
MAX_PADDING_BYTES = 4096  # a tag or the rest of a disk block may follow the audio
ID3V1_TAG_BYTES = 128
MAX_LOG_LENGTH = 2047  # libsndfile discards the rest

# An encoder that cannot seek declares one of these sizes, rounded to whole frames and plus its header size.
PLACEHOLDER_SIZES = (0x7F000000, 0x7FFF0000, 0x7FFFF000, 1 << 31, 1 << 32)
PLACEHOLDER_TOLERANCE_BYTES = 256

SIZE_MISMATCH = re.compile(r"^ *(\w[\w ]*?) +: (\d+) \(should be (\d+)\)", re.MULTILINE)
AUDIO_SIZE_FIELDS = frozenset({"data", "SSND", "riff", "Riff size"})  # WAV and CAF, AIFF, W64, RF64
FILE_SIZE_FIELDS = frozenset({"RIFF", "RIFX", "FORM"})
# An optional alignment byte, the ID and the size. `caff` is a second file header, which sox writes to a pipe.
CHUNK_HEADER = re.compile(rb"\0?(?!caff)[\w ]{4}(.{4})", re.DOTALL)

DEFAULT_REPAIR_HINT = "convert it: ffmpeg -i FILE NEW.wav"
REPAIR_HINTS = {
    **dict.fromkeys(("WAV", "WAVEX", "RF64"), "recover it: ffmpeg -ignore_length 1 -i FILE NEW.wav"),
    "AIFF": "recover it in Audacity with File > Import > Raw Data",
}


def validate_length(path: Path, file: soundfile.SoundFile) -> tuple[int, bool]:
    """Return the number of frames in `file`, and whether it is truncated. Changes the read position.

    Parameters
    ----------
    path
        The file name for error messages.
    file
        Opened from a file descriptor.

    Raises
    ------
    UserError
        If the header declares no length, or less audio than the file contains.
    """
    hint = REPAIR_HINTS.get(file.format, DEFAULT_REPAIR_HINT)
    if file.frames == UNKNOWN_FRAME_COUNT:
        raise UserError(f"{path}: the header does not state the length of the audio; {hint}")
    is_truncated = _is_ogg_truncated(file) if file.format == "OGG" else _is_size_too_large(file.extra_info)
    if file.frames and not file.seekable():  # GSM and G.72x
        return file.frames, is_truncated
    if file.frames and not _can_read_frame(file, file.frames - 1):
        if file.format != "MP3":
            return file.frames, True
        frame_count = bisect_left(
            range(file.frames), True, key=lambda index: not _can_read_frame(file, index)
        )
        return frame_count, _has_declared_mp3_length(file)
    if undeclared_bytes := _count_undeclared_bytes(file.name):
        raise UserError(
            f"{path}: the header gives a length of {file.frames / file.samplerate:.1f} s, "
            f"but {undeclared_bytes} more bytes follow that audio; {hint}"
        )
    return file.frames, is_truncated


def _is_ogg_truncated(file: soundfile.SoundFile) -> bool:
    """Ogg declares no size. The log calls a partial last page "junk", as it does an appended ID3v1 tag."""
    has_tag = os.pread(file.name, 3, max(0, os.fstat(file.name).st_size - ID3V1_TAG_BYTES)) == b"TAG"
    log = file.extra_info
    return "Last page lacks an end-of-stream bit" in log or (
        "Junk after the last page" in log and not has_tag
    )


def _is_size_too_large(log: str) -> bool:
    # Some writers miscount the file size, so it is used only if long metadata displaced the audio size.
    fields = AUDIO_SIZE_FIELDS | FILE_SIZE_FIELDS if len(log) >= MAX_LOG_LENGTH else AUDIO_SIZE_FIELDS
    return any(
        int(declared) > int(actual) + 1 and not _is_placeholder(int(declared))  # 1: an alignment byte
        for field, declared, actual in SIZE_MISMATCH.findall(log)
        if field in fields
    )


def _is_placeholder(size: int) -> bool:
    return any(abs(size - placeholder) <= PLACEHOLDER_TOLERANCE_BYTES for placeholder in PLACEHOLDER_SIZES)


def _can_read_frame(file: soundfile.SoundFile, index: int) -> bool:
    try:
        file.seek(index)
        return len(file.read(1)) == 1
    except soundfile.LibsndfileError:
        return False


def _has_declared_mp3_length(file: soundfile.SoundFile) -> bool:
    """Whether `file.frames` comes from a header, and is not an estimate that changes with the file size."""
    shorter_size = max(1, os.fstat(file.name).st_size - MAX_PADDING_BYTES)
    with mmap.mmap(file.name, shorter_size, access=mmap.ACCESS_READ) as shorter_file:
        try:
            return bool(soundfile.info(shorter_file).frames == file.frames)
        except soundfile.LibsndfileError:
            return False


def _count_undeclared_bytes(descriptor: int) -> int:
    """Return the number of bytes after the current offset, or 0 if they are padding or a metadata chunk."""
    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
    byte_count = os.fstat(descriptor).st_size - offset
    chunk = CHUNK_HEADER.match(os.pread(descriptor, 9, offset))
    is_metadata = (
        chunk and min(int.from_bytes(chunk[1], "little"), int.from_bytes(chunk[1], "big")) < byte_count
    )
    return 0 if is_metadata or byte_count <= MAX_PADDING_BYTES else byte_count
