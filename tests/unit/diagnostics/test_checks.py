from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tracksense import resources
from tracksense.config import read_config
from tracksense.diagnostics import checks
from tracksense.diagnostics.check_result import CheckName
from tracksense.locks.model import load_lock_model


@pytest.mark.parametrize(("is_running", "open_count", "outcome"), [(True, 0, "note"), (False, 1, "ok")])
def test_only_the_camera_check_opens_the_camera_and_only_if_it_is_free(
    tmp_path, monkeypatch, is_running, open_count, outcome
):
    crops = "".join(
        f"crops.{name} = [0, 0]\n" for name in load_lock_model(resources.DEMO_LOCKS_MODEL).card.connectors
    )
    path = tmp_path / "tracksense.toml"
    path.write_text(
        f'recorder = {{ id = "a", job = "locks" }}\nmodel.path = "demo"\n'
        f'[camera]\nsource = "/dev/null"\n{crops}'
    )
    daemon = SimpleNamespace(config_in_force=read_config(path)) if is_running else None
    monkeypatch.setattr(checks, "find_daemon", lambda _: daemon)
    with patch("tracksense.locks.camera.LiveCamera") as live_camera:
        results = list(checks.run_checks(path, [CheckName.MODEL, CheckName.SPEED, CheckName.CAMERA]))
    assert [result.outcome for result in results] == ["ok", "ok", "ok", outcome]
    assert live_camera.call_count == open_count
