"""The runs of one storage directory, each from its opening to its result and its upload."""

import logging
import os
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tracksense import clock
from tracksense.analysis.protocols import RunProfile
from tracksense.config import Config, StorageSettings, UploadSettings
from tracksense.messages.missed import REASON_MESSAGES, MissedMessage, MissedReason
from tracksense.messages.problems import ProblemCode
from tracksense.messages.results import JobResult, Recording, RecordingMessage, RunHeader, Source
from tracksense.messages.status import DiskStatus
from tracksense.storage.fallback_outbox import FallbackOutbox
from tracksense.storage.outbox import PendingUpload, RunRecord, StoredMessage, to_json
from tracksense.storage.recordings import MB, RecordingState, RecordingStore
from tracksense.storage.run_history import RunHistory

log = logging.getLogger(__name__)

MAX_UNSYNCED_RECORDINGS = 1000  # the clock may never be set


@dataclass(frozen=True)
class RunOutcome:
    """A run whose recording is closed and whose analysis has finished."""

    run_id: str
    recording_name: str
    duration_s: float
    result: JobResult | None = None  # None without a model
    pcm_sha256: str = ""  # of the samples that were recorded and analyzed
    disk_error: str | None = None  # why the recording is incomplete
    profile: RunProfile | None = None

    @property
    def recording(self) -> Recording:
        return Recording(name=self.recording_name, pcm_sha256=self.pcm_sha256)


class RunRepository:
    """Used only by the main thread. `recorder` is the id that new messages carry."""

    def __init__(self, directory: Path, recorder: str) -> None:
        self.recorder = recorder
        self.recordings = RecordingStore(directory)
        self.outbox = FallbackOutbox(directory)
        self.history = RunHistory.load(directory)
        self.last_missed_vin: str | None = None
        self._current_run_id: str | None = None
        self._unarchived: deque[tuple[RunRecord, RunOutcome, Recording | None]] = deque()
        self._unsynced_recordings: deque[Path] = deque(maxlen=MAX_UNSYNCED_RECORDINGS)
        self._recording_error: str | None = None
        self._set_aside_count = 0

    @property
    def current_run(self) -> RunRecord | None:
        """The run that is being recorded."""
        return self.outbox.open_runs[self._current_run_id] if self._current_run_id else None

    @property
    def pending_vin(self) -> str | None:
        return self.outbox.pending_vin

    # VINs. One leaves the stored state only in the transaction that queues its result or its notice.

    def set_pending_vin(self, vin: str | None) -> None:
        self.outbox.pending_vin = vin
        self.outbox.save_state()

    def drop_pending_vin(self, reason: MissedReason) -> None:
        if vin := self.outbox.pending_vin:
            self.outbox.pending_vin = None
            self._report_missed(vin, reason)

    def transfer_pending_vin(self, target: RunRepository) -> None:
        target.last_missed_vin = self.last_missed_vin
        target.set_pending_vin(self.pending_vin)
        self.set_pending_vin(None)

    def set_run_vin(self, vin: str, vin_age_s: float) -> None:
        """Give the current run a different VIN. If that VIN is pending, it no longer is."""
        if run := self.current_run:
            self.outbox.open_runs[run.run_id] = replace(run, vin=vin, vin_age_s=vin_age_s)
            if self.outbox.pending_vin == vin:
                self.outbox.pending_vin = None
            self._release_vin(run, MissedReason.REPLACED)

    # Runs

    def open_run(
        self,
        run_id: str,
        source: Source,
        start_uptime_s: float | None,
        vin: str | None,
        vin_age_s: float | None,
    ) -> None:
        """Store a new run, which takes the pending VIN if there is one."""
        run = RunRecord(run_id, source, vin, vin_age_s=vin_age_s)
        if start_uptime_s is not None:
            run = replace(
                run,
                clock_synced=clock.is_synced(),
                started_at=clock.format_utc_time(start_uptime_s),
                boot_id=clock.get_boot_id(),
                uptime_s=start_uptime_s,
            )
        self._current_run_id, self.outbox.pending_vin = run_id, None
        self._save_run(run)
        log.info("run %s started", run_id, extra=_get_journal_fields(run))

    def end_run(self) -> None:
        """Stop recording the current run. It stays open until `close_run`."""
        self._current_run_id = None

    def cancel_run(self) -> None:
        if run := self.current_run:
            self._current_run_id = None
            self._discard_run(run, MissedReason.CANCELED)
            log.info("run %s was canceled", run.run_id, extra=_get_journal_fields(run))

    def close_run(self, outcome: RunOutcome, config: Config) -> None:
        """Queue a run's result. Call `archive_recordings` afterward."""
        run, result = self.outbox.open_runs[outcome.run_id], outcome.result
        upload = outcome.recording if _should_upload(outcome, config.upload) else None
        self._unarchived.append((run, outcome, upload))
        if result is None:
            self._discard_run(run, MissedReason.NO_MODEL)
            if upload:
                self.outbox.add_upload(run.run_id, upload)
            return

        del self.outbox.open_runs[run.run_id]
        self.outbox.add_message(result.topic, run, partial(self._create_result, run, outcome, result), upload)

    def replace_damaged_result(self, damaged: StoredMessage, outcome: RunOutcome, source: Source) -> None:
        """Queue a rebuilt result under the number of the damaged one, of whose payload nothing is trusted."""
        if result := outcome.result:
            run, stream_id = RunRecord(outcome.run_id, source), damaged.stream_id or self.outbox.stream_id
            payload = self._create_result(run, outcome, result, stream_id, damaged.sequence)
            self.outbox.restore_message(damaged.replace_payload(to_json(payload)))

    def record_recovery_attempt(self, run_id: str) -> int | None:
        """Count an attempt to recover a run. Return the count, or None if it could not be stored."""
        run = self.outbox.open_runs.get(run_id, RunRecord(run_id))
        return run.attempts + 1 if self._save_run(replace(run, attempts=run.attempts + 1)) else None

    def discard_unrecovered_state(self) -> None:
        """After recovery, report the VINs of the previous process that got no result."""
        for run in list(self.outbox.open_runs.values()):
            self._discard_run(run, MissedReason.RESTART)
        self.drop_pending_vin(MissedReason.RESTART)

    # Recordings

    def archive_recordings(self) -> list[PendingUpload]:
        """Move the recordings of closed runs out of `UNFINISHED`, and return those to upload."""
        uploads = []
        while self._unarchived:
            run, outcome, upload = self._unarchived.popleft()
            state = _choose_recording_state(outcome.result)
            self._recording_error = outcome.disk_error
            self.recordings.move_recording(outcome.recording_name, None if outcome.disk_error else state)
            if run.boot_id and not run.clock_synced:
                self._unsynced_recordings.append(self.recordings.directory / state / outcome.recording_name)
            if upload:
                uploads.append(PendingUpload(run.run_id, upload))
            if outcome.result:
                self.history.add_run(outcome.result, run.started_at, outcome.recording_name, outcome.profile)
                self.history.save(self.recordings.directory)
            _log_outcome(run, outcome)
        return uploads

    def list_trial_paths(self) -> list[Path]:
        """Return the recordings on which a new model is tried."""
        directory = self.recordings.directory / RecordingState.REPORTED
        return [directory / name for name in self.history.list_trial_names()]

    def report_upload(self, run_id: str, recording: Recording, url: str | None, lost: str | None) -> None:
        def create_payload(stream_id: str, sequence: int) -> dict[str, Any]:
            return RecordingMessage(
                recorder=self.recorder,
                run_id=run_id,
                stream_id=stream_id,
                sequence=sequence,
                recording=recording,
                url=url,
                lost=lost,
            ).model_dump(mode="json")

        self.outbox.add_message("recording", RunRecord(run_id), create_payload)

    def apply_retention(self, settings: StorageSettings, upload_run_ids: Collection[str]) -> None:
        self.outbox.apply_retention()
        # Otherwise these files would age by the amount that the clock was behind.
        while self._unsynced_recordings and clock.is_synced():
            with suppress(OSError):
                os.utime(self._unsynced_recordings.popleft())
        self.recordings.apply_retention(settings, self.outbox.get_undelivered_run_ids(), upload_run_ids)
        self._set_aside_count = sum(1 for _ in self.recordings.list_files(RecordingState.SET_ASIDE))

    def get_disk_status(self) -> DiskStatus:
        return DiskStatus(
            free_mb=self.recordings.get_free_bytes() // MB,
            set_aside=self._set_aside_count,
            error="; ".join(filter(None, [*self.outbox.errors, self._recording_error])) or None,
        )

    def _save_run(self, run: RunRecord) -> bool:
        self.outbox.open_runs[run.run_id] = run
        return self.outbox.save_state()

    def _discard_run(self, run: RunRecord, reason: MissedReason) -> None:
        del self.outbox.open_runs[run.run_id]
        self._release_vin(run, reason)

    def _release_vin(self, run: RunRecord, reason: MissedReason) -> None:
        """Store a state from which `run` was removed, together with the notice for its VIN."""
        if run.vin:
            self._report_missed(run.vin, reason, run.run_id)
        else:
            self.outbox.save_state()

    def _report_missed(self, vin: str, reason: MissedReason, run_id: str | None = None) -> None:
        def create_payload(stream_id: str, sequence: int) -> dict[str, Any]:
            return MissedMessage(
                recorder=self.recorder,
                stream_id=stream_id,
                sequence=sequence,
                vin=vin,
                reason=reason,
                message=REASON_MESSAGES[reason],
                run_id=run_id,
            ).model_dump(mode="json")

        self.last_missed_vin = vin
        self.outbox.add_message("missed", RunRecord(run_id or ""), create_payload)
        log.warning(
            "VIN %s gets no result (%s): %s", vin, reason, REASON_MESSAGES[reason], extra={"VIN": vin}
        )

    def _create_result(
        self, run: RunRecord, outcome: RunOutcome, result: JobResult, stream_id: str, sequence: int
    ) -> dict[str, Any]:
        header = RunHeader(
            run_id=run.run_id,
            recorder=self.recorder,
            stream_id=stream_id,
            sequence=sequence,
            source=run.source,
            vin=run.vin,
            vin_age_s=run.vin_age_s,
            started_at=run.started_at,
            clock_synced=run.clock_synced,
            duration_s=outcome.duration_s,
            recording=outcome.recording,
        )
        return header.model_dump(mode="json") | result.model_dump(mode="json")


def _should_upload(outcome: RunOutcome, settings: UploadSettings | None) -> bool:
    if settings and settings.include == "all":
        is_set_aside = _choose_recording_state(outcome.result) == RecordingState.SET_ASIDE
        return bool(outcome.pcm_sha256) and not is_set_aside
    return bool(settings and outcome.result and outcome.result.is_recognized)


def _choose_recording_state(result: JobResult | None) -> RecordingState:
    if result is None:
        return RecordingState.UNLABELED
    has_failed = any(problem.code == ProblemCode.ANALYSIS_FAILED for problem in result.problems)
    return RecordingState.SET_ASIDE if has_failed else RecordingState.REPORTED


def _log_outcome(run: RunRecord, outcome: RunOutcome) -> None:
    if outcome.result is None:
        summary = description = f"no model is configured; the audio is kept as {outcome.recording_name}"
    else:
        codes = " ".join(problem.code for problem in outcome.result.problems)
        summary, description = (
            codes or "ok",
            f"{outcome.result.describe_verdict()}; problems: {codes or 'none'}",
        )
    fields = _get_journal_fields(run) | {"OUTCOME": summary}
    log.info("run %s ended after %.1f s; %s", run.run_id, outcome.duration_s, description, extra=fields)


def _get_journal_fields(run: RunRecord) -> dict[str, str]:
    return {"RUN_ID": run.run_id, "VIN": run.vin or ""}
