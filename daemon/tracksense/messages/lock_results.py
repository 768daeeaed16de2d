"""The result of an assembly cycle, as subscribers receive it."""

from typing import ClassVar, Literal

from pydantic import Field

from tracksense.messages.base import Message
from tracksense.messages.results import JobResult, RunHeader

LockVerdict = Literal["locked", "partly_locked", "not_heard", "unsure"]


class Connector(Message):
    """The clicks detected for one connector. Times count samples from the start of the recording."""

    name: str
    verdict: LockVerdict = Field(
        description="Only `locked` passes: the secondary click followed the primary within the learned "
        "interval, or the connector has one click and it was detected."
    )
    locked_probability: float = Field(
        description="From 0 to 1, by the clicks alone. Act on `verdict`, which includes the problems."
    )
    primary_s: float | None
    secondary_s: float | None = Field(
        description="Null if no secondary click was detected, "
        "and always for a connector that has no secondary lock."
    )


class LockResult(JobResult):
    """Whether each connector was locked in a cycle."""

    topic: ClassVar[str] = "locks"

    all_locked: bool
    evidence: Literal["sound", "sound_and_camera"] = Field(
        description="When a configured camera fails this is `sound`, and `problems` holds `camera_failed`."
    )
    connectors: list[Connector]

    @property
    def is_recognized(self) -> bool:
        return any(c.primary_s is not None or c.secondary_s is not None for c in self.connectors)

    @property
    def overall_verdict(self) -> str:
        return "ok" if self.all_locked else "not_all_locked"

    def describe_verdict(self) -> str:
        return "verdicts: " + ", ".join(f"{c.name} {c.verdict}" for c in self.connectors)


class LocksMessage(LockResult, RunHeader):
    """The message of the `locks` topic."""
