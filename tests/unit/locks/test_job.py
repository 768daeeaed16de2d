from unittest.mock import Mock

import numpy as np
import pytest

from support.interference import generate_interference
from tracksense.audio.files import read_samples
from tracksense.locks.classifier import Classifier
from tracksense.locks.crops import CameraError
from tracksense.locks.job import Candidate, LockJob, decode_candidates
from tracksense.locks.model import load_lock_model
from tracksense.messages.problems import Problem
from tracksense.resources import DEMO_LOCKS_MODEL
from tracksense_model.locks.simulation import CROPS, write_cycle
from tracksense_model.locks.simulation.audio import RATE_HZ, CycleSynthesizer


@pytest.fixture(scope="module")
def model():
    return load_lock_model(DEMO_LOCKS_MODEL)


@pytest.fixture(scope="module")
def locked_samples(tmp_path_factory):
    """The samples of a cycle in which both connectors lock."""
    stem = tmp_path_factory.mktemp("cycle") / "cycle"
    write_cycle(stem, 3, fault_fraction=0, video=False)
    return read_samples(stem.with_suffix(".wav"), RATE_HZ)


def run_job(job, samples, problems=(), block_samples=50_000):
    for start in range(0, len(samples), block_samples):
        job.push(samples[start : start + block_samples].astype(np.float32))
    return job.finish(problems)


def get_verdicts(result):
    return {connector.name: connector.verdict for connector in result.connectors}


def get_problem_codes(result):
    return [problem.code for problem in result.problems]


@pytest.mark.parametrize("camera", [False, True])
def test_demo_model_passes_only_locked_connectors(tmp_path, camera):
    outcomes = []
    for index in range(15):
        truth = write_cycle(tmp_path / "cycle", (4, index), fault_fraction=0.5, video=camera)
        model = load_lock_model(DEMO_LOCKS_MODEL, str(tmp_path / "cycle.mp4") if camera else None, CROPS)
        result = run_job(model.create_job(), read_samples(tmp_path / "cycle.wav", RATE_HZ))
        assert result.evidence == ("sound_and_camera" if camera else "sound")
        outcomes += [(truth[name], verdict) for name, verdict in get_verdicts(result).items()]
    assert {truth for truth, _ in outcomes} == {"locked", "partly_locked", "not_heard"}
    assert all(truth == "locked" for truth, verdict in outcomes if verdict == "locked")
    assert sum(truth == verdict for truth, verdict in outcomes) >= 25


def test_block_size_does_not_change_the_result(model, locked_samples):
    whole = run_job(model.create_job(), locked_samples, block_samples=len(locked_samples))
    assert whole.all_locked
    assert run_job(model.create_job(), locked_samples, block_samples=997) == whole


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_never_locked(model, seed):
    rng = np.random.default_rng(seed)
    white_noise = rng.normal(0, 0.001, 4 * RATE_HZ)
    impulses = white_noise + (rng.random(len(white_noise)) < 5e-5) * rng.normal(0, 0.2, len(white_noise))
    bursts = white_noise * np.repeat(np.where(rng.random(10_000) < 0.004, 30, 1), 100)
    synthesizer = CycleSynthesizer(rng, 4)
    for _ in range(10):
        synthesizer.add_clutter()
    for samples in (white_noise, np.clip(1000 * white_noise, -1, 1), impulses, bursts, synthesizer.samples):
        assert "locked" not in get_verdicts(run_job(model.create_job(), samples)).values()


def test_released_model_finds_clicks_in_interference_that_is_as_loud(model, locked_samples):
    interference = generate_interference(np.random.default_rng(0), len(locked_samples), RATE_HZ, 0.02)
    assert get_verdicts(run_job(model.create_job(), locked_samples + interference))["sensor"] == "locked"


@pytest.mark.parametrize("sample_count", [0, 1, RATE_HZ])
def test_silence_reports_dead_microphone(model, sample_count):
    result = run_job(model.create_job(), np.zeros(sample_count))
    assert (get_problem_codes(result), set(get_verdicts(result).values())) == (
        ["dead_microphone"],
        {"unsure"},
    )
    assert not result.is_recognized


def test_audio_problem_makes_every_verdict_unsure(model, locked_samples):
    interrupted = run_job(
        model.create_job(), locked_samples, [Problem(code="interrupted", message="Power was cut.")]
    )
    non_finite = run_job(model.create_job(), np.append(locked_samples, [np.nan, np.inf, 3e38]))
    for result, code in ((interrupted, "interrupted"), (non_finite, "non_finite")):
        assert (get_problem_codes(result), set(get_verdicts(result).values())) == ([code], {"unsure"})
        assert not result.all_locked


class FailingFrameSource:
    def __init__(self, failure_time_s):
        self.failure_time_s = failure_time_s

    def update_audio_position(self, position_s):
        pass

    def get_view(self, time_s):
        if time_s > self.failure_time_s:
            raise CameraError("unplugged")
        return np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)

    def finish(self):
        raise CameraError("unplugged")


@pytest.mark.parametrize("failure_time_s", [0, 2, 99])
def test_camera_failure_falls_back_to_sound_and_is_reported(model, locked_samples, failure_time_s):
    result = run_job(
        LockJob(Classifier(DEMO_LOCKS_MODEL), FailingFrameSource(failure_time_s)), locked_samples
    )
    assert (result.evidence, get_problem_codes(result)) == ("sound", ["camera_failed"])
    assert result.connectors == run_job(model.create_job(), locked_samples).connectors


def test_blank_image_reports_camera_failure(locked_samples):
    frame_source = Mock(**{"get_view.return_value": np.full((100, 200, 3), (9, 5, 20), np.uint8)})
    result = run_job(LockJob(Classifier(DEMO_LOCKS_MODEL), frame_source), locked_samples)
    assert (result.evidence, result.all_locked) == ("sound", True)
    assert "blank" in result.problems[0].message


def test_camera_that_contradicts_clear_clicks_makes_the_verdict_unsure():
    _, fake, primary, secondary, *_ = 12 * np.eye(6, dtype=np.float32)
    candidates = [Candidate(1.0, sound_logits=primary, fused_logits=fake), Candidate(1.2, secondary, fake)]
    for with_camera, verdict in ((False, "locked"), (True, "unsure")):
        decoded = decode_candidates(candidates, 4, Classifier(DEMO_LOCKS_MODEL), with_camera=with_camera)
        assert [connector.verdict for connector in decoded.connectors] == [verdict, "not_heard"]


def test_video_of_locked_connectors_does_not_pass_audio_without_clicks(tmp_path):
    write_cycle(tmp_path / "cycle", 3, fault_fraction=0)
    synthesizer = CycleSynthesizer(np.random.default_rng(0), 4)
    for _ in range(10):
        synthesizer.add_clutter()
    model = load_lock_model(DEMO_LOCKS_MODEL, str(tmp_path / "cycle.mp4"), CROPS)
    result = run_job(model.create_job(), synthesizer.samples)
    assert result.evidence == "sound_and_camera"
    assert "locked" not in get_verdicts(result).values()
