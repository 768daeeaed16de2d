import pytest

from tracksense.errors import UserError
from tracksense_model.training.search import search


def test_truncated_study_file_is_reported(tmp_path):
    study = tmp_path / "a.study"
    search(lambda trial: trial.suggest_float("x", 0, 1), trials=1, study_file=study, study_name="a")
    study.write_bytes(study.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"a\.study: damaged"):
        search(lambda _: 0, trials=2, study_file=study, study_name="a")
