"""`tracksense check`: tests each component of a recorder, and prints the remedy for each fault."""

import textwrap
from typing import Annotated

import typer

from tracksense.cli.options import DEFAULT_CONFIG, ConfigFile
from tracksense.diagnostics.check_result import CheckName

app = typer.Typer(add_completion=False)

OUTCOME_COLORS = {"ok": "green", "note": "yellow", "FAULT": "red"}
NAME_WIDTH, OUTCOME_WIDTH = 11, 6


@app.command()
def check(
    config: ConfigFile = DEFAULT_CONFIG,
    only: Annotated[
        list[CheckName] | None, typer.Option(help="Run only this check; may be repeated.")
    ] = None,
) -> None:
    """Test the config, model, microphone, network and disk.

    A running recorder is not disturbed. The exit status is 1 if a check finds a fault.
    """
    from tracksense.diagnostics.checks import run_checks

    failed = False
    for name, outcome, message in run_checks(config, only):
        label = typer.style(outcome.ljust(OUTCOME_WIDTH), fg=OUTCOME_COLORS[outcome])
        text = textwrap.indent(message, " " * (NAME_WIDTH + OUTCOME_WIDTH)).lstrip()
        typer.echo(f"{name:<{NAME_WIDTH}}{label}{text}")
        failed |= outcome == "FAULT"
    raise typer.Exit(int(failed))
