"""Trained int8 models in onnxruntime, from samples to results."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy import signal

from tracksense.analysis.model_file import CARD_KEY
from tracksense.analysis.protocols import (
    RunEndDetected,
    RunSamples,
    RunStartDetected,
    SurfaceDetected,
    UnexplainedAudio,
)
from tracksense.audio.files import read_samples
from tracksense.errors import UserError
from tracksense.messages.problems import Problem
from tracksense.resources import DEMO_LOCKS_MODEL, DEMO_MODEL
from tracksense.surfaces.frontend.log_mel import compute_band_centers_hz
from tracksense.surfaces.model import LIVE_CHUNK_S, SurfaceModel
from tracksense.surfaces.model_card import INPUT_NAME, OUTPUT_NAME
from tracksense_model.surfaces.evaluation.metrics import compute_metrics
from tracksense_model.surfaces.simulation import maskers, shifts
from tracksense_model.surfaces.simulation.faults import FAULTS
from tracksense_model.surfaces.simulation.noise_sources import generate_broadband_noise, generate_idling
from tracksense_model.surfaces.simulation.roads import TRACKS
from tracksense_model.surfaces.simulation.runs import apply_microphone, simulate_run
from tracksense_model.surfaces.simulation.vehicle import simulate_drive
from tracksense_model.training.export import to_onnx, write_model

RATE_HZ = 22050


@pytest.fixture(scope="module")
def demo():
    return SurfaceModel(DEMO_MODEL)


@pytest.fixture(scope="module")
def lap():
    return simulate_run("demo", 77)


def analyze_samples(model, samples, block_samples=1 << 17, problems=()):
    job = model.create_job()
    for block in np.split(samples, range(block_samples, len(samples), block_samples)):
        job.push(block)
    return job.finish(problems)


def get_boundaries_s(labels):
    return np.array([label.start_s for label in labels[1:]])


def detect_runs(model, samples, block_samples=1 << 17):
    """Return the start sample, the audio and the surfaces reached, for each run."""
    detector, runs, is_open = model.create_run_detector(), [], False
    blocks = np.split(samples, range(block_samples, len(samples), block_samples))
    for event in [*(event for block in blocks for event in detector.push(block)), *detector.finish()]:
        assert is_open != isinstance(event, RunStartDetected | UnexplainedAudio)
        is_open = not isinstance(event, RunEndDetected | UnexplainedAudio)
        match event:
            case RunStartDetected(start):
                runs.append((start, [], []))
            case RunSamples(audio):
                runs[-1][1].append(audio)
            case SurfaceDetected(surface):
                runs[-1][2].append(surface)
    assert not is_open
    return [(start, np.concatenate(audio), reached) for start, audio, reached in runs]


def test_demo_model_segments_unseen_runs(demo):
    drives = [simulate_run("demo", 77, index) for index in range(4)]
    metrics = compute_metrics(
        (get_boundaries_s(item.labels), analyze_samples(demo, item.samples)) for item in drives
    )
    assert metrics.mean_error_s < 0.05
    assert metrics.verdicts["ok"] >= 3


def simulate_stop(index, stop_at, stop_s):
    route, rng = list(TRACKS["demo"]), np.random.default_rng(index)
    route[index] = replace(route[index], stop_s=stop_s, stop_at=stop_at)
    samples, labels = simulate_drive(rng, tuple(route))
    return apply_microphone(rng, samples), get_boundaries_s(labels)


@pytest.mark.parametrize(
    ("index", "stop_at", "is_ok"), [(0, 0.4, True), (1, 0.08, False), (15, 0.95, False), (16, 0.7, True)]
)
def test_a_stop_is_a_problem_only_on_or_near_the_track(demo, index, stop_at, is_ok):
    assert (analyze_samples(demo, simulate_stop(index, stop_at, 15)[0]).verdict == "ok") == is_ok


@pytest.mark.parametrize("index", [1, 7])
def test_a_ten_minute_stop_stays_one_run(demo, index):
    samples, true_s = simulate_stop(index, 0.6, 600)
    [(start, audio, _)] = detect_runs(demo, samples)
    result = analyze_samples(demo, audio)
    assert "stopped" in {problem.code for problem in result.problems}
    assert [s.start_s + start / RATE_HZ for s in result.segments[1:]] == pytest.approx(true_s, abs=1)


def control_gain(samples):
    power = signal.lfilter([1e-4], [1, 1e-4 - 1], samples**2, zi=[samples.var()])[0]
    return 0.05 * samples / np.sqrt(power + 0.01 * samples.var())


def cut_low_band(cutoff_hz):
    return lambda x: signal.sosfilt(signal.butter(4, cutoff_hz, "high", fs=RATE_HZ, output="sos"), x)


def add_noise(source, level_db):
    return lambda x: x + 10 ** (level_db / 20) * x.std() * source(np.random.default_rng(99), len(x))


@pytest.mark.parametrize(
    "change_channel",
    [
        lambda x: 0.5 * x + 0.2,
        control_gain,
        add_noise(maskers.generate_buffeting, 8),
        add_noise(maskers.generate_rain, -20),
    ],
    ids=["dc", "gain control", "buffeting", "rain"],
)
def test_another_channel_changes_neither_verdict_nor_detection(demo, lap, change_channel):
    samples = change_channel(lap.samples).astype(np.float32)
    result = analyze_samples(demo, samples)
    assert result.problems == [] and len(detect_runs(demo, samples)) == 1
    assert [s.start_s for s in result.segments[1:]] == pytest.approx(get_boundaries_s(lap.labels), abs=1)


@pytest.mark.parametrize(
    "change_channel",
    [lambda x: 0.03 * x, cut_low_band(150), add_noise(maskers.generate_wind, -6)],
    ids=["quiet", "low cut", "wind"],
)
def test_a_channel_that_hides_surfaces_gives_no_wrong_ok(demo, lap, change_channel):
    result = analyze_samples(demo, change_channel(lap.samples).astype(np.float32))
    assert compute_metrics([(get_boundaries_s(lap.labels), result)]).ok_runs_beyond_limit == 0


def test_a_live_run_and_its_file_agree(demo, lap):
    live, whole = (
        analyze_samples(SurfaceModel(DEMO_MODEL, LIVE_CHUNK_S), lap.samples, 2205),
        analyze_samples(demo, lap.samples),
    )
    assert live.verdict == whole.verdict
    assert [s.start_s for s in live.segments] == pytest.approx([s.start_s for s in whole.segments], abs=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("road_s", "ends"), [(-2, []), (-0.5, []), (2, ["before", "after"])])
def test_no_road_segment_is_reported_if_the_recording_misses_the_tracks_ends(demo, seed, road_s, ends):
    lap = simulate_run("demo", seed)
    first, end = lap.labels[1].start_s - road_s, lap.labels[-1].start_s + road_s
    result = analyze_samples(demo, lap.samples[round(first * RATE_HZ) : round(end * RATE_HZ)])
    assert [segment.surface for segment in result.segments if not segment.on_track] == ends
    assert ({"late_start", "unfinished"} <= {problem.code for problem in result.problems}) == (not ends)


def test_every_convolution_but_the_last_runs_in_int8(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(DEMO_MODEL, options)
    operators = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert operators.count("Conv") <= 1
    assert operators.count("QLinearConv") >= 20  # ResNet-18's own


def test_int8_error_is_close_to_float_error(short_track):
    def compute_mean_error_s(model):
        runs = [
            (np.loadtxt(run.with_suffix(".txt"), usecols=0)[1:], read_samples(run, RATE_HZ))
            for run in short_track.runs
        ]
        return compute_metrics(
            (true_s, analyze_samples(SurfaceModel(model), samples)) for true_s, samples in runs
        ).mean_error_s

    assert compute_mean_error_s(short_track.model) < min(
        0.15, compute_mean_error_s(short_track.float_model) + 0.01
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_run_is_not_ok(demo, fault):
    assert analyze_samples(demo, simulate_run("demo", 78, fault=fault).samples).verdict != "ok"


def insert_sample(samples, value):
    return np.insert(samples, len(samples) // 2, value)


@pytest.mark.parametrize(
    ("corrupt", "code"),
    [
        (np.zeros_like, "dead_microphone"),
        (lambda samples: np.full_like(samples, 0.2), "dead_microphone"),
        (lambda samples: insert_sample(samples, np.nan), "non_finite"),
        (lambda samples: insert_sample(samples, -np.inf), "non_finite"),
        (lambda samples: insert_sample(samples, 3e38), "non_finite"),
        (lambda samples: samples[: 30 * RATE_HZ], "too_short"),
        (lambda samples: samples[:0], "too_short"),
        (lambda samples: np.random.default_rng(0).permutation(samples), "no_track"),
    ],
)
def test_bad_audio_is_rejected_with_its_reason(demo, lap, corrupt, code):
    result = analyze_samples(demo, corrupt(lap.samples))
    assert (result.verdict, result.segments, result.problems[-1].code) == ("rejected", [], code)


def test_a_problem_of_the_caller_makes_the_run_suspect(demo, lap):
    cut = Problem(code="interrupted", message="The power was cut.")
    result = analyze_samples(demo, lap.samples, problems=[cut])
    assert (result.verdict, result.problems[0], len(result.segments)) == ("suspect", cut, 17)


def test_detector_finds_each_lap_for_any_block_size(demo):
    blocks = list(shifts.simulate_shift("demo", 5, 3))
    samples, laps = np.concatenate([s.samples for s in blocks]), [lap for s in blocks for lap in s.runs]
    runs = detect_runs(demo, samples)
    assert len(runs) == 3
    for (start, audio, reached), labels in zip(runs, laps, strict=True):
        np.testing.assert_allclose(audio, samples[start : start + len(audio)], atol=2**-15)
        true_s = get_boundaries_s(labels) - start / RATE_HZ
        assert true_s[0] > 3 and 1 < len(audio) / RATE_HZ - true_s[-1] < 10
        assert compute_metrics([(true_s, analyze_samples(demo, audio))]).mean_error_s < 0.25
        assert {"gravel", "brick"} <= set(reached)
    assert [(s, len(a), r) for s, a, r in detect_runs(demo, samples, 2205)] == [
        (s, len(a), r) for s, a, r in runs
    ]


def test_laps_without_a_break_are_separate_runs(demo, lap):
    first, end = (round(at_s * RATE_HZ) for at_s in get_boundaries_s(lap.labels)[[0, -1]] + [-3, 3])
    runs = detect_runs(demo, np.tile(lap.samples[first:end], 2))
    assert [len(analyze_samples(demo, audio).segments) for _, audio, _ in runs] == [17, 17]


@pytest.mark.parametrize(
    ("fault", "code"), [("unfinished", "unfinished"), ("reversed", "wrong_direction"), ("stop", "stopped")]
)
def test_a_faulty_lap_is_one_run_that_ends_by_itself(demo, fault, code):
    run = simulate_run("demo", 79, fault=fault)
    after = [block.samples for block in shifts.simulate_background(3, 150)]
    [(_, audio, _)] = detect_runs(demo, np.concatenate([run.samples, *after]))
    assert len(audio) < len(run.samples) + 120 * RATE_HZ
    assert code in {problem.code for problem in analyze_samples(demo, audio).problems}


@pytest.mark.parametrize("idle_s", [1, 10])
def test_a_lap_straight_after_an_abandoned_one_is_found_whole(demo, lap, idle_s):
    abandoned = lap.samples[: round(lap.labels[7].start_s * RATE_HZ)]
    idle = 0.01 * generate_idling(np.random.default_rng(0), idle_s * RATE_HZ)
    runs = detect_runs(demo, np.concatenate([abandoned, idle, lap.samples]))
    assert [len(analyze_samples(demo, audio).segments) == 17 for _, audio, _ in runs] == [False, True]


def test_a_lap_with_an_early_stop_keeps_its_beginning_after_an_abandoned_one(demo):
    lap = simulate_run("demo", 79)
    abandoned = lap.samples[: round(lap.labels[7].start_s * RATE_HZ)]
    idle = 0.01 * generate_idling(np.random.default_rng(0), 40 * RATE_HZ)
    stopping = np.insert(lap.samples, round((lap.labels[2].start_s + 3) * RATE_HZ), idle)
    _, (start, _, _) = detect_runs(demo, np.concatenate([abandoned, stopping]))
    assert start < len(abandoned) + lap.labels[1].start_s * RATE_HZ


def test_detector_has_a_candidate_only_between_first_surface_and_run_start(demo, lap):
    detector, states = demo.create_run_detector(), []
    for block in np.split(lap.samples, [round(lap.labels[n].start_s * RATE_HZ) for n in (1, 2, 9)])[:3]:
        detector.push(block)
        states.append(detector.has_candidate)
    assert states == [False, True, False]


def list_event_types(model, *parts):
    events = model.create_run_detector().push(np.concatenate(parts))
    return list(dict.fromkeys(type(e) for e in events if isinstance(e, UnexplainedAudio | RunStartDetected)))


@pytest.mark.parametrize("earlier", ["masked lap", "other track", "abandoned lap"])
def test_audio_that_could_be_a_lap_is_reported_before_the_next_run(demo, lap, earlier):
    samples = {
        "masked lap": add_noise(generate_broadband_noise, 15)(0.5 * lap.samples),
        "other track": simulate_run("demo", 3, fault="other-track").samples,
        "abandoned lap": lap.samples[: round(lap.labels[3].start_s * RATE_HZ)],
    }[earlier]
    assert list_event_types(demo, samples.astype(np.float32), lap.samples) == [
        UnexplainedAudio,
        RunStartDetected,
    ]


def test_waiting_and_driving_to_the_track_are_not_reported(demo):
    blocks = [block.samples for block in shifts.simulate_shift("demo", 6, 1)]
    assert list_event_types(demo, *blocks) == [RunStartDetected]


def test_background_starts_nothing(demo):
    assert (
        detect_runs(demo, np.concatenate([block.samples for block in shifts.simulate_background(4, 600)]))
        == []
    )


def test_a_damaged_or_foreign_model_is_refused_with_the_cause(tmp_path):
    def replace_in_card(old, new):
        model = onnx.load(DEMO_MODEL)
        [entry] = [entry for entry in model.metadata_props if entry.key == CARD_KEY]
        entry.value = entry.value.replace(old, new)
        return model.SerializeToString()

    whole = DEMO_MODEL.read_bytes()
    middle = len(whole) // 2
    for content, expected_message in [
        (b"", "damaged"),
        (whole[:middle], "damaged"),
        (whole[:middle] + bytes(4096) + whole[middle + 4096 :], "damaged"),
        (replace_in_card('"cobbles",', ""), "damaged"),
        (replace_in_card('"format_version":4', '"format_version":99'), "too new"),
        (DEMO_LOCKS_MODEL.read_bytes(), "a locks model"),
    ]:
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(UserError, match=expected_message):
            SurfaceModel(tmp_path / "model.onnx")


@pytest.mark.parametrize(("version", "features"), [(1, 64), (2, 128)])
def test_a_model_of_an_earlier_format_still_opens(tmp_path, version, features):
    """Its card is written out as that format had it. The network detects three tones, one after the other."""
    card = """{"format_version":1,"job":"surfaces","trained_on":[],"track":"old","surfaces":["a","b","c"],
    "features":{"kind":"mel","n_fft":1280,"hop_samples":1024,"bands":64,"corner_hz":300.0},
    "geometry":{"form":"one_pass","stride_frames":32,"left_frames":320,"right_frames":288},
    "durations":{"usual_s":[5,5,5],"shortest_s":[4,4,4],"spread":[0.1,0.1,0.1],"pace_spread":0.1},
    "decoder":{"frame_weight":0.5,"change_weight":1.4,"tolerance_scale":1.4,"tolerance_power":1.3},
    "thresholds":{"likeness":[[1,0,0],[0,1,0],[0,0,1]],"least_fit":[0.4,0.4,0.4],"least_change":[-9,-9,-9],
    "dead_dbfs":-80,"least_brightness_db":-200}}"""
    if version == 2:
        card = card.replace('"format_version":1', '"format_version":2').replace("300.0", '300.0,"bass":true')
    bands = [20, 30, 40]
    network = torch.nn.Conv2d(1, 5, (1, features), bias=False).requires_grad_(False)
    network.weight.zero_()[range(3), 0, 0, bands] = 1
    network.weight[3, 0, 0, 63] = 1
    dynamic_axes = {INPUT_NAME: {2: "frames"}}
    graph = to_onnx(
        network, {INPUT_NAME: np.zeros((1, 1, 32, features), np.float32)}, [OUTPUT_NAME], dynamic_axes
    )
    old_card = SimpleNamespace(model_dump_json=lambda: card, model_copy=lambda update: old_card)
    write_model(tmp_path / "old.onnx", graph, old_card)

    model = SurfaceModel(tmp_path / "old.onnx")
    hz = compute_band_centers_hz(model.card.features)[bands].repeat(5 * RATE_HZ)
    tones = np.sin(2 * np.pi * np.cumsum(hz) / RATE_HZ) * np.linspace(0.1, 0.5, len(hz))
    result = analyze_samples(model, tones.astype(np.float32))
    assert [segment.start_s for segment in result.segments] == pytest.approx([0, 5, 10], abs=0.1)


def test_loading_a_model_disables_onnxruntime_telemetry():
    program = "import os, tracksense.surfaces.model; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", program], env={}, text=True) == "1\n"
