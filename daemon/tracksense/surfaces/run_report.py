"""Renders one run as an HTML page on which an engineer can see and hear each noise event."""

import io
from html import escape

import numpy as np
import soundfile

from tracksense.audio.files import read_blocks
from tracksense.limits import TRACK_RATE_HZ
from tracksense.messages.noise import NoiseEvent
from tracksense.messages.results import Segment
from tracksense.surfaces.export import SurfaceRun
from tracksense.surfaces.html import (
    encode_data_url,
    render_cells,
    render_html_rows,
    render_image,
    render_page,
)
from tracksense.surfaces.plot import NOISE_COLORS, VERDICT_COLORS, plot_run

CLIP_MARGIN_S = 1.0
MAX_CLIP_S = 30.0  # 1.8 MB of the page
CLIP_PEAK = 0.9
MAX_DRAWN_SCORE = 3.0

STYLE = f"""
audio {{ height: 2.2em; vertical-align: middle }}
.bar {{ position: relative; width: 24em; height: 1em; background: #eaeef2 }}
.bar div {{ height: 100% }}
.bar::after {{ content: ""; position: absolute; inset: -.35em auto -.35em {1 / MAX_DRAWN_SCORE:.1%};
              border-left: 2px solid #1f2328 }}
"""


def render_run_report(run: SurfaceRun, title: str, *, channel: int = 1) -> str:
    result, noise = run.result, run.result.noise
    figure = plot_run(
        run.path, result, title, channel=channel, span=(run.offset_s, run.offset_s + run.duration_s)
    )
    advice = noise.reason or "A score above 1 is a reason to listen to the car. It does not prove a defect."
    problems = "".join(
        f"<p>{escape(problem.code)}: {escape(problem.message)}</p>" for problem in result.problems
    )
    body = f"""<p>Track {escape(result.track)}, model {escape(result.model)}.</p>
<h2>Noise of the car: <span style="color: {NOISE_COLORS[noise.verdict]}">{noise.verdict}</span></h2>
<p>{escape(advice)}</p>
{render_image(figure, "The spectrogram, with the surfaces and the noise events", "jpeg")}"""
    if noise.events:
        header = ("Surface", "Start s", "End s", "Band Hz", "Above normal dB", "Score", "")
        body += f"""<h2>Events</h2>
<p>Each clip starts {CLIP_MARGIN_S:g} s before its event, and is amplified to the same peak level.</p>
{render_html_rows(header, (_render_event(run, event, channel) for event in noise.events))}"""
    if noise.verdict != "unknown":
        rows = (_render_score(segment) for segment in result.segments if segment.on_track)
        body += f"""<h2>Score of each surface</h2>
<p>The black line is the limit, a score of 1.</p>
{render_html_rows(("Surface", "Start s", "End s", "Score", ""), rows)}"""
    color = VERDICT_COLORS[result.verdict]
    body += f"""<h2>Segmentation: <span style="color: {color}">{result.verdict}</span></h2>
<p>This verdict states whether the surfaces were found reliably. It says nothing about the car.</p>
{problems}"""
    return render_page(title, STYLE, body)


def _render_score(segment: Segment) -> str:
    cells, score = [segment.surface, f"{segment.start_s:.1f}", f"{segment.end_s:.1f}"], segment.noise_score
    if score is None:
        return render_cells([*cells, "unknown", ""])
    color = NOISE_COLORS["abnormal" if score > 1 else "normal"]
    bar = f'<div style="width: {min(1, score / MAX_DRAWN_SCORE):.1%}; background: {color}"></div>'
    return f'{render_cells([*cells, f"{score:.2f}"])}<td><div class="bar">{bar}</div></td>'


def _render_event(run: SurfaceRun, event: NoiseEvent, channel: int) -> str:
    start_s = max(0, event.start_s - CLIP_MARGIN_S)
    end_s = min(run.duration_s, event.end_s + CLIP_MARGIN_S, start_s + MAX_CLIP_S)
    span = (run.offset_s + start_s, run.offset_s + end_s)
    samples = np.concatenate(list(read_blocks(run.path, TRACK_RATE_HZ, channel=channel, span=span)))
    samples -= samples.mean()
    buffer = io.BytesIO()
    soundfile.write(
        buffer, CLIP_PEAK * samples / np.abs(samples).max(initial=1e-9), TRACK_RATE_HZ, format="WAV"
    )
    cells = (
        event.surface,
        f"{event.start_s:.1f}",
        f"{event.end_s:.1f}",
        f"{event.low_hz} to {event.high_hz}",
        f"{event.excess_db:.1f}",
        f"{event.score:.2f}",
    )
    label = escape(f"The event on {event.surface}")
    player = f'<audio controls aria-label="{label}" src="{encode_data_url("audio/wav", buffer)}"></audio>'
    return f"{render_cells(cells)}<td>{player}</td>"
