import logging
import os
import time
import uuid
from contextlib import closing

import numpy as np
import pytest

from support.fake_model import FakeModel
from tracksense import clock
from tracksense.config import Config
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.storage.recordings import RecordingState, format_recording_name
from tracksense.storage.run_repository import RunOutcome, RunRepository

CONFIG = Config(storage={"reserve_mb": 0})


@pytest.fixture
def repository(tmp_path):
    repository = RunRepository(tmp_path, "rec-1")
    with closing(repository.outbox):
        yield repository


def record_run(repository, problems=(), age_s=0):
    """Take a run from its opening to its archived recording, and return the file's path."""
    run_id, directory = str(uuid.uuid4()), repository.recordings.directory
    name = format_recording_name(run_id, "2026-12-12T08:00:00")
    (directory / RecordingState.UNFINISHED / name).touch()
    os.utime(directory / RecordingState.UNFINISHED / name, (time.time() - age_s,) * 2)
    job = FakeModel().create_job()
    job.push(np.full(10, 0.1, np.float32))
    repository.open_run(run_id, "microphone", clock.get_uptime_s(), None, None)
    repository.end_run()
    repository.close_run(RunOutcome(run_id, name, 151.6, job.finish(problems)), CONFIG)
    repository.archive_recordings()
    return directory / RecordingState.REPORTED / name


def test_recording_made_with_a_slow_clock_survives_the_clock_being_set(repository, monkeypatch):
    monkeypatch.setattr(clock, "is_synced", lambda: False)
    path = record_run(repository, age_s=21 * 86400)
    monkeypatch.setattr(clock, "is_synced", lambda: True)
    repository.outbox.mark_delivered(repository.outbox.get_next_entry())
    repository.apply_retention(CONFIG.storage, ())
    assert path.exists()


def test_log_distinguishes_the_verdict_from_the_problems(repository, caplog):
    caplog.set_level(logging.INFO)
    record_run(repository, [Problem(code=ProblemCode.STOPPED, message="")])
    assert caplog.messages[-1].endswith(
        "ended after 151.6 s; verdict: suspect, noise: unknown; problems: stopped"
    )
