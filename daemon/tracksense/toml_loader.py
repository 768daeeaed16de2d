"""Validation of user-edited TOML files: all errors at once, each with its line number and remedy."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tracksense.errors import UserError

MAX_BYTES = 64 * 1024
MAX_LINE_CHARACTERS = 1000  # tomllib needs quadratic memory for one long dotted key
BACKSLASH_HINT = (
    "a backslash starts an escape sequence inside double quotes; write a path with forward slashes, "
    'as in "audio/run.wav", or put the text in single quotes'
)


def read_toml[ModelT: BaseModel](path: Path, model: type[ModelT]) -> ModelT:
    """Validate a file against `model`, whose validators get the file's directory in their context."""
    text = _read_text(path)
    try:
        tables = tomllib.loads(text)
    except RecursionError as error:
        raise UserError(f"{path}: brackets are nested too deeply; is it the right file?") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}{_describe_syntax_error(error)}") from error
    try:
        return model.model_validate(tables, context={"directory": path.absolute().parent})
    except ValidationError as error:
        lines = _find_key_lines(text)
        errors = sorted(_describe_validation_error(detail, model, lines) for detail in error.errors())
        raise UserError("\n".join(f"{path}:{line}: {message}" for line, message in errors)) from None


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot read it ({error.strerror}); check the path") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: this is not UTF-8 text; save it again as UTF-8") from error
    if len(text) > MAX_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_BYTES // 1024} KiB; is it the right file?")
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{path}:{number}: longer than the limit of {MAX_LINE_CHARACTERS} characters; shorten it"
            )
    return text


def _describe_syntax_error(error: tomllib.TOMLDecodeError) -> str:
    """Return the text that follows the file name."""
    # tomllib reports the position just after an invalid escape sequence.
    if re.search(r"\\.[0-9A-Fa-f]*\Z", error.doc[: error.pos]):
        return f":{error.lineno}: {BACKSLASH_HINT}"
    # Only this character is quoted, because the line may contain a password.
    character = error.doc[error.pos : error.pos + 1]
    name = "" if character.isascii() else f" ({unicodedata.name(character, ascii(character))})"
    return (
        f":{error.lineno}: {error.msg} at column {error.colno}{name}; write each setting once, as "
        'key = "text" in straight quotes, key = 1.5 or key = true, with plain spaces, '
        "and start a comment with #"
    )


def _find_key_lines(text: str) -> dict[str, int]:
    """Find the line of each dotted key in valid TOML, since tomllib keeps no positions."""
    lines: dict[str, int] = {}
    table = ""
    for number, line in enumerate(text.split("\n"), 1):
        compact = re.sub(r"""[\s"']""", "", line)
        if header := re.fullmatch(r"\[+([^\],]+)\]+(#.*)?", compact):
            table = header[1] + "."
            lines.setdefault(header[1], number)
        elif key := re.match(r"([^#=]+)=", compact):
            lines.setdefault(table + key[1], number)
    return lines


def _describe_validation_error(
    detail: ErrorDetails, model: type[BaseModel], lines: dict[str, int]
) -> tuple[int, str]:
    parts = [part for part in detail["loc"] if isinstance(part, str)]
    key = ".".join(parts)
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    line = next((lines[prefix] for prefix in prefixes if prefix in lines), 1)

    # The value is never repeated: it may be a password under the wrong key.
    message = detail["msg"].removeprefix("Value error, ")
    message = re.sub(r"^\w+ should", "should", message)
    if detail["type"] == "extra_forbidden":
        message = "unknown setting" + _format_key_hint(key, list(_list_keys(model)))
    elif detail["type"] == "missing":
        message = "is missing; add it"
    elif detail["type"] == "model_type":
        message = f"should be a section; write [{key}] on a line of its own"
    elif detail["input"] == "":
        message = "is empty; give a value, or remove the line"
    elif detail["type"] == "literal_error":
        message += _format_spelling_hint(str(detail["input"]), re.findall(r"'([^']*)'", detail["msg"]))
    return line, f"{key}: {message}" if key else message


def _list_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for annotation in (field.annotation, *get_args(field.annotation)):
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield from _list_keys(annotation, f"{prefix}{name}.")


def _format_key_hint(key: str, known: Sequence[str]) -> str:
    table, _, name = key.rpartition(".")
    names = {other: other.rpartition(".")[2] for other in known}
    siblings = [names[other] for other in known if other.rpartition(".")[0] == table]
    sections = [f"[{other.rpartition('.')[0]}]" for other in known if names[other] == name and "." in other]
    if sections:
        return f" here; it belongs under {' or '.join(sections)}"
    return _format_spelling_hint(name, siblings) or f"; choose from {', '.join(siblings)}"


def _format_spelling_hint(word: str, choices: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""
