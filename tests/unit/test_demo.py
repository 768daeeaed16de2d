import shutil

import pytest

from tracksense.demo import run_locks_demo, run_surfaces_demo
from tracksense.errors import UserError


@pytest.mark.parametrize("run_demo", [run_surfaces_demo, run_locks_demo])
def test_missing_mosquitto_is_reported_before_any_output(monkeypatch, tmp_path, run_demo):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(UserError, match="apt install mosquitto"):
        run_demo(tmp_path / "output", 0, print)
    assert not (tmp_path / "output").exists()
