"""A plot of a cycle: its candidates, and the clicks that were assigned to each connector."""

from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.figure import Figure

from tracksense.locks.peaks import Peak
from tracksense.messages.lock_results import LockResult

VERDICT_COLORS = {
    "locked": "#1a7f37",
    "partly_locked": "#c62828",
    "not_heard": "#c62828",
    "unsure": "#b35900",
}


@rc_context({"text.parse_math": False})  # a name with two dollar signs must not be parsed as TeX
def plot_cycle(peaks: Sequence[Peak], result: LockResult, duration_s: float, title: str) -> Figure:
    row_count = len(result.connectors)
    figure = Figure(figsize=(11, 3 + 0.5 * row_count), dpi=110, layout="constrained")
    verdict_axes, snr_axes = figure.subplots(2, sharex=True, height_ratios=(0.5 * row_count, 2.2))
    times_s, snrs_db = [peak.time_s for peak in peaks], [peak.snr_db for peak in peaks]
    snr_axes.vlines(times_s, 0, snrs_db, colors="#8a9099")
    snr_axes.plot(times_s, snrs_db, ".", color="#8a9099")
    snr_axes.set(
        xlabel="Time (s)", ylabel="Candidates: SNR (dB)", xlim=(0, max(duration_s, 0.1)), ylim=(0, None)
    )

    for row, connector in enumerate(result.connectors):
        color = VERDICT_COLORS[connector.verdict]
        clicks = (("primary", connector.primary_s, "right"), ("secondary", connector.secondary_s, "left"))
        detected = [(name, time_s, alignment) for name, time_s, alignment in clicks if time_s is not None]
        verdict_axes.plot([time_s for _, time_s, _ in detected], [row] * len(detected), "o-", color=color)
        for name, time_s, alignment in detected:
            verdict_axes.text(time_s, row, f"  {name}  ", ha=alignment, va="center", color=color)
            snr_axes.axvline(time_s, color=color, alpha=0.25, linewidth=6)
    verdict_axes.set_yticks(range(row_count), [f"{c.name}: {c.verdict}" for c in result.connectors])
    verdict_axes.set_ylim(row_count - 0.5, -0.5)
    details = [f"by {result.evidence.replace('_', ' ')}", *(problem.code for problem in result.problems)]
    figure.suptitle(f"{title} ({', '.join(details)})", weight="bold", x=0.006, ha="left")
    return figure
