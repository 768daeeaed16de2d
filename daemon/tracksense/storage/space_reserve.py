"""A file that holds disk space for the outbox, in case another program fills the disk."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

FILE_NAME = "outbox-reserve"
MAX_BYTES = 8 << 20
STEP_BYTES = 128 << 10  # about two commits; a program that fills the disk takes the rest of a step


class SpaceReserve:
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME

    def refill(self) -> None:
        """Grow to `MAX_BYTES`, but to no more than half of the space that is available."""
        with suppress(OSError), self._path.open("ab") as file:
            target_bytes = min(MAX_BYTES, (file.tell() + shutil.disk_usage(self._path).free) // 2)
            if target_bytes > file.tell():
                os.posix_fallocate(file.fileno(), 0, target_bytes)

    def release(self) -> bool:
        """Free one step, and return whether there was any space to free."""
        try:
            size_bytes = self._path.stat().st_size
            os.truncate(self._path, max(size_bytes - STEP_BYTES, 0))
        except OSError:
            return False
        return size_bytes > 0
