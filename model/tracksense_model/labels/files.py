"""Reads label files: Audacity's exports, and CSV tables. Callers interpret the names."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tracksense.audio.labels import Label
from tracksense.formatting import unescape_spreadsheet_cell
from tracksense_model.labels.errors import LabelError

MAX_FILE_BYTES = 1 << 20
MAX_NAME_CHARACTERS = 64
MAX_PREAMBLE_LINES = 50  # a title, comments and empty rows before the header or the first label

SEPARATORS = "\t;| ,"  # the comma is last, because it may be a decimal comma
HEADINGS = {
    "start": re.compile(r"(?:start|begin|from|time)(?:time)?(?:s|secs?|seconds)?"),
    "end": re.compile(r"(?:end|stop|finish|to|until)(?:time)?(?:s|secs?|seconds)?"),
    "duration": re.compile(r"(?:duration|length)(?:s|secs?|seconds)?"),
    "name": re.compile(r"(?:surface|label|annotation|text)(?:name)?"),
    "file": re.compile(r"file(?:name)?"),
}
TIME = re.compile(
    r"(?:(?:(\d{1,3}):)?(\d{1,4}):)?\+?(\d{0,9}[.,]?\d{1,20}(?:e[-+]?\d\d?)?) ?s?|-0[.,]?0*", re.IGNORECASE
)
# An empty row, Audacity's spectral selection, or a comment. A spreadsheet's #REF! is none of these.
IGNORED_LINE = re.compile(r'[\s;|,"]*(?:\\[\s;|,"].*|#(?: .*)?)?\s*')
HEADER_HINT = "add a header row that names every column, including start_s, end_s and surface"


@dataclass(frozen=True)
class _Layout:
    separator: str
    is_csv: bool  # False for Audacity's format, in which a quote is part of the name
    columns: list[str] | None = None  # a key of `HEADINGS` or "" for each column; None without a header


@dataclass(frozen=True)
class _Row:
    line: int  # the number of its first line, from 1
    cells: list[str]
    error: str | None = None  # why it could not be split into cells


def read_labels(path: Path) -> list[Label]:
    """Return the labels of a file in order of time, without duplicates.

    Names are normalized to NFC with single spaces.

    Raises
    ------
    LabelError
        With one message for each invalid row, or one message if the columns cannot be identified.
    """
    lines = _read_lines(path)
    layout, rows = _parse_table(path, lines)
    labels: dict[tuple[float, float, str], Label] = {}
    errors, recordings = [], set()
    for row, fields in zip(rows, _assign_columns(path, rows, layout), strict=True):
        try:
            label = _parse_label(row, fields, is_csv=layout.is_csv)
        except ValueError as error:
            errors.append(f"{path}, line {row.line}: {error}")
            continue
        labels.setdefault((label.start_s, label.end_s, label.name), label)
        recordings.add(fields.get("file"))
    if len(recordings - {None, ""}) > 1:
        errors.append(f"{path}: the file column names several recordings; use one label file for each")
    if errors:
        raise LabelError(errors)
    return [labels[key] for key in sorted(labels)]


def _read_lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LabelError([f"{path}: the limit for a label file is 1 MiB; check that this is one"])
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise LabelError([f"{path}: cannot read the file ({error.strerror}); check the path"]) from error
    except UnicodeDecodeError as error:
        raise LabelError([f"{path}: the file is not UTF-8 text; save it again as UTF-8"]) from error
    return [line.rstrip(" ") + "\n" for line in text.split("\n")]


def _split_rows(lines: Sequence[str], layout: _Layout, start_index: int = 0) -> Iterator[_Row]:
    """Yield the rows from `lines[start_index]` on. A quoted CSV cell may span several lines."""
    # In the CSV that `segment` writes, a row starts with a file name, which may look like a comment.
    has_file_first = layout.columns is not None and layout.columns[0] == "file"
    numbered_lines = enumerate(lines[start_index:], start_index + 1)
    for number, line in numbered_lines:
        if IGNORED_LINE.fullmatch(line) and not (has_file_first and _contains_time(line, layout.separator)):
            continue
        if not layout.is_csv:
            cells = re.split(r"\s+" if layout.separator == " " else "\t", line.lstrip(" "))
        else:
            # The reader takes more lines only while a quote is open. `strict` reports an unclosed one.
            source = chain([line], (continuation for _, continuation in numbered_lines))
            try:
                cells = next(
                    csv.reader(source, delimiter=layout.separator, skipinitialspace=True, strict=True)
                )
            except csv.Error as error:
                yield _Row(
                    number, [], f'invalid CSV ({error}); close each quote, and write "" for a quote in a cell'
                )
                continue
        yield _Row(number, [" ".join(cell.split()) for cell in cells])


def _contains_time(line: str, separator: str) -> bool:
    return any(TIME.fullmatch(cell.strip('"\n')) for cell in line.split(separator))


def _parse_table(path: Path, lines: list[str]) -> tuple[_Layout, list[_Row]]:
    """Return the layout and the rows that follow the title and the header, if there are any."""
    head = lines[: _find_preamble_end(lines)]
    csv_rows = {separator: list(_split_rows(head, _Layout(separator, True))) for separator in "\t;|,"}
    # A name may contain anything, so only the rows before the first label can be the header.
    first_label_line = next(
        (number for number, line in enumerate(head, 1) if TIME.fullmatch(line.partition("\t")[0])),
        len(head) + 1,
    )
    for separator, rows in csv_rows.items():
        for row in rows:
            columns = _parse_header(row.cells)
            if row.line < first_label_line and "start" in columns and "name" in columns:
                if duplicates := [column for column in HEADINGS if columns.count(column) > 1]:
                    message = f"two columns could be the {duplicates[0]}; rename one of them"
                    raise LabelError([f"{path}, line {row.line}: {message}"])
                layout = _Layout(separator, True, columns)
                return layout, list(_split_rows(lines, layout, row.line - 1))[1:]

    def count_label_rows(layout: _Layout) -> int:
        return sum(
            len(row.cells) > 1 and bool(TIME.fullmatch(row.cells[0])) for row in _split_rows(head, layout)
        )

    # Of equal candidates, the first is chosen: a file with tabs is CSV only if its times are quoted.
    candidates = [_Layout("\t", False), *(_Layout(separator, separator != " ") for separator in SEPARATORS)]
    layout = max(candidates, key=count_label_rows)
    rows = list(_split_rows(lines, layout))
    for index, row in enumerate(rows[:MAX_PREAMBLE_LINES]):
        # A row with a time in its first or second cell is a label, even if the other time is mistyped.
        if any(map(TIME.fullmatch, row.cells[: 1 if layout.separator == " " else 2])):
            return layout, rows[index:]
        if any(row.cells[1:]) and layout.separator != " ":  # a title has one cell, so this is a header
            raise _create_columns_error(path, row)
    if rows:
        raise _create_columns_error(path, rows[0])
    return layout, []


def _find_preamble_end(lines: list[str]) -> int:
    """Return the index after the first `MAX_PREAMBLE_LINES` lines that are not ignored."""
    indices = [index for index, line in enumerate(lines) if not IGNORED_LINE.fullmatch(line)]
    return indices[MAX_PREAMBLE_LINES] if len(indices) > MAX_PREAMBLE_LINES else len(lines)


def _parse_header(cells: list[str]) -> list[str]:
    """Return the key of `HEADINGS` that each cell matches. `name` is the label only if no other column is."""
    headings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    columns = [
        next((column for column, pattern in HEADINGS.items() if pattern.fullmatch(heading)), "")
        for heading in headings
    ]
    if "name" in columns:
        return columns
    return [
        "name" if heading == "name" else column for heading, column in zip(headings, columns, strict=True)
    ]


def _assign_columns(path: Path, rows: list[_Row], layout: _Layout) -> list[dict[str, str]]:
    """Return the cells of each row by column. A table whose columns are unknown gets a single error."""
    table = []
    for row in rows:
        cells = list(row.cells)
        while cells and not cells[-1]:
            cells.pop()
        columns = layout.columns
        if columns is None:
            # Two cells are a point and its name, unless both are times. A name may contain spaces.
            has_end = len(cells) > 1 and (TIME.fullmatch(cells[1]) or (cells[2:] and layout.separator != " "))
            columns = ["start", "end", "name"] if has_end else ["start", "name"]
            if layout.separator == " ":
                cells[len(columns) - 1 :] = [" ".join(cells[len(columns) - 1 :])]
            if len(cells) > len(columns):
                raise _create_columns_error(path, row)
        elif len(cells) > len(columns):
            raise LabelError(
                [
                    f"{path}, line {row.line}: {len(cells)} cells, but {len(columns)} headings; "
                    f"name every column in the header, and quote each cell that contains {layout.separator!r}"
                ]
            )
        table.append(dict(zip(columns, cells, strict=False)))
    has_times = (
        TIME.fullmatch(row.get("start", "")) and TIME.fullmatch(row.get("end") or "0") for row in table
    )
    if layout.columns is None and rows and not any(has_times):
        raise _create_columns_error(path, rows[0])
    return table


def _create_columns_error(path: Path, row: _Row) -> LabelError:
    return LabelError([f"{path}, line {row.line}: cannot identify the columns; {HEADER_HINT}"])


def _parse_time_s(cell: str) -> float:
    match = TIME.fullmatch(cell)
    if not match:
        raise ValueError(f"{cell[:40]!r} is not a time; write seconds from the start, such as 12.5")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


def _parse_label(row: _Row, fields: dict[str, str], *, is_csv: bool) -> Label:
    if row.error:
        raise ValueError(row.error)
    start_s = _parse_time_s(fields.get("start", ""))
    if fields.get("end"):
        end_s = _parse_time_s(fields["end"])
    else:
        end_s = start_s + _parse_time_s(fields.get("duration") or "0")
    if end_s < start_s:
        raise ValueError(
            f"the label ends at {end_s:g} s, before its start at {start_s:g} s; correct the times"
        )
    name = unicodedata.normalize("NFC", fields.get("name", ""))
    if is_csv:
        name = unescape_spreadsheet_cell(name)
    if len(name) > MAX_NAME_CHARACTERS:
        raise ValueError(f"the name has {len(name)} characters; shorten it to {MAX_NAME_CHARACTERS}")
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError(f"the name {name!r} contains a control character; type it again")
    return Label(start_s, end_s, name, row.line)
