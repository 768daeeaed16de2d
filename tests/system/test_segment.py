"""`segment`, `simulate` and `evaluate`, run as subprocesses."""

import csv
import hashlib
import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import soundfile
import soxr

from tracksense.messages.results import SegmentsMessage
from tracksense.resources import DEMO_MODEL
from tracksense_model.labels.files import read_labels
from tracksense_model.surfaces.dataset import read_runs

COMMAND = [sys.executable, "-m", "tracksense"]
MODEL_OPTION = f"--model={DEMO_MODEL}"
SEGMENT_COUNT = 17  # of the demo track


def run_command(*arguments, status=0, command=COMMAND):
    process = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert (process.returncode, "Traceback" in process.stderr) == (status, False), process.stderr
    return process


def parse_messages(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def get_starts_s(message):
    return np.array([segment["start_s"] for segment in message["segments"]])


def read_true_starts_s(audio_path):
    return np.array([label.start_s for label in read_labels(audio_path.with_suffix(".txt"))])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two labeled runs of the demo track that the demo model was not trained on."""
    directory = tmp_path_factory.mktemp("runs")
    run_command("simulate", directory, "--runs", 2, "--seed", 9001)
    return sorted(directory.glob("*.wav"))


def test_batch_prints_one_message_per_file_in_order_despite_invalid_files(runs, tmp_path):
    pcm, rate_hz = soundfile.read(runs[0], dtype="int16")
    soundfile.write(tmp_path / "silent.wav", 0 * pcm, rate_hz)
    upsampled = soxr.resample(pcm / 32768, rate_hz, 48000)
    soundfile.write(tmp_path / "FIELD.WAV", np.stack([upsampled, 0 * upsampled], axis=1), 48000, "PCM_24")
    (tmp_path / "truncated.wav").write_bytes(runs[0].read_bytes()[: -2 * rate_hz])
    (tmp_path / "text.wav").write_text("not audio")
    names = ("text.wav", "silent.wav", "missing.wav", "FIELD.WAV", "truncated.wav")
    paths = [runs[1], runs[0], *(tmp_path / name for name in names)]

    process = run_command("segment", MODEL_OPTION, "--format", "json", *paths, status=1)

    second, first, silent, resampled, truncated = parse_messages(process)
    for message, path in ((first, runs[0]), (second, runs[1])):
        assert SegmentsMessage.model_validate(message).recording.name == path.name
        assert np.abs(get_starts_s(message) - read_true_starts_s(path)).mean() < 0.25
    assert first["recording"]["pcm_sha256"] == hashlib.sha256(pcm).hexdigest()
    assert (silent["verdict"], silent["segments"]) == ("rejected", [])
    assert np.abs(get_starts_s(resampled) - get_starts_s(first)).mean() < 0.05
    assert truncated["verdict"] != "ok"
    assert "truncated" in [problem["code"] for problem in truncated["problems"]]
    text_error, missing_error = process.stderr.splitlines()
    assert "text.wav: cannot read the file as audio" in text_error
    assert "missing.wav: cannot read the file (No such file" in missing_error


def test_plot_cuts_draft_and_csv_agree_and_the_csv_is_a_label_file(runs, tmp_path):
    audio_path = shutil.copy(runs[0], tmp_path / "run.wav")
    process = run_command(
        "segment", tmp_path, "--format=csv", "--draft", "--plot", "--cut", tmp_path / "cuts"
    )
    rows = list(csv.DictReader(process.stdout.splitlines()))
    assert (tmp_path / "run.segments.png").read_bytes().startswith(b"\x89PNG")
    cuts = sorted((tmp_path / "cuts").iterdir())
    assert (len(cuts), cuts[1].name) == (SEGMENT_COUNT, f"run-01-{rows[1]['surface']}.wav")
    duration_s = float(rows[1]["end_s"]) - float(rows[1]["start_s"])
    assert soundfile.info(cuts[1]).duration == pytest.approx(duration_s, abs=1e-3)
    shutil.rmtree(tmp_path / "cuts")

    assert read_runs(tmp_path).unlabeled == [audio_path]
    (tmp_path / "run.csv").write_text(process.stdout)
    draft_starts_s = [label.start_s for label in read_labels(tmp_path / "run.draft.txt")]
    assert read_runs(tmp_path).labeled[0].boundaries_s == pytest.approx(draft_starts_s[1:])


def test_segment_works_when_the_training_package_cannot_be_imported(runs, tmp_path):
    program = "import sys; sys.modules['tracksense_model'] = None; from tracksense.cli import main; main()"
    command = [sys.executable, "-c", program]
    audio_path = shutil.copy(runs[0], tmp_path / "run.wav")
    options = ("--format=csv", "--draft", "--plot", "--cut", tmp_path / "cuts")
    process = run_command("segment", audio_path, *options, command=command)
    assert len(process.stdout.splitlines()) == 1 + SEGMENT_COUNT
    assert (tmp_path / "run.draft.txt").exists()
    # The control: a command that needs the package fails in the same setup.
    control = subprocess.run([*command, "evaluate", tmp_path], capture_output=True, text=True, check=False)
    assert "No module named 'tracksense_model" in control.stderr


def test_split_reports_each_run_of_a_shift_with_its_offset(tmp_path):
    run_command("simulate", tmp_path, "--shift", "--runs", 2, "--seed", 9002)
    [audio_path], [truth_path] = tmp_path.glob("*.wav"), tmp_path.glob("*.truth.json")
    process = run_command("segment", "--split", "--format", "json", audio_path)
    assert "Using the demo model" in process.stderr
    for message, run in zip(parse_messages(process), json.loads(truth_path.read_text())["runs"], strict=True):
        true_starts_s = [run[segment["index"]]["start_s"] for segment in message["segments"]]
        assert np.median(np.abs(message["offset_s"] + get_starts_s(message) - true_starts_s)) < 0.25


def test_progress_bar_does_not_capture_piped_output(runs):
    controller_fd, terminal_fd = pty.openpty()
    command, environment = [*COMMAND, "segment", "--format=json", *runs], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal_fd, env=environment) as process:
        os.close(terminal_fd)
        terminal_output = b""
        with suppress(OSError):  # a pseudo-terminal reports its end as EIO
            while chunk := os.read(controller_fd, 4096):
                terminal_output += chunk
        os.close(controller_fd)
        assert [json.loads(line)["sequence"] for line in process.stdout] == [1, 2]
    assert b"Segmenting" in terminal_output
    assert b"run_id" not in terminal_output


def test_simulated_fault_gets_a_truth_file_and_no_labels(tmp_path):
    run_command("simulate", tmp_path, "--runs", 1, "--track", "short", "--fault", "stop")
    dataset = read_runs(tmp_path)
    assert (len(dataset.labeled), len(dataset.unlabeled)) == (0, 1)
    assert json.loads(dataset.unlabeled[0].with_suffix(".truth.json").read_text())["fault"]


def test_evaluate_agrees_with_segment_and_writes_a_report(runs, tmp_path):
    messages = parse_messages(run_command("segment", "--format", "json", *runs))
    errors_s = [
        (get_starts_s(message) - read_true_starts_s(path))[1:]
        for message, path in zip(messages, runs, strict=True)
    ]
    report_path = tmp_path / "report.html"
    [metrics] = parse_messages(
        run_command("evaluate", runs[0].parent, "--format=json", "--report", report_path)
    )
    assert (metrics["runs"], metrics["boundaries"], metrics["missing"]) == (2, 2 * (SEGMENT_COUNT - 1), 0)
    assert metrics["mean_error_s"] == pytest.approx(np.abs(errors_s).mean(), abs=1e-4)
    assert f"{metrics['mean_error_s']:.3f} s" in report_path.read_text()


def test_microphone_on_the_right_channel_is_named_and_can_be_selected(runs, tmp_path):
    pcm, rate_hz = soundfile.read(runs[0], dtype="int16")
    soundfile.write(tmp_path / "stereo.wav", np.stack([0 * pcm, pcm], axis=1), rate_hz)
    shutil.copy(runs[0].with_suffix(".txt"), tmp_path / "stereo.txt")
    (tmp_path / "phone.m4a").touch()

    process = run_command("segment", tmp_path)
    assert "sound on channel 2; use --channel 2" in process.stdout
    assert f"tracksense: {tmp_path / 'phone.m4a'}: skipped" in process.stderr
    assert "0 runs found; channel 1 is silent" in run_command("segment", "--split", tmp_path).stderr
    assert "use --channel 2" in run_command("evaluate", tmp_path, status=1).stderr
    [metrics] = parse_messages(run_command("evaluate", tmp_path, "--channel", 2, "--format=json"))
    assert metrics["mean_error_s"] < 0.25


def test_evaluate_excludes_a_renamed_copy_of_a_training_run(short_track, tmp_path):
    training_run = read_runs(short_track.training).labeled[0]
    soundfile.write(tmp_path / "copy.flac", *soundfile.read(training_run.audio, dtype="int16"))
    shutil.copy(training_run.labels, tmp_path / "copy.txt")
    error_text = run_command("evaluate", tmp_path, "--model", short_track.model, status=1).stderr
    assert "trained on every labeled run" in error_text

    run_command("simulate", tmp_path, "--runs", 1, "--track", "short", "--seed", 9003)
    output = run_command("evaluate", tmp_path, "--model", short_track.model).stdout
    assert "Runs scored: 1." in output
    assert "trained on them: 1 (copy.flac)" in output
