"""`tracksense tune`: searches for the best recipe."""

from pathlib import Path
from typing import Annotated

import typer

from tracksense.cli.options import Channel, require_writable

app = typer.Typer(add_completion=False)


@app.command()
def tune(
    runs: Annotated[Path, typer.Argument(help="A directory of recordings with their labels.")],
    out: Annotated[Path, typer.Option(help="Where to write the best recipe.")] = Path("tuned.toml"),
    recipe: Annotated[
        str, typer.Option(metavar="default|paper|FILE", help="The starting recipe; its settings stay fixed.")
    ] = "default",
    trials: Annotated[int, typer.Option(min=1, help="The total number of models to train.")] = 20,
    channel: Channel = 1,
) -> None:
    """Search for the recipe with the lowest validation error. The same command resumes."""
    from tracksense_model.surfaces.tune import tune_recipe

    require_writable(out, ".toml")
    text, error_s = tune_recipe(runs, recipe, trials, out, channel)
    typer.echo(f"{text}\nMean boundary error on the validation runs: {error_s:.3f} s. Wrote {out}")
