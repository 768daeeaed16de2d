"""The file through which `status` and `check` read a local daemon's status without a broker."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tracksense.config import Config, read_config
from tracksense.errors import UserError
from tracksense.messages.status import Status

SERVICE_DIRECTORY = Path("/run/tracksense")  # the unit's RuntimeDirectory: in memory, so never full
FILE_NAME = "status.json"
MIN_FILE_BYTES = 16384  # padding, so that a longer status still fits on a full disk
MAX_AGE_S = 60


class LocalStatus(BaseModel):
    pid: int
    config: Path
    reload_count: int  # incremented when a reload has been accepted or rejected
    reload_errors: list[str]  # why the latest reload was rejected
    device: str | None  # the audio.device in effect
    config_in_force: Config | None = None  # it names secrets, but holds none
    broker_error: str | None
    status: Status

    def list_faults(self) -> list[str]:
        return [*([f"broker: {self.broker_error}"] if self.broker_error else []), *self.status.list_faults()]


class StatusFile:
    """Writes the file. Its lock on the directory shows that the daemon is alive."""

    def __init__(self, storage_directory: Path) -> None:
        self._directory = Path(os.environ.get("RUNTIME_DIRECTORY", storage_directory))
        self._lock_descriptor = os.open(self._directory, os.O_RDONLY)
        with suppress(OSError):
            (self._directory / FILE_NAME).unlink()
        fcntl.flock(self._lock_descriptor, fcntl.LOCK_SH)

    def write(self, local: LocalStatus) -> None:
        path, contents = self._directory / FILE_NAME, local.model_dump_json().encode().ljust(MIN_FILE_BYTES)
        temporary_path = path.with_name(f"{FILE_NAME}.new")
        try:
            temporary_path.write_bytes(contents)
            temporary_path.replace(path)
        except OSError:
            with suppress(OSError), path.open("r+b") as file:  # not atomic, but needs no free space
                file.write(contents)
                file.truncate()

    def close(self) -> None:
        os.close(self._lock_descriptor)


def require_daemon(config: Path) -> LocalStatus:
    if local := find_daemon(config):
        return local
    raise UserError(f"no recorder is running on {config}; see `systemctl status tracksense`")


def find_daemon(config: Path) -> LocalStatus | None:
    """Return the status of the daemon that uses this config file, or None if none is running."""
    local = _read_if_alive(Path(os.environ.get("RUNTIME_DIRECTORY", SERVICE_DIRECTORY)))
    if local and local.config.resolve() == config.resolve():
        return local
    return _read_if_alive(read_config(config).storage.directory)


def _read_if_alive(directory: Path) -> LocalStatus | None:
    path = directory / FILE_NAME
    try:
        if not _is_locked(directory):
            return None
        if (age_s := time.time() - path.stat().st_mtime) > MAX_AGE_S:
            raise UserError(
                f"the recorder has not updated {path} for {age_s:.0f} s: it hangs, or that disk is "
                "read-only; see its log, or `tracksense watch`"
            )
        return LocalStatus.model_validate_json(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValidationError:
        return None
    except PermissionError as error:
        raise UserError(
            f"{directory} is readable only by the recorder; run this command with sudo"
        ) from error


def _is_locked(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
