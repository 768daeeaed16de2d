"""Produces results from stored recordings, after a power cut, a crash or damage to the outbox."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tracksense.analysis.recorder_setup import RecorderSetup, SetupLoader, remove_camera
from tracksense.analysis.run_analysis import RunAnalysis
from tracksense.audio.files import compute_pcm_sha256, read_info
from tracksense.errors import UserError
from tracksense.messages.problems import ProblemCode
from tracksense.messages.results import Source
from tracksense.recorder.guards import GuardedJob
from tracksense.recorder.problems import create_problem
from tracksense.storage.recordings import RecordingState
from tracksense.storage.run_repository import RunOutcome, RunRepository
from tracksense.storage.wav_writer import repair_header

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3


def recover_runs(
    repository: RunRepository, setup: RecorderSetup, load_setup: SetupLoader, on_progress: Callable[[], None]
) -> None:
    """Queue a result for each unfinished recording, and a notice for each VIN that has none."""
    recordings = repository.recordings
    files = sorted(recordings.list_files(RecordingState.UNFINISHED), key=lambda file: file.name)
    setup = remove_camera(setup, load_setup) if files else setup
    for file in files:
        if repository.outbox.has_result(file.run_id):
            recordings.move_recording(file.name, RecordingState.REPORTED)
            continue
        log.warning("run %s was interrupted; recovering it", file.run_id, extra={"RUN_ID": file.run_id})
        # Counted before the analysis, because a file that kills the process cannot be counted after it.
        attempt_count = repository.record_recovery_attempt(file.run_id)
        skip_reason = None
        if attempt_count is None:
            skip_reason = "the storage cannot be written, so a crash would repeat at every start"
        elif attempt_count > MAX_ATTEMPTS:
            skip_reason = f"the process terminated in all {MAX_ATTEMPTS} attempts"
        path = recordings.get_path(file)
        outcome = RunOutcome(file.run_id, file.name, repair_header(path))
        outcome = _analyze_recording(outcome, path, ProblemCode.INTERRUPTED, setup, on_progress, skip_reason)
        repository.close_run(outcome, setup.config)
        repository.archive_recordings()
    repository.discard_unrecovered_state()


def rebuild_damaged_results(
    repository: RunRepository, setup: RecorderSetup, load_setup: SetupLoader, on_progress: Callable[[], None]
) -> None:
    """Analyze the recording of each damaged result again. Its row is set aside, so this is tried once."""
    while repository.outbox.damaged_messages:
        message = repository.outbox.damaged_messages.pop(0)
        fields = {"RUN_ID": message.run_id}
        log.error("the damaged payload was: %r", message.payload, extra=fields)
        files = repository.recordings.list_files(RecordingState.REPORTED)
        if file := next((file for file in files if file.run_id == message.run_id), None):
            outcome = _analyze_recording(
                RunOutcome(file.run_id, file.name, 0),
                repository.recordings.get_path(file),
                ProblemCode.REBUILT,
                remove_camera(setup, load_setup),
                on_progress,
            )
            if outcome.result and outcome.result.topic == message.topic:
                source: Source = "file" if setup.config.audio.file else "microphone"
                repository.replace_damaged_result(message, outcome, source)
                log.warning("rebuilt the result of run %s from its recording", message.run_id, extra=fields)
                continue
        log.error(
            "%s message %s cannot be rebuilt, and is lost", message.topic, message.sequence, extra=fields
        )


def _analyze_recording(
    outcome: RunOutcome,
    path: Path,
    code: ProblemCode,
    setup: RecorderSetup,
    on_progress: Callable[[], None],
    skip_reason: str | None = None,
) -> RunOutcome:
    """Add a result with the problem `code` to `outcome`, if there is a model."""
    if setup.model is None:
        with suppress(UserError):  # without a hash, the recording is not uploaded
            return replace(outcome, pcm_sha256=compute_pcm_sha256(path, read_info(path).rate_hz))
        return outcome
    job = GuardedJob(setup.model, outcome.run_id)
    analysis = RunAnalysis(job, setup.rate_hz)
    try:
        if skip_reason:
            raise UserError(f"{path}: not analyzed, because {skip_reason}")
        setup.require_rate(read_info(path).rate_hz, path.name)
        analysis.push_file(path, on_block=on_progress)
    except UserError as error:
        log.error("%s", error, extra={"RUN_ID": outcome.run_id})
        job.has_failed = True
    duration_s = round(analysis.duration_s, 3)
    result = analysis.finish([create_problem(code, duration_s if code == ProblemCode.INTERRUPTED else None)])
    return replace(outcome, duration_s=duration_s, result=result, pcm_sha256=analysis.pcm_sha256)
