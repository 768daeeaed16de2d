"""Simulated assembly cycles: audio, video and labels."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from tracksense.array_types import Float32Array
from tracksense.audio.files import write_wav
from tracksense.audio.labels import Label, format_audacity_labels
from tracksense.audio.resample import Resampler
from tracksense.errors import UserError
from tracksense.locks.crops import CROPS_FILE
from tracksense.locks.peaks import check_rate
from tracksense.messages.lock_results import LockVerdict
from tracksense.parallel import map_parallel
from tracksense_model.locks.dataset import NOT_LOCKED
from tracksense_model.locks.simulation.audio import RATE_HZ, CycleSynthesizer
from tracksense_model.locks.simulation.timeline import InsertionEvent, plan_cycle
from tracksense_model.locks.simulation.video import CROPS, CycleRenderer, write_video

__all__ = ["CROPS", "write_crops", "write_cycle", "write_cycles"]

MIN_DURATION_S, MAX_DURATION_S = 4, 120


def write_cycles(
    directory: Path,
    count: int,
    seed: int,
    *,
    rate_hz: int,
    duration_s: float,
    fault_fraction: float,
    video: bool,
    single_click: bool,
) -> Iterator[tuple[Path, dict[str, LockVerdict]]]:
    """Write `count` cycles in parallel, and yield each recording's path with its true verdicts."""
    check_rate(rate_hz, "--rate")
    if not MIN_DURATION_S <= duration_s <= MAX_DURATION_S:
        raise UserError(f"--seconds is {duration_s:g}; give {MIN_DURATION_S} to {MAX_DURATION_S}")
    if not 0 <= fault_fraction <= 1:
        raise UserError(f"--faults is {fault_fraction:g}; give a fraction from 0 to 1")
    if video:
        import av  # noqa: F401  (report a missing extra before any file is written)
    directory.mkdir(parents=True, exist_ok=True)
    if video:
        write_crops(directory)
    options = {
        "rate_hz": rate_hz,
        "duration_s": duration_s,
        "fault_fraction": fault_fraction,
        "video": video,
        "single_click": single_click,
    }
    yield from map_parallel(
        partial(_write_indexed_cycle, directory, seed, options), range(count), "Simulating"
    )


def _write_indexed_cycle(
    directory: Path, seed: int, options: dict[str, Any], index: int
) -> tuple[Path, dict[str, LockVerdict]]:
    stem = directory / f"cycle-{seed}-{index:04d}"
    return stem.with_suffix(".wav"), write_cycle(stem, (seed, index), **options)


def write_cycle(
    stem: Path,
    seed: int | tuple[int, int],
    *,
    rate_hz: int = RATE_HZ,
    duration_s: float = 4.0,
    fault_fraction: float = 0.2,
    video: bool = True,
    single_click: bool = False,
) -> dict[str, LockVerdict]:
    """Write `stem`.wav, .txt and .mp4, and return each connector's true verdict.

    The audio is synthesized at 250 kHz, which covers the clicks' band, and resampled to `rate_hz`.
    """
    rng = np.random.default_rng(seed)
    insertions = plan_cycle(rng, duration_s, fault_fraction, single_click=single_click)
    synthesizer = CycleSynthesizer(rng, duration_s)
    for insertion in insertions:
        synthesizer.add_insertion(insertion)
    synthesizer.add_clutter()

    write_wav(Path(f"{stem}.wav"), _resample_blocks(synthesizer.samples, rate_hz), rate_hz)
    labels = [Label(time_s, time_s, "fake") for time_s in synthesizer.fake_times_s]
    labels += [label for insertion in insertions for label in _generate_labels(insertion)]
    Path(f"{stem}.txt").write_text(format_audacity_labels(sorted(labels, key=lambda label: label.start_s)))
    if video:
        write_video(Path(f"{stem}.mp4"), CycleRenderer(rng, insertions, duration_s), duration_s)
    return {insertion.name: insertion.verdict for insertion in insertions}


def write_crops(directory: Path) -> None:
    (directory / CROPS_FILE).write_text(tomli_w.dumps({"crops": CROPS}))


def _resample_blocks(samples: Float32Array, rate_hz: int) -> Iterator[Float32Array]:
    resampler = Resampler(RATE_HZ, rate_hz)
    for start in range(0, len(samples), RATE_HZ):
        yield resampler.push(samples[start : start + RATE_HZ], last=start + RATE_HZ >= len(samples))


def _generate_labels(insertion: InsertionEvent) -> Iterator[Label]:
    for click, time_s in (("primary", insertion.primary_s), ("secondary", insertion.secondary_s)):
        if time_s is not None:
            yield Label(time_s, time_s, f"{insertion.name} {click}")
    if insertion.outcome == "late":
        yield Label(insertion.start_s, insertion.end_s, f"{insertion.name} {NOT_LOCKED}")
