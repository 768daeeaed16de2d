"""Counts noise verdicts against the rattles that `tracksense simulate` recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tracksense.errors import UserError
from tracksense.messages.results import SurfaceResult
from tracksense.surfaces.export import SurfaceRun
from tracksense_model.surfaces.simulation.files import TRUTH_SUFFIX
from tracksense_model.surfaces.simulation.rattles import AddedRattle


class TruthFile(BaseModel):
    rattles: list[AddedRattle] = []


@dataclass(frozen=True)
class NoiseMetrics:
    defective_runs: int
    detected: int  # `abnormal`
    located: int  # and the highest event is on a surface with a rattle
    other_runs: int
    false_alarms: int
    unknown: int  # of all runs

    def describe(self) -> list[tuple[str, str]]:
        return [
            ("Runs with rattles: noise `abnormal`", f"{self.detected} of {self.defective_runs}"),
            ("Runs with rattles: on the right surface", f"{self.located} of {self.defective_runs}"),
            ("Other runs: noise `abnormal`", f"{self.false_alarms} of {self.other_runs}"),
            ("All runs: noise `unknown`", f"{self.unknown} of {self.defective_runs + self.other_runs}"),
        ]


def compute_noise_metrics(runs: Sequence[SurfaceRun]) -> NoiseMetrics | None:
    """Return None if no run has recorded rattles. A run without them counts as a normal car."""
    pairs = [(run.result, _read_rattles(run.path.with_suffix(TRUTH_SUFFIX))) for run in runs]
    defective = [(result, rattles) for result, rattles in pairs if rattles]
    if not defective:
        return None
    return NoiseMetrics(
        defective_runs=len(defective),
        detected=sum(result.noise.verdict == "abnormal" for result, _ in defective),
        located=sum(_is_located(result, rattles) for result, rattles in defective),
        other_runs=len(runs) - len(defective),
        false_alarms=sum(result.noise.verdict == "abnormal" for result, rattles in pairs if not rattles),
        unknown=sum(result.noise.verdict == "unknown" for result, _ in pairs),
    )


def _is_located(result: SurfaceResult, rattles: Sequence[AddedRattle]) -> bool:
    event = max(result.noise.events, key=lambda event: event.score, default=None)
    return event is not None and any(
        rattle.start_s < (event.start_s + event.end_s) / 2 < rattle.end_s for rattle in rattles
    )


def _read_rattles(path: Path) -> list[AddedRattle]:
    try:
        return TruthFile.model_validate_json(path.read_bytes()).rattles if path.exists() else []
    except ValidationError as error:
        raise UserError(f"{path}: not a truth file from `tracksense simulate`; delete it") from error
