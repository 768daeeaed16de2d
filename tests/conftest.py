import fcntl
import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # on a busy machine, the threads of torch and BLAS wait on each other

ROOT = Path(__file__).parents[1]
# Whole directory trees, so that a new subpackage cannot be left out of the cache key.
MODEL_SOURCE_DIRECTORIES = ("daemon/tracksense/audio", "daemon/tracksense/surfaces", "model/tracksense_model")


@dataclass(frozen=True)
class TrainedModelFixture:
    model: Path
    runs: list[Path]  # labeled, and not trained on
    float_model: Path
    training: Path


@pytest.fixture(scope="session")
def short_track(pytestconfig):
    """A model of a 22 s track, trained by the real command and kept until the code behind it changes."""
    paths = [
        path
        for name in MODEL_SOURCE_DIRECTORIES
        for path in sorted((ROOT / name).rglob("*.*"))
        if path.suffix != ".pyc"
    ]
    sources = b"".join(path.read_bytes() for path in [*paths, Path(__file__)])
    directory = pytestconfig.cache.mkdir(f"short-{hashlib.sha256(sources).hexdigest()[:8]}")
    model, float_model, training = directory / "short.onnx", directory / "float.onnx", directory / "train"

    def run_cli(*arguments):
        subprocess.run([sys.executable, "-m", "tracksense", *map(str, arguments)], check=True, cwd=directory)

    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one of pytest's workers trains, and the others wait
        if not float_model.exists():
            (directory / "recipe.toml").write_text("steps = 60\n")
            run_cli("simulate", training, "--track", "short", "--runs", 16, "--seed", 1)
            run_cli("simulate", "test", "--track", "short", "--runs", 4, "--seed", 2)
            outputs = "--out", model, "--float-out", float_model
            run_cli("train", training, "--recipe", "recipe.toml", *outputs)
    return TrainedModelFixture(model, sorted(directory.glob("test/*.wav")), float_model, training)
