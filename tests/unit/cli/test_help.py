import enum
import re
from typing import Literal, get_args, get_origin

import pytest
import typer
from typer.testing import CliRunner

from tracksense.cli import app


def walk_commands(command, path=()):
    yield pytest.param(path, command, id=" ".join(path) or "tracksense")
    if hasattr(command, "list_commands"):
        for name in command.list_commands(None):
            yield from walk_commands(command.get_command(None, name), (*path, name))


def list_choices(annotation):
    annotation = getattr(annotation, "__value__", annotation)
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    return [choice for argument in get_args(annotation) for choice in list_choices(argument)]


def get_help(*path):
    result = CliRunner().invoke(app, [*path, "--help"])
    assert result.exit_code == 0
    return result.output


@pytest.mark.parametrize(("path", "command"), list(walk_commands(typer.main.get_command(app))))
def test_help_shows_every_choice_and_no_value_for_a_flag(path, command):
    help_text = get_help(*path)
    assert not re.search(r"<(bool|[A-Z]\w*)>", help_text)
    unwrapped_text = "".join(help_text.split())
    for parameter in command.params:
        assert parameter.help, f"{parameter.name} has no help"
        choices = list_choices(parameter.type_descriptor.annotation)
        assert "|".join(choices) in unwrapped_text or ",".join(choices) in unwrapped_text


def test_help_of_segment_lists_the_formats():
    assert "--format <table|json|csv|audacity>" in get_help("segment")
