"""Measures speed and memory, and prints each figure beside its limit. Use an idle machine.

The baseline is the paper's method, a ResNet-18 on a 91-frame chunk at every frame, in onnxruntime on one
thread. The faster of float32 and int8 counts. It is trained for one step, since weights do not affect speed.
The exit status is 1 if a limit is exceeded.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in the tracksense command

import numpy as np

from benchmarks import daemon
from support.daemon_process import run_cli
from tracksense.audio.files import read_blocks
from tracksense.resources import DEMO_MODEL
from tracksense.surfaces.model import SurfaceModel

MIN_SPEEDUP = 50  # over the baseline's CPU time, for both segmentation and stop latency
MAX_CORE_PERCENT = 2
MAX_RESIDENT_MB = 200
MAX_READY_S = 2


def simulate_runs(directory, track, run_count):
    process = run_cli(
        "simulate", directory, "--track", track, "--runs", run_count, "--seed", 4242, check=True
    )
    return [Path(line) for line in process.stdout.splitlines()]


def train_baseline_models(directory):
    """Return the paths of the int8 and the float32 model."""
    simulate_runs(directory, "short", 5)
    recipe, int8_path, float_path = (directory / name for name in ("recipe.toml", "int8.onnx", "float.onnx"))
    recipe.write_text('method = "paper"\nsteps = 1\nbatch = 8\nimagenet = false\n')
    run_cli("train", directory, "--recipe", recipe, "--out", int8_path, "--float-out", float_path, check=True)
    return int8_path, float_path


def measure_segmentation_s(model_path, runs, repeat_count):
    """Return the CPU time from WAV file to segments: the mean over `runs` of the median of the repeats."""
    model = SurfaceModel(model_path)

    def measure_run_s(run):
        start_s = time.process_time()
        job = model.create_job()
        for block in read_blocks(run, model.rate_hz):
            job.push(block)
        job.finish()
        return time.process_time() - start_s

    return statistics.mean(statistics.median(measure_run_s(run) for _ in range(repeat_count)) for run in runs)


def report_figure(title, value, limit, unit, comment=""):
    """Print one row, and return whether `value` is within `limit`."""
    passed = value <= limit
    status = "ok" if passed else "EXCEEDED"
    print(f"{title:44}{value:8.2f} {unit:3} limit{limit:8.2f}  {status:9}{comment}".rstrip(), flush=True)
    return passed


def report_relative_time(title, duration_s, baseline_s, comment=""):
    ratio = f"1/{baseline_s / duration_s:.0f} of the baseline{comment}"
    return report_figure(title, 1000 * duration_s, 1000 * baseline_s / MIN_SPEEDUP, "ms", ratio)


def report_daemon_figures(model_path, run, baseline_s, stop_count):
    """Yield whether each figure is within its limit."""
    ready_s = daemon.measure_ready_s(model_path)
    yield report_figure("Start to READY, maximum of 5", ready_s, MAX_READY_S, "s")

    # Audio plays in real time, so the daemons run concurrently. Only the stops are staggered.
    with ThreadPoolExecutor(2 + daemon.MAX_CONCURRENT_STOPS) as pool:
        long_run = pool.submit(daemon.measure_long_run, model_path, run)
        automatic = pool.submit(daemon.measure_automatic_load, model_path, run)
        stops = list(pool.map(lambda index: daemon.measure_stop(model_path, run, index), range(stop_count)))

    latencies_s, manual_loads = zip(*stops, strict=True)
    title = f"Stop to subscriber, 95th percentile of {stop_count}"
    median = f"; median {1000 * np.median(latencies_s):.1f} ms"
    yield report_relative_time(title, np.percentile(latencies_s, 95), baseline_s, median)
    loads = automatic.result() | {"manual run": daemon.Load(*np.median(manual_loads, axis=0))}
    for phase, load in loads.items():
        yield report_figure(f"Daemon CPU, {phase}", load.core_percent, MAX_CORE_PERCENT, "%")
        yield report_figure(f"Daemon memory, {phase}", load.resident_mb, MAX_RESIDENT_MB, "MB")
    title = f"Daemon memory, peak of a {daemon.LONG_RUN_MINUTES}-minute run"
    peak_mb, verdict = long_run.result()
    yield report_figure(title, peak_mb, MAX_RESIDENT_MB, "MB", f"verdict {verdict}")
    if verdict == "rejected":  # a busy machine drops audio at the accelerated rate
        print("The last figure may be too low, because the run was rejected. Repeat on an idle machine.")
        yield False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, default=DEMO_MODEL, help="a model of the demo track")
    parser.add_argument("--stops", type=int, default=daemon.MAX_CONCURRENT_STOPS, help="how many to time")
    parser.add_argument("--core-only", action="store_true", help="skip the daemon")
    options = parser.parse_args()
    model_path = options.model.absolute()

    with tempfile.TemporaryDirectory() as temporary_directory:
        runs = simulate_runs(Path(temporary_directory, "runs"), "demo", 2)
        baseline_paths = train_baseline_models(Path(temporary_directory, "baseline"))
        int8_s, float_s = (measure_segmentation_s(path, runs, 1) for path in baseline_paths)
        baseline_s = min(int8_s, float_s)
        print(
            f"Baseline CPU time: {int8_s:.2f} s in int8, {float_s:.2f} s in float32. The audio is simulated."
        )
        segmentation_s = measure_segmentation_s(model_path, runs, 15)
        passed = [report_relative_time("CPU time from WAV to segments", segmentation_s, baseline_s)]
        if not options.core_only:
            passed += report_daemon_figures(model_path, runs[0], baseline_s, options.stops)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
