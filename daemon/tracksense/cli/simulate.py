"""`tracksense simulate`: normal runs, faulty runs, whole shifts and background audio."""

from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

app = typer.Typer(add_completion=False)

# Repeated here so that `--help` does not import the simulator; a test compares both lists with it.
# Typer shows the choices of a plain alias, but only the name of a `type` alias.
Track = Literal["demo", "short", "proving"]
Fault = Literal[
    "skipped", "wrong-order", "reversed", "unfinished", "stop", "too-fast", "too-slow", "other-track",
    "no-track", "cut-off", "clipping", "covered", "dead", "dropped",
]  # fmt: skip

MAX_BACKGROUND_MINUTES = 24 * 60  # below the WAV format's limit of 4 GiB, which is 27 hours


@app.command()
def simulate(
    output_directory: Annotated[Path, typer.Argument(metavar="OUT", help="The output directory.")],
    run_count: Annotated[int, typer.Option("--runs", min=1, max=100_000, help="The number of runs.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Different seeds give different runs.")] = 0,
    track: Annotated[Track, typer.Option(help="A built-in track.")] = "demo",
    fault: Annotated[
        Fault | None,
        typer.Option(
            metavar="FAULT",
            help=f"Add a fault to every run and write no labels. One of: {', '.join(get_args(Fault))}.",
        ),
    ] = None,
    rattles: Annotated[
        bool, typer.Option("--rattles", help="Add squeaks and rattles to 1 to 3 surfaces, and record which.")
    ] = False,
    other_microphone: Annotated[
        bool, typer.Option("--other-microphone", help="Apply a random microphone response to each run.")
    ] = False,
    shift: Annotated[bool, typer.Option("--shift", help="Write the runs as one continuous file.")] = False,
    background_minutes: Annotated[
        float | None,
        typer.Option(
            "--background",
            min=0.1,
            max=MAX_BACKGROUND_MINUTES,
            metavar="MINUTES",
            help="Write one continuous file that contains no run.",
        ),
    ] = None,
) -> None:
    """Simulate labeled runs of a track, faulty runs or whole shifts."""
    from tracksense_model.surfaces.simulation.batch import SimulationOptions, write_simulation

    options = SimulationOptions(
        output_directory=output_directory,
        run_count=run_count,
        seed=seed,
        track=track,
        fault=fault,
        rattles=rattles,
        other_microphone=other_microphone,
        shift=shift,
        background_minutes=background_minutes,
    )
    for path in write_simulation(options):
        print(path)
