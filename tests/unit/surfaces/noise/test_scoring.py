"""Calibration and verdicts on a synthetic track of four surfaces, whose boundaries are known."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import signal

from tracksense.limits import TRACK_RATE_HZ as RATE_HZ
from tracksense.messages.problems import Problem
from tracksense.messages.results import Segment
from tracksense.surfaces.noise.band_levels import BandLevelMeter
from tracksense.surfaces.noise.calibration import fit_reference
from tracksense.surfaces.noise.features import compute_run_features
from tracksense.surfaces.noise.reference import NoiseReference
from tracksense.surfaces.noise.scoring import check_high_band, check_run, compute_deviations, score_run

SURFACE_S, SURFACE_GAINS = 7, np.array([1, 3, 2, 1.5])
TIME_S = np.arange(len(SURFACE_GAINS) * SURFACE_S * RATE_HZ) / RATE_HZ
VIBRATION = np.sin(2 * np.pi * 2.5 * TIME_S)
SEGMENTS = [
    Segment(
        index=row + 1,
        surface=name,
        on_track=True,
        start_s=row * SURFACE_S,
        end_s=(row + 1) * SURFACE_S,
        start_tolerance_s=0.05,
        confidence=0.9,
        level_dbfs=-20,
    )
    for row, name in enumerate(["asphalt", "cobbles", "ropes", "brick"])
]


def filter_samples(samples, corner_hz, kind, order=4):
    return signal.sosfilt(signal.butter(order, corner_hz, kind, fs=RATE_HZ, output="sos"), samples)


def generate_noise(seed):
    return np.random.default_rng(seed).standard_normal(len(TIME_S), np.float32)


def generate_car(seed):
    noise = generate_noise(seed)
    body = filter_samples(noise, 200, "low") * (0.2 + 0.1 * VIBRATION)
    return (body + 0.002 * signal.lfilter([1], [1, -0.9], noise)) * SURFACE_GAINS.repeat(SURFACE_S * RATE_HZ)


def select_time(start_s, end_s):
    return (start_s <= TIME_S) & (end_s > TIME_S)


def generate_clicks(start_s, end_s, amplitude=0.08):
    """Return a click of 2 ms every 0.7 s."""
    return amplitude * generate_noise(1000) * select_time(start_s, end_s) * (TIME_S % 0.7 < 0.002)


def generate_speech(start_s, end_s):
    """Return syllables that consist of a plosive and a vowel."""
    vowel = sum(np.sin(2 * np.pi * 140 * harmonic * TIME_S) / harmonic for harmonic in range(2, 14))
    is_vowel = (TIME_S % 0.7 > 0.1) & (TIME_S % 0.7 < 0.3)
    return 0.2 * vowel * np.convolve(is_vowel, np.hanning(400) / 200, "same") * select_time(
        start_s, end_s
    ) + generate_clicks(start_s, end_s)


def measure_run(samples):
    meter = BandLevelMeter()
    meter.push(samples.astype(np.float32))
    levels = meter.finish()
    return compute_run_features(levels, SEGMENTS), levels


@pytest.fixture(scope="module")
def normal_runs():
    return [measure_run(generate_car(seed))[0] for seed in range(20)]


@pytest.fixture(scope="module")
def reference(normal_runs):
    return fit_reference(normal_runs, 0.05)[0]


@pytest.fixture(scope="module")
def car():
    return generate_car(99)


def score_samples(samples, reference):
    return score_run(*measure_run(samples), SEGMENTS, reference)


@pytest.mark.parametrize("gain", [0.2, 1, 4])
def test_normal_car_is_normal_at_any_gain(car, reference, gain):
    noise, scores = score_samples(gain * car, reference)
    assert (noise.verdict, noise.events, noise.score) == ("normal", [], max(scores.values()))
    assert list(scores) == [1, 2, 3, 4]


def test_recurring_clicks_give_an_event_from_the_first_to_the_last(car, reference):
    noise, scores = score_samples(car + generate_clicks(14.5, 20.5), reference)
    [event] = noise.events
    assert (noise.verdict, event.surface, event.score, noise.score) == (
        "abnormal",
        "ropes",
        scores[3],
        scores[3],
    )
    assert (event.start_s, event.end_s) == pytest.approx((14.7, 20.3), abs=0.06)


def test_steady_buzz_is_reported_with_its_band_and_excess(car, reference):
    band = filter_samples(car, (3140, 5040), "band", 8)[select_time(7, 14)]
    buzz = 3 * band.std() * np.sqrt(2) * np.sin(2 * np.pi * 4000 * TIME_S) * select_time(7, 14)
    [event] = score_samples(car + buzz, reference)[0].events
    assert (event.surface, event.low_hz, event.high_hz) == ("cobbles", 3140, 5040)
    assert event.excess_db == pytest.approx(10, abs=1)


def test_faint_squeak_that_follows_the_body_is_abnormal_and_another_rhythm_is_not(car, reference):
    squeak = 0.002 * np.sin(2 * np.pi * 6000 * TIME_S) * select_time(21, 28)
    assert [
        event.surface for event in score_samples(car + squeak * (VIBRATION > 0), reference)[0].events
    ] == ["brick"]
    assert score_samples(car + squeak * (TIME_S % 0.58 < 0.29), reference)[0].verdict == "normal"


def test_rattle_on_all_but_the_smoothest_surface_is_abnormal(car, reference):
    noise, _ = score_samples(car + generate_clicks(7, 28), reference)
    assert [event.surface for event in noise.events] == ["cobbles", "ropes", "brick"]


@pytest.mark.parametrize(
    "generate_sound",
    [
        lambda: 0.2 * signal.square(2 * np.pi * 420 * TIME_S) * select_time(9, 12),
        lambda: 0.3 * generate_noise(5) * select_time(16, 16.4),
        lambda: generate_speech(15, 18.5),
    ],
    ids=["horn", "cough", "sentence"],
)
def test_loud_short_sound_is_no_defect(car, reference, generate_sound):
    assert score_samples(car + generate_sound(), reference)[0].verdict == "normal"


@pytest.mark.parametrize(
    ("change_conditions", "expected_reason"),
    [
        (lambda car: car + generate_speech(14, 21), "covers ropes"),
        (lambda car: car + generate_speech(0, 28), "covers most surfaces"),
        (lambda car: car + generate_clicks(0, 28), "clicks on all surfaces"),
        (lambda car: car + 0.02 * generate_noise(5), "spectrum of the whole run"),
        (lambda car: filter_samples(car, 4000, "low", 2), "spectrum of the whole run"),
        (lambda car: car / SURFACE_GAINS.repeat(SURFACE_S * RATE_HZ), "automatic gain control"),
    ],
    ids=["conversation", "radio", "drops", "rain", "microphone", "gain-control"],
)
def test_incomparable_run_is_unknown_with_the_reason(car, reference, change_conditions, expected_reason):
    noise, scores = score_samples(change_conditions(car), reference)
    assert (noise.verdict, noise.score, scores) == ("unknown", None, {})
    assert expected_reason in noise.reason


def test_defect_is_reported_although_speech_covers_another_surface(car, reference):
    noise, scores = score_samples(car + generate_speech(14, 21) + generate_clicks(7, 14), reference)
    assert ([event.surface for event in noise.events], list(scores)) == (["cobbles"], [1, 2, 4])


def test_missing_high_band_is_detected_without_a_reference(car):
    assert check_high_band(measure_run(car)[0]) is None
    assert "5040 to 7970 Hz" in check_high_band(measure_run(filter_samples(car, 3500, "low", 12))[0])


def test_only_complete_runs_without_faults_are_measured():
    assert check_run(SEGMENTS, [Problem(code="unexpected_sound", message="")], 4) is None
    assert "rejected" in check_run([], [], 4)
    assert "clipping" in check_run(SEGMENTS, [Problem(code="clipping", message="")], 4)
    assert "3 of 4" in check_run(SEGMENTS[1:], [], 4)


def test_limit_gives_the_false_alarm_rate_and_stays_below_defective_runs(normal_runs):
    rng, base = np.random.default_rng(0), normal_runs[0]

    def draw_runs(count, excess_db=0):
        clicks_db = base.click_db + rng.lognormal(0, 0.6, (count, *base.click_db.shape))
        clicks_db[:, 1] += excess_db
        return [replace(base, click_db=click_db) for click_db in clicks_db]

    runs = draw_runs(300)
    reference, _ = fit_reference(runs, 0.02)
    deviations = np.array([compute_deviations(run, reference).values.max() for run in draw_runs(1000)])
    assert 0.005 < np.mean(deviations > reference.limit) < 0.035

    contaminated, scores = fit_reference(draw_runs(15, excess_db=15) + runs[15:], 0.02)
    assert all(scores[:15] > 1)
    assert contaminated.limit < 1.3 * reference.limit


def test_reference_with_a_wrong_shape_is_refused(reference):
    stored = reference.model_dump()
    assert NoiseReference.model_validate(stored) == reference
    stored["shake"]["spread"].pop()
    with pytest.raises(ValidationError, match="shake must have shape"):
        NoiseReference.model_validate(stored)
