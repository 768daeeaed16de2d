"""Upload of recordings to the plant's HTTPS server, as FLAC if the sample rate allows it."""

import io
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import soundfile

from tracksense.audio.files import compute_pcm_sha256, read_blocks, read_info
from tracksense.audio.pcm import PcmHash, to_pcm16
from tracksense.config import UploadSettings
from tracksense.errors import UserError
from tracksense.messages.results import Recording
from tracksense.transport.https_client import AudioFormat, put_audio

log = logging.getLogger(__name__)

READ_BYTES = 1 << 20
DAMAGED_REASON = "the file on the recorder is damaged"
INITIAL_BACKOFF_S, MAX_BACKOFF_S = 1.0, 300.0


class UploadRequest(Protocol):
    @property
    def run_id(self) -> str: ...

    @property
    def recording(self) -> Recording: ...


@dataclass(frozen=True)
class UploadResult:
    """The result of one attempt. Exactly one of `url`, `lost` and `error` is set."""

    upload: UploadRequest
    url: str | None = None  # where the file was stored
    lost: str | None = None  # why it can never be uploaded
    error: str | None = None  # why this attempt failed; it is retried


class Uploader:
    """Uploads the recordings in `directories` one at a time, with exponential backoff.

    `post` is called on the upload thread. The caller passes each result back to `handle_result`.
    """

    def __init__(
        self,
        pending: Iterable[UploadRequest],
        directories: Sequence[Path],
        post: Callable[[UploadResult], None],
    ) -> None:
        self.queue = deque(pending)  # includes the upload in progress
        self.error: str | None = None
        self.busy = False
        self._directories = directories
        self._post = post
        self._backoff_s = self._next_attempt_s = 0.0

    def enqueue(self, upload: UploadRequest) -> None:
        self.queue.append(upload)

    def upload_next(self, settings: UploadSettings, recorder: str) -> None:
        """Start the next attempt, unless one is in progress or the backoff has not elapsed."""
        if self.queue and not self.busy and time.monotonic() >= self._next_attempt_s:
            self.busy = True
            upload = self.queue[0]
            directory = max(self._directories, key=lambda path: (path / upload.recording.name).exists())
            threading.Thread(
                target=lambda: self._post(upload_recording(upload, directory, settings, recorder)),
                name="upload",
                daemon=True,
            ).start()

    def handle_result(self, result: UploadResult) -> None:
        if result.error and result.error != self.error:
            log.warning("%s; the upload will be retried", result.error)
        self.busy, self.error = False, result.error
        self.queue.remove(result.upload)
        if result.error:
            self.queue.append(result.upload)  # last, so that one rejected file does not block the others
            self._backoff_s = min(max(2 * self._backoff_s, INITIAL_BACKOFF_S), MAX_BACKOFF_S)
        else:
            self._backoff_s = 0.0
        self._next_attempt_s = time.monotonic() + self._backoff_s


def upload_recording(
    upload: UploadRequest, directory: Path, settings: UploadSettings, recorder: str
) -> UploadResult:
    """Make one attempt. A recording is `lost` only if its file is absent, or readable but damaged."""
    path = directory / upload.recording.name
    try:
        _require_readable(path)
        body, audio_format, pcm_sha256 = _encode_recording(path)
    except (OSError, MemoryError, UserError) as error:
        cause = error.__cause__ if isinstance(error, UserError) else error
        if isinstance(cause, FileNotFoundError):
            return UploadResult(upload, lost="the disk or the quota was full, or the file was removed")
        if isinstance(cause, OSError | MemoryError):
            reason = getattr(cause, "strerror", None) or "out of memory"
            return UploadResult(upload, error=f"cannot read {path} for upload ({reason}); check the disk")
        return UploadResult(upload, lost=DAMAGED_REASON)
    with body:
        if pcm_sha256 != upload.recording.pcm_sha256:
            return UploadResult(upload, lost=DAMAGED_REASON)
        try:
            return UploadResult(upload, url=put_audio(settings, recorder, path.stem, audio_format, body))
        except UserError as error:
            return UploadResult(upload, error=str(error))


def _require_readable(path: Path) -> None:
    """Raise `OSError` on a read error, which libsndfile would report as a damaged or shorter file."""
    with path.open("rb") as file:
        while file.read(READ_BYTES):
            pass


def _encode_recording(path: Path) -> tuple[BinaryIO, AudioFormat, str]:
    """Return the request body, its format and its `pcm_sha256`."""
    rate_hz = read_info(path).rate_hz
    # These are the rates that a FLAC frame header can state. Ultrasonic lock cycles may exceed them.
    if not (rate_hz <= 0xFFFF or (rate_hz % 10 == 0 and rate_hz // 10 <= 0xFFFF)):
        pcm_sha256 = compute_pcm_sha256(path, rate_hz)
        return path.open("rb"), "wav", pcm_sha256
    # In memory: on a full disk, libsndfile can write a truncated file without an error.
    flac, pcm_hash = io.BytesIO(), PcmHash()
    with soundfile.SoundFile(flac, "w", rate_hz, 1, "PCM_16", format="FLAC") as encoder:
        for block in read_blocks(path, rate_hz):
            pcm_hash.push(block)
            encoder.write(to_pcm16(block))
    return flac, "flac", pcm_hash.hexdigest()
