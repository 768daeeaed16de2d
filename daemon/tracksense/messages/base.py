"""Base classes of all messages."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Message(BaseModel):
    """A JSON object that is sent over MQTT."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
        json_schema_serialization_defaults_required=True,
    )


class RecorderMessage(Message):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    recorder: str
