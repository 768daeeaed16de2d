"""Pairs the recordings of a directory with their label files, by file name."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from tracksense.audio.discovery import AUDIO_SUFFIXES
from tracksense.audio.labels import DRAFT_SUFFIX
from tracksense_model.labels.errors import LabelError
from tracksense_model.labels.files import read_labels

LABEL_SUFFIXES = frozenset({".txt", ".csv", ".tsv"})


def pair_labels(directory: Path, recordings: list[Path], errors: list[str]) -> dict[Path, Path]:
    """Map each of `recordings` that has a label file in `directory` to that file.

    A label file that matches no recording or several, or that duplicates another, adds a line to `errors`.
    """
    recordings_by_stem = defaultdict(list)
    for recording in recordings:
        recordings_by_stem[_normalize_stem(recording)].append(recording)
    pairs: dict[Path, Path] = {}
    for path in sorted(filter(_is_label_file, directory.iterdir())):
        match recordings_by_stem[_normalize_stem(path)]:
            case [] if _contains_labels(path):
                errors.append(f"{path}: no recording has this name; rename the file to match its recording")
            case [recording] if recording in pairs:
                errors.append(f"{path}: {pairs[recording].name} labels the same recording; remove one file")
            case [recording]:
                pairs[recording] = path
            case [first, second, *_]:
                errors.append(
                    f"{path}: the name matches {first.name} and {second.name}; remove or rename one"
                )
    return pairs


def _normalize_stem(path: Path) -> str:
    """Return one key for `Run.WAV`, `run.txt`, `run.wav.txt` and `run.txt.txt` (Windows hides suffixes)."""
    stem = Path(unicodedata.normalize("NFC", path.stem).casefold())
    return stem.stem if stem.suffix in AUDIO_SUFFIXES | LABEL_SUFFIXES else stem.name


def _is_label_file(path: Path) -> bool:
    is_draft = f"{_normalize_stem(path)}.txt".endswith(DRAFT_SUFFIX)
    return path.suffix.lower() in LABEL_SUFFIXES and not path.name.startswith(".") and not is_draft


def _contains_labels(path: Path) -> bool:
    """Distinguish a misnamed label file from other text, such as a README."""
    try:
        return len(read_labels(path)) > 1
    except LabelError:
        return False
