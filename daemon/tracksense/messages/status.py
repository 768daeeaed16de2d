"""The messages of the `status` topic."""

from datetime import date
from typing import Literal

from pydantic import Field

from tracksense.messages.base import Message, RecorderMessage
from tracksense.messages.drift import Drift


class MicrophoneStatus(Message):
    ok: bool = False
    name: str | None = Field(default=None, description="The device or file in use.")
    level_dbfs: float | None = Field(default=None, description="Of the latest audio; -120 is silence.")
    error: str | None = None


class Backlog(Message):
    waiting: int = Field(description="Messages that the broker has not acknowledged yet.")
    parked: int = Field(
        description="Messages that the broker rejected. They are retried every 15 minutes, and on `resend`."
    )
    parked_reason: str | None
    uploads: int = Field(description="Recordings that wait for upload.")
    upload_error: str | None


class DiskStatus(Message):
    free_mb: int
    set_aside: int = Field(description="Recordings that could not be analyzed.")
    error: str | None


class BoardStatus(Message):
    """Each field is null if the board has no such sensor."""

    battery_percent: int | None = None
    has_external_power: bool | None = None
    temperature_c: int | None = Field(default=None, description="Of the hottest sensor.")
    wifi_signal_dbm: int | None = None

    def describe(self) -> str:
        charger = " on external power" if self.has_external_power else ""
        values = {
            f"battery {self.battery_percent}%{charger}": self.battery_percent,
            f"{self.temperature_c} °C": self.temperature_c,
            f"Wi-Fi {self.wifi_signal_dbm} dBm": self.wifi_signal_dbm,
        }
        return ", ".join(text for text, value in values.items() if value is not None)


class LastRun(Message):
    started_at: str | None = Field(
        description="UTC, in ISO 8601, by the clock at that time; null for a file."
    )
    verdict: str = Field(description="That of the result; for locks, `ok` or `not_all_locked`.")

    def describe(self) -> str:
        if self.started_at is None:
            return self.verdict
        return f"{self.verdict} {self.started_at[:16].replace('T', ' ')}Z"


class LastWill(RecorderMessage):
    """The last will, which the broker publishes on the `status` topic when the connection is lost."""

    connection: Literal["lost"] = "lost"


class Status(RecorderMessage):
    """The retained message of the `status` topic: sent on each change, and once a minute."""

    connection: Literal["online", "stopped"]
    time: str | None = Field(default=None, description="When this status was made: UTC, in ISO 8601.")
    version: str
    job: Literal["surfaces", "locks"]
    model: str | None = Field(description="Null while the recorder only records runs for labeling.")
    model_track: str | None = Field(default=None, description="Null for a locks model.")
    model_training_date: date | None = Field(default=None, description="Null if the model does not state it.")
    model_error: str | None = Field(default=None, description="Why the file at `model.url` is not in use.")
    state: Literal["idle", "listening", "recording"] = Field(
        description="`idle` waits for a command, the button or a signal; `listening` also finds runs itself."
    )
    run_id: str | None
    vin: str | None
    surface: str | None = Field(description="The surface that the car is on.")
    next_vin: str | None = Field(description="The VIN that the next run will get.")
    expired_vin: str | None = Field(description="The VIN of the latest `missed` message.")
    stream_id: str
    last_sequence: dict[str, int] = Field(
        description="By topic, so that a subscriber can detect that it missed the latest message."
    )
    clock_synced: bool
    microphone: MicrophoneStatus
    detector_error: str | None = Field(
        default=None, description="Set for a minute after the run detector fails."
    )
    backlog: Backlog
    disk: DiskStatus
    config_errors: list[str] = Field(description="Why some or all of the config file is not in effect.")
    last_run: LastRun | None = Field(default=None, description="The latest run that has a result.")
    verdict_counts: dict[str, int] = Field(
        default={}, description="By `last_run.verdict`, since the storage directory was created."
    )
    missed_count: int = Field(default=0, description="The number of `missed` messages in `stream_id`.")
    board: BoardStatus = BoardStatus()
    drift: list[Drift] = Field(
        default=[], description="How the recent runs differ from the model's reference."
    )

    def describe_activity(self) -> str:
        return f"{self.state} on {self.surface}" if self.surface else self.state

    def describe_model(self) -> str | None:
        parts = (self.model_track, self.model_training_date, self.model)
        return " ".join(str(part) for part in parts if part) or None

    def list_faults(self) -> list[str]:
        """Return the faults that need a technician."""
        update_errors = [self.model_error] if self.model and self.model_error else []
        return [*self.list_led_faults(), *update_errors, *(drift.message for drift in self.drift)]

    def list_led_faults(self) -> list[str]:
        """Return the faults that the driver sees. Drift and a failed model update stop no run."""
        parked = self.backlog.parked_reason and f"the broker refused a message: {self.backlog.parked_reason}"
        faults = (
            self.microphone.error,
            self.detector_error,
            self.disk.error,
            parked,
            self.backlog.upload_error,
            None if self.model else self.model_error,
        )
        return [*filter(None, faults), *self.config_errors]
