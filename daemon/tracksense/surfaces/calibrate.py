"""What `tracksense calibrate` does: measures unlabeled runs, and writes a model with their reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tracksense.analysis.card_writer import replace_card
from tracksense.analysis.model_file import load_model
from tracksense.analysis.run_analysis import RunAnalysis
from tracksense.audio.files import read_info
from tracksense.errors import UserError
from tracksense.formatting import format_path
from tracksense.limits import MAX_RUN_S
from tracksense.parallel import map_parallel
from tracksense.surfaces.file_segmenter import MAX_CHUNK_SIZE, load_cached_model
from tracksense.surfaces.model_card import SurfaceModelCard
from tracksense.surfaces.noise.calibration import (
    MAX_DEFECTIVE_FRACTION,
    compute_required_run_count,
    fit_reference,
)
from tracksense.surfaces.noise.features import RunFeatures
from tracksense.surfaces.noise.reference import NoiseReference

MAX_LISTED_RUNS = 10


@dataclass(frozen=True)
class Calibration:
    false_alarm_rate: float
    run_count: int  # of usable runs
    skipped: list[str] = field(default_factory=list)  # a file and the reason
    reference: NoiseReference | None = None  # None if `run_count` is too low
    scores: dict[Path, float] = field(default_factory=dict)  # each against a reference fitted without it

    def describe(self) -> list[str]:
        """Return the lines of a report for the user."""
        lines = _list_items("Runs that were not used", self.skipped)
        if not self.reference:
            required_count = compute_required_run_count(self.false_alarm_rate)
            return [
                *lines,
                f"Too few runs for a noise reference: a false-alarm rate of {100 * self.false_alarm_rate:g}% "
                f"needs {required_count} good runs, and there are {self.run_count}. Record "
                f"{required_count - self.run_count} more, without labels, and run `tracksense calibrate`.",
            ]
        flagged = sorted(((score, path) for path, score in self.scores.items() if score > 1), reverse=True)
        lines.append(
            f"Noise reference: {self.run_count} runs, with the limit set for a false-alarm rate of "
            f"{100 * self.false_alarm_rate:g}%."
        )
        lines += _list_items(
            "Runs above the limit; listen to them with `tracksense segment --report`",
            [f"{format_path(path)} (score {score:.2f})" for score, path in flagged],
        )
        if len(flagged) > self.run_count * (MAX_DEFECTIVE_FRACTION + 2 * self.false_alarm_rate):
            lines.append(
                f"More than {MAX_DEFECTIVE_FRACTION:.0%} of the runs may be defective, "
                "which raises the limit. Remove those that are, and run `tracksense calibrate` again."
            )
        return lines


def calibrate_noise(
    model_path: Path, paths: Sequence[Path], false_alarm_rate: float, *, channel: int = 1
) -> Calibration:
    """Fit a reference to the recordings at `paths`, each of which contains one run."""
    load_cached_model(model_path)
    runs: dict[Path, RunFeatures] = {}
    path_by_hash: dict[str, Path] = {}
    skipped = []
    measure = partial(_measure_run, model_path, channel)
    for path, outcome in zip(paths, map_parallel(measure, paths, "Calibrating", MAX_CHUNK_SIZE), strict=True):
        if isinstance(outcome, str):
            skipped.append(format_path(outcome))
            continue
        pcm_sha256, features = outcome
        if (original := path_by_hash.setdefault(pcm_sha256, path)) == path:
            runs[path] = features
        else:  # a copy would not be held out from its original
            skipped.append(format_path(f"{path}: the same audio as {original}"))
    if len(runs) < compute_required_run_count(false_alarm_rate):
        return Calibration(false_alarm_rate, len(runs), skipped)
    reference, scores = fit_reference(list(runs.values()), false_alarm_rate)
    return Calibration(false_alarm_rate, len(runs), skipped, reference, dict(zip(runs, scores, strict=True)))


def write_reference(model_path: Path, reference: NoiseReference, output_path: Path) -> None:
    """Copy the model at `model_path` to `output_path`, which may be the same, with `reference`."""
    _, card, _ = load_model(model_path, SurfaceModelCard)
    replace_card(model_path, card.model_copy(update={"noise_reference": reference}), output_path)
    load_cached_model.cache_clear()


def _measure_run(model_path: Path, channel: int, path: Path) -> tuple[str, RunFeatures] | str:
    """Return the PCM hash and the features of the run, or why it cannot be used."""
    model = load_cached_model(model_path)
    analysis = RunAnalysis(job := model.create_job(), model.rate_hz)
    try:
        if read_info(path).duration_s > MAX_RUN_S:
            return f"{path}: longer than the limit of {MAX_RUN_S} s for one run"
        analysis.push_file(path, channel=channel)
    except UserError as error:
        return str(error)
    result = job.finish()
    return (
        (analysis.pcm_sha256, job.noise_features) if job.noise_features else f"{path}: {result.noise.reason}"
    )


def _list_items(heading: str, items: Sequence[str]) -> list[str]:
    if not items:
        return []
    omitted = [f"and {len(items) - MAX_LISTED_RUNS} more"] if len(items) > MAX_LISTED_RUNS else []
    return [f"{heading}:", *(f"  {item}" for item in [*items[:MAX_LISTED_RUNS], *omitted])]
