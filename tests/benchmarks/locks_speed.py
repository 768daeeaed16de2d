"""`tracksense locks inspect` on a simulated 30 s cycle at 4 MHz, as a whole process.

usage: locks_speed.py

It first trains a 4 MHz model with the default network, briefly. Needs 1.5 GB of temporary space.
Target: at most 3 s of CPU and 300 MB.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

LOCKS_COMMAND = [sys.executable, "-m", "tracksense", "locks"]


def run_locks(*arguments):
    """Run a command, and return its output, its CPU time in seconds and its peak memory in MB."""
    process = subprocess.Popen([*LOCKS_COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


with tempfile.TemporaryDirectory() as directory:
    training, test, model, recipe = (
        Path(directory, name) for name in ("training", "test", "m.onnx", "r.toml")
    )
    recipe.write_text("steps = 400\n")
    run_locks("simulate", training, "--cycles", 36, "--rate", 4_000_000, "--seed", 910)
    run_locks("train", training, "--out", model, "--recipe", recipe)
    run_locks("simulate", test, "--cycles", 1, "--rate", 4_000_000, "--seconds", 30, "--seed", 911)
    (recording,) = test.glob("*.wav")
    for name, options in (("sound", []), ("sound and camera", ["--video", recording.with_suffix(".mp4")])):
        runs = [run_locks("inspect", recording, "--model", model, *options) for _ in range(3)]
        _, cpu_s, peak_mb = sorted(runs, key=lambda run: run[1])[1]
        print(f"{name}: {cpu_s:.2f} s of CPU (median of 3), {peak_mb:.0f} MB")
