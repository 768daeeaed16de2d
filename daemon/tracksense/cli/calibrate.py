"""`tracksense calibrate`: fits a model's noise reference to unlabeled runs."""

from pathlib import Path
from typing import Annotated

import typer

from tracksense.cli.options import (
    DEFAULT_FALSE_ALARM_PERCENT,
    Channel,
    FalseAlarmPercent,
    SurfaceModelPath,
    require_writable,
    resolve_surface_model,
)
from tracksense.errors import UserError

app = typer.Typer(add_completion=False)


@app.command()
def calibrate(
    runs: Annotated[
        Path, typer.Argument(help="A directory of recordings, one run each. No labels are needed.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="Where to write the calibrated model.")],
    model: SurfaceModelPath = None,
    false_alarm_percent: FalseAlarmPercent = DEFAULT_FALSE_ALARM_PERCENT,
    channel: Channel = 1,
) -> None:
    """Learn how normal cars sound, without retraining.

    Up to 5% of the runs may be from defective cars. Repeat it after a change of vehicle model or microphone.
    """
    from tracksense.audio.discovery import require_recordings
    from tracksense.surfaces.calibrate import calibrate_noise, write_reference

    require_writable(out, ".onnx")
    model = resolve_surface_model(model)
    calibration = calibrate_noise(model, require_recordings(runs), false_alarm_percent / 100, channel=channel)
    typer.echo("\n".join(calibration.describe()))
    if not calibration.reference:
        raise UserError(f"{out} was not written, because {runs} has too few good runs")
    write_reference(model, calibration.reference, out)
    typer.echo(f"Wrote {out}")
