"""`tracksense locks`: simulate cycles, draft labels, train, evaluate, and inspect a recording."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tracksense.cli.options import Channel, require_writable
from tracksense.resources import DEMO_LOCKS_MODEL

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Check connector locks by their clicks.")

CyclesArgument = Annotated[
    Path, typer.Argument(help="A directory of recordings with their labels and optional videos.")
]
RecordingArgument = Annotated[Path, typer.Argument(help="The recording of one cycle.")]
ModelOption = Annotated[
    Path | None, typer.Option(metavar="FILE.onnx", help="A locks model.", show_default="demo")
]
CameraOption = Annotated[bool, typer.Option(help="Use the videos, if the directory has any.")]
RecipeOption = Annotated[
    str | None,
    typer.Option("--recipe", metavar="paper|FILE", help="The paper's settings, or a TOML file of settings."),
]
FormatOption = Annotated[Literal["table", "json"], typer.Option("--format", help="The output format.")]


@app.command()
def simulate(
    out: Annotated[Path, typer.Argument(help="The output directory.")],
    cycles: Annotated[int, typer.Option(min=1, max=100_000, help="The number of cycles.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Different seeds give different cycles.")] = 0,
    rate: Annotated[int, typer.Option(help="The sample rate in Hz, from 44100 to 4000000.")] = 250_000,
    seconds: Annotated[float, typer.Option(help="The duration of a cycle, from 4 to 120.")] = 4,
    faults: Annotated[float, typer.Option(help="The fraction of connectors that are not locked.")] = 0.2,
    video: Annotated[bool, typer.Option(help="Also write a video of each cycle.")] = True,
    single_click: Annotated[
        bool, typer.Option(help="Give the connector `sensor` no secondary lock.")
    ] = False,
) -> None:
    """Simulate labeled cycles of a station with two connectors."""
    from tracksense_model.locks.simulation import write_cycles

    for path, true_verdicts in write_cycles(
        out,
        cycles,
        seed,
        rate_hz=rate,
        duration_s=seconds,
        fault_fraction=faults,
        video=video,
        single_click=single_click,
    ):
        print(path, *(f"{name} {verdict}" for name, verdict in true_verdicts.items()), sep="\t")


@app.command()
def peaks(
    recording: RecordingArgument,
    output_format: Annotated[
        Literal["times", "audacity"], typer.Option("--format", help="The output format.")
    ] = "times",
    recipe_name: RecipeOption = None,
    channel: Channel = 1,
) -> None:
    """List candidate clicks, as times in seconds or as draft labels."""
    from tracksense.audio.channels import describe_wrong_channel
    from tracksense.audio.files import read_info
    from tracksense.audio.labels import Label, format_audacity_labels
    from tracksense.locks.peaks import read_peaks
    from tracksense_model.locks.recipe import load_recipe

    found_peaks = read_peaks(recording, load_recipe(recipe_name).peaks, channel=channel)
    if read_info(recording).truncated:
        typer.echo(f"{recording}: the file is truncated; only the remaining audio is searched", err=True)
    if message := describe_wrong_channel(recording, channel):
        typer.echo(f"{recording}: {message}", err=True)
    for peak in found_peaks:
        if output_format == "audacity":
            print(format_audacity_labels([Label(peak.time_s, peak.time_s, "background")]), end="")
        else:
            print(f"{peak.time_s:.6f}")


@app.command()
def train(
    cycles: CyclesArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The model file to write.")],
    recipe_name: RecipeOption = None,
    tune: Annotated[
        int, typer.Option(min=0, metavar="TRIALS", help="First search this many recipes for the best one.")
    ] = 0,
    camera: CameraOption = True,
    channel: Channel = 1,
) -> None:
    """Train a model. One cycle in five is held out, to calibrate and to score it."""
    from tracksense.cli.locks_tables import format_scores
    from tracksense_model.locks.recipe import load_recipe
    from tracksense_model.locks.train import train_on_directory

    require_writable(out, ".onnx")
    evaluation = train_on_directory(
        cycles,
        load_recipe(recipe_name),
        out,
        trial_count=tune,
        camera=camera,
        channel=channel,
        report=typer.echo,
    )
    typer.echo(f"Wrote {out}. On the {evaluation.cycle_count} held-out cycles:\n")
    typer.echo(format_scores(evaluation), nl=False)


@app.command()
def evaluate(
    cycles: CyclesArgument,
    model: ModelOption = None,
    camera: CameraOption = True,
    channel: Channel = 1,
    output_format: FormatOption = "table",
) -> None:
    """Score a model on labeled cycles: accuracy, F1 and verdicts."""
    import json

    from tracksense.cli.locks_tables import format_evaluation
    from tracksense_model.locks.evaluate import evaluate_directory

    evaluation = evaluate_directory(cycles, _resolve_model_path(model), camera=camera, channel=channel)
    if output_format == "json":
        typer.echo(json.dumps(evaluation.to_dict()))
    else:
        typer.echo(format_evaluation(evaluation), nl=False)


@app.command()
def inspect(
    recording: RecordingArgument,
    model: ModelOption = None,
    video: Annotated[Path | None, typer.Option(help="The cycle's video, with crops.toml beside it.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Also plot the cycle.")] = None,
    channel: Channel = 1,
    output_format: FormatOption = "table",
) -> None:
    """Print the verdict for each connector in one recording."""
    from tracksense.audio.files import read_info
    from tracksense.cli.locks_tables import format_verdicts
    from tracksense.formatting import format_path
    from tracksense.locks.crops import read_crops
    from tracksense.locks.model import load_lock_model
    from tracksense.locks.peaks import read_peaks

    if plot:
        require_writable(plot, ".png", ".pdf", ".svg")
    duration_s, title = read_info(recording).duration_s, format_path(recording.name)
    camera_source, crops = (str(video), read_crops(video.parent)) if video else (None, None)
    lock_model = load_lock_model(_resolve_model_path(model), camera_source, crops)
    result = lock_model.analyze_recording(recording, channel=channel)
    if output_format == "json":
        typer.echo(result.model_dump_json())
    else:
        typer.echo(format_verdicts(title, result), nl=False)
    if plot:
        from tracksense.locks.plot import plot_cycle

        card = lock_model.card
        found_peaks = list(read_peaks(recording, card.peaks, card.min_click_power, channel=channel))
        plot_cycle(found_peaks, result, duration_s, title).savefig(plot)


def _resolve_model_path(path: Path | None) -> Path:
    if path is None:
        typer.echo("Using the demo model, which was trained on simulated connectors; give --model.", err=True)
    return path or DEMO_LOCKS_MODEL
