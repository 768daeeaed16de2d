"""The decoder and the verdict, on the outputs that an ideal network would give."""

from functools import partial

import numpy as np
import pytest

from tracksense.surfaces.acoustic.posteriors import compute_posteriors
from tracksense.surfaces.alignment.boundary_refinement import refine_boundaries
from tracksense.surfaces.alignment.decoder import decode_laps
from tracksense.surfaces.frontend.levels import FrameLevels
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.model_card import (
    DecoderParameters,
    DurationPrior,
    ReceptiveField,
    SurfaceModelCard,
    Thresholds,
    map_to_classes,
)
from tracksense.surfaces.validation import verdict

SURFACES = ["before", "cobbles", "asphalt", "ropes", "gravel", "asphalt", "setts", "bricks", "waves", "after"]
EXPECTED_S = [8, 6, 4, 7, 9, 5, 6, 8, 5, 8]
NAMES = [*dict.fromkeys(SURFACES), "standing"]
LAP = list(zip(SURFACES, EXPECTED_S, strict=True))
CARD = SurfaceModelCard(
    track="test",
    surfaces=SURFACES,
    features=FeatureSpec(),
    receptive_field=ReceptiveField(form="one_pass", stride_frames=32, left_frames=0, right_frames=0),
    durations=DurationPrior(
        expected_s=EXPECTED_S, min_s=[0.8 * s for s in EXPECTED_S], log_std=[0.07] * 10, tempo_log_std=0.07
    ),
    decoder=DecoderParameters(),
    thresholds=Thresholds(
        similarity=np.eye(9)[map_to_classes(SURFACES)].tolist(),
        min_match_score=[0.3] * 10,
        min_onset_logit=[-2, -2, -2, -2, -9, -2, -2, -2, -2, -2],  # gravel begins softly
        silence_dbfs=-80,
        min_spectral_tilt_db=-40,
    ),
)
HOP_S = CARD.features.hop_s


def validate_parts(parts, *, unmarked=(), corrupt=lambda levels: None, card=CARD):
    """`parts` are (what sounds, seconds); the boundaries in `unmarked` get no onset peak."""
    names, seconds = zip(*parts, strict=True)
    edges = np.cumsum(seconds) / HOP_S
    frames = np.arange(int(edges[-1]))
    logits = np.zeros((len(NAMES) + 1, len(frames)), np.float32)
    outputs = np.array([[7 * (name == output) for name in names] for output in NAMES])  # 0 for "unfamiliar"
    logits[:-1] = outputs[:, np.searchsorted(edges, frames + 0.5)]
    marked = [
        edges[n] for n in range(len(parts) - 1) if n not in unmarked and "standing" not in names[n : n + 2]
    ]
    logits[-1] = 1 - np.abs(frames[:, None] - marked).min(axis=1, initial=99) ** 2 / 2
    peak = np.random.default_rng(0).normal(0.3, 0.05, len(frames))
    levels = FrameLevels(
        np.full(len(frames), 0.01), peak, np.full(len(frames), -25.0), np.full(len(frames), -60.0)
    )
    corrupt(levels)
    posteriors = compute_posteriors(logits, card, levels.detect_silence(-80))
    refine = partial(refine_boundaries, posteriors=posteriors, card=card)
    return verdict.validate_run(decode_laps(posteriors, card), refine, posteriors, levels, card, sum(seconds))


def compute_starts_s(parts):
    return np.cumsum([0, *(seconds for _, seconds in parts[:-1])])


def list_problems(problems):
    return [(problem.code, problem.surface) for problem in problems]


def to_frames(from_s, to_s):
    return slice(round(from_s / HOP_S), round(to_s / HOP_S))


@pytest.mark.parametrize("seed", range(20))
def test_a_good_run_has_no_problems_and_boundaries_finer_than_a_frame(seed):
    rng = np.random.default_rng(seed)
    tempo = rng.uniform(0.85, 1.15)
    parts = [(name, seconds * tempo * rng.uniform(0.9, 1.1)) for name, seconds in LAP]
    parts[0], parts[-1] = ("before", rng.uniform(1, 200)), ("after", rng.uniform(1, 200))
    segments, problems = validate_parts(parts)
    assert problems == []
    assert [segment.surface for segment in segments] == SURFACES
    assert [segment.on_track for segment in segments] == [False, *[True] * 8, False]
    errors_s = np.abs([segment.start_s for segment in segments] - compute_starts_s(parts))
    assert errors_s.max() < HOP_S / 2 and errors_s.mean() < HOP_S / 5
    assert [segment.end_s for segment in segments[:-1]] == [segment.start_s for segment in segments[1:]]
    assert {segment.level_dbfs for segment in segments} == {-20}


def test_boundary_without_an_onset_gets_a_wider_tolerance():
    segments, _ = validate_parts(LAP, unmarked=[3])
    assert segments[4].start_s == pytest.approx(compute_starts_s(LAP)[4], abs=0.2)
    assert segments[4].start_tolerance_s > 3 * segments[3].start_tolerance_s


def test_missing_expected_onset_reports_uncertain_boundary():
    assert list_problems(validate_parts(LAP, unmarked=[2])[1]) == [("uncertain_boundary", "ropes")]


@pytest.mark.parametrize("skipped", range(2, 8))
def test_a_skipped_surface_is_named_and_gets_no_times(skipped):
    parts = LAP[:skipped] + LAP[skipped + 1 :]
    segments, problems = validate_parts(parts)
    assert list_problems(problems)[0] == ("skipped_surface", SURFACES[skipped])
    assert [segment.index for segment in segments] == [n for n in range(10) if n != skipped]
    np.testing.assert_allclose([segment.start_s for segment in segments], compute_starts_s(parts), atol=HOP_S)


@pytest.mark.parametrize(("first", "second"), [(3, 4), (6, 7), (3, 7), (4, 8)])
def test_swapped_surfaces_never_get_each_others_times(first, second):
    parts = list(LAP)
    parts[first], parts[second] = parts[second], parts[first]
    segments, problems = validate_parts(parts)
    assert "wrong_order" in {problem.code for problem in problems}
    for segment in segments:
        part = np.searchsorted(compute_starts_s(parts), segment.start_s + 0.1) - 1
        assert parts[part][0] == segment.surface
        assert segment.end_s - segment.start_s == pytest.approx(parts[part][1], abs=0.2)


@pytest.mark.parametrize("stop_s", [3, 20, 60])
def test_a_stop_is_reported_and_moves_no_boundary(stop_s):
    parts = [*LAP[:4], ("gravel", 4), ("standing", stop_s), ("gravel", 5), *LAP[5:]]
    segments, problems = validate_parts(parts)
    assert list_problems(problems) == [("stopped", "gravel")]
    assert (problems[0].start_s, problems[0].end_s) == pytest.approx((29, 29 + stop_s), abs=0.1)
    np.testing.assert_allclose(
        [s.start_s for s in segments], np.delete(compute_starts_s(parts), [5, 6]), atol=HOP_S
    )


@pytest.mark.parametrize(("ratio", "code"), [(0.45, "too_fast"), (2.2, "too_slow")])
def test_abnormal_speed_is_reported_with_true_times(ratio, code):
    parts = [*LAP[:4], ("gravel", 9 * ratio), *LAP[5:]]
    segments, problems = validate_parts(parts)
    assert list_problems(problems) == [(code, "gravel")]
    np.testing.assert_allclose([segment.start_s for segment in segments], compute_starts_s(parts), atol=HOP_S)


def test_a_bypass_that_continues_the_asphalt_gets_no_times():
    segments, problems = validate_parts([*LAP[:3], ("asphalt", 7), *LAP[4:]], unmarked=[2])
    assert ("skipped_surface", "ropes") in list_problems(problems)
    assert 3 not in [segment.index for segment in segments]


def test_a_crawl_that_passes_for_moments_of_standing_is_too_slow():
    parts = [*LAP[:4], *[("gravel", 1), ("standing", 0.9)] * 9, ("gravel", 1), *LAP[5:]]
    assert ("too_slow", "gravel") in list_problems(validate_parts(parts)[1])


def test_standstill_does_not_count_as_a_surface():
    segments, _ = validate_parts([*LAP[:4], ("standing", 15), *LAP[5:]])
    assert 4 not in [segment.index for segment in segments]


def test_a_recording_that_ends_on_the_track_is_unfinished():
    segments, problems = validate_parts([*LAP[:7], ("bricks", 3)])
    assert list_problems(problems) == [("unfinished", "bricks")]
    assert [segment.index for segment in segments] == list(range(8))


def test_a_car_that_leaves_the_track_is_unfinished():
    segments, problems = validate_parts([*LAP[:7], ("after", 20)])
    assert list_problems(problems) == [("unfinished", "setts")]
    assert segments[-1].end_s == pytest.approx(45, abs=0.1)


def test_a_surface_whose_start_was_not_recorded_is_left_out():
    segments, problems = validate_parts([("cobbles", 3), *LAP[2:]])
    assert list_problems(problems) == [("late_start", "asphalt")]
    assert segments[0].start_s == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        (LAP[::-1], "wrong_direction"),
        ([("before", 70)], "no_track"),
        ([("standing", 70)], "no_track"),
        ([("before", 8), ("gravel", 30), ("cobbles", 20), ("after", 8)], "no_track"),
        ([*LAP[:4], ("after", 40)], "unfinished"),
    ],
)
def test_what_is_not_the_track_gets_no_segments(parts, code):
    segments, problems = validate_parts(parts)
    assert segments == []
    assert [problem.code for problem in problems] == [code]


@pytest.mark.parametrize(
    ("code", "corrupt"),
    [
        ("clipping", lambda levels: levels.peak[to_frames(20, 24)].fill(0.7)),
        ("covered_microphone", lambda levels: levels.spectral_tilt_db[to_frames(30, 66)].fill(-55)),
        ("dead_microphone", lambda levels: levels.power[to_frames(48, 66)].fill(1e-10)),
    ],
)
def test_faults_of_the_microphone_are_reported(code, corrupt):
    assert code in {problem.code for problem in validate_parts(LAP, corrupt=corrupt)[1]}


def test_silence_before_the_track_is_not_a_problem():
    assert validate_parts(LAP, corrupt=lambda levels: levels.power[to_frames(0, 2)].fill(0))[1] == []


@pytest.mark.parametrize("surface", [1, 4, 8])
def test_an_unfamiliar_surface_is_ok(surface):
    parts = [*LAP[:surface], ("unfamiliar", EXPECTED_S[surface]), *LAP[surface + 1 :]]
    segments, problems = validate_parts(parts)
    assert problems == []
    np.testing.assert_allclose([segment.start_s for segment in segments], compute_starts_s(parts), atol=HOP_S)


@pytest.mark.parametrize("substitute", ["bricks", "before"])
def test_another_surface_in_the_same_position_is_reported_and_gets_no_times(substitute):
    segments, problems = validate_parts([*LAP[:3], (substitute, 7), *LAP[4:]])
    assert {"unexpected_sound", "skipped_surface"} & {p.code for p in problems if p.surface == "ropes"}
    assert 3 not in [segment.index for segment in segments]


def test_a_slow_surface_does_not_stand_in_for_those_after_it():
    segments, problems = validate_parts([*LAP[:7], ("setts", 8), ("setts", 5), LAP[-1]])
    assert problems and not {7, 8} & {segment.index for segment in segments}


def test_a_detour_between_two_surfaces_belongs_to_neither():
    segments, problems = validate_parts([*LAP[:4], ("before", 12), *LAP[4:]])
    assert list_problems(problems) == [("unexpected_sound", "ropes")]
    assert (segments[3].end_s, segments[4].start_s) == pytest.approx((25, 37), abs=0.1)


@pytest.mark.parametrize(("road_s", "is_uncertain"), [(0.5, True), (2.5, True), (4, False)])
def test_a_stop_near_either_end_makes_that_boundary_uncertain(road_s, is_uncertain):
    entry, exit_ = [("standing", 20), ("before", road_s)], [("after", road_s), ("standing", 20)]
    _, problems = validate_parts([LAP[0], *entry, *LAP[1:-1], *exit_, LAP[-1]])
    assert (
        list_problems(problems)
        == [("uncertain_boundary", name) for name in ("cobbles", "after")] * is_uncertain
    )


@pytest.mark.parametrize("surface", [1, 4, 8])
def test_a_ten_minute_stop_stays_within_its_lap(surface):
    name, duration_s = LAP[surface]
    parts = [
        *LAP[:surface],
        (name, duration_s / 2),
        ("standing", 600),
        (name, duration_s / 2 + 1),
        *LAP[surface + 1 :],
    ]
    segments, problems = validate_parts(parts)
    assert list_problems(problems)[0] == ("stopped", name)
    expected_s = np.delete(compute_starts_s(parts), [surface + 1, surface + 2])
    np.testing.assert_allclose([segment.start_s for segment in segments], expected_s, atol=HOP_S)


@pytest.mark.parametrize("earlier", [LAP[:2], LAP[:7], [LAP[0], LAP[7], LAP[3], LAP[1]], LAP[:0:-1]])
@pytest.mark.parametrize("between", [[], [("standing", 40)]])
def test_an_abandoned_or_foreign_lap_is_not_joined_to_the_next(earlier, between):
    parts = [*earlier, *between, *LAP]
    segments, problems = validate_parts(parts)
    assert problems == []
    np.testing.assert_allclose([s.start_s for s in segments[1:]], compute_starts_s(parts)[-9:], atol=HOP_S)


def test_two_whole_laps_in_one_run_are_not_ok():
    assert list_problems(validate_parts([*LAP, *LAP])[1]) == [("repeated_lap", None)]


@pytest.mark.parametrize(
    ("tempo", "codes"), [(0.72, set()), (1.4, set()), (0.55, {"too_fast"}), (1.8, {"too_slow"})]
)
def test_a_whole_run_may_be_slow_or_fast_within_limits(tempo, codes):
    _, problems = validate_parts([(name, tempo * duration_s) for name, duration_s in LAP])
    assert {problem.code for problem in problems} - {"uncertain_boundary"} == codes
    assert bool(problems) == bool(codes)


def test_half_a_second_of_road_shows_neither_end_of_the_track():
    _, problems = validate_parts([("before", 0.5), *LAP[1:-1], ("after", 0.5)])
    assert [problem.code for problem in problems] == ["late_start", "unfinished"]


def test_a_dropout_over_a_boundary_widens_its_tolerance():
    segments, problems = validate_parts(LAP, corrupt=lambda levels: levels.power[to_frames(24, 26.5)].fill(0))
    assert ("dropped_audio", "ropes") in list_problems(problems)
    assert abs(segments[4].start_s - 25) < segments[4].start_tolerance_s


def test_a_tolerance_above_one_second_is_never_ok():
    card = CARD.model_copy(update={"decoder": DecoderParameters(tolerance_scale=1.1, tolerance_power=0)})
    assert {problem.code for problem in validate_parts(LAP, card=card)[1]} == {"uncertain_boundary"}


def test_a_low_gain_is_not_dropped_audio():
    def attenuate(levels):
        levels.power[:] = np.random.default_rng(0).uniform(1e-9, 1e-7, len(levels.power))

    assert validate_parts(LAP, corrupt=attenuate)[1] == []


def test_wind_is_not_a_covered_microphone():
    thresholds = CARD.thresholds.model_copy(update={"min_high_band_db": -70})
    card = CARD.model_copy(update={"thresholds": thresholds})
    assert validate_parts(LAP, corrupt=lambda levels: levels.spectral_tilt_db.fill(-55), card=card)[1] == []
