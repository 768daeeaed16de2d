import hashlib
import os

import numpy as np
import pytest
import soundfile

from tracksense.analysis.file_analysis import analyze_file, split_file
from tracksense.analysis.protocols import RunEndDetected, RunSamples, RunStartDetected
from tracksense.errors import UserError
from tracksense.limits import MAX_RUN_S
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import JobResult

RATE_HZ = 1000


class SampleCountingJob:
    """Reports the number of samples that it received in the `model` field of its result."""

    sample_count = 0

    def push(self, samples):
        self.sample_count += len(samples)

    def finish(self, problems=()):
        return JobResult(model=str(self.sample_count), problems=problems)


class NonZeroRunDetector:
    """Reports each interval of non-zero samples as a run."""

    position, is_open = 0, False

    def push(self, samples):
        events = []
        for part in np.split(samples, np.flatnonzero(np.diff(samples != 0)) + 1):
            if part.any():
                events += (
                    [RunSamples(part)]
                    if self.is_open
                    else [RunStartDetected(self.position, self.position, is_partial=False), RunSamples(part)]
                )
                self.is_open = True
            elif len(part):
                events += self.finish()
            self.position += len(part)
        return events

    def finish(self):
        was_open, self.is_open = self.is_open, False
        return [RunEndDetected()] if was_open else []


class FakeModel:
    rate_hz, create_job, create_run_detector = RATE_HZ, SampleCountingJob, NonZeroRunDetector


@pytest.fixture
def shift_path(tmp_path):
    pcm = np.zeros(300_000, "<i2")
    pcm[1000:3000], pcm[130_000:140_000], pcm[250_000:] = 1, 2, 3  # the third spans two blocks
    soundfile.write(tmp_path / "shift.wav", pcm, RATE_HZ)
    return tmp_path / "shift.wav"


def get_problem_codes(run):
    return [problem.code for problem in run.result.problems]


def test_whole_file_is_one_run(shift_path):
    run = analyze_file(FakeModel(), shift_path, [Problem(code=ProblemCode.INTERRUPTED, message="")])
    assert (run.offset_s, run.duration_s, run.result.model) == (0, 300, "300000")
    assert get_problem_codes(run) == ["interrupted"]


def test_each_detected_run_has_its_own_offset_job_and_hash(shift_path):
    runs = list(split_file(FakeModel(), shift_path))
    assert [(run.offset_s, run.duration_s) for run in runs] == [(1, 2), (130, 10), (250, 50)]
    assert [run.result.model for run in runs] == ["2000", "10000", "50000"]
    assert runs[1].pcm_sha256 == hashlib.sha256(np.full(10_000, 2, "<i2")).hexdigest()


def test_truncation_is_reported_for_the_last_run_only(shift_path):
    os.truncate(shift_path, 2 * 270_000)
    assert get_problem_codes(analyze_file(FakeModel(), shift_path)) == ["truncated"]
    assert [get_problem_codes(run) for run in split_file(FakeModel(), shift_path)] == [[], [], ["truncated"]]


def test_run_over_the_duration_limit_is_refused_before_analysis(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(MAX_RUN_S + 1), 1)
    with pytest.raises(UserError, match="--split"):
        analyze_file(None, tmp_path / "long.wav")


def test_split_requires_a_run_detector(shift_path):
    model = FakeModel()
    model.create_run_detector = lambda: None
    with pytest.raises(UserError, match="cannot detect runs"):
        next(split_file(model, shift_path))
