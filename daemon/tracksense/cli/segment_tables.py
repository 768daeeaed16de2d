"""The verdicts and the segments of a run, formatted for a terminal."""

from collections.abc import Sequence

import typer

from tracksense.formatting import format_table
from tracksense.messages.noise import Noise
from tracksense.messages.results import SurfaceResult

VERDICT_COLORS = {"ok": "green", "suspect": "yellow", "rejected": "red"}
NOISE_COLORS = {"normal": "green", "abnormal": "red", "unknown": "yellow"}


def format_verdict(title: str, result: SurfaceResult) -> str:
    """Return both verdicts with their details. `typer.echo` removes the color outside a terminal."""
    verdict = typer.style(result.verdict, fg=VERDICT_COLORS[result.verdict], bold=True)
    problems = "".join(f"  {problem.code}: {problem.message}\n" for problem in result.problems)
    return f"{title}: {verdict} (segmentation)\n{problems}{_format_noise(result.noise)}"


def _format_noise(noise: Noise) -> str:
    verdict = typer.style(noise.verdict, fg=NOISE_COLORS[noise.verdict], bold=True)
    summary = noise.reason or f"The highest score is {noise.score:.2f}, and the limit is 1."
    return f"noise: {verdict} (the car). {summary}\n" + "".join(
        f"  {event.surface}: {event.start_s:.1f} to {event.end_s:.1f} s, "
        f"{event.low_hz} to {event.high_hz} Hz, {event.excess_db:.0f} dB above normal\n"
        for event in noise.events
    )


def format_segment_table(title: str, result: SurfaceResult, true_boundaries_s: Sequence[float] = ()) -> str:
    """Return the verdict and one row per segment, with its error if `true_boundaries_s` is given."""
    rows = [["#", "surface", "start s", "± s", "end s", "confidence", "dBFS", "noise"]]
    if true_boundaries_s:
        rows[0] += ["true start s", "error s"]
    for segment in result.segments:
        values = (segment.start_s, segment.start_tolerance_s, segment.end_s, segment.confidence)
        cells = [f"{value:.2f}" for value in values]
        row = [str(segment.index), segment.surface, *cells, f"{segment.level_dbfs:.1f}"]
        row.append("-" if segment.noise_score is None else f"{segment.noise_score:.2f}")
        if true_boundaries_s:
            true_start_s = (0, *true_boundaries_s)[segment.index]
            row += [f"{true_start_s:.2f}", f"{segment.start_s - true_start_s:+.2f}" if segment.index else ""]
        rows.append(row)
    return format_verdict(title, result) + (format_table(rows, left=1) if result.segments else "")
