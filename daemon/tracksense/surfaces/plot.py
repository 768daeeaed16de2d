"""Plots the spectrogram of a run with its segments and noise events."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Annotation

from tracksense.array_types import Float32Array
from tracksense.audio.files import TimeRange, read_blocks
from tracksense.audio.framing import Framer
from tracksense.limits import TRACK_RATE_HZ
from tracksense.messages.noise import NoiseEvent
from tracksense.messages.results import Segment, SurfaceResult
from tracksense.surfaces.frontend.log_mel import (
    FLOOR_DB,
    FeatureSpec,
    compute_band_centers_hz,
    compute_band_power,
    to_db,
)

SPEC = FeatureSpec(n_fft=2560, hop_samples=1280, bands=128, corner_hz=70)  # emphasizes the tire noise
MAX_COLUMNS = 3000
VERDICT_COLORS = {"ok": "#1a7f37", "suspect": "#b35900", "rejected": "#c62828"}
NOISE_COLORS = {"normal": "#1a7f37", "abnormal": "#c62828", "unknown": "#57606a"}
EVENT_COLOR = "#00e5ff"
TRACK_COLORS = ("#31688e", "#6ba3c7")
ROAD_COLOR = "#b8bcc2"
TRUE_BOUNDARY_COLOR = "#19e3b1"


def compute_spectrogram(
    path: Path, *, channel: int = 1, span: TimeRange | None = None
) -> tuple[Float32Array, float]:
    """Return the Mel levels in dB, shape (columns, bands), and the duration that they cover in seconds.

    Consecutive frames are averaged, so that there are at most `MAX_COLUMNS` columns.
    """
    framer = Framer(SPEC.n_fft, SPEC.hop_samples)
    blocks = read_blocks(path, TRACK_RATE_HZ, channel=channel, span=span)
    frames = np.concatenate(
        [compute_band_power(framer.push(np.nan_to_num(block).clip(-1, 1)), SPEC) for block in blocks]
    )
    if not len(frames):
        return np.full((1, SPEC.bands), FLOOR_DB, np.float32), SPEC.hop_s
    frames_per_column = -(-len(frames) // MAX_COLUMNS)
    power = (
        frames[: len(frames) // frames_per_column * frames_per_column]
        .reshape(-1, frames_per_column, SPEC.bands)
        .mean(axis=1)
    )
    return to_db(power), len(power) * frames_per_column * SPEC.hop_s


@rc_context({"text.parse_math": False})  # otherwise a name with two dollar signs is parsed as TeX
def plot_run(
    path: Path,
    result: SurfaceResult,
    title: str,
    *,
    true_boundaries_s: Sequence[float] = (),
    channel: int = 1,
    span: TimeRange | None = None,
) -> Figure:
    """Plot `result` over the spectrogram of `span` of the file at `path`; by default, of the whole file.

    `true_boundaries_s` are drawn as dashed lines. All times are relative to the start of `span`.
    """
    levels_db, duration_s = compute_spectrogram(path, channel=channel, span=span)
    figure = Figure(figsize=(13, 4.8), dpi=110, layout="constrained")
    segment_axes, axes = figure.subplots(2, sharex=True, height_ratios=(1, 22))
    _draw_levels(axes, levels_db, duration_s)
    _draw_surfaces(segment_axes, result.segments)

    boundaries_s = [segment.start_s for segment in result.segments if segment.index]
    axes.vlines(boundaries_s, 0, SPEC.bands, colors="white", linewidth=1.1, label="found")
    if len(true_boundaries_s):
        axes.vlines(
            true_boundaries_s, 0, SPEC.bands, colors=TRUE_BOUNDARY_COLOR, linestyles=(0, (2, 3)), label="true"
        )
        axes.legend(loc="upper right", ncols=2, facecolor="black", labelcolor="white", edgecolor="none")
    color = VERDICT_COLORS[result.verdict]
    for problem in result.problems:
        if problem.start_s is not None and problem.end_s is not None:
            axes.axvspan(problem.start_s, problem.end_s, 0.96, 1, color=color, linewidth=0)
    for event in result.noise.events:
        _draw_event(axes, event)
    heading = figure.suptitle(f"{title}: ", weight="bold", x=0.006, ha="left")
    for text, text_color in (
        (f"segmentation {result.verdict}; ", color),
        (f"noise of the car {result.noise.verdict}", NOISE_COLORS[result.noise.verdict]),
    ):
        part = Annotation(text, (1, 0), xycoords=heading, va="bottom", annotation_clip=False)
        part.set(color=text_color, fontproperties=heading.get_fontproperties(), in_layout=False)
        figure.add_artist(heading := part)
    if messages := " ".join([problem.message for problem in result.problems] or [result.noise.reason or ""]):
        figure.supxlabel(textwrap.fill(messages, 170, max_lines=3), size=9, x=0.006, ha="left")
    return figure


def _draw_levels(axes: Axes, levels_db: Float32Array, duration_s: float) -> None:
    min_db, max_db = np.percentile(levels_db, [2, 99.9])
    extent = (0, duration_s, 0, SPEC.bands)
    axes.imshow(
        levels_db.T, "magma", origin="lower", aspect="auto", extent=extent, vmin=min_db, vmax=max_db + 1
    )
    ticks_hz = [20, 50, 100, 200, 500, 1000, 2000, 5000, 10000]
    axes.set_yticks([_to_row(tick_hz) for tick_hz in ticks_hz], map(str, ticks_hz))
    axes.set(xlabel="Time (s)", ylabel="Frequency (Hz)", xlim=(0, duration_s), ylim=(0, SPEC.bands))


def _draw_event(axes: Axes, event: NoiseEvent) -> None:
    bottom, top = _to_row(event.low_hz), _to_row(event.high_hz)
    width_s = event.end_s - event.start_s
    axes.add_patch(
        Rectangle(
            (event.start_s, bottom), width_s, top - bottom, fill=False, color=EVENT_COLOR, lw=2, zorder=3
        )
    )
    label = f"+{event.excess_db:.0f} dB"
    axes.text(
        event.start_s + width_s / 2,
        bottom - 2,
        label,
        color=EVENT_COLOR,
        ha="center",
        va="top",
        weight="bold",
    )


def _to_row(frequency_hz: float) -> float:
    return float(np.interp(frequency_hz, compute_band_centers_hz(SPEC), np.arange(SPEC.bands) + 0.5))


def _draw_surfaces(segment_axes: Axes, segments: list[Segment]) -> None:
    segment_axes.set_axis_off()
    for segment in segments:
        color = TRACK_COLORS[segment.index % 2] if segment.on_track else ROAD_COLOR
        segment_axes.axvspan(segment.start_s, segment.end_s, color=color, linewidth=0)
        name, middle_s = segment.surface[:24], (segment.start_s + segment.end_s) / 2
        segment_axes.text(middle_s, 1.25, name, rotation=35, rotation_mode="anchor", size=10)
