"""A second copy of each undelivered message, which repairs a damaged row or a lost database.

It is updated periodically, so a message that is delivered promptly never gets a copy. Copies are not
synced: after a power cut the database is authoritative, and an incomplete copy fails its checksum.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tracksense.storage.outbox import Outbox, OutboxEntry, StoredMessage

DIRECTORY_NAME = "undelivered"
_MESSAGE_ADAPTER = TypeAdapter(StoredMessage)


class BacklogMirror:
    """One file per message, named by the stream id of its database and its row id."""

    def __init__(self, storage_directory: Path) -> None:
        self.directory = storage_directory / DIRECTORY_NAME

    def add_missing(self, outbox: Outbox) -> None:
        with suppress(OSError):  # a full or read-only disk is reported by the outbox
            self.directory.mkdir(mode=0o750, exist_ok=True)
            names = self._list_names()
            for entry_id in outbox.list_undelivered_ids():
                name = _format_name(outbox, entry_id)
                if name not in names and (message := outbox.get_entry(entry_id).message).is_intact:
                    temporary_path = self.directory / "new"
                    temporary_path.write_bytes(_MESSAGE_ADAPTER.dump_json(message))
                    temporary_path.replace(self.directory / name)

    def prune(self, outbox: Outbox) -> None:
        """Delete every file that is not the copy of an undelivered message of `outbox`."""
        expected = {_format_name(outbox, entry_id) for entry_id in outbox.list_undelivered_ids()}
        for name in self._list_names() - expected:
            self._delete_file(name)

    def delete(self, entry: OutboxEntry) -> None:
        self._delete_file(_format_name(entry.outbox, entry.id))

    def load(self, entry: OutboxEntry) -> StoredMessage | None:
        return self._load_file(_format_name(entry.outbox, entry.id))

    def load_orphans(self, outbox: Outbox) -> list[StoredMessage]:
        """Return the copies that belong to another database than `outbox`, oldest first."""
        names = sorted(name for name in self._list_names() if not name.startswith(outbox.stream_id))
        return list(filter(None, map(self._load_file, names)))

    def _list_names(self) -> set[str]:
        with suppress(OSError), os.scandir(self.directory) as entries:
            return {entry.name for entry in entries if entry.name.endswith(".json")}
        return set()

    def _load_file(self, name: str) -> StoredMessage | None:
        with suppress(OSError, ValidationError):
            message = _MESSAGE_ADAPTER.validate_json((self.directory / name).read_bytes())
            return message if message.is_intact else None
        return None

    def _delete_file(self, name: str) -> None:
        with suppress(OSError):
            (self.directory / name).unlink()


def _format_name(outbox: Outbox, entry_id: int) -> str:
    return f"{outbox.stream_id}_{entry_id:012}.json"
