"""Writes the JSON Schemas beside this file from the message models: `python docs/contract/generate.py`."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from tracksense.messages.commands import Command, Reply
from tracksense.messages.lock_results import LocksMessage
from tracksense.messages.missed import MissedMessage
from tracksense.messages.results import RecordingMessage, SegmentsMessage
from tracksense.messages.status import LastWill, Status

MESSAGES = {
    "segments": SegmentsMessage,
    "locks": LocksMessage,
    "missed": MissedMessage,
    "recording": RecordingMessage,
    "status": Status | LastWill,
    "command": Command,
    "reply": Reply,
}


def format_schema(topic: str) -> str:
    mode = "validation" if topic == "command" else "serialization"
    schema = TypeAdapter(MESSAGES[topic]).json_schema(mode=mode)
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"


if __name__ == "__main__":
    for topic in MESSAGES:
        Path(__file__).with_name(f"{topic}.schema.json").write_text(format_schema(topic))
