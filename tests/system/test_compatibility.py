"""Data that release 0.1.0 stored still opens. Only the command line and MQTT are used."""

import json
import shutil
from pathlib import Path

import pytest
import soundfile

from support.broker import get_problem_codes
from support.daemon_process import run_cli

RELEASE_DIRECTORY = Path(__file__).parents[1] / "data/release-0.1.0"


def analyze_with_released_model(command, name, audio_name):
    """Return the current and the released result of the model `name`."""
    arguments = "--model", f"{name}.onnx", "--format", "json", audio_name
    process = run_cli(*command.split(), *arguments, cwd=RELEASE_DIRECTORY)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout), json.loads((RELEASE_DIRECTORY / f"{name}.json").read_text())


def get_column(rows, key):
    return [row[key] for row in rows]


# The tolerance is two frames, since int8 arithmetic differs between CPUs.
@pytest.mark.parametrize(
    ("name", "audio_name", "tolerance_s"),
    [("surfaces", "demo-run.flac", 0.1), ("paper", "short-run.flac", 0.2)],
)
def test_released_surface_model_gives_released_segments(name, audio_name, tolerance_s):
    result, expected = analyze_with_released_model("segment", name, audio_name)
    for key in ("model", "track", "verdict", "recording"):
        assert result[key] == expected[key]
    assert get_column(result["segments"], "surface") == get_column(expected["segments"], "surface")
    expected_starts_s = get_column(expected["segments"], "start_s")
    assert get_column(result["segments"], "start_s") == pytest.approx(expected_starts_s, abs=tolerance_s)


def test_released_lock_model_gives_released_verdicts():
    result, expected = analyze_with_released_model("locks inspect", "locks", "lock-cycle.flac")
    assert (result["model"], result["all_locked"]) == (expected["model"], expected["all_locked"])
    for key in ("name", "verdict", "primary_s", "secondary_s"):
        expected_values = get_column(expected["connectors"], key)
        assert get_column(result["connectors"], key) == pytest.approx(expected_values, abs=0.002)


def test_daemon_resumes_from_released_state_directory(recorder, broker, subscriber):
    state_directory = recorder.as_service().directory
    shutil.copytree(RELEASE_DIRECTORY / "state", state_directory, dirs_exist_ok=True)
    settings_path = state_directory / "last-good/settings.json"
    settings_text = settings_path.read_text().replace("/var/lib/tracksense", str(state_directory))
    settings_path.write_text(settings_text.replace('"port":1883', f'"port":{broker.port}'))
    model_path = Path(json.loads(settings_text)["config"]["model"]["path"])
    shutil.copyfile(RELEASE_DIRECTORY / "paper.onnx", model_path)
    (unfinished_path,) = (RELEASE_DIRECTORY / "state/unfinished").iterdir()

    recorder.command = ["tracksense", "run", "--config"]
    recorder.config.write_text("invalid, so that only the last good settings name the broker and the model")
    recorder.start()
    *_, recovered = subscriber.wait_for_results(3)

    backlog = (RELEASE_DIRECTORY / "backlog.jsonl").read_bytes().splitlines()
    assert subscriber.get_payloads("segments")[:2] == backlog
    assert (recovered["stream_id"], recovered["sequence"]) == (json.loads(backlog[0])["stream_id"], 4)
    assert (recovered["vin"], recovered["started_at"]) == ("TESTVEHICLE000004", "2027-01-08T10:53:05.340Z")
    assert (recovered["model"], recovered["duration_s"]) == (model_path.stem, 1.5)
    assert recovered["recording"]["name"] == unfinished_path.name
    assert "interrupted" in get_problem_codes(recovered)
    assert subscriber.wait_for_status()["config_errors"]

    assert subscriber.send_command("resend", from_sequence=1)["done"]
    assert subscriber.wait_for_results(4)[-1]["vin"] == "TESTVEHICLE000001"

    assert recorder.stop() == 0
    recovered_pcm, _ = soundfile.read(state_directory / "recordings" / unfinished_path.name, dtype="int16")
    assert recovered_pcm.tobytes() == unfinished_path.read_bytes()[44:]
