"""A summary of the past runs, for the status, the drift detection and the trial of a new model.

The file is not synced. If a power cut damages it, the history starts again and no message is affected.
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from tracksense.analysis.protocols import DRIFT_RUN_COUNT, RunProfile
from tracksense.messages.results import JobResult
from tracksense.messages.status import LastRun

FILE_NAME = "history.json"


class RunHistory(BaseModel):
    format_version: Literal[1] = 1
    last_run: LastRun | None = None
    verdict_counts: Counter[str] = Counter()
    last_recording_name: str | None = None
    last_ok_recording_name: str | None = None
    profiles_by_model: dict[str, list[RunProfile]] = {}  # of the latest model id only; oldest first

    @classmethod
    def load(cls, directory: Path) -> Self:
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((directory / FILE_NAME).read_bytes())
        return cls()

    def save(self, directory: Path) -> None:
        with suppress(OSError):  # the outbox reports a full or read-only disk
            temporary_path = directory / f"{FILE_NAME}.new"
            temporary_path.write_text(self.model_dump_json())
            temporary_path.replace(directory / FILE_NAME)

    def add_run(
        self, result: JobResult, started_at: str | None, recording_name: str, profile: RunProfile | None
    ) -> None:
        self.last_run = LastRun(started_at=started_at, verdict=result.overall_verdict)
        self.verdict_counts[result.overall_verdict] += 1
        self.last_recording_name = recording_name
        if result.is_ok:
            self.last_ok_recording_name = recording_name
        if profile:
            profiles = [*self.profiles_by_model.get(result.model, []), profile]
            self.profiles_by_model = {result.model: profiles[-DRIFT_RUN_COUNT:]}

    def list_trial_names(self) -> list[str]:
        """Return the names of the latest `ok` recording and of the latest one; none if no run was `ok`."""
        names = dict.fromkeys(filter(None, (self.last_ok_recording_name, self.last_recording_name)))
        return list(names) if self.last_ok_recording_name else []
