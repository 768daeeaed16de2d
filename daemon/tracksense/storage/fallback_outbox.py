"""The outbox on a disk that may be full, read-only or damaged, with a fallback in memory."""

import json
import logging
import os
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tracksense import clock
from tracksense.errors import UserError
from tracksense.messages.results import Recording
from tracksense.storage.backlog_mirror import BacklogMirror
from tracksense.storage.outbox import (
    FILE_NAME,
    DeliveryState,
    Outbox,
    OutboxEntry,
    PayloadFactory,
    PendingUpload,
    RunRecord,
    StoredMessage,
    get_log_path,
    to_json,
)
from tracksense.storage.recordings import has_recordings
from tracksense.storage.space_reserve import SpaceReserve

log = logging.getLogger(__name__)

_LOST_FILE = "was deleted or emptied"


class FallbackOutbox:
    """Queues messages whether or not the disk can be written.

    The fallback has its own stream id, so a sequence number that never reached the disk is not used
    twice. Its messages move to the disk as soon as that can be written again.

    The caller changes `open_runs` and `pending_vin`, and then calls `save_state` or `add_message`. Each
    stores both in one transaction, so the first successful write also makes up for the failed ones.
    """

    _disk: Outbox
    _file_id: tuple[int, int] | None  # of the open database; None for a snapshot
    _is_damaged: bool
    # Delivery state that the disk failed to store.
    _last_handled_ids: dict[Outbox, int]
    _unsaved_rejections: list[str]

    def __init__(self, directory: Path) -> None:
        self.damaged_messages: list[StoredMessage] = []  # without a copy; the caller may rebuild them
        self._path = directory / FILE_NAME
        self._mirror = BacklogMirror(directory)
        self._reserve = SpaceReserve(directory)
        self._memory = Outbox(":memory:")
        self._uncorrectable_run_ids: set[str] = set()
        self._write_error: str | None = None
        self._damage_error: str | None = None  # shown until a restart
        was_used = self._mirror.directory.is_dir() or has_recordings(directory)
        self._open_disk(_LOST_FILE if was_used else None)
        self.open_runs, self.pending_vin = self._disk.load_state()
        self._store_restored_copies()

    @property
    def errors(self) -> list[str]:
        return list(filter(None, (self._write_error, self._damage_error)))

    @property
    def stream_id(self) -> str:
        return self._disk.stream_id

    def close(self) -> list[StoredMessage]:
        """Return the undelivered messages that could not be stored, and are therefore lost."""
        self._update_backup()
        lost = [self._memory.get_entry(entry_id).message for entry_id in self._memory.list_undelivered_ids()]
        self._disk.close()
        self._memory.close()
        return lost

    # Writing

    def save_state(self) -> bool:
        """Return whether the state is on disk."""
        return self._commit(lambda: None)

    def add_message(
        self, topic: str, run: RunRecord, create_payload: PayloadFactory, upload: Recording | None = None
    ) -> None:
        if not self._commit(lambda: self._disk.add_message(topic, run, create_payload, upload)):
            self._memory.add_message(topic, run, create_payload)

    def add_upload(self, run_id: str, upload: Recording) -> None:
        """Store the pending upload of a run that has no result."""
        self._commit(lambda: self._disk.add_upload(run_id, upload))

    def restore_message(self, message: StoredMessage) -> None:
        """Queue the replacement of a damaged message, under the same number."""
        self._memory.insert_message(message)
        self.save_state()

    def record_command(self, command_id: str, *, is_executed: bool) -> None:
        """Only an executed command's id survives a restart, so that a sender can repeat any other."""
        self._memory.record_command(command_id)
        if is_executed:
            with self._suppress_write_errors():
                self._disk.record_command(command_id)

    # Maintenance

    def apply_retention(self) -> None:
        self._update_backup()
        with self._suppress_write_errors():
            self._disk.purge_delivered()
            self._disk.checkpoint()
        self._reserve.refill()

    def verify_file(self) -> None:
        """Replace the database if a write found it damaged, or its file was deleted or emptied."""
        if self._file_id is None or (self._file_id == _get_file_id(self._path) and not self._is_damaged):
            return
        with suppress(sqlite3.Error):
            self._mirror.add_missing(self._disk)  # a deleted file is still readable
        self._disk.close()
        with suppress(OSError):
            _set_aside(self._path)
        self._open_disk("was damaged" if self._is_damaged else _LOST_FILE)
        self._store_restored_copies()

    # Delivery

    def get_next_entry(self) -> OutboxEntry | None:
        """Return the oldest intact message that is waiting. Its payload does not change afterward."""
        while entry := self._get_next_waiting():
            if entry.message.is_intact:
                return self._finalize_entry(entry) if entry.boot_id else entry
            self._set_aside_entry(entry)
        return None

    def mark_delivered(self, entry: OutboxEntry) -> None:
        self._set_delivery_state(entry, "sent")

    def mark_parked(self, entry: OutboxEntry, reason: str) -> None:
        self._set_delivery_state(entry, "parked", reason)

    def requeue(self, topic: str | None, from_sequence: int | None, run_id: str | None) -> int:
        self._reset_unsaved_delivery_state()
        count = self._memory.requeue(topic, from_sequence, run_id)
        with self._suppress_write_errors():
            count += self._disk.requeue(topic, from_sequence, run_id)
        return count

    def retry_parked(self) -> None:
        if self._unsaved_rejections:
            self._reset_unsaved_delivery_state()
        self._memory.requeue_parked()
        with self._suppress_write_errors():
            if self._disk.requeue_parked():
                self._reset_unsaved_delivery_state()

    # Queries

    def has_result(self, run_id: str) -> bool:
        return self._disk.has_result(run_id) or self._memory.has_result(run_id)

    def has_command(self, command_id: str) -> bool:
        return self._disk.has_command(command_id) or self._memory.has_command(command_id)

    def count_waiting(self) -> int:
        return sum(outbox.count("waiting", last_id) for outbox, last_id in self._last_handled_ids.items())

    def count_parked(self) -> int:
        return self._disk.count("parked") + self._memory.count("parked") + len(self._unsaved_rejections)

    def get_parked_reason(self) -> str | None:
        if self._unsaved_rejections:
            return self._unsaved_rejections[-1]
        return self._memory.get_parked_reason() or self._disk.get_parked_reason()

    def get_last_sequences(self) -> dict[str, int]:
        return self._disk.get_last_sequences()

    def get_undelivered_run_ids(self) -> set[str]:
        return self._disk.get_undelivered_run_ids()

    def list_uploads(self) -> list[PendingUpload]:
        return self._disk.list_uploads()

    def _commit(self, write: Callable[[], None]) -> bool:
        """Store the state, the fallback's messages and the effect of `write` in one synced transaction."""
        with self._suppress_write_errors():
            while True:
                try:
                    with self._disk.begin_transaction(synced=True):
                        self._disk.copy_messages(self._memory)
                        self._disk.save_state(self.open_runs.values(), self.pending_vin)
                        write()
                    break
                except sqlite3.OperationalError as error:
                    if not (error.sqlite_errorcode == sqlite3.SQLITE_FULL and self._reserve.release()):
                        raise
            self._memory.delete_messages()
            self._write_error = None
            return True
        return False

    @contextmanager
    def _suppress_write_errors(self) -> Iterator[None]:
        """Continue after the block, and report the error, if the disk rejects one of its writes."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            self._is_damaged |= _is_damage(error)
            self._report_write_error(str(error), "free disk space, or replace the card")

    def _report_write_error(self, cause: str, remedy: str) -> None:
        if self._write_error is None:
            self._write_error = (
                f"cannot write to {self._path} ({cause}), so new results are kept in memory only; {remedy}"
            )
            log.error("%s", self._write_error)

    def _report_damage(self, description: str) -> None:
        self._damage_error = description
        log.error("%s", description)

    def _store_restored_copies(self) -> None:
        self.save_state()
        self._update_backup()  # prunes the old copies, which a restart would restore again

    def _update_backup(self) -> None:
        if self._write_error is None or self.save_state():
            self._mirror.prune(self._disk)  # only now are restored copies certain to be in the database
        if self._file_id:
            self._mirror.add_missing(self._disk)

    def _get_next_waiting(self) -> OutboxEntry | None:
        entries = (outbox.get_next_waiting(last_id) for outbox, last_id in self._last_handled_ids.items())
        return next(filter(None, entries), None)

    def _set_delivery_state(
        self, entry: OutboxEntry, state: DeliveryState, reason: str | None = None
    ) -> None:
        if entry.outbox not in self._last_handled_ids:
            return  # its database was replaced meanwhile, and its copy will be sent
        try:
            entry.outbox.set_delivery_state(entry, state, reason)
        except sqlite3.DatabaseError as error:
            self._is_damaged |= _is_damage(error)
            self._last_handled_ids[entry.outbox] = entry.id
            if reason:
                self._unsaved_rejections.append(reason)

    def _reset_unsaved_delivery_state(self) -> None:
        self._last_handled_ids = {self._disk: 0, self._memory: 0}
        self._unsaved_rejections = []

    def _set_aside_entry(self, entry: OutboxEntry) -> None:
        if copy := self._mirror.load(entry):
            self.restore_message(copy)
        else:
            self.damaged_messages.append(entry.message)
        self._set_delivery_state(entry, "damaged")
        self._report_damage(
            f"{entry.topic} message {entry.message.sequence} in {self._path} was damaged, and "
            f"{'was restored from its copy' if copy else 'was set aside'}; replace the card if this recurs"
        )

    def _finalize_entry(self, entry: OutboxEntry) -> OutboxEntry:
        """Correct `started_at` if the clock has been set since the run, in the same boot."""
        message = entry.message
        is_correctable = (
            entry.boot_id == clock.get_boot_id() and entry.run_id not in self._uncorrectable_run_ids
        )
        if is_correctable and entry.uptime_s is not None and clock.is_synced():
            correction = {"started_at": clock.format_utc_time(entry.uptime_s), "clock_synced": True}
            message = message.replace_payload(to_json(json.loads(message.payload) | correction))
            self._mirror.delete(entry)
        with self._suppress_write_errors():
            entry.outbox.finalize_message(entry, message)
            return replace(entry, message=message)
        self._uncorrectable_run_ids.add(entry.run_id)  # a repeat must have the bytes that are sent now
        return entry

    def _open_disk(self, cause_if_new: str | None) -> None:
        """Open the database, and queue the copies of a lost one. Report an empty one with `cause_if_new`."""
        try:
            try:
                self._disk = Outbox(self._path)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # the latter quotes a damaged schema
                if not _is_damage(error):
                    raise
                cause_if_new = f"was damaged, and is kept as {_set_aside(self._path).name}"
                self._disk = Outbox(self._path)
            self._file_id = _get_file_id(self._path)
        except (sqlite3.OperationalError, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise UserError(
                    f"another tracksense is using {self._path.parent}; stop it, or change storage.directory"
                ) from error
            cause = "read-only storage" if not os.access(self._path.parent, os.W_OK) else str(error)
            self._report_write_error(cause, "repair or replace the card, and restart the recorder")
            self._disk, self._file_id = Outbox.open_snapshot(self._path), None
        self._is_damaged = False
        self._reset_unsaved_delivery_state()
        copies = self._mirror.load_orphans(self._disk)
        for message in copies:
            self._memory.insert_message(message)
        if self._file_id and self._disk.is_new and cause_if_new:
            self._report_damage(
                f"{self._path} {cause_if_new}; {len(copies)} undelivered message(s) were restored from "
                "copies; any others are lost, as are pending uploads and the resend history; "
                "compare the received results with the recordings"
            )


def _is_damage(error: Exception) -> bool:
    """Distinguish invalid contents from a disk that fails or is locked."""
    return not isinstance(error, sqlite3.OperationalError) or error.sqlite_errorcode == sqlite3.SQLITE_ERROR


def _get_file_id(database: Path) -> tuple[int, int] | None:
    """Return the inodes of a database and its write-ahead log, or None if one is missing or it is empty."""
    try:
        stat = database.stat()
        return (stat.st_ino, get_log_path(database).stat().st_ino) if stat.st_size else None
    except FileNotFoundError:
        return None


def _set_aside(database: Path) -> Path:
    """Rename a database and its write-ahead log, and return the new path."""
    target = database.with_name(f"damaged-{uuid.uuid4().hex[:8]}-{database.name}")
    for path in database.parent.glob(f"{database.name}*"):
        path.rename(f"{target}{path.name.removeprefix(database.name)}")
    return target
