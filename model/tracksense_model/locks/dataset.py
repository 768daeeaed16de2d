"""A directory of cycles: `NAME.wav`, its labels `NAME.txt`, and optionally `NAME.mp4` with `crops.toml`.

`read_dataset` reads and validates the labels and the headers. `read_candidates` then reads one cycle's audio
and video, and gives each candidate its true class.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tracksense.array_types import Float64Array, Int64Array
from tracksense.audio.channels import describe_wrong_channel
from tracksense.audio.discovery import require_recordings
from tracksense.audio.files import compute_pcm_sha256, read_info, require_channel
from tracksense.audio.labels import Label
from tracksense.errors import UserError
from tracksense.locks.crops import Crops, FrameSize, Image, read_crops, reorder_crops
from tracksense.locks.model_card import (
    BACKGROUND,
    FAKE,
    FIRST_CLICK_CLASS,
    ClickCounts,
    list_class_names,
    map_click_classes,
)
from tracksense.locks.peaks import Peak, PeakSettings, check_rate, read_peaks
from tracksense_model.labels.errors import LabelError, collect_errors
from tracksense_model.labels.files import read_labels
from tracksense_model.labels.pairing import pair_labels

if TYPE_CHECKING:
    from tracksense.locks.camera import VideoFile

NOT_LOCKED = "not locked"
MAX_CONNECTORS = 16
LABEL_TOLERANCE_S = 0.025
VIDEO_SUFFIXES = frozenset({".avi", ".mkv", ".mov", ".mp4", ".webm"})
_CONNECTOR_LABEL = re.compile(rf"(.+?)[ _:-]+(primary|secondary|{NOT_LOCKED})")


@dataclass(frozen=True)
class LabeledEvent:
    start_s: float
    end_s: float
    class_index: int


@dataclass(frozen=True)
class Cycle:
    audio_path: Path
    channel: int
    rate_hz: int
    duration_s: float
    video_path: Path | None
    crops: Crops
    events: list[LabeledEvent]  # clicks and fakes
    lock_times_s: dict[str, list[float]]  # the click times of each connector that is labeled as locked


@dataclass(frozen=True)
class CycleDataset:
    rate_hz: int
    click_counts: ClickCounts
    frame_size: FrameSize | None  # of the first video
    cycles: list[Cycle]  # only those that have a label file


@dataclass(frozen=True)
class LabeledCandidates:
    """The candidates that inference would find in a cycle, each with its view and its true class."""

    cycle: Cycle
    pcm_sha256: str
    peaks: list[Peak]
    views: list[Image] | None
    classes: Int64Array
    missed_clicks: list[LabeledEvent]  # labeled clicks that have no candidate


def read_dataset(
    directory: Path, click_counts: ClickCounts | None = None, *, camera: bool = True, channel: int = 1
) -> CycleDataset:
    """Read the labels and the audio headers, and raise all errors as one `LabelError`.

    Parameters
    ----------
    click_counts
        A model's connectors. If None, they are taken from the labels.
    camera
        Whether to pair each recording with its video, if the directory has videos.
    channel
        The microphone's channel in every recording, from 1.
    """
    errors: list[str] = []
    label_paths = pair_labels(directory, require_recordings(directory), errors)
    if not label_paths and not errors:
        raise UserError(f"{directory}: no labeled recordings; save the labels of NAME.wav as NAME.txt")
    labels_by_audio: dict[Path, list[Label]] = {}
    for audio_path, label_path in label_paths.items():
        with collect_errors(errors):
            labels_by_audio[audio_path] = read_labels(label_path)
    if errors:
        raise LabelError(errors)
    all_labels = [label for labels in labels_by_audio.values() for label in labels]
    click_counts = click_counts or _find_connectors(directory, all_labels)
    video_paths = _find_videos(directory) if camera else {}
    crops: Crops = {}
    if video_paths:
        with collect_errors(errors):
            crops = reorder_crops(read_crops(directory), list(click_counts))

    first_path = next(iter(label_paths))
    rate_hz = read_info(first_path).rate_hz
    check_rate(rate_hz, str(first_path))
    cycles = []
    for audio_path, labels in labels_by_audio.items():
        with collect_errors(errors):
            info, video_path = read_info(audio_path), video_paths.get(audio_path.stem.casefold())
            require_channel(audio_path, channel, info.channels)
            if info.rate_hz != rate_hz:
                raise UserError(
                    f"{audio_path}: the sample rate is {info.rate_hz} Hz, but that of {first_path.name} is "
                    f"{rate_hz} Hz; use recordings of one rate"
                )
            if video_paths and not video_path:
                raise UserError(
                    f"{audio_path}: has no video, but other recordings do; add it, or pass --no-camera"
                )
            events, lock_times_s = _parse_labels(
                label_paths[audio_path], labels, click_counts, info.duration_s
            )
            cycles.append(
                Cycle(audio_path, channel, rate_hz, info.duration_s, video_path, crops, events, lock_times_s)
            )
    if errors:
        raise LabelError(errors)
    first_video_path = cycles[0].video_path
    frame_size = _open_video(first_video_path, crops).frame_size if first_video_path else None
    return CycleDataset(rate_hz, click_counts, frame_size, cycles)


def _find_videos(directory: Path) -> dict[str, Path]:
    paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    return {path.stem.casefold(): path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES}


def _open_video(path: Path, crops: Crops, frame_size: FrameSize | None = None) -> VideoFile:
    from tracksense.locks.camera import VideoFile  # needs the optional `camera` extra

    return VideoFile(path, crops, frame_size)


def _find_connectors(directory: Path, labels: list[Label]) -> ClickCounts:
    """A connector has a secondary lock if any label names its secondary click."""
    clicks = {match.groups() for label in labels if (match := _CONNECTOR_LABEL.fullmatch(label.name.lower()))}
    names = sorted({name for name, _ in clicks})
    if not 1 <= len(names) <= MAX_CONNECTORS:
        raise UserError(
            f"{directory}: the labels name {len(names)} connectors; expected 1 to {MAX_CONNECTORS}. "
            'Label each click "NAME primary" or "NAME secondary"'
        )
    return {name: 2 if (name, "secondary") in clicks else 1 for name in names}


def _parse_labels(
    path: Path, labels: list[Label], click_counts: ClickCounts, duration_s: float
) -> tuple[list[LabeledEvent], dict[str, list[float]]]:
    """Return one cycle's `events` and `lock_times_s`."""
    class_indices = {name: index for index, name in enumerate(list_class_names(click_counts))}
    events, errors, not_locked = [], [], set()
    for label in labels:
        name, location = label.name.lower(), f"{path}, line {label.line}"
        if match := _CONNECTOR_LABEL.fullmatch(name):
            name = f"{match[1]} {match[2]}"
        if match and match[2] == NOT_LOCKED and match[1] in click_counts:
            not_locked.add(match[1])
        elif name not in class_indices:
            choices = ", ".join([*class_indices, f"NAME {NOT_LOCKED}"])
            errors.append(f"{location}: unknown label {label.name!r}; use one of: {choices}")
        elif label.start_s > duration_s:
            errors.append(
                f"{location}: the label starts at {label.start_s:.3f} s, but the recording ends at "
                f"{duration_s:.3f} s; correct the time"
            )
        elif class_indices[name] != BACKGROUND:
            events.append(LabeledEvent(label.start_s, label.end_s, class_indices[name]))
    if errors:
        raise LabelError(errors)

    lock_times_s = {}
    for connector, classes in map_click_classes(click_counts).items():
        last_clicks = [event for event in events if event.class_index in classes][-len(classes) :]
        if connector not in not_locked and [click.class_index for click in last_clicks] == classes:
            lock_times_s[connector] = [click.start_s for click in last_clicks]
    return events, lock_times_s


def measure_clicks(cycle: Cycle, settings: PeakSettings) -> list[tuple[int, float]]:
    """Return the class and the `Peak.power` of each labeled click, with no peak dropped as interference."""
    peaks, classes, _ = _read_labeled_peaks(cycle, settings, min_click_power=0)
    pairs = zip(classes.tolist(), peaks, strict=True)
    return [(class_index, peak.power) for class_index, peak in pairs if class_index >= FIRST_CLICK_CLASS]


def read_candidates(
    cycle: Cycle, settings: PeakSettings, min_click_power: float, frame_size: FrameSize | None = None
) -> LabeledCandidates:
    """Find the candidates as `PeakFinder` does. A video must have `frame_size`, if that is given."""
    peaks, classes, missed_clicks = _read_labeled_peaks(cycle, settings, min_click_power)
    views = None
    if cycle.video_path:
        video = _open_video(cycle.video_path, cycle.crops, frame_size)
        video.require_duration(cycle.duration_s)
        frame_source = video.create_frame_source()
        views = [frame_source.get_view(peak.time_s) for peak in peaks]
        frame_source.finish()
    pcm_sha256 = compute_pcm_sha256(cycle.audio_path, cycle.rate_hz, channel=cycle.channel)
    return LabeledCandidates(cycle, pcm_sha256, peaks, views, classes, missed_clicks)


def _read_labeled_peaks(
    cycle: Cycle, settings: PeakSettings, min_click_power: float
) -> tuple[list[Peak], Int64Array, list[LabeledEvent]]:
    """Return the peaks, followed by the result of `match_events`."""
    peaks = list(read_peaks(cycle.audio_path, settings, min_click_power, channel=cycle.channel))
    times_s, snrs_db = np.array([(peak.time_s, peak.snr_db) for peak in peaks]).reshape(-1, 2).T
    classes, missed_clicks = match_events(times_s, snrs_db, cycle.events)
    # A channel that has only clicks can have a very low RMS level, so the level alone is no error.
    is_every_click_missed = missed_clicks and not np.any(classes >= FIRST_CLICK_CLASS)
    if is_every_click_missed and (message := describe_wrong_channel(cycle.audio_path, cycle.channel)):
        raise UserError(f"{cycle.audio_path}: {message}")
    return peaks, classes, missed_clicks


def match_events(
    times_s: Float64Array, snrs_db: Float64Array, events: list[LabeledEvent]
) -> tuple[Int64Array, list[LabeledEvent]]:
    """Match each event greedily to its nearest candidate or, within its region, to the highest SNR.

    Parameters
    ----------
    times_s, snrs_db : float64, shape (n_candidates,)

    Returns
    -------
    classes : int64, shape (n_candidates,)
        `BACKGROUND` for an unmatched candidate.
    missed_clicks
        The click events with no candidate within `LABEL_TOLERANCE_S`.
    """
    classes = np.full(len(times_s), BACKGROUND)
    pairs = []
    for event_index, event in enumerate(events):
        distances_s = np.maximum(event.start_s - times_s, times_s - event.end_s).clip(0)
        if event.class_index == FAKE:
            classes[distances_s == 0] = FAKE  # one region may cover all the impacts of a screwdriver
        near_indices = np.flatnonzero(distances_s <= LABEL_TOLERANCE_S)
        pairs += [(distances_s[index], -snrs_db[index], index, event_index) for index in near_indices]
    unmatched_events, matched_indices = dict(enumerate(events)), set()
    for *_, index, event_index in sorted(pairs):
        if event_index in unmatched_events and index not in matched_indices:
            classes[index] = unmatched_events.pop(event_index).class_index
            matched_indices.add(index)
    return classes, [event for event in unmatched_events.values() if event.class_index != FAKE]
