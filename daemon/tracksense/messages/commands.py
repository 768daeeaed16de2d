"""Commands to a recorder, and its replies."""

import difflib
import json
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, ValidationError, model_validator

from tracksense.messages.base import Message, RecorderMessage

MAX_COMMAND_BYTES = 4096
Action = Literal["start", "stop", "cancel", "vehicle", "resend"]
Text = Annotated[str, StringConstraints(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
_FIELDS_OF_ACTION: dict[Action, set[str]] = {
    "start": {"vin"},
    "stop": {"run_id"},
    "cancel": {"run_id"},
    "vehicle": {"vin", "run_id"},
    "resend": {"from_sequence", "run_id", "topic"},
}


class Command(Message):
    """The message of the `command` topic. It must not be retained."""

    model_config = ConfigDict(extra="forbid", strict=True)

    action: Action
    id: Text | int | None = Field(
        default=None,
        description="Returned in the reply. A command with an id that was received before is rejected.",
    )
    vin: Text | None = Field(default=None, description="With `start` or `vehicle`.")
    run_id: Text | None = Field(
        default=None,
        description="The target run. `stop`, `cancel` and `vehicle` are rejected unless it is open.",
    )
    from_sequence: int | None = Field(
        default=None, ge=1, lt=2**63, description="With `resend`: the first message to repeat."
    )
    topic: Literal["segments", "locks", "recording", "missed"] | None = Field(
        default=None, description="With `resend`: the topic to repeat; by default, results."
    )

    @model_validator(mode="after")
    def _check_fields_of_action(self) -> Self:
        fields = set(self.model_dump(exclude_none=True)) - {"action", "id"}
        if unexpected := fields - _FIELDS_OF_ACTION[self.action]:
            raise ValueError(f"{self.action} takes no {' or '.join(sorted(unexpected))}; remove that field")
        if self.action == "vehicle" and self.vin is None:
            raise ValueError("vehicle needs a vin")
        if self.action == "resend" and (self.from_sequence is None) == (self.run_id is None):
            raise ValueError("resend needs either from_sequence or run_id")
        return self


class Reply(RecorderMessage):
    """The message of the `reply` topic."""

    id: str | int | None = Field(description="The command's id; null if it had none or could not be parsed.")
    done: bool
    reason: str | None = Field(default=None, description="Why the command was rejected.")
    run_id: str | None = Field(default=None, description="The run that the command started, ended or named.")


def parse_command(payload: bytes) -> Command:
    """Parse a command, or raise ValueError with a message for its sender."""
    if len(payload) > MAX_COMMAND_BYTES:
        raise ValueError(f"the command has {len(payload)} bytes; the limit is {MAX_COMMAND_BYTES}")
    try:
        return Command.model_validate_json(payload)
    except ValidationError as error:
        first = error.errors()[0]
        field = str(first["loc"][0]) if first["loc"] else None
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            message = _describe_unknown_field(str(field))
        elif first["type"] == "string_pattern_mismatch":
            message = "must not contain control characters, such as a line break"
        raise ValueError(f"{field}: {message}" if field else message) from error


def _describe_unknown_field(field: str) -> str:
    if similar := difflib.get_close_matches(field.lower(), Command.model_fields, n=1):
        return f'unknown field; did you mean "{similar[0]}"?'
    return f"unknown field; the fields are {', '.join(Command.model_fields)}"


def extract_command_id(payload: bytes) -> str | int | None:
    """Return the id of an invalid command, so that its sender can match the reply."""
    try:
        return Command(action="stop", id=json.loads(payload)["id"]).id
    except ValueError, LookupError, TypeError, RecursionError:
        return None
