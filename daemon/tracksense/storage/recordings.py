"""Recordings on disk. A file's subdirectory is its state, so a rename commits a change of state."""

import enum
import logging
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracksense.config import StorageSettings
from tracksense.errors import UserError

log = logging.getLogger(__name__)

MB = 1_000_000
_NAME_PATTERN = re.compile(r"\d{8}T\d{6}Z_([0-9a-f-]{36})\.wav")


class RecordingState(enum.StrEnum):
    UNFINISHED = "unfinished"  # being written, or not yet reported
    REPORTED = "recordings"
    UNLABELED = "unlabelled"  # recorded without a model
    SET_ASIDE = "set-aside"  # could not be analyzed


@dataclass(frozen=True)
class RecordingFile:
    run_id: str
    state: RecordingState
    name: str
    size_bytes: int
    modified_at: float


def format_recording_name(run_id: str, started_at: str) -> str:
    """The time in the name is only for sorting."""
    return f"{re.sub('[-:]', '', started_at[:19])}Z_{run_id}.wav"


def create_directories(directory: Path) -> None:
    """Raise `UserError` unless `directory` is writable, or was in use before it became read-only."""
    if (
        os.access(directory / RecordingState.UNFINISHED, os.F_OK)
        and os.statvfs(directory).f_flag & os.ST_RDONLY
    ):
        return
    try:
        directory.mkdir(mode=0o750, parents=True, exist_ok=True)
        for state in RecordingState:
            (directory / state).mkdir(mode=0o750, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"storage.directory: cannot create {error.filename} ({error.strerror}); "
            "choose a directory that this user can write to"
        ) from error
    if not os.access(directory, os.W_OK):
        raise UserError(
            f"storage.directory: {directory} is read-only, or this user may not write to it; "
            "change its permissions, or choose another directory"
        )


def has_recordings(directory: Path) -> bool:
    return any((directory / RecordingState.REPORTED).glob("*.wav"))


def sync_path(path: Path) -> None:
    """Make a file's contents, or a directory's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_durably(source: Path, target: Path) -> None:
    """After a power cut, `target` is the whole old file or the whole new one."""
    sync_path(source)
    source.replace(target)
    sync_path(target.parent)


class RecordingStore:
    """The recordings under one directory. Files with other names are ignored."""

    def __init__(self, directory: Path) -> None:
        create_directories(directory)
        self.directory = directory

    def get_path(self, file: RecordingFile) -> Path:
        return self.directory / file.state / file.name

    def list_files(self, state: RecordingState) -> Iterator[RecordingFile]:
        with suppress(FileNotFoundError), os.scandir(self.directory / state) as entries:
            for entry in entries:
                if name_match := _NAME_PATTERN.fullmatch(entry.name):
                    with suppress(FileNotFoundError):  # the run was canceled during the scan
                        stat = entry.stat()
                        yield RecordingFile(name_match[1], state, entry.name, stat.st_size, stat.st_mtime)

    def move_recording(self, name: str, state: RecordingState | None) -> None:
        """Move a recording out of `UNFINISHED`; a `state` of None deletes it."""
        path = self.directory / RecordingState.UNFINISHED / name
        try:
            if state is None:
                path.unlink(missing_ok=True)
            else:
                (self.directory / state).mkdir(mode=0o750, exist_ok=True)  # a user may have moved it
                sync_path(path)
                path.rename(self.directory / state / name)
            sync_path(path.parent)
        except OSError as error:
            log.error("cannot move or delete %s: %s", path, error.strerror)

    def get_free_bytes(self) -> int:
        with suppress(OSError):  # the directory was deleted, or its disk has failed
            return shutil.disk_usage(self.directory).free
        return 0

    def apply_retention(
        self, settings: StorageSettings, undelivered_run_ids: Collection[str], upload_run_ids: Collection[str]
    ) -> None:
        recordings = [file for state in RecordingState for file in self.list_files(state)]
        for file in select_evictions(
            recordings, settings, undelivered_run_ids, upload_run_ids, self.get_free_bytes(), time.time()
        ):
            try:
                self.get_path(file).unlink(missing_ok=True)
                log.info("removed %s/%s", file.state, file.name, extra={"RUN_ID": file.run_id})
            except OSError as error:
                log.error("cannot remove %s: %s", error.filename, error.strerror)


def select_evictions(
    recordings: Collection[RecordingFile],
    settings: StorageSettings,
    undelivered_run_ids: Collection[str],
    upload_run_ids: Collection[str],
    free_bytes: int,
    now: float,
) -> Iterator[RecordingFile]:
    """Yield the files that exceed keep_days, the quota or the reserve, by priority and then by age."""

    def get_priority(file: RecordingFile) -> int:
        if file.run_id in upload_run_ids:
            return 3
        return 2 if file.state == RecordingState.UNLABELED else int(file.run_id in undelivered_run_ids)

    used_bytes = sum(file.size_bytes for file in recordings)
    excess_bytes = max(used_bytes - settings.quota_mb * MB, settings.reserve_mb * MB - free_bytes)
    for file in sorted(recordings, key=lambda file: (get_priority(file), file.modified_at)):
        is_expired = get_priority(file) == 0 and now - file.modified_at > settings.keep_days * 86400
        if file.state != RecordingState.UNFINISHED and (is_expired or excess_bytes > 0):
            excess_bytes -= file.size_bytes
            yield file
