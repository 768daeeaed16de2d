"""Text output that several commands share: aligned tables, CSV and file names."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# A spreadsheet evaluates a cell that starts with =, +, - or @, unless an apostrophe precedes it. Text that
# already looks escaped is escaped again, so that unescaping is unambiguous.
FORMULA_PREFIX = re.compile(r"'*\s*[-=+@]")


def format_path(path: Path | str) -> str:
    """Return `path` as valid Unicode, with U+FFFD for each byte that is not UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def replace_control_characters(text: str) -> str:
    """Replace each unprintable character with "?", so that `text` cannot control a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_table(rows: Sequence[Sequence[str]], left: int) -> str:
    """Return `rows` as lines. The column at index `left` is left-aligned, and all others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust if index == left else str.rjust for index in range(len(widths))]
    lines = (
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True))
        for row in rows
    )
    return "".join(line.rstrip() + "\n" for line in lines)


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV in which a spreadsheet evaluates no string as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [escape_spreadsheet_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def escape_spreadsheet_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if FORMULA_PREFIX.match(text) else text


def unescape_spreadsheet_cell(text: str) -> str:
    """Invert `escape_spreadsheet_cell`."""
    return text.removeprefix("'") if FORMULA_PREFIX.match(text) else text
