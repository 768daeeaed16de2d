from pathlib import Path

import pytest

from support.surface_results import REJECTED_RESULT, create_run
from tracksense.errors import UserError
from tracksense.resources import DEMO_MODEL
from tracksense.surfaces.file_segmenter import SegmentOptions, segment_files, write_draft
from tracksense_model.labels.files import read_labels


def test_draft_does_not_overwrite_an_existing_file(tmp_path):
    run, draft_path = create_run(tmp_path), tmp_path / "run.draft.txt"
    write_draft(run)
    assert len(read_labels(draft_path)) == 4
    draft_path.write_text("corrected")
    assert "Kept" in write_draft(run).text
    assert draft_path.read_text() == "corrected"


def test_rejected_run_gets_no_draft(tmp_path):
    assert "rejected" in write_draft(create_run(tmp_path, REJECTED_RESULT)).text
    assert not (tmp_path / "run.draft.txt").exists()


@pytest.mark.parametrize("option", ["cut_directory", "plot_directory"])
def test_files_with_the_same_output_path_are_refused(tmp_path, option):
    with pytest.raises(UserError, match="overwrite each other"):
        segment_files(
            [Path("a/run.wav"), Path("b/RUN.flac")], SegmentOptions(DEMO_MODEL, **{option: tmp_path})
        )
