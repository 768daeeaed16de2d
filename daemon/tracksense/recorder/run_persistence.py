"""Applies the run state machine's actions to the storage."""

from tracksense.recorder.run_actions import (
    CloseRun,
    DiscardRun,
    DropPendingVin,
    OpenRun,
    RunAction,
    SetPendingVin,
    SetRunVin,
)
from tracksense.storage.run_repository import RunRepository


def persist_action(action: RunAction, repository: RunRepository) -> None:
    """Each action is at most one transaction, so a power cut neither loses nor duplicates a VIN."""
    match action:
        case OpenRun():
            repository.open_run(
                action.run_id, action.source, action.start_uptime_s, action.vin, action.vin_age_s
            )
        case CloseRun():
            repository.end_run()
        case DiscardRun():
            repository.cancel_run()
        case SetPendingVin():
            repository.set_pending_vin(action.vin)
        case DropPendingVin():
            repository.drop_pending_vin(action.reason)
        case SetRunVin():
            repository.set_run_vin(action.vin, action.vin_age_s)
