import time
from unittest.mock import patch

import pytest

from support.fake_model import FakeModel
from tracksense import resources
from tracksense.analysis.model_file import OnnxSession
from tracksense.diagnostics.speed_check import MIN_TRIAL_S, check_speed
from tracksense.errors import UserError
from tracksense.locks.model import load_lock_model
from tracksense.surfaces.model import SurfaceModel


def test_check_fails_above_the_maximum_real_time_factor(monkeypatch):
    monkeypatch.setattr(time, "process_time", iter([0, 2, 0, 19]).__next__)
    assert check_speed(FakeModel(), detects_runs=True).startswith("real-time factor 0.1000")
    with pytest.raises(UserError, match="cannot keep up"):
        check_speed(FakeModel(), detects_runs=True)


def test_trial_is_long_enough_for_a_model_that_runs_its_network_at_the_end():
    """As for a paper-recipe model: the demo track needs more than `MIN_TRIAL_S`, and chunks are long."""
    with patch.object(OnnxSession, "run", autospec=True, side_effect=OnnxSession.run) as run:
        check_speed(SurfaceModel(resources.DEMO_MODEL, chunk_s=3600), detects_runs=False)
    assert run.call_count == 1


def test_trial_runs_the_lock_network_for_each_click():
    with patch.object(OnnxSession, "run", autospec=True, side_effect=OnnxSession.run) as run:
        check_speed(load_lock_model(resources.DEMO_LOCKS_MODEL), detects_runs=False)
    assert run.call_count >= MIN_TRIAL_S
