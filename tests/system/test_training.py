"""`train` and `tune` as a technician runs them. Tiny recipes test the steps, not the accuracy."""

import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from tracksense.analysis.file_analysis import analyze_file
from tracksense.audio.files import compute_pcm_sha256, write_wav
from tracksense.cli import app
from tracksense.errors import UserError
from tracksense.surfaces.model import SurfaceModel
from tracksense_model.surfaces.active_learning import find_inconsistent_labels, select_diverse_runs
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.recipe import read_recipe
from tracksense_model.surfaces.self_training import select_pseudo_labeled_runs
from tracksense_model.surfaces.simulation.files import write_run
from tracksense_model.surfaces.simulation.runs import simulate_run
from tracksense_model.training.progress import TrainingProgress

TINY_PAPER = 'method = "paper"\nimagenet = false\nbatch = 16\nchunk_frames = 15\nlearning_rate = 0.001\n'


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def copy_runs(short_track, directory, labeled, unlabeled=0):
    directory.mkdir()
    for number, audio in enumerate(sorted(short_track.training.glob("*.wav"))[: labeled + unlabeled]):
        shutil.copy(audio, directory)
        if number < labeled:
            shutil.copy(audio.with_suffix(".txt"), directory)
    return directory


def write_recipe(directory, text):
    (directory / "recipe.toml").write_text(text)
    return directory / "recipe.toml"


def test_card_lists_the_track_and_its_training_runs(short_track):
    card = SurfaceModel(short_track.model).card
    assert (card.track, card.surfaces) == ("short", ["before", "cobbles", "washboard", "gravel", "after"])
    assert set(card.trained_on) == {
        compute_pcm_sha256(run, 22050) for run in short_track.training.glob("*.wav")
    }
    assert not list(short_track.model.parent.glob("*.checkpoint"))


def test_without_labels_train_suggests_five_runs_and_writes_no_model(short_track, tmp_path):
    result = run_cli("train", copy_runs(short_track, tmp_path / "runs", 0, 12), "--out", tmp_path / "m.onnx")
    assert result.exit_code == 1 and "Audacity" in result.stdout
    assert len({line for line in result.stdout.splitlines() if line.startswith(f"  {tmp_path}")}) == 5
    assert not (tmp_path / "m.onnx").exists()


def test_unlabeled_runs_are_used_for_training(short_track, tmp_path):
    runs = copy_runs(short_track, tmp_path / "runs", 4, 6)
    write_run(runs / "background.wav", simulate_run("short", 9, fault="no-track"))
    recipe = write_recipe(tmp_path, "steps = 60\nbatch = 4\n")
    result = run_cli("train", runs, "--out", tmp_path / "m.onnx", "--recipe", recipe)
    trained_on = SurfaceModel(tmp_path / "m.onnx").card.trained_on
    assert len(trained_on) > 4 and compute_pcm_sha256(runs / "background.wav", 22050) not in trained_on
    assert f"Unlabeled runs: 7, of which {len(trained_on) - 4} aligned" in result.stdout
    assert "Label these runs next" in result.stdout
    percentages = [int(text) for text in re.findall(r"^ *(\d+)%  ", result.stderr, re.MULTILINE)]
    assert len(percentages) >= 8 and percentages == sorted(percentages) and percentages[-1] > 95


def test_train_reads_the_selected_channel(two_runs, tmp_path):
    hashes = {compute_pcm_sha256(path, 22050) for path in two_runs.glob("*.wav")}
    for path in two_runs.glob("*.wav"):
        pcm, rate_hz = soundfile.read(path, dtype="int16")
        soundfile.write(path, np.stack([0 * pcm, pcm], axis=1), rate_hz)
    command = [
        "train",
        two_runs,
        "--out",
        tmp_path / "m.onnx",
        "--recipe",
        write_recipe(tmp_path, "steps = 1\n"),
    ]
    with pytest.raises(UserError, match="--channel 2"):
        run_cli(*command)
    run_cli(*command, "--channel", 2)
    assert set(SurfaceModel(tmp_path / "m.onnx").card.trained_on) == hashes


def test_only_good_and_new_runs_are_pseudo_labeled(short_track, tmp_path):
    for fault in ("skipped", "stop", "clipping"):
        write_run(tmp_path / f"{fault}.wav", simulate_run("short", 9, fault=fault))
    known, *good = short_track.runs
    accepted = select_pseudo_labeled_runs(
        short_track.model,
        [*tmp_path.glob("*.wav"), *short_track.runs],
        1,
        {compute_pcm_sha256(known, 22050)},
        TrainingProgress(9),
    )
    assert {run.path for run, _ in accepted} == set(good)


def test_wrong_label_is_reported_with_its_line(short_track, tmp_path):
    shutil.copy(short_track.runs[0], tmp_path / "a.wav")
    rows = [line.split("\t") for line in short_track.runs[0].with_suffix(".txt").read_text().splitlines()]
    rows[1][1] = rows[2][0] = str(float(rows[2][0]) + 1.5)
    (tmp_path / "a.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    directory = read_runs(tmp_path)
    result = analyze_file(SurfaceModel(short_track.model), tmp_path / "a.wav").result
    [warning] = find_inconsistent_labels(directory.labeled[0], result, directory.surfaces)
    assert "a.txt, line 3: washboard" in warning


def test_the_papers_recipe_gives_a_model_of_the_same_format(short_track, tmp_path):
    runs, model = copy_runs(short_track, tmp_path / "runs", 10), tmp_path / "paper.onnx"
    run_cli("train", runs, "--out", model, "--recipe", write_recipe(tmp_path, TINY_PAPER + "steps = 120\n"))
    model = SurfaceModel(model)
    assert model.card.receptive_field.form == "chunks" and model.create_run_detector() is None
    run = read_runs(runs).labeled[0]
    segments = analyze_file(model, run.audio).result.segments
    np.testing.assert_allclose([segment.start_s for segment in segments[1:]], run.boundaries_s, atol=1)


@pytest.mark.parametrize("settings", ['features = "MFCC"\ndepth = 50', 'features = "stft"\nn_fft = 1024'])
def test_the_papers_variants_train_and_run(short_track, tmp_path, settings):
    recipe = write_recipe(tmp_path, f"{TINY_PAPER}steps = 1\nwaveform_augmentation = true\n{settings}\n")
    run_cli(
        "train",
        copy_runs(short_track, tmp_path / "runs", 2),
        "--out",
        tmp_path / "m.onnx",
        "--recipe",
        recipe,
    )
    assert SurfaceModel(tmp_path / "m.onnx").card.features.kind in settings.lower()


def test_tune_resumes_and_writes_a_recipe_that_train_reads(short_track, tmp_path):
    fixed = TINY_PAPER + 'steps = 2\nfeatures = "mfcc"\ndepth = 18\nn_fft = 8192\n'
    command = ["tune", copy_runs(short_track, tmp_path / "runs", 2), "--out", tmp_path / "best.toml"]
    command += ["--recipe", write_recipe(tmp_path, fixed), "--trials"]
    run_cli(*command, 1)
    assert run_cli(*command, 2).stderr.count("Evaluating trial") == 1
    best = read_recipe(str(tmp_path / "best.toml")).model_dump(exclude_unset=True)
    assert best.items() >= tomllib.loads(fixed).items() and {"mixup", "weight_decay"} <= set(best)


@pytest.fixture
def two_runs(tmp_path):
    (tmp_path / "runs").mkdir()
    for index, name in enumerate("ab"):
        write_run(tmp_path / f"runs/{name}.wav", simulate_run("short", 1, index))
    return tmp_path / "runs"


def test_silent_and_duplicate_runs_are_reported_before_training(two_runs, tmp_path):
    shutil.copy(two_runs / "a.wav", two_runs / "copy.wav")
    write_wav(two_runs / "silent.wav", [0 * simulate_run("short", 1).samples], 22050)
    for name in ("copy", "silent"):
        shutil.copy(two_runs / "a.txt", two_runs / f"{name}.txt")
    recipe = write_recipe(tmp_path, "steps = 1\nimagenet = false\n")
    with pytest.raises(UserError, match=r"copy.wav: .* same audio as a.wav.*\n.*silent.wav: .* is silent"):
        run_cli("train", two_runs, "--out", tmp_path / "m.onnx", "--recipe", recipe)


def test_silent_recordings_are_not_suggested_for_labeling(two_runs):
    write_wav(two_runs / "silent.wav", [np.zeros(99999)], 22050)
    write_wav(two_runs / "blip.wav", [simulate_run("short", 1).samples[:100]], 22050)
    assert [path.stem for path in select_diverse_runs(sorted(two_runs.glob("*.wav")))] == ["a", "b"]


@pytest.mark.parametrize(
    ("out", "expected_message"),
    [("a.wav/m.onnx", "can write to"), ("m.txt", "ends in .onnx"), ("f.onnx", "the same file")],
)
def test_a_bad_output_is_refused_before_training(two_runs, out, expected_message):
    with pytest.raises(UserError, match=expected_message):
        run_cli("train", two_runs, "--out", two_runs / out, "--float-out", two_runs / "f.onnx")


def test_a_failed_search_logs_no_traceback(two_runs):
    (two_runs / "b.txt").unlink()
    command = [sys.executable, "-m", "tracksense", "tune", two_runs]
    done = subprocess.run(command, cwd=two_runs, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and done.stderr.startswith("tracksense: training needs at least 2")
