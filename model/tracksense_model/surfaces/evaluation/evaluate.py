"""Evaluates a model file on a directory of labeled runs."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

from tracksense.analysis.file_analysis import analyze_file
from tracksense.errors import UserError
from tracksense.formatting import format_path, format_table
from tracksense.parallel import map_parallel
from tracksense.surfaces.export import SurfaceRun
from tracksense.surfaces.file_segmenter import load_cached_model
from tracksense_model.surfaces.dataset import read_runs
from tracksense_model.surfaces.evaluation.metrics import (
    Metrics,
    RunScore,
    describe_metrics,
    score_run,
    summarize_scores,
)
from tracksense_model.surfaces.evaluation.noise_metrics import NoiseMetrics, compute_noise_metrics

MAX_DISPLAYED_NAMES = 5


@dataclass(frozen=True)
class ScoredRun:
    name: str
    run: SurfaceRun
    true_boundaries_s: tuple[float, ...]
    score: RunScore


@dataclass(frozen=True)
class Evaluation:
    title: str
    model_id: str
    track: str
    surfaces: list[str]
    runs: list[ScoredRun]
    training_run_names: list[str]  # excluded from `runs`, because the model was trained on them
    unlabeled_count: int
    channel: int = 1

    @property
    def metrics(self) -> Metrics:
        return summarize_scores([run.score for run in self.runs])

    @cached_property
    def noise_metrics(self) -> NoiseMetrics | None:
        return compute_noise_metrics([scored.run for scored in self.runs])

    def describe_metrics(self) -> list[Sequence[str]]:
        return [
            *describe_metrics(self.metrics),
            *(self.noise_metrics.describe() if self.noise_metrics else []),
        ]

    def describe_runs(self) -> list[str]:
        """Return sentences that state which runs were scored and which were excluded."""
        lines = [f"Model {self.model_id}, track {self.track}. Runs scored: {len(self.runs)}."]
        if names := self.training_run_names:
            examples = ", ".join(names[:MAX_DISPLAYED_NAMES] + ["..."] * (len(names) > MAX_DISPLAYED_NAMES))
            lines.append(f"Excluded, because the model was trained on them: {len(names)} ({examples}).")
        if self.unlabeled_count:
            lines.append(f"Excluded, because they have no labels: {self.unlabeled_count}.")
        return lines

    def format_text(self) -> str:
        return "\n".join([*self.describe_runs(), "", format_table(self.describe_metrics(), left=0)])

    def format_json(self) -> str:
        excluded = {"left_out": self.training_run_names, "unlabelled": self.unlabeled_count}
        noise = {"noise": asdict(self.noise_metrics)} if self.noise_metrics else {}
        return json.dumps({"model": self.model_id, **asdict(self.metrics), **excluded, **noise}) + "\n"


def evaluate_model(model_path: Path, directory: Path, *, channel: int = 1) -> Evaluation:
    """Segment the labeled runs in `directory` and score them.

    Training runs are identified by their PCM hash and excluded, so a renamed copy is excluded too.
    """
    model = load_cached_model(model_path)
    dataset = read_runs(directory, model.card.surfaces, channel=channel)
    if not dataset.labeled:
        raise UserError(
            f"{directory}: no run has labels; export them from Audacity as NAME.txt beside NAME.wav"
        )

    scored_runs, training_run_names, training_hashes = [], [], set(model.card.trained_on)
    paths = [labeled_run.audio for labeled_run in dataset.labeled]
    runs = map_parallel(partial(_analyze_run, model_path, channel), paths, "Evaluating")
    for labeled_run, run in zip(dataset.labeled, runs, strict=True):
        name = format_path(run.path.name)
        if run.pcm_sha256 in training_hashes:
            training_run_names.append(name)
        else:
            score = score_run(labeled_run.boundaries_s, run.result, run.duration_s)
            scored_runs.append(ScoredRun(name, run, labeled_run.boundaries_s, score))
    if not scored_runs:
        raise UserError(f"{directory}: the model was trained on every labeled run here; label other runs")
    return Evaluation(
        title=f"{format_path(model_path.name)} on {format_path(directory.resolve().name)}",
        model_id=model.model_id,
        track=model.card.track,
        surfaces=list(model.card.surfaces),
        runs=scored_runs,
        training_run_names=training_run_names,
        unlabeled_count=len(dataset.unlabeled),
        channel=channel,
    )


def _analyze_run(model_path: Path, channel: int, audio_path: Path) -> SurfaceRun:
    return analyze_file(load_cached_model(model_path), audio_path, channel=channel)
