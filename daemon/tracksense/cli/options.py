"""Options that several commands share, and their validation."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tracksense.errors import UserError
from tracksense.resources import DEMO_MODEL

DEFAULT_CONFIG = Path("/etc/tracksense/tracksense.toml")
DEFAULT_FALSE_ALARM_PERCENT = 2.0

ConfigFile = Annotated[Path, typer.Option("--config", help="The config file of the recorder.")]
Channel = Annotated[
    int, typer.Option("--channel", min=1, metavar="N", help="The channel that contains the microphone.")
]
FalseAlarmPercent = Annotated[
    float,
    typer.Option(
        "--false-alarm-percent",
        min=0.1,
        max=10,
        metavar="PERCENT",
        help="The percentage of normal cars that may get the noise verdict `abnormal`.",
    ),
]
SurfaceModelPath = Annotated[
    Path | None, typer.Option("--model", help="The model of your track.", show_default="demo")
]


def resolve_surface_model(path: Path | None) -> Path:
    """Return `path`, or the demo model with a notice on standard error if `path` is None."""
    if path is None:
        typer.echo("Using the demo model of the simulated track; pass --model for a real track.", err=True)
    return path or DEMO_MODEL


def require_writable(path: Path, *suffixes: str) -> None:
    """Validate an output path before a long computation, so that its result is not lost."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path}: wrong file extension; give a name that ends in {' or '.join(suffixes)}")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UserError(f"{path}: cannot write this file; choose a directory that you can write to")
