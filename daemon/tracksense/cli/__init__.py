"""The command line. Each command is one module with a Typer `app`, imported on first use.

A command holds options, one call and printing. It imports NumPy and other slow modules inside its
function, because `--help` imports every command.
"""

import importlib
import os
import sys
import warnings
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin, override

import typer
from typer.core import TyperGroup

from tracksense.errors import UserError

COMMANDS = (
    "run", "demo", "segment", "check", "status", "watch", "simulate", "train", "calibrate", "evaluate",
    "tune", "locks",
)  # fmt: skip

EXTRA_BY_MODULE = {
    "av": "camera",
    "gpiozero": "gpio",
    **dict.fromkeys(("huggingface_hub", "onnx", "onnxscript", "optuna", "safetensors", "torch"), "train"),
}


class LazyGroup(TyperGroup):
    @override
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        command = typer.main.get_command(importlib.import_module(f"{__name__}.{cmd_name}").app)
        command.name = cmd_name
        _configure_help(command)
        return command


def _configure_help(command: Any) -> None:
    """Make the help of `command` and its subcommands show the values that each option accepts."""
    # Typer's Rich formatter prints `<bool>` after a flag, which takes no value, and truncates defaults.
    command.rich_markup_mode = None
    for parameter in command.params:
        # For a `type` alias of a Literal, Typer prints the name of the alias and not the choices.
        annotation = parameter.type_descriptor.annotation
        if isinstance(annotation, TypeAliasType) and get_origin(annotation.__value__) is Literal:
            parameter.metavar = f"<{'|'.join(get_args(annotation.__value__))}>"
    for subcommand in getattr(command, "commands", {}).values():
        _configure_help(subcommand)


app = typer.Typer(
    cls=LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"tracksense {version('tracksense')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Segment test-track recordings by road surface, and check connector locks."""


def main() -> None:
    # The matrices are too small for BLAS threads, which would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A Python that is not Debian's has its own CA bundle, without the CAs that the plant installed.
    os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
    warnings.formatwarning = lambda message, *_, **__: f"tracksense: {message}\n"  # no source lines
    try:
        app()
    except UserError as error:
        sys.exit(f"tracksense: {error}")
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_BY_MODULE:
            raise
        extra = EXTRA_BY_MODULE[error.name]
        # pip adds the extra to the installed release, whatever index or file that came from.
        install_command = f'{sys.executable} -m pip install "tracksense[{extra}]"'
        sys.exit(f"tracksense: this command needs the {extra} extra; install it with: {install_command}")
    except OSError as error:
        sys.exit(
            f"tracksense: {error.filename}: {error.strerror}" if error.filename else f"tracksense: {error}"
        )
