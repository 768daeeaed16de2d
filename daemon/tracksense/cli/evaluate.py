"""`tracksense evaluate`: compares a model's boundaries with labels."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tracksense.cli.options import Channel, SurfaceModelPath, require_writable, resolve_surface_model

app = typer.Typer(add_completion=False)


@app.command()
def evaluate(
    runs: Annotated[Path, typer.Argument(help="A directory of recordings with their labels.")],
    model: SurfaceModelPath = None,
    channel: Channel = 1,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")] = None,
    output_format: Annotated[
        Literal["table", "json"], typer.Option("--format", help="The output format.")
    ] = "table",
) -> None:
    """Measure a model's boundary error on labeled runs."""
    from tracksense_model.surfaces.evaluation.evaluate import evaluate_model

    if report:
        require_writable(report, ".html", ".htm")
    evaluation = evaluate_model(resolve_surface_model(model), runs, channel=channel)
    typer.echo(evaluation.format_json() if output_format == "json" else evaluation.format_text(), nl=False)
    if report:
        from tracksense_model.surfaces.evaluation.report import render_report

        report.write_text(render_report(evaluation), encoding="utf-8")
        typer.echo(f"Wrote {report}", err=True)
