"""`tracksense train`: trains a model of the plant's own track."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracksense.cli.options import DEFAULT_FALSE_ALARM_PERCENT, Channel, FalseAlarmPercent, require_writable
from tracksense.formatting import format_path

if TYPE_CHECKING:
    from tracksense_model.surfaces.workflow import TrainingReport

app = typer.Typer(add_completion=False)

LABELING_INSTRUCTIONS = """
For each of them:
  1. Open it in Audacity and choose the Spectrogram view.
  2. Select each surface, from where the front wheels reach it to where they reach the next,
     press Ctrl+B and type its name. Begin with the road before the track, and end with the road after.
  3. Choose File > Export Other > Export Labels, and save NAME.txt beside NAME.wav.
Use the same names in every run, then run this command again. No model was written."""

ODOMETRY_NOTE = (
    "The model also estimates the distance driven from the audio below 345 Hz, "
    "which makes boundaries between similar surfaces more precise."
)


@app.command()
def train(
    runs: Annotated[
        Path, typer.Argument(help="A directory of NAME.wav, some with Audacity labels NAME.txt.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL.onnx", help="Where to write the model.")],
    recipe: Annotated[
        str, typer.Option(metavar="default|paper|FILE", help="A built-in recipe, or a TOML file of settings.")
    ] = "default",
    track: Annotated[
        str | None, typer.Option(help="The track's name in messages.", show_default="the model's file name")
    ] = None,
    false_alarm_percent: FalseAlarmPercent = DEFAULT_FALSE_ALARM_PERCENT,
    float_out: Annotated[
        Path | None, typer.Option(metavar="MODEL.onnx", help="Also write a float32 model, for comparison.")
    ] = None,
    channel: Channel = 1,
) -> None:
    """Train a model on a track's runs. After an interruption, the same command resumes."""
    from tracksense_model.surfaces.workflow import LabelingRequest, run_training

    for path in filter(None, (out, float_out)):
        require_writable(path, ".onnx")
    outcome = run_training(
        runs,
        recipe,
        out,
        track=format_path(track or out.stem),
        channel=channel,
        float_path=float_out,
        false_alarm_rate=false_alarm_percent / 100,
        on_start=lambda surfaces: typer.echo(f"Surfaces, in order: {', '.join(surfaces)}"),
    )
    if isinstance(outcome, LabelingRequest):
        _print_list("No run has labels yet. Label these first, because they differ the most:", outcome.paths)
        typer.echo(LABELING_INSTRUCTIONS)
        raise typer.Exit(1)
    _print_report(outcome, out)


def _print_report(report: TrainingReport, model_path: Path) -> None:
    typer.echo(f"Wrote {model_path}")
    if report.uses_odometry:
        typer.echo(ODOMETRY_NOTE)
    typer.echo(
        f"Labeled runs: {report.labeled_count}, of which {report.validation_count} held out for validation. "
        f"Mean boundary error on the validation runs: {report.validation_error_s:.3f} s."
    )
    if report.label_warnings:
        _print_list("The model disagrees with these labels; check them in Audacity:", report.label_warnings)
    else:
        typer.echo("The model agrees with all labels.")
    if report.rejects_all_validation_runs:
        typer.echo(
            "Do not deploy this model: it rejects every validation run. "
            "Check the labels, or increase `steps` in a recipe."
        )
    if report.unlabeled_count:
        typer.echo(
            f"Unlabeled runs: {report.unlabeled_count}, of which {report.pseudo_labeled_count} "
            "aligned automatically and used for training."
        )
    typer.echo("\n".join(report.calibration.describe()))
    if not report.calibration.reference:
        typer.echo("Until then, the noise verdict of every run is `unknown`.")
    if report.uncertain_runs:
        _print_list(
            "Label these runs next; their confidence is lowest "
            f"(`tracksense segment --model {model_path} --draft FILE` drafts labels):",
            (f"{path} (confidence {confidence:.2f})" for path, confidence in report.uncertain_runs),
        )


def _print_list(heading: str, items: Iterable[object]) -> None:
    typer.echo(heading)
    for item in items:
        typer.echo(f"  {item}")
