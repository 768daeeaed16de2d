"""Writes the WAV file of an open run so that it survives a power cut."""

import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import soundfile

from tracksense.array_types import Int16Array
from tracksense.storage.recordings import MB, sync_path

log = logging.getLogger(__name__)

SYNC_INTERVAL_S = 0.9  # with a block and the sound card's buffer, a power cut loses less than 2 s
MIN_SYNC_GAP_S = 0.25  # pre-roll and file audio arrive in bursts, which need fewer syncs


class WavWriter:
    """Writes a run as it arrives. If the disk fails, it sets `error` and discards further samples."""

    def __init__(self, path: Path, rate_hz: int, reserve_mb: float) -> None:
        self.path = path
        self.error: str | None = None
        self._min_free_bytes = reserve_mb * MB / 2  # the other half is left for the outbox
        self._sync_interval_samples = SYNC_INTERVAL_S * rate_hz
        self._unsynced_samples = 0
        self._last_sync_s = 0.0
        self._file: soundfile.SoundFile | None = None
        try:
            path.parent.mkdir(mode=0o750, exist_ok=True)  # a user may have deleted it
            self._require_space()
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640)
            # Of libsndfile's formats, WAV is one that can be read in full after its writer is killed.
            self._file = soundfile.SoundFile(descriptor, "w", rate_hz, 1, "PCM_16", format="WAV")
            self._descriptor = descriptor
            sync_path(path.parent)
        except (OSError, soundfile.LibsndfileError) as error:
            self._fail(error)

    def write(self, pcm: Int16Array) -> None:
        if self._file is None:
            return
        try:
            self._file.write(pcm)
            self._unsynced_samples += len(pcm)
            now_s = time.monotonic()
            if (
                self._unsynced_samples >= self._sync_interval_samples
                and now_s - self._last_sync_s >= MIN_SYNC_GAP_S
            ):
                self._unsynced_samples, self._last_sync_s = 0, now_s
                os.fdatasync(self._descriptor)  # SoundFile.flush would hide a failure
                self._require_space()
        except (OSError, soundfile.LibsndfileError, AssertionError) as error:  # the last is a short write
            self._fail(error)

    def close(self) -> None:
        """Sync the samples and write the header. `RecordingStore.move_recording` syncs the header."""
        file, self._file = self._file, None
        try:
            if file is not None:
                file.close()
        except soundfile.LibsndfileError as error:
            self._fail(error)

    def discard(self) -> None:
        self.close()
        with suppress(OSError):  # the file may not have been created
            self.path.unlink()
            sync_path(self.path.parent)

    def _require_space(self) -> None:
        if shutil.disk_usage(self.path.parent).free < self._min_free_bytes:
            raise OSError(0, "less than half of storage.reserve_mb is free")

    def _fail(self, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or "the disk is full or failing"
        self.error = (
            f"cannot store a run's audio in {self.path.parent.parent}: {cause}; "
            "free disk space, or replace the card"
        )
        log.error("%s", self.error)
        self.close()


def repair_header(path: Path) -> float:
    """Write the true length into a WAV that was never closed. Return its duration, or 0 if unreadable."""
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(path, "r+") as file:
        return float(file.frames / file.samplerate)
    return 0.0
