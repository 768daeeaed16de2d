"""The two sources of audio: a file and a microphone. Each yields audio and requests in stream order."""

import logging
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tracksense import clock
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.array_types import Float32Array
from tracksense.audio.files import read_blocks, read_info
from tracksense.audio.microphone_monitor import (
    LOW_LEVEL_DBFS,
    AudioBlock,
    MicrophoneMonitor,
    compute_level_dbfs,
)
from tracksense.audio.resample import Resampler
from tracksense.errors import UserError
from tracksense.messages.problems import ProblemCode
from tracksense.messages.results import Source
from tracksense.messages.status import MicrophoneStatus
from tracksense.recorder.run_events import CommandRequest

if TYPE_CHECKING:
    from tracksense.audio.microphone import Microphone

log = logging.getLogger(__name__)

MAX_QUEUED_S = 20.0  # of microphone audio, in the capture queue and again in the analysis queue
POLL_INTERVAL_S = 1.0
MICROPHONE_TIMEOUT_S = 3.0
MAX_CLIPPED_FRACTION = 0.05  # the run detector still works with less
CLIPPING_LEVEL = 0.999


@dataclass(frozen=True)
class StopCapture:
    """Asks the capture thread to end, either immediately or once no run is open."""

    is_immediate: bool


@dataclass(frozen=True)
class AudioChunk:
    """Mono samples at the recorder's rate."""

    samples: Float32Array
    end_uptime_s: float
    problem_codes: tuple[ProblemCode, ...] = ()  # that apply to all of the samples


type Request = CommandRequest | StopCapture
# One queue for both keeps a command in order with the audio around it.
type CaptureQueue = queue.SimpleQueue[AudioBlock | Request]


class AudioSource(Protocol):
    kind: Source
    end_code: ProblemCode | None  # the problem of a run that is open when `read` ends

    def read(self) -> Iterator[AudioChunk | Request | None]:
        """Yield until the source ends. None marks a `POLL_INTERVAL_S` without input."""

    def get_status(self) -> MicrophoneStatus:
        """May be called from any thread."""


def drain_requests(capture_queue: CaptureQueue) -> Iterator[Request]:
    """Yield the queued requests, and discard the queued audio."""
    while not capture_queue.empty():
        if isinstance(item := capture_queue.get(), CommandRequest | StopCapture):
            yield item


def is_silent_or_clipped(samples: Float32Array) -> bool:
    """Return whether a lap could go undetected in these samples, which must be finite and not empty."""
    is_clipped = np.count_nonzero(np.abs(samples) > CLIPPING_LEVEL) > MAX_CLIPPED_FRACTION * len(samples)
    return bool(is_clipped) or compute_level_dbfs(samples) < LOW_LEVEL_DBFS


def open_microphone(setup: RecorderSetup, accept: Callable[[AudioBlock], bool]) -> Microphone:
    """Start the configured microphone, or raise `UserError`."""
    from tracksense.audio.microphone import Microphone  # importing it starts PortAudio

    audio = setup.config.audio
    microphone = Microphone(audio.device, audio.channel, setup.rate_hz, setup.block_s, accept)
    try:
        setup.require_rate(microphone.rate_hz, microphone.name)
        microphone.start()
    except UserError:
        microphone.close()
        raise
    return microphone


class FileSource:
    """Reads `audio.file` at full speed."""

    kind: Source = "file"

    def __init__(self, path: Path, setup: RecorderSetup, capture_queue: CaptureQueue) -> None:
        self.end_code: ProblemCode | None = ProblemCode.TRUNCATED if read_info(path).truncated else None
        self._path = path
        self._setup = setup
        self._queue = capture_queue

    def read(self) -> Iterator[AudioChunk | Request]:
        try:
            for samples in read_blocks(
                self._path, self._setup.rate_hz, channel=self._setup.config.audio.channel
            ):
                yield AudioChunk(samples, clock.get_uptime_s())
                yield from drain_requests(self._queue)
        except UserError as error:
            log.error("%s", error)
            self.end_code = ProblemCode.TRUNCATED

    def get_status(self) -> MicrophoneStatus:
        return MicrophoneStatus(ok=True, name=str(self._path))


class MicrophoneSource:
    """One open microphone stream. `read` ends when it stops delivering audio."""

    kind: Source = "microphone"
    end_code: ProblemCode | None = ProblemCode.MICROPHONE_LOST

    def __init__(self, setup: RecorderSetup, capture_queue: CaptureQueue) -> None:
        self._queue = capture_queue
        self._max_block_count = round(MAX_QUEUED_S / setup.block_s)
        self._microphone = open_microphone(setup, self._accept_block)
        self.name = self._microphone.name
        self._resampler = Resampler(self._microphone.rate_hz, setup.rate_hz)
        self._monitor = MicrophoneMonitor(self.name, self._microphone.rate_hz)
        # The monitor can hold a block back, and a request must not overtake it. None stands for a block.
        self._held_items: deque[Request | None] = deque()
        log.info("recording from %s at %d Hz", self.name, self._microphone.rate_hz)

    def read(self) -> Iterator[AudioChunk | Request | None]:
        last_block_s = time.monotonic()
        while time.monotonic() - last_block_s <= MICROPHONE_TIMEOUT_S or not self._queue.empty():
            try:
                item = self._queue.get(timeout=POLL_INTERVAL_S)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, AudioBlock):
                self._held_items.append(None)
                yield from self._release_items(deque(self._monitor.push(item)))
                last_block_s = time.monotonic()
            else:
                self._held_items.append(item)
                yield from self._release_items(deque())

    def get_status(self) -> MicrophoneStatus:
        error = self._monitor.error
        return MicrophoneStatus(
            ok=not error, name=self.name, level_dbfs=self._monitor.level_dbfs, error=error
        )

    def close(self) -> None:
        """Return unread requests to the queue, and close. This can block forever if the driver has hung."""
        for request in [*filter(None, self._held_items), *drain_requests(self._queue)]:
            self._queue.put(request)
        self._microphone.close()

    def _release_items(self, blocks: deque[AudioBlock]) -> Iterator[AudioChunk | Request]:
        while self._held_items and (self._held_items[0] or blocks):
            if request := self._held_items.popleft():
                yield request
            else:
                yield from self._convert_block(blocks.popleft())

    def _accept_block(self, block: AudioBlock) -> bool:
        if self._queue.qsize() >= self._max_block_count:
            return False
        self._queue.put(block)
        return True

    def _convert_block(self, block: AudioBlock) -> Iterator[AudioChunk]:
        rate_hz = self._microphone.rate_hz
        for remaining_count in range(block.missed_samples, 0, -rate_hz):  # one second at a time
            silence = np.zeros(min(remaining_count, rate_hz), np.float32)
            end_uptime_s = (
                block.end_uptime_s - (remaining_count - len(silence) + len(block.samples)) / rate_hz
            )
            yield AudioChunk(self._resampler.push(silence), end_uptime_s, (ProblemCode.DROPPED_AUDIO,))
        codes = tuple(map(ProblemCode, sorted(block.faults)))
        yield AudioChunk(self._resampler.push(block.samples), block.end_uptime_s, codes)
