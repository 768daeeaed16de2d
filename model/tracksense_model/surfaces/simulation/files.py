"""Writes simulated audio. Only a normal run gets a label file, so training cannot use the others."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracksense.audio.files import write_wav
from tracksense.audio.labels import Label, format_audacity_labels
from tracksense.audio.pcm import to_pcm16
from tracksense_model.surfaces.simulation.rattles import AddedRattle
from tracksense_model.surfaces.simulation.runs import SimulatedRun
from tracksense_model.surfaces.simulation.shifts import LabeledAudioBlock
from tracksense_model.surfaces.simulation.signals import RATE_HZ

TRUTH_SUFFIX = ".truth.json"


def write_run(path: Path, run: SimulatedRun) -> None:
    """Write the WAV file, `NAME.txt` unless it has a fault, and `NAME.truth.json` for a fault or rattles."""
    runs = _write_audio(path, [LabeledAudioBlock(run.samples, [run.labels])])
    if run.fault or run.rattles:
        _write_truth(path, runs, run.fault, run.rattles)
    if not run.fault:
        path.with_suffix(".txt").write_text(format_audacity_labels(run.labels), encoding="utf-8")


def write_blocks(path: Path, blocks: Iterable[LabeledAudioBlock], fault: str | None = None) -> None:
    """Stream a shift or background to a WAV file, and write `NAME.truth.json`."""
    _write_truth(path, _write_audio(path, blocks), fault)


def _write_audio(path: Path, blocks: Iterable[LabeledAudioBlock]) -> list[list[Label]]:
    runs = []

    def iterate_pcm() -> Iterator[NDArray[np.int16]]:
        for block in blocks:
            runs.extend(block.runs)
            yield to_pcm16(block.samples)

    write_wav(path, iterate_pcm(), RATE_HZ)
    return runs


def _write_truth(
    audio_path: Path, runs: list[list[Label]], fault: str | None, rattles: Sequence[AddedRattle] = ()
) -> None:
    segments = [
        [
            {"surface": label.name, "start_s": round(label.start_s, 4), "end_s": round(label.end_s, 4)}
            for label in run
        ]
        for run in runs
    ]
    added = {"rattles": [asdict(rattle) for rattle in rattles]} if rattles else {}
    truth = json.dumps({"schema": 1, "fault": fault, "runs": segments, **added})
    audio_path.with_suffix(TRUTH_SUFFIX).write_text(truth + "\n", encoding="utf-8")
