"""`simulate --rattles`, `calibrate`, `segment` and `evaluate`, run as subprocesses."""

import csv
import json
import shutil
import subprocess
import sys

import soundfile
import soxr

from support.schemas import load_validator

SCRIPT = """
import sys
try:
    import tracksense.__main__
finally:
    assert not {"torch", "onnx"} & set(sys.modules), "these commands must work without the train extra"
"""
COMMAND = [sys.executable, "-c", SCRIPT]


def run_command(*arguments, status=0):
    process = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert (process.returncode, "Traceback" in process.stderr) == (status, False), process.stderr
    return process


def test_calibrated_model_flags_only_the_rattling_car(tmp_path):
    runs, cars, model = tmp_path / "runs", tmp_path / "cars", tmp_path / "model.onnx"
    run_command("simulate", runs, "--runs", 24, "--seed", 40)
    [normal] = run_command("simulate", cars, "--runs", 1, "--seed", 41).stdout.split()
    [rattling] = run_command("simulate", cars, "--runs", 1, "--seed", 41, "--rattles").stdout.split()
    samples, rate_hz = soundfile.read(normal)
    soundfile.write(tmp_path / "telephone.wav", soxr.resample(samples, rate_hz, 8000), 8000)
    assert (
        "Noise reference: "
        in run_command("calibrate", runs, "--out", model, "--false-alarm-percent", 5).stdout
    )

    arguments = ("segment", "--model", model, normal, rattling)
    lines = run_command(*arguments, tmp_path / "telephone.wav", "--format", "json").stdout.splitlines()
    messages = [json.loads(line) for line in lines]
    assert [message["noise"]["verdict"] for message in messages] == ["normal", "abnormal", "unknown"]
    load_validator("segments").validate(messages[1])
    truth = json.loads(next(cars.glob("*.truth.json")).read_text())
    events = messages[1]["noise"]["events"]
    assert {event["surface"] for event in events} <= {rattle["surface"] for rattle in truth["rattles"]}

    text = run_command(*arguments, "--format", "csv", "--report", tmp_path / "reports").stdout
    rows = list(csv.DictReader(text.splitlines()))
    assert all(
        (row["noise_score"] == "") == (row["on_track"] == "False") for row in rows if row["file"] == normal
    )
    pages = sorted((tmp_path / "reports").iterdir())
    assert [page.read_text().count("<audio") for page in pages] == [0, len(events)]

    metrics = json.loads(run_command("evaluate", cars, "--model", model, "--format", "json").stdout)["noise"]
    assert metrics == {
        "defective_runs": 1,
        "detected": 1,
        "located": 1,
        "other_runs": 1,
        "false_alarms": 0,
        "unknown": 0,
    }


def test_calibrate_counts_neither_copies_nor_damaged_files_and_states_the_required_count(tmp_path):
    [path] = run_command("simulate", tmp_path, "--runs", 1, "--seed", 41).stdout.split()
    shutil.copy(path, tmp_path / "same.wav")
    (tmp_path / "damaged.wav").write_text("text")
    output = run_command("calibrate", tmp_path, "--out", tmp_path / "model.onnx", status=1).stdout
    assert "needs 50 good runs, and there are 1." in output
    assert "same.wav: the same audio" in output and "damaged.wav: cannot read" in output
    assert not (tmp_path / "model.onnx").exists()
