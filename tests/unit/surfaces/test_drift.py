"""Drift detection on profiles that are drawn around a known reference, and the profile of a real job."""

import numpy as np
import pytest

from tracksense.analysis.protocols import DRIFT_RUN_COUNT, RunProfile
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.resources import DEMO_MODEL
from tracksense.surfaces.drift import MIN_RUN_COUNT, detect_drift
from tracksense.surfaces.model import SurfaceModel
from tracksense.surfaces.noise.band_levels import BAND_COUNT
from tracksense.surfaces.noise.calibration import fit_reference
from tracksense.surfaces.noise.features import RunFeatures
from tracksense_model.surfaces.simulation.runs import simulate_run

SURFACES = ["cobbles", "ropes", "gravel", "slabs", "brick"]
LOW_PASS_DB = np.array([0, 0, 0, 0, 0, -1, -8, -23, -35])


def draw_levels_db(rng):
    """Each run has its own gain, its own spectrum, and noise on each surface."""
    return -50 + rng.normal(0, 5) + rng.normal(0, 2, BAND_COUNT) + rng.normal(0, 1.5, (5, BAND_COUNT))


@pytest.fixture(scope="module")
def reference():
    rng, zeros = np.random.default_rng(0), np.zeros((5, 3))
    runs = [RunFeatures(draw_levels_db(rng), zeros, zeros, zeros, np.ones(5)) for _ in range(40)]
    return fit_reference(runs, 0.05)[0]


def draw_profiles(count, change_db=0, *, confidence=(1,) * 5, seed=1):
    """A surface whose confidence is 0 is absent."""
    rng = np.random.default_rng(seed)
    return [
        RunProfile(
            [row.tolist() if value else None for row, value in zip(levels_db, confidence, strict=True)],
            list(confidence),
        )
        for levels_db in (draw_levels_db(rng) + change_db for _ in range(count))
    ]


def test_normal_runs_raise_no_alarm(reference):
    profiles = draw_profiles(200)
    for end in range(len(profiles)):
        assert detect_drift(reference, SURFACES, profiles[:end][-DRIFT_RUN_COUNT:]) == []


@pytest.mark.parametrize(
    ("change_db", "confidence", "code", "surface", "text"),
    [
        (-20, (1, 1, 1, 1, 1), "microphone_level", None, "by -2"),
        (LOW_PASS_DB, (1, 0.5, 1, 1, 1), "microphone_response", None, "between 7970 and 9950 Hz"),
        (np.c_[[0, 0, 12, 0, 0]], (1, 1, 1, 1, 1), "surface_changed", "gravel", "the sound of gravel"),
        (0, (1, 1, 0, 1, 1), "surface_changed", "gravel", "detected in only 0 of 20"),
        (0, (1, 0.5, 1, 1, 1), "surface_confidence", "ropes", "from 1.00 to 0.50"),
        (0, (0, 0, 0, 0, 0), "track_not_recognized", None, "only 0 of the last 20"),
    ],
)
def test_only_a_lasting_change_is_reported(reference, change_db, confidence, code, surface, text):
    changed = draw_profiles(DRIFT_RUN_COUNT, change_db, confidence=confidence)
    (drift,) = detect_drift(reference, SURFACES, changed)
    assert (drift.code, drift.surface) == (code, surface) and text in drift.message
    assert detect_drift(reference, SURFACES, changed[: MIN_RUN_COUNT - 1]) == []
    assert detect_drift(reference, SURFACES, draw_profiles(15, seed=2) + changed[:5]) == []


def test_job_profiles_a_run_unless_the_recording_is_faulty():
    model, samples = SurfaceModel(DEMO_MODEL), simulate_run("demo", 1).samples
    job, interrupted_job, short_job = (model.create_job() for _ in range(3))
    for each_job, each_samples in ((job, samples), (interrupted_job, samples), (short_job, samples[:9999])):
        each_job.push(each_samples)
    segments = job.finish().segments
    interrupted_job.finish([Problem(code=ProblemCode.INTERRUPTED, message="")])
    short_job.finish()
    assert job.profile.confidence == [segment.confidence for segment in segments if segment.on_track]
    np.testing.assert_allclose(job.profile.level_db, job.noise_features.level_db, atol=0.051)
    assert interrupted_job.profile is None and short_job.profile is None
