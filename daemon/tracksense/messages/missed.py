"""The notice for an accepted VIN that no result will carry."""

import enum

from pydantic import Field

from tracksense.messages.base import RecorderMessage


class MissedReason(enum.StrEnum):
    """Every reason that this release sends. docs/messages.md explains each."""

    EXPIRED = "expired"
    REPLACED = "replaced"
    AMBIGUOUS = "ambiguous"
    UNEXPLAINED_AUDIO = "unexplained_audio"
    MICROPHONE_FAULT = "microphone_fault"
    CANCELED = "canceled"
    NO_MODEL = "no_model"
    RESTART = "restart"


REASON_MESSAGES = {
    MissedReason.EXPIRED: "No run started within recorder.vin_expiry_s seconds.",
    MissedReason.REPLACED: "Another VIN arrived for the same run.",
    MissedReason.AMBIGUOUS: "A lap was driven, but it may have been another car's.",
    MissedReason.UNEXPLAINED_AUDIO: "Unrecognized audio may have been this car's lap.",
    MissedReason.MICROPHONE_FAULT: "The microphone was faulty for long enough to miss this car's lap.",
    MissedReason.CANCELED: "The run was canceled by a command.",
    MissedReason.NO_MODEL: "The run was recorded for labeling, because the recorder has no model.",
    MissedReason.RESTART: "The recorder stopped or lost power before it had stored a run for this car.",
}


class MissedMessage(RecorderMessage):
    """The message of the `missed` topic: this VIN was accepted, and no result will carry it."""

    stream_id: str
    sequence: int = Field(description="Counts this topic's messages within `stream_id`, from 1.")
    vin: str
    # `str`, not `MissedReason`: a reader must accept the reasons of a later release.
    reason: str = Field(description="Stable and machine-readable. New reasons may appear.")
    message: str = Field(description="Human-readable. Its wording may change.")
    run_id: str | None = Field(description="The run that had this VIN; null if it was waiting for one.")
