"""Measures whether this device analyzes audio faster than it arrives."""

import time

import numpy as np

from tracksense.analysis.protocols import Model
from tracksense.errors import UserError
from tracksense.limits import MAX_RUN_S
from tracksense.messages.problems import ProblemCode

MIN_TRIAL_S = 20
MAX_REAL_TIME_FACTOR = 0.8  # leaves a margin for capture and thermal throttling
BLOCKS_PER_S = 10


def check_speed(model: Model, *, detects_runs: bool) -> str:
    duration_s = MIN_TRIAL_S
    # A job may reject a run as too short before it runs the network.
    while (cpu_s := _measure_cpu_s(model, duration_s, detects_runs)) is None:
        if duration_s >= MAX_RUN_S:
            raise UserError(f"the model rejects even {MAX_RUN_S} s as too short; train it on shorter runs")
        duration_s = min(duration_s * 3 // 2, MAX_RUN_S)
    factor = cpu_s / duration_s
    summary = f"real-time factor {factor:.4f}: a run takes {factor:.1%} of one core"
    if factor > MAX_REAL_TIME_FACTOR:
        raise UserError(
            f"{summary}, so this device cannot keep up; use a default-recipe model or a faster board"
        )
    return summary


def _measure_cpu_s(model: Model, duration_s: int, detects_runs: bool) -> float | None:
    """Analyze noise with one click per second, since locks classify only clicks. None if it is too short."""
    samples = np.random.default_rng(0).normal(0, 0.01, model.rate_hz).astype(np.float32)
    samples[model.rate_hz // 2 :][: model.rate_hz // 500] *= 20
    blocks = np.array_split(samples, BLOCKS_PER_S)
    start_s = time.process_time()
    job, detector = model.create_job(), model.create_run_detector() if detects_runs else None
    for block in blocks * duration_s:
        job.push(block)
        if detector:
            detector.push(block)
    if any(problem.code == ProblemCode.TOO_SHORT for problem in job.finish().problems):
        return None
    return time.process_time() - start_s
