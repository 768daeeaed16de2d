"""The SQLite database of open runs, messages, pending uploads and command ids.

A commit that must survive a power cut is synced. Others, such as recording an acknowledgment, are
not: losing one only repeats a message.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from tracksense import clock
from tracksense.messages.results import Recording, Source
from tracksense.storage.outbox_schema import prepare_database

FILE_NAME = "outbox.sqlite3"
HISTORY_RETENTION_S = 30 * 86400
MAX_COMMAND_IDS = 1000

type DeliveryState = Literal["waiting", "parked", "sent", "damaged"]
_MESSAGE_COLUMNS = "topic, run_id, stream_id, sequence, payload, checksum"
_IS_RESULT = "topic NOT IN ('recording', 'missed')"


@dataclass(frozen=True)
class RunRecord:
    """The data that a result needs after a power cut. The field order is that of table `open_runs`."""

    run_id: str
    source: Source = "microphone"
    vin: str | None = None
    started_at: str | None = None
    clock_synced: bool = False
    boot_id: str | None = None
    uptime_s: float | None = None
    attempts: int = 0
    vin_age_s: float | None = None


@dataclass(frozen=True)
class StoredMessage:
    """A numbered message. The field order is that of `_MESSAGE_COLUMNS`."""

    topic: str
    run_id: str  # empty if it concerns no run
    stream_id: str | None  # None in a row of format 1
    sequence: int
    payload: str
    checksum: int | None = None  # None in a row of format 1

    @property
    def is_intact(self) -> bool:
        if self.checksum is not None:
            return self.checksum == self._compute_checksum()
        try:
            return isinstance(json.loads(self.payload), dict) and self.payload.isascii()
        except ValueError, TypeError:
            return False

    def replace_payload(self, payload: str) -> Self:
        message = replace(self, payload=payload)
        return replace(message, checksum=message._compute_checksum())

    def _compute_checksum(self) -> int:
        return zlib.crc32(f"{self.topic} {self.payload}".encode())


@dataclass(frozen=True)
class OutboxEntry:
    """A row of table `messages`."""

    outbox: Outbox
    id: int
    message: StoredMessage
    boot_id: str | None
    uptime_s: float | None

    @property
    def topic(self) -> str:
        return self.message.topic

    @property
    def run_id(self) -> str:
        return self.message.run_id

    @property
    def payload(self) -> str:
        return self.message.payload


@dataclass(frozen=True)
class PendingUpload:
    run_id: str
    recording: Recording


PayloadFactory = Callable[[str, int], dict[str, Any]]  # from a stream id and a sequence to a payload
_PAYLOAD_ADAPTER = TypeAdapter(dict[str, Any])


def to_json(payload: dict[str, Any]) -> str:
    return _PAYLOAD_ADAPTER.dump_json(payload, ensure_ascii=True).decode()


def get_log_path(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


class Outbox:
    """One thread's connection. Every method may raise `sqlite3.Error` when the disk fails."""

    def __init__(self, path: Path | Literal[":memory:"], source: sqlite3.Connection | None = None) -> None:
        """Open or create the database at `path`. If `source` is given, first copy its contents."""
        self._db = sqlite3.connect(path, timeout=0, isolation_level=None)
        self._db.text_factory = lambda text: text.decode(errors="replace")  # damage fails the checksum later
        try:
            if source:
                source.backup(self._db)
            # The lock keeps a second daemon out, and needs no shared-memory file on a full disk.
            self._db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL")
            self._db.execute("PRAGMA cache_size=-256")
            self.is_new = prepare_database(self._db, path)
            self.stream_id: str = self._fetch_value("SELECT id FROM stream")
            last_sent_s = self._fetch_value("SELECT coalesce(max(sent_at), 0) FROM messages")
        except BaseException:
            self._db.close()
            raise
        # `sent_at` is on a clock that resumes from the last delivery and runs only while the recorder does,
        # so that no step of the wall clock can purge the history.
        self._clock_offset_s: float = last_sent_s - clock.get_uptime_s()

    @classmethod
    def open_snapshot(cls, path: Path) -> Self:
        """Return a read-only copy in memory of a database that cannot be opened for writing.

        If it cannot be read either, the copy is empty.
        """
        # `immutable` ignores a write-ahead log, and without that option SQLite must find or create one.
        options = "mode=ro&vfs=unix-none" if get_log_path(path).exists() else "immutable=1"
        try:
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)) as source:
                source.execute("PRAGMA locking_mode=EXCLUSIVE")
                snapshot = cls(":memory:", source)
        except sqlite3.Error:
            snapshot = cls(":memory:")
        snapshot._db.execute("PRAGMA query_only=ON")
        return snapshot

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def begin_transaction(self, *, synced: bool = False) -> Iterator[None]:
        """Commit the block's writes together. Inside another transaction, the block joins that one."""
        if self._db.in_transaction:
            yield
            return
        self._db.execute(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
        with self._db:
            self._db.execute("BEGIN")
            yield

    # Open runs and the pending VIN

    def save_state(self, runs: Iterable[RunRecord], pending_vin: str | None) -> None:
        with self.begin_transaction(synced=True):
            self._db.execute("DELETE FROM open_runs")
            self._db.executemany(
                "INSERT INTO open_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", map(astuple, runs)
            )
            self._db.execute("UPDATE stream SET pending_vin = ?", (pending_vin,))

    def load_state(self) -> tuple[dict[str, RunRecord], str | None]:
        """Return the open runs by id, and the pending VIN."""
        runs = {row[0]: RunRecord(*row) for row in self._db.execute("SELECT * FROM open_runs")}
        return runs, self._fetch_value("SELECT pending_vin FROM stream")

    def has_result(self, run_id: str) -> bool:
        return bool(
            self._fetch_value(f"SELECT count(*) FROM messages WHERE run_id = ? AND {_IS_RESULT}", run_id)
        )

    # Messages

    def add_message(
        self, topic: str, run: RunRecord, create_payload: PayloadFactory, upload: Recording | None = None
    ) -> None:
        """Number and queue a message, and set the pending upload of its run to `upload`."""
        clock_reference = (None, None) if run.clock_synced else (run.boot_id, run.uptime_s)
        with self.begin_transaction(synced=True):
            sequence = self.get_last_sequences().get(topic, 0) + 1
            self._db.execute("REPLACE INTO sequences VALUES (?, ?)", (topic, sequence))
            message = StoredMessage(topic, run.run_id, self.stream_id, sequence, "")
            payload = to_json(create_payload(self.stream_id, sequence))
            self.insert_message(message.replace_payload(payload), *clock_reference)
            self._db.execute("DELETE FROM uploads WHERE run_id = ?", (run.run_id,))
            if upload:
                self.add_upload(run.run_id, upload)

    def add_upload(self, run_id: str, upload: Recording) -> None:
        self._db.execute("REPLACE INTO uploads VALUES (?, ?, ?)", (run_id, upload.name, upload.pcm_sha256))

    def insert_message(
        self, message: StoredMessage, boot_id: str | None = None, uptime_s: float | None = None
    ) -> None:
        """Queue a message that already has its number."""
        with self.begin_transaction(synced=True):
            self._db.execute(
                f"INSERT INTO messages ({_MESSAGE_COLUMNS}, boot_id, uptime_s)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (*astuple(message), boot_id, uptime_s),
            )

    def get_entry(self, entry_id: int) -> OutboxEntry:
        query = f"SELECT {_MESSAGE_COLUMNS}, boot_id, uptime_s FROM messages WHERE id = ?"
        *fields, boot_id, uptime_s = self._db.execute(query, (entry_id,)).fetchone()
        return OutboxEntry(self, entry_id, StoredMessage(*fields), boot_id, uptime_s)

    def get_next_waiting(self, after_id: int) -> OutboxEntry | None:
        entry_id = self._fetch_value(
            "SELECT min(id) FROM messages WHERE state = 'waiting' AND id > ?", after_id
        )
        return self.get_entry(entry_id) if entry_id else None

    def list_undelivered_ids(self) -> list[int]:
        rows = self._db.execute("SELECT id FROM messages WHERE state IN ('waiting', 'parked') ORDER BY id")
        return [entry_id for (entry_id,) in rows]

    def finalize_message(self, entry: OutboxEntry, message: StoredMessage) -> None:
        """Make a payload immutable. Only a changed one needs a sync, since a reboot prevents any change."""
        with self.begin_transaction(synced=message != entry.message):
            self._db.execute(
                "UPDATE messages SET payload = ?, checksum = ?, boot_id = NULL WHERE id = ?",
                (message.payload, message.checksum, entry.id),
            )

    def set_delivery_state(self, entry: OutboxEntry, state: DeliveryState, reason: str | None) -> None:
        sent_at = self._read_clock_s() if state == "sent" else None
        with self.begin_transaction():
            self._db.execute(
                "UPDATE messages SET state = ?, reason = ?, sent_at = ? WHERE id = ?",
                (state, reason, sent_at, entry.id),
            )

    def requeue(self, topic: str | None, from_sequence: int | None, run_id: str | None) -> int:
        """Queue stored messages again, and return their count. A `topic` of None selects results."""
        with self.begin_transaction():
            return self._db.execute(
                f"UPDATE messages SET state = 'waiting' WHERE coalesce(topic = ?, {_IS_RESULT})"
                " AND (sequence >= ? OR run_id = ?) AND state != 'damaged'",
                (topic, from_sequence, run_id),
            ).rowcount

    def requeue_parked(self) -> int:
        with self.begin_transaction():
            return self._db.execute("UPDATE messages SET state = 'waiting' WHERE state = 'parked'").rowcount

    def purge_delivered(self) -> None:
        with self.begin_transaction():
            self._db.execute(
                "DELETE FROM messages WHERE sent_at < ? AND +state = 'sent'",
                (self._read_clock_s() - HISTORY_RETENTION_S,),
            )

    def checkpoint(self) -> None:
        """Restart the write-ahead log. A commit into allocated blocks syncs faster and fits a full disk."""
        self._db.execute("PRAGMA wal_checkpoint").fetchall()

    def copy_messages(self, source: Outbox) -> None:
        """Append the messages of `source`. Their payloads keep its stream id."""
        columns = f"{_MESSAGE_COLUMNS}, boot_id, uptime_s, state, reason"
        rows = source._db.execute(f"SELECT {columns}, ? FROM messages ORDER BY id", (self._read_clock_s(),))
        with self.begin_transaction(synced=True):
            self._db.executemany(
                f"INSERT INTO messages ({columns}, sent_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows
            )

    def delete_messages(self) -> None:
        self._db.execute("DELETE FROM messages")

    def count(self, state: DeliveryState, after_id: int = 0) -> int:
        return int(
            self._fetch_value("SELECT count(*) FROM messages WHERE state = ? AND id > ?", state, after_id)
        )

    def get_parked_reason(self) -> str | None:
        row = self._db.execute(
            "SELECT reason FROM messages WHERE state = 'parked' ORDER BY id DESC"
        ).fetchone()
        return row[0] if row else None

    def get_last_sequences(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT topic, last FROM sequences"))

    def get_undelivered_run_ids(self) -> set[str]:
        rows = self._db.execute("SELECT run_id FROM messages WHERE state IN ('waiting', 'parked')")
        return {run_id for (run_id,) in rows}

    def list_uploads(self) -> list[PendingUpload]:
        rows = self._db.execute("SELECT run_id, name, pcm_sha256 FROM uploads ORDER BY rowid")
        return [
            PendingUpload(run_id, Recording(name=name, pcm_sha256=digest)) for run_id, name, digest in rows
        ]

    # Commands

    def has_command(self, command_id: str) -> bool:
        return bool(self._fetch_value("SELECT count(*) FROM commands WHERE id = ?", command_id))

    def record_command(self, command_id: str) -> None:
        with self.begin_transaction():
            row_id = self._db.execute("REPLACE INTO commands (id) VALUES (?)", (command_id,)).lastrowid
            self._db.execute("DELETE FROM commands WHERE n <= ? - ?", (row_id, MAX_COMMAND_IDS))

    def _read_clock_s(self) -> float:
        return clock.get_uptime_s() + self._clock_offset_s

    def _fetch_value(self, query: str, *parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchone()[0]
