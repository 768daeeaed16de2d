from itertools import pairwise

import numpy as np
import pytest

from tracksense.audio.labels import Label, format_audacity_labels
from tracksense.formatting import escape_spreadsheet_cell, format_csv_rows
from tracksense_model.labels.errors import LabelError
from tracksense_model.labels.files import MAX_FILE_BYTES, read_labels

EXPECTED_LABELS = [(0, 4.25, "before"), (4.25, 68.5, "Belgian pavé"), (68.5, 70, "after")]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "run.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path)

    return read


FORMATS = {
    "audacity": "0.000000\t4.250000\tbefore\n4.250000\t68.500000\tBelgian pavé\n"
    "68.500000\t70.000000\tafter\n",
    "windows": "\ufeff0\t4,25\tbefore\r\n4,25\t68,5\tBelgian pavé\r\n68,5\t70\tafter\r\n\r\n",
    "spectral": "0\t4.25\tbefore\n\\\t64.1\t900.5\n4.25\t68.5\tBelgian pavé\n\\\t-1\t-1\n68.5\t70\tafter",
    "out of order": "68.5\t70\tafter\n-0.000000\t4.25\tbefore\n4.25\t68.5\tBelgian pavé\n",
    "repeated row": "0\t4.25\tbefore\n0\t4.25\tbefore\n4.25\t68.5\tBelgian pavé\n68.5\t70\tafter\n",
    "typed": "Run 12, Monday\n# seconds\n"
    "0 4,25 before\n4,25  1:08,5  Belgian  pave\u0301 \n1:08,5 1:10 after\n",
    "no header": "0,4.25,before\n4.25,68.5,Belgian pavé\n68.5,70,after\n",
    "csv": 'start_s,end_s,surface\n0,4.25,before\n"4,25",68.5,"Belgian pavé"\n68.5,70,after\n',
    "spreadsheet": "sep=;\nTrack 1;;;\n;;;\nLabel;Note;End (s);Start time\nbefore;;4,25;0\n"
    "Belgian pavé;wet;68,5;4,25\n;;;\nafter;;70;68,5\n",
    "line breaks in quoted cells": 'start,"End\n(s)",surface,notes\r\n0,4.25,before,"wet\r\n\r\n# 5,6,x"\r\n'
    '4.25,68.5,"Belgian\npavé","a ""bump""\n70,71,y"\n68.5,70,after,\n',
    "unnamed notes column": "start,end,surface,\n0,4.25,before,\n"
    "4.25,68.5,Belgian pavé,wet\n68.5,70,after,\n",
    "quoted tabs": '"0"\t"4.25"\t"before"\n"4.25"\t"68.5"\t"Belgian pavé"\n"68.5"\t"70"\t"after"\n',
    "quote in a comment": 'start,end,surface\n# a,"b\n0,4.25,before\n4.25,68.5,Belgian pavé\n68.5,70,after\n',
    "durations": "Name,Start,Duration\nbefore,0,4.25\nBelgian pavé,4.25,64.25\nafter,68.5,1.5\n",
    "surface beats name": "name,surface,start,end\n"
    "Jo,before,0,4.25\nJo,Belgian pavé,4.25,68.5\nJo,after,68.5,70",
}


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_all_formats_give_the_same_labels(read, text):
    assert [(label.start_s, label.end_s, label.name) for label in read(text)] == EXPECTED_LABELS


@pytest.mark.parametrize(
    "text", ["1.5\t1.5\tclick\n", "1.5\tclick\n", "1.5\t\tclick\n", " 1.5 click", "time,label\n1.5,click\n"]
)
def test_point_label_has_equal_start_and_end(read, text):
    [label] = read(text)
    assert (label.start_s, label.end_s, label.name) == (1.5, 1.5, "click")


def test_name_may_start_with_a_digit(read):
    assert [label.name for label in read("1.5\t20 mm gravel\n4\t5\t30\n")] == ["20 mm gravel", "30"]


def test_labels_carry_their_line_numbers(read):
    assert [label.line for label in read("\n5\t6\tb\n\\\t1\t2\n1\t2\ta\n")] == [4, 2]


def test_empty_file_has_no_labels(read):
    assert read("") == []


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("0\t1\ta\nnan\t2\tb\n", "line 2: 'nan' is not a time"),
        ("0\t1\ta\n-3\t2\tb\n", "line 2: '-3' is not a time"),
        ("\t1\ta\n1\t2\tb\n", "line 1: '' is not a time"),
        ("#REF!\t1\ta\n1\t2\tb\n", "line 1: '#REF!' is not a time"),
        ("O.0\t1\ta\n1\t2\tb\n", "line 1: 'O.0' is not a time"),
        ("0\t1\ta\n1\t#REF!\tb\n", "line 2: '#REF!' is not a time"),
        ("0\t1\ta\n5\t2\tb\n", "line 2: the label ends at 2 s, before its start"),
        ("start,end,label\n0,0,4,25,before\n", "line 2: 5 cells, but 3 headings"),
        ("start_ms,end_ms,label\n0,4250,before\n", "line 1: cannot identify the columns"),
        ('start,end,label,notes\n0,1,a,"wet\n1,2,b,\n', "line 2: invalid CSV"),
        ('start,end,label,notes\n0,1,a,"two\nlines"\nx,2,b,\n', "line 4: 'x' is not a time"),
        ("start,time,label\n0,1,a\n", "two columns could be the start"),
        ("file,start,label\na.wav,0,x\nb.wav,0,x\n", "names several recordings"),
        ("0\t1\t" + "x" * 65, "shorten it to 64"),
        ("0\t1\t\x1b[2Jx", "control character"),
        ("0\t1\tpavé".encode("cp1252"), "save it again as UTF-8"),
        ("0\t1\ta".encode("utf-16"), "save it again as UTF-8"),
        (b"0\t1\ta\n" * MAX_FILE_BYTES, "is 1 MiB"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_error_names_the_cause(read, content, expected_message):
    with pytest.raises(LabelError) as caught:
        read(content)
    assert expected_message in str(caught.value)


def test_all_errors_are_collected_and_the_display_is_limited(read):
    with pytest.raises(LabelError) as caught:
        read("0\t1\ta\n" + "x\t2\tb\n" * 100)
    assert len(caught.value.messages) == 100
    assert str(caught.value).endswith("and 60 more")


@pytest.mark.parametrize("name", ["=1+1", "+x", "-5 mm", "@home"])
def test_escaped_formula_round_trips(read, name):
    assert escape_spreadsheet_cell(name).startswith("'")
    assert read(f"start,end,surface\n0,1,{escape_spreadsheet_cell(name)}\n")[0].name == name


@pytest.mark.parametrize(
    "row_format",
    [
        "{index},{start},{end},cobbles",
        "cobbles,{start},{end}",
        "cobbles\t{start}\t{end}",
        "{index};cobbles;{start}",
        "{start}\t{end}\tcobbles\twet",
    ],
)
@pytest.mark.parametrize("header", ["", "Nr,Beginn,Ende,Belag\n"])
def test_unknown_columns_give_one_request_for_a_header(read, row_format, header):
    rows = (row_format.format(index=index, start=4 * index, end=4 * index + 4) for index in range(5))
    with pytest.raises(LabelError) as caught:
        read(header + "\n".join(rows))
    [message] = caught.value.messages
    assert "add a header row" in message


def test_quotes_in_an_audacity_label_are_part_of_the_name(read):
    assert [label.name for label in read('0\t1\t"Belgian" blocks\n1\t2\t"a\n2\t3\t"b"\n')] == [
        '"Belgian" blocks',
        '"a',
        '"b"',
    ]


def format_csv_labels(labels, file_name):
    rows = [(file_name, label.start_s, label.end_s, label.name) for label in labels]
    return format_csv_rows([("file", "start_s", "end_s", "surface"), *rows])


def test_written_labels_round_trip(read):
    rng = np.random.default_rng(0)
    tokens = [*'a1é ,;|\'""#\\=-+@.:', "# ", ",start", ",label", "start", "2.5"]

    def generate_name():
        return " ".join("".join(rng.choice(tokens, rng.integers(0, 6))).split())

    for _ in range(500):
        edges_s = np.cumsum(rng.uniform(0.1, 20, rng.integers(2, 5))).round(6).tolist()
        expected = [(start_s, end_s, generate_name()) for start_s, end_s in pairwise(edges_s)]
        labels = [Label(*fields) for fields in expected]
        for text in (format_audacity_labels(labels), format_csv_labels(labels, generate_name() + ".wav")):
            assert [(label.start_s, label.end_s, label.name) for label in read(text)] == expected, text


def test_random_text_gives_valid_labels_or_a_label_error(read):
    rng = np.random.default_rng(1)
    tokens = [
        "1",
        "2.5",
        "3,5",
        "\t",
        "\t",
        ",",
        ";",
        " ",
        "\n",
        "\n",
        '"',
        "\\",
        "#",
        "start",
        "label",
        "\0",
        ":",
    ]
    error_count = 0
    for _ in range(1000):
        try:
            labels = read("".join(rng.choice(tokens, rng.integers(1, 14))))
        except LabelError:
            error_count += 1
        else:
            assert all(0 <= label.start_s <= label.end_s for label in labels)
    assert 0 < error_count < 1000
