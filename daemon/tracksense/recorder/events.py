"""The events of the service's loop. Other threads and signal handlers put them into its queue."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tracksense.recorder.model_updater import ModelPollResult
from tracksense.recorder.run_actions import RunAction
from tracksense.storage.run_repository import RunOutcome
from tracksense.transport.mqtt_connection import MqttEvent
from tracksense.transport.uploader import UploadResult

type ControlSignal = Literal["start", "stop", "toggle", "reload", "quit"]


@dataclass(frozen=True)
class MicrophoneChanged:
    """Wakes the loop, so that the status is published before its next interval."""


@dataclass(frozen=True)
class CaptureEnded:
    """The last event of a capture thread and its analysis thread."""


@dataclass(frozen=True)
class ThreadFailed:
    error: Exception


type Event = (
    ControlSignal
    | RunAction
    | RunOutcome
    | MicrophoneChanged
    | CaptureEnded
    | ThreadFailed
    | UploadResult
    | ModelPollResult
    | MqttEvent
)
type EventSink = Callable[[Event], None]
