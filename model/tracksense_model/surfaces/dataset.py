"""A directory of runs: `NAME.wav` with optional labels `NAME.txt` or `NAME.csv`, and `background/`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracksense.audio.channels import describe_wrong_channel
from tracksense.audio.discovery import list_recordings, require_recordings
from tracksense.audio.files import read_info, require_channel
from tracksense.errors import UserError
from tracksense.limits import MAX_RUN_S
from tracksense_model.labels.errors import LabelError, collect_errors
from tracksense_model.labels.files import read_labels
from tracksense_model.labels.pairing import pair_labels
from tracksense_model.surfaces.track_order import (
    MAX_SURFACES,
    MIN_SURFACES,
    LabelInterpretation,
    describe_differences,
    infer_track_order,
    list_interpretations,
)


@dataclass(frozen=True)
class LabeledRun:
    audio: Path
    labels: Path
    boundaries_s: tuple[float, ...]  # boundary i is the start of surface i + 1
    lines: tuple[int, ...]  # for each boundary, the line number of the label that defines it


@dataclass(frozen=True)
class RunDataset:
    surfaces: tuple[str, ...]  # in order, with the road before and after; empty if no run is labeled
    labeled: list[LabeledRun]
    unlabeled: list[Path]
    background: list[Path]  # recordings that contain no track
    channel: int = 1  # of the microphone in every recording, from 1


def read_runs(directory: Path, surfaces: Sequence[str] = (), *, channel: int = 1) -> RunDataset:
    """Read the label files and the audio headers in `directory`.

    Parameters
    ----------
    surfaces
        The order that every run must have. By default, the order of the majority of the runs.
    channel
        Every recording must have this channel. If it is silent and another is not, that is an error in a
        labeled run and a warning in any other recording.

    Raises
    ------
    LabelError
        With the errors of all files.
    """
    background_directories = list(directory.glob("background/", case_sensitive=False))
    recordings = require_recordings(directory, background_directories)
    errors: list[str] = []
    label_paths = pair_labels(directory, recordings, errors)
    interpretations: dict[Path, list[LabelInterpretation]] = {}
    for path in recordings:
        with collect_errors(errors):
            duration_s = _read_run_duration_s(path)
            _validate_channel(path, channel, is_labeled=path in label_paths)
            if label_path := label_paths.get(path):
                interpretations[path] = list_interpretations(label_path, read_labels(label_path), duration_s)
    background = [path for subdirectory in background_directories for path in list_recordings(subdirectory)]
    for path in background:
        with collect_errors(errors):
            _validate_channel(path, channel, is_labeled=False)

    order, labeled = _match_track_order(interpretations, label_paths, tuple(surfaces), errors)
    if errors:
        raise LabelError(errors)
    unlabeled = [path for path in recordings if path not in interpretations]
    return RunDataset(order, labeled, unlabeled, background, channel)


def _validate_channel(path: Path, channel: int, *, is_labeled: bool) -> None:
    require_channel(path, channel, read_info(path).channels)
    if message := describe_wrong_channel(path, channel):
        if is_labeled:
            raise UserError(f"{path}: {message}")
        warnings.warn(f"{path}: {message}", stacklevel=2)


def _read_run_duration_s(path: Path) -> float:
    duration_s = read_info(path).duration_s
    if duration_s > MAX_RUN_S:
        raise UserError(
            f"{path}: the duration is {duration_s:.0f} s, but the limit for one run is {MAX_RUN_S} s; "
            "save each run as a separate file"
        )
    return duration_s


def _match_track_order(
    interpretations: dict[Path, list[LabelInterpretation]],
    label_paths: dict[Path, Path],
    model_order: tuple[str, ...],
    errors: list[str],
) -> tuple[tuple[str, ...], list[LabeledRun]]:
    """Return the track order and the runs that match it. Append the differences of the others to `errors`."""
    if not interpretations:
        return (), []
    order = model_order or infer_track_order([candidates[0] for candidates in interpretations.values()])
    labeled, mismatched = [], []
    for path, candidates in interpretations.items():
        if match := next((candidate for candidate in candidates if candidate.is_compatible(order)), None):
            labeled.append(LabeledRun(path, label_paths[path], match.boundaries_s, match.lines[1:]))
        else:
            mismatched.append(path)

    if model_order and not labeled and len(mismatched) > 1:
        errors.append(f"{mismatched[0].parent}: no run has the model's surfaces; use the model of this track")
        del mismatched[1:]  # one example is enough
    reference = "the model" if model_order else _describe_runs(labeled)
    for path in mismatched:
        for line, message in describe_differences(interpretations[path][0], order, reference):
            errors.append(f"{label_paths[path]}, line {line}: {message}")
    if not MIN_SURFACES <= len(order) <= MAX_SURFACES:
        errors.append(
            f"{label_paths[next(iter(interpretations))]}: the track has {len(order)} surfaces; "
            f"label {MIN_SURFACES} to {MAX_SURFACES}, including the road before and after it"
        )
    return order, labeled


def _describe_runs(runs: list[LabeledRun]) -> str:
    if not runs:
        return "the other runs"
    return runs[0].labels.name + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
