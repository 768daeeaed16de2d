"""`tracksense watch`: every recorder's status and results, as a live table or as lines."""

import sys
from typing import Annotated

import typer

from tracksense.cli.options import DEFAULT_CONFIG, ConfigFile

app = typer.Typer(add_completion=False)


@app.command()
def watch(
    config: ConfigFile = DEFAULT_CONFIG,
    seconds: Annotated[
        float | None, typer.Option(min=0, max=1e6, help="Stop after this many seconds.")
    ] = None,
) -> None:
    """Follow all recorders and their results on the broker.

    A terminal shows a live table; a pipe gets a line for each event.
    Only the config's MQTT settings are used.
    """
    from rich.console import Console
    from rich.live import Live

    from tracksense.config import read_config
    from tracksense.diagnostics.fleet_table import FleetTable
    from tracksense.diagnostics.watch import omit_repeated_states, watch_broker

    events = watch_broker(read_config(config).mqtt, seconds)
    console = Console(force_terminal=sys.stdout.isatty())  # FORCE_COLOR must not turn a pipe into a table
    if not console.is_terminal or console.is_dumb_terminal:
        for event in omit_repeated_states(events):
            typer.echo(event.format_line())
        return
    table = FleetTable()
    with Live(table, console=console, auto_refresh=False) as live:
        for event in events:
            table.handle_event(event)
            live.refresh()
