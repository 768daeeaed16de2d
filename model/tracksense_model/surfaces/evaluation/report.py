"""Renders an evaluation as one self-contained HTML page without scripts."""

from collections.abc import Sequence
from html import escape
from itertools import pairwise

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from tracksense.array_types import Float64Array
from tracksense.surfaces.html import render_html_rows, render_image, render_page, render_table
from tracksense.surfaces.plot import TRACK_COLORS, plot_run
from tracksense_model.surfaces.evaluation.evaluate import Evaluation, ScoredRun
from tracksense_model.surfaces.evaluation.metrics import LIMITS_S, sum_confusion_matrices

MAX_PLOTTED_RUNS = 5

STYLE = """
.matrix td, .matrix th { padding: .25em .4em; font-size: 13px; border: 1px solid #eaeef2 }
.matrix td + td { min-width: 2.3em; text-align: center }
.matrix th + th { writing-mode: vertical-rl; transform: rotate(180deg); text-align: left; border: 0 }
"""


def render_report(evaluation: Evaluation) -> str:
    title, surfaces, runs = evaluation.title, evaluation.surfaces, evaluation.runs
    scores = [scored.score for scored in runs]
    errors_s = np.array([score.errors_s for score in scores])
    boundaries = [f"{previous} → {surface}" for previous, surface in pairwise(surfaces)]
    worst_first = sorted(runs, key=lambda scored: -scored.score.costs_s.mean())
    plots = "".join(_render_run_plot(scored, evaluation.channel) for scored in worst_first[:MAX_PLOTTED_RUNS])
    body = f"""<p>{"<br>".join(map(escape, evaluation.describe_runs()))}</p>
<h2>Metrics</h2>
{render_table((), evaluation.describe_metrics())}
<h2>Error at each boundary</h2>
<p>Each dot is one run. If all dots are on one side, these labels and the training labels follow different
rules.</p>
{render_image(_plot_errors(boundaries, errors_s), "The error of each run at each boundary", "png")}
{_render_boundary_table(boundaries, errors_s)}
<h2>Confusion matrix</h2>
<p>Each row is a true surface: the percentage of its time that was assigned to each surface.</p>
{_render_confusion_table(surfaces, sum_confusion_matrices(scores))}
<h2>The worst runs</h2>
<p>If the sound changes at the white line (found) and not at the green line (true), correct the label.</p>
{plots}
<h2>All runs</h2>
{render_table(("Run", "Verdict", "Mean error s", "Missing", "Problems"), map(_format_run_row, worst_first))}
"""
    return render_page(title, STYLE, body)


def _render_run_plot(scored: ScoredRun, channel: int) -> str:
    title = f"{scored.name}, mean error {scored.score.costs_s.mean():.3f} s"
    figure = plot_run(
        scored.run.path, scored.run.result, title, true_boundaries_s=scored.true_boundaries_s, channel=channel
    )
    return render_image(figure, title, "jpeg")


def _format_run_row(scored: ScoredRun) -> tuple[str, ...]:
    codes = ", ".join(dict.fromkeys(problem.code for problem in scored.run.result.problems))
    missing = np.isnan(scored.score.errors_s).sum()
    return scored.name, scored.score.verdict, f"{scored.score.costs_s.mean():.3f}", str(missing), codes


def _render_boundary_table(boundaries: Sequence[str], errors_s: Float64Array) -> str:
    rows = []
    for name, column in zip(boundaries, errors_s.T, strict=True):
        found = column[~np.isnan(column)]
        magnitudes = np.abs(found)
        cells = (
            [f"{magnitudes.mean():.3f}", f"{found.mean():+.3f}", f"{magnitudes.max():.3f}"]
            if found.size
            else []
        )
        rows.append([name, *(cells or ["", "", ""]), str(column.size - found.size)])
    return render_table(("Boundary", "Mean error s", "Bias s", "Worst s", "Missing"), rows)


@rc_context({"text.parse_math": False})
def _plot_errors(boundaries: Sequence[str], errors_s: Float64Array) -> Figure:
    figure = Figure(figsize=(11, 1 + 0.27 * len(boundaries)), dpi=107, layout="constrained")
    axes = figure.subplots()
    # Each run has its own vertical offset within a row, so that equal errors remain visible.
    rows = np.arange(len(boundaries)) + np.linspace(-0.25, 0.25, len(errors_s) + 2)[1:-1, None]
    axes.axvspan(-LIMITS_S[0], LIMITS_S[0], color="#e6f4ea")
    axes.scatter(errors_s, rows, s=14, color=TRACK_COLORS[0], alpha=0.7, linewidths=0, zorder=2)
    axes.set_xscale("symlog", linthresh=LIMITS_S[0])
    ticks_s = sorted({sign * size for size in (0, 0.1, *LIMITS_S, 2, 5, 10, 30) for sign in (-1, 1)})
    axes.set_xticks(ticks_s, [f"{tick:g}" for tick in ticks_s])
    axes.set_yticks(range(len(boundaries)), [name[:50] for name in boundaries])
    axis_limit_s = 1.2 * max(LIMITS_S[-1], np.nan_to_num(np.abs(errors_s)).max())
    axes.set(
        xlim=(-axis_limit_s, axis_limit_s), ylim=(len(boundaries) - 0.5, -0.5), xlabel="Found minus true (s)"
    )
    axes.grid(color="#e3e6ea")
    return figure


def _render_confusion_table(surfaces: Sequence[str], confusion_s: Float64Array) -> str:
    def render_cell(fraction: float, is_correct: bool) -> str:
        if fraction < 0.0005:
            return "<td></td>"
        # The square root keeps small confusions visible.
        color = (
            f"rgb(49 104 142 / {fraction / 2:.2f})"
            if is_correct
            else f"rgb(230 100 20 / {fraction**0.5:.2f})"
        )
        return f'<td style="background: {color}">{100 * fraction:.1f}</td>'

    fractions = confusion_s / np.maximum(confusion_s.sum(axis=1, keepdims=True), 1e-9)
    rows = (
        f"<td>{escape(name)}</td>"
        + "".join(render_cell(fraction, true == found) for found, fraction in enumerate(fractions[true]))
        for true, name in enumerate(surfaces)
    )
    return render_html_rows(("", *surfaces, "not detected"), rows, "matrix")
