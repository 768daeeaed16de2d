from typing import get_args

import numpy as np
import pytest
from typer.testing import CliRunner

from tracksense.cli import simulate as command
from tracksense.errors import UserError
from tracksense_model.surfaces.simulation.faults import FAULTS, RECORDING_FAULTS
from tracksense_model.surfaces.simulation.noise_sources import BACKGROUNDS, OVERLAYS
from tracksense_model.surfaces.simulation.roads import TRACKS, RoadSection
from tracksense_model.surfaces.simulation.runs import simulate_run
from tracksense_model.surfaces.simulation.shifts import simulate_background, simulate_shift
from tracksense_model.surfaces.simulation.signals import (
    RATE_HZ,
    build_band_pass,
    compute_rms,
    count_samples,
    filter_samples,
)
from tracksense_model.surfaces.simulation.vehicle import simulate_drive

SHORT_TRACK_NAMES = ["before", "cobbles", "washboard", "gravel", "after"]


def list_names(labels):
    return [label.name for label in labels]


def compute_durations_s(labels):
    return np.array([label.end_s - label.start_s for label in labels])


def crop_samples(samples, start_s, end_s):
    return samples[count_samples(start_s) : count_samples(end_s)]


@pytest.fixture(scope="module")
def normal_run():
    return simulate_run("short", 3)


@pytest.mark.parametrize("source", [*BACKGROUNDS.values(), *OVERLAYS.values()], ids=[*BACKGROUNDS, *OVERLAYS])
@pytest.mark.parametrize("sample_count", [100, 30_001])
def test_noise_source_has_requested_length_and_unit_rms(source, sample_count):
    first, second = (source(np.random.default_rng(seed), sample_count) for seed in (0, 1))
    assert (first.shape, first.dtype) == ((sample_count,), np.float32)
    assert compute_rms(first) == pytest.approx(1, abs=1e-3)
    assert not np.allclose(first, second)


def test_cli_choices_match_simulator():
    assert get_args(command.Track) == tuple(TRACKS)
    assert get_args(command.Fault) == FAULTS


def test_run_is_reproducible_and_depends_on_seed_and_index(normal_run):
    np.testing.assert_array_equal(simulate_run("short", 3).samples, normal_run.samples)
    assert (
        len({simulate_run("short", seed, index).labels[1].start_s for seed in (3, 4) for index in (0, 1)})
        == 4
    )


@pytest.mark.parametrize(("track", "segment_count"), [("demo", 17), ("short", 5), ("proving", 11)])
def test_labels_are_contiguous_and_cover_the_run(track, segment_count):
    run = simulate_run(track, 0)
    assert (len(run.labels), run.fault) == (segment_count, None)
    edges_s = [0, *(label.end_s for label in run.labels)]
    assert [label.start_s for label in run.labels] == edges_s[:-1]
    assert edges_s[-1] == len(run.samples) / RATE_HZ
    assert 0.1 < np.abs(run.samples).max() < 1


@pytest.mark.parametrize("seed", range(3))
def test_front_axle_impact_is_at_label_start_and_rear_axle_follows(seed):
    route = (
        RoadSection("road", "smooth", 20, 18),
        RoadSection("bar", "bars", 20, 18, height=30, pitch_m=100),
    )
    samples, (_, bar) = simulate_drive(np.random.default_rng(seed), route)
    loud_s = np.flatnonzero(np.abs(samples) > 0.25 * np.abs(samples).max()) / RATE_HZ - bar.start_s
    assert loud_s[0] == pytest.approx(0, abs=0.01)
    assert 0.4 < loud_s[loud_s > 0.3][0] < 0.8  # 2.7 m at about 5 m/s


def test_stop_lowers_level_and_extends_its_surface():
    rough = RoadSection("cobbles", "stones", 60, 22, 1.2, 0.14)
    stopping = RoadSection("cobbles", "stones", 60, 22, 1.2, 0.14, stop_s=20, stop_at=0.5)
    samples, (first, second, _) = simulate_drive(np.random.default_rng(0), (rough, stopping, rough))
    assert 28 < second.end_s - second.start_s < 40
    middle_s = (second.start_s + second.end_s) / 2
    assert (
        compute_rms(crop_samples(samples, middle_s - 5, middle_s + 5))
        < compute_rms(crop_samples(samples, 0, first.end_s)) / 2
    )


@pytest.mark.parametrize(
    "fault", ["skipped", "wrong-order", "reversed", "unfinished", "other-track", "no-track"]
)
def test_route_fault_changes_surface_sequence(fault):
    for index in range(3):
        run = simulate_run("short", 3, index, fault=fault)
        assert run.fault
        assert list_names(run.labels) != SHORT_TRACK_NAMES


@pytest.mark.parametrize(("fault", "min_ratio", "max_ratio"), [("too-fast", 0.35, 0.6), ("too-slow", 2, 3.5)])
def test_speed_fault_changes_duration_of_described_surface(normal_run, fault, min_ratio, max_ratio):
    run = simulate_run("short", 3, fault=fault)
    ratios = compute_durations_s(run.labels) / compute_durations_s(normal_run.labels)
    assert min_ratio < ratios[SHORT_TRACK_NAMES.index(run.fault.split()[0])] < max_ratio
    assert np.median(ratios) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("fault", RECORDING_FAULTS)
def test_recording_fault_changes_samples(normal_run, fault):
    run = simulate_run("short", 3, fault=fault)
    samples, end = run.samples, slice(-2 * RATE_HZ, None)
    assert run.labels[1].start_s == normal_run.labels[1].start_s
    match fault:
        case "cut-off":
            assert "after" not in list_names(run.labels)
        case "clipping":
            assert np.mean(np.abs(samples) == 1) > 0.015
        case "covered":
            treble = build_band_pass(2000, 10000)
            assert (
                compute_rms(filter_samples(samples[end], treble))
                < compute_rms(filter_samples(normal_run.samples[end], treble)) / 10
            )
        case "dead":
            assert compute_rms(samples[end]) < 2e-4
        case _:
            assert np.sum(samples == 0) >= 0.2 * RATE_HZ


@pytest.mark.parametrize("option", ["rattles", "other_microphone"])
def test_rattles_and_microphone_change_samples_but_not_labels(normal_run, option):
    run = simulate_run("short", 3, **{option: True})
    assert (run.labels, run.fault) == (normal_run.labels, None)
    assert np.corrcoef(run.samples, normal_run.samples)[0, 1] < 0.97


def test_shift_labels_match_onsets_in_audio():
    blocks = list(simulate_shift("short", 1, 5))
    samples = np.concatenate([block.samples for block in blocks])
    runs = [run for block in blocks for run in block.runs]
    assert [list_names(run) for run in runs] == [SHORT_TRACK_NAMES] * 5
    assert max(len(block.runs) for block in blocks) > 1, "expected a block with consecutive laps"
    assert np.abs(samples).max() < 1
    for _, cobbles, *_ in runs:
        onset_s = cobbles.start_s
        assert compute_rms(crop_samples(samples, onset_s, onset_s + 1)) > 1.5 * compute_rms(
            crop_samples(samples, onset_s - 1, onset_s)
        )


def test_background_has_requested_length_and_no_run():
    blocks = list(simulate_background(0, 100))
    assert sum(len(block.samples) for block in blocks) == 100 * RATE_HZ
    assert not any(block.runs for block in blocks)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--background 1 --shift", "remove --shift"),
        ("--shift --other-microphone", "with --other-microphone"),
        ("--shift --fault dead", "with --fault dead"),
        ("--shift --runs 301", "--runs is 301"),
    ],
)
def test_invalid_option_combination_is_rejected_before_writing(tmp_path, arguments, expected):
    with pytest.raises(UserError, match=expected):
        CliRunner().invoke(command.app, [str(tmp_path / "out"), *arguments.split()], catch_exceptions=False)
    assert not (tmp_path / "out").exists()
