"""`tracksense demo`: sends a simulated recording through the real daemon and a real broker."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tracksense.formatting import format_table

app = typer.Typer(add_completion=False)


@app.command()
def demo(
    job: Annotated[
        Literal["surfaces", "locks"],
        typer.Option(help="Simulate a normal and a rattling car, or an assembly cycle."),
    ] = "surfaces",
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Write the audio, the message and the plot to DIR.")
    ] = Path("tracksense-demo"),
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the simulation.")] = 2028,
) -> None:
    """Play a simulated recording through the daemon.

    The demo starts its own mosquitto on 127.0.0.1, and prints the result that a subscriber receives.
    """
    if job == "locks":
        _print_locks_demo(output_directory, seed)
    else:
        _print_surfaces_demo(output_directory, seed)


def _print_surfaces_demo(output_directory: Path, seed: int) -> None:
    from tracksense.cli.segment_tables import format_segment_table
    from tracksense.demo import run_surfaces_demo

    for rattles in (False, True):
        result = run_surfaces_demo(output_directory, seed, typer.echo, rattles=rattles)
        typer.echo(format_segment_table("verdict", result.message, result.true_boundaries_s))
        typer.echo(f"Plot: {result.plot_path}\nReport: {result.report_path}\n")


def _print_locks_demo(output_directory: Path, seed: int) -> None:
    from tracksense.demo import run_locks_demo

    message, true_states = run_locks_demo(output_directory, seed, typer.echo)
    rows = [["connector", "verdict", "primary s", "secondary s", "truth"]]
    for connector in message.connectors:
        click_times_s = (connector.primary_s, connector.secondary_s)
        cells = ("-" if time_s is None else f"{time_s:.3f}" for time_s in click_times_s)
        rows.append([connector.name, connector.verdict, *cells, true_states[connector.name]])
    typer.echo(format_table(rows, left=0), nl=False)
