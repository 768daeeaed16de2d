import csv
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.surface_results import REJECTED_RESULT, SURFACE_NAMES, SUSPECT_RESULT, create_run
from tracksense.messages.results import SegmentsMessage
from tracksense.surfaces import export
from tracksense_model.labels.files import read_labels


@pytest.fixture
def run(tmp_path):
    return create_run(tmp_path)


def test_json_is_the_published_message_with_an_optional_offset(run):
    message, split_message = (
        json.loads(export.format_json(run, "stream", 7, include_offset=flag)) for flag in (False, True)
    )
    assert SegmentsMessage.model_validate(message).segments == SUSPECT_RESULT.segments
    assert (message["schema"], message["sequence"], "offset_s" in message) == (1, 7, False)
    assert split_message == {**message, "offset_s": 2}


def test_json_replaces_file_name_bytes_that_are_not_utf_8(run):
    run = replace(run, path=Path(os.fsdecode(b"pav\xe9.wav")))
    message = json.loads(export.format_json(run, "stream", 1, include_offset=False))
    assert message["recording"]["name"] == "pav\ufffd.wav"


def test_csv_and_audacity_labels_round_trip_in_file_time(run, tmp_path):
    for text in (export.format_csv_header() + export.format_csv(run), export.format_labels(run)):
        (tmp_path / "labels").write_text(text)
        labels = read_labels(tmp_path / "labels")
        assert [(label.start_s, label.name) for label in labels] == list(enumerate(SURFACE_NAMES, 2))


def test_csv_escapes_formulas_and_has_a_row_for_a_rejected_run(run):
    text = export.format_csv(run) + export.format_csv(replace(run, result=REJECTED_RESULT))
    rows = list(csv.DictReader(text.splitlines(), export.CSV_COLUMNS))
    assert (rows[1]["surface"], rows[1]["level_dbfs"]) == ("'" + SURFACE_NAMES[1], "-20.0")
    assert (rows[4]["verdict"], rows[4]["start_s"], rows[4]["problems"]) == ("rejected", "", "stopped")


def test_segment_audio_stays_in_the_output_directory_and_concatenates_to_the_run(run, tmp_path):
    (tmp_path / "cuts").mkdir()
    export.write_segment_audio(run, tmp_path / "cuts", "run")
    paths = sorted((tmp_path / "cuts").iterdir())
    assert paths[2].name == "run-02-_script_x_script_.wav"
    samples = np.concatenate([soundfile.read(path)[0] for path in paths])
    np.testing.assert_array_equal(samples, soundfile.read(run.path)[0][16_000:])
