"""Finds the recordings in a directory, and warns about those that it skips."""

import warnings
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from pathlib import Path

from tracksense.errors import UserError

AUDIO_SUFFIXES = frozenset({
    ".aif", ".aifc", ".aiff", ".bwf", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".rf64", ".w64",
    ".wav", ".wave",
})  # fmt: skip
# Phones, cameras and voice recorders write these.
UNSUPPORTED_SUFFIXES = frozenset({
    ".3ga", ".3gp", ".aac", ".ac3", ".amr", ".ape", ".au", ".avi", ".m4a", ".m4b", ".m4v", ".mka", ".mkv",
    ".mov", ".mp2", ".mp4", ".snd", ".webm", ".wma", ".wv",
})  # fmt: skip
HEADERLESS_SUFFIXES = frozenset({".pcm", ".raw"})
MAX_DISPLAYED_NAMES = 3


def list_recordings(directory: Path, ignored_subdirectories: Container[Path] = ()) -> list[Path]:
    """Return the supported audio files in `directory`, sorted.

    Issues a warning for each subdirectory that contains recordings, and for each file in an unsupported
    format, unless a supported file has the same stem: that is its converted copy, or the audio of a video.
    Hidden files, such as macOS's `._NAME.wav`, are ignored.
    """
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    recordings = [path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()]
    stems = {path.stem.casefold() for path in recordings}
    for path in paths:
        if path.is_dir():
            if path not in ignored_subdirectories:
                _warn_about_subdirectory(path)
        elif _is_recording(path) and path.stem.casefold() not in stems:
            _warn_about_format(path)
    return recordings


def require_recordings(directory: Path, ignored_subdirectories: Container[Path] = ()) -> list[Path]:
    """Return the result of `list_recordings`, or raise a `UserError` if it is empty."""
    if not directory.is_dir():
        raise UserError(f"{directory}: no such directory; give the directory that contains the recordings")
    if recordings := list_recordings(directory, ignored_subdirectories):
        return recordings
    raise UserError(f"{directory}: no recordings in this directory; give one that contains WAV or FLAC files")


def expand_directories(paths: Iterable[Path]) -> list[Path]:
    """Replace each directory in `paths` by the recordings in it."""
    paths = list(paths)
    return [file for path in paths for file in (require_recordings(path, paths) if path.is_dir() else [path])]


def _is_recording(path: Path) -> bool:
    suffixes = AUDIO_SUFFIXES | UNSUPPORTED_SUFFIXES | HEADERLESS_SUFFIXES
    return path.suffix.lower() in suffixes and not path.name.startswith(".")


def _walk_recordings(directory: Path) -> Iterator[Path]:
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        yield from filter(_is_recording, (parent / name for name in sorted(file_names)))


def _warn_about_subdirectory(directory: Path) -> None:
    paths = islice(_walk_recordings(directory), MAX_DISPLAYED_NAMES + 1)
    if names := [str(path.relative_to(directory)) for path in paths]:
        if len(names) > MAX_DISPLAYED_NAMES:
            names[-1] = "..."
        warnings.warn(
            f"{directory}: skipped {', '.join(names)}, because subdirectories are not searched; "
            f"move the recordings to {directory.parent}, or run the command on their directory",
            stacklevel=2,
        )


def _warn_about_format(path: Path) -> None:
    if path.suffix.lower() in HEADERLESS_SUFFIXES:
        hint = "open it in Audacity with File > Import > Raw Data, and export it as WAV"
    else:
        hint = "convert it: ffmpeg -i FILE NEW.wav"
    warnings.warn(f"{path}: skipped, because the format {path.suffix} is not supported; {hint}", stacklevel=2)
