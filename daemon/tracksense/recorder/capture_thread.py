"""The capture thread: passes audio, detector events and commands to the run state machine.

Only this thread calls the state machine while it runs, so commands and the run detector cannot race.
It executes the actions that concern audio, and posts the others to the service in order.
"""

import logging
import queue
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from tracksense import clock
from tracksense.analysis.protocols import RunEndDetected
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.errors import UserError
from tracksense.messages.commands import Command
from tracksense.messages.problems import ProblemCode
from tracksense.messages.status import MicrophoneStatus
from tracksense.recorder.analysis_thread import AnalysisThread
from tracksense.recorder.audio_sources import (
    MAX_QUEUED_S,
    AudioChunk,
    AudioSource,
    CaptureQueue,
    FileSource,
    MicrophoneSource,
    Request,
    StopCapture,
    drain_requests,
    is_silent_or_clipped,
)
from tracksense.recorder.events import EventSink, MicrophoneChanged, ThreadFailed
from tracksense.recorder.guards import GuardedRunDetector
from tracksense.recorder.run_actions import AppendSamples, CloseRun, DiscardRun, OpenRun
from tracksense.recorder.run_events import (
    AudioReceived,
    CommandRequest,
    InvalidSamples,
    RunEvent,
    StreamEnded,
    StreamStarted,
    UnusableAudio,
)
from tracksense.recorder.run_state import RunStateMachine
from tracksense.recorder.run_writer import RunWriter

log = logging.getLogger(__name__)

MAX_QUEUED_FILE_BLOCKS = 4
RETRY_INTERVAL_S = 3.0
CANDIDATE_TIMEOUT_S = 120.0  # how long a reload waits for a lap that may have begun


class CaptureThread:
    """Runs until it is asked to stop or its file ends, and then posts `CaptureEnded`."""

    _writer: RunWriter  # of the open run

    def __init__(
        self, setup: RecorderSetup, state_machine: RunStateMachine, directory: Path, post: EventSink
    ) -> None:
        self._setup = setup
        self._state_machine = state_machine
        self._directory = directory
        self._post = post
        self._queue: CaptureQueue = queue.SimpleQueue()
        self._detector: GuardedRunDetector | None = None
        self._sample_count = 0  # of the current stream
        self._stop_request: StopCapture | None = None
        self._stop_request_s = self._progress_s = time.monotonic()
        self._microphone_error: str | None = None
        self._source: AudioSource | None = None
        self._analysis_thread = AnalysisThread(
            MAX_QUEUED_FILE_BLOCKS if setup.config.audio.file else round(MAX_QUEUED_S / setup.block_s), post
        )
        threading.Thread(target=self._run, name="capture", daemon=True).start()

    @property
    def stalled_s(self) -> float:
        """How long the capture or the analysis thread has made no progress."""
        return max(time.monotonic() - self._progress_s, self._analysis_thread.stalled_s)

    @property
    def detector_error(self) -> str | None:
        detector = self._detector
        return detector.error if detector else None

    def get_microphone_status(self) -> MicrophoneStatus:
        source = self._source
        return source.get_status() if source else MicrophoneStatus(error=self._microphone_error)

    def submit(self, request: Request) -> None:
        self._queue.put(request)

    def drain_commands(self) -> list[CommandRequest]:
        """After `CaptureEnded`, return the commands that arrived too late for this thread."""
        return [request for request in drain_requests(self._queue) if isinstance(request, CommandRequest)]

    def _run(self) -> None:
        try:
            if path := self._setup.config.audio.file:
                self._capture_stream(FileSource(path, self._setup, self._queue))
            else:
                while not self._stop_request:
                    self._capture_microphone()
            self._analysis_thread.close()
        except Exception as error:  # noqa: BLE001  (the main thread raises it)
            self._post(ThreadFailed(error))

    def _capture_microphone(self) -> None:
        try:
            source = MicrophoneSource(self._setup, self._queue)
        except UserError as error:
            self._report_microphone_error(str(error))
            self._dispatch(StreamEnded(ProblemCode.MICROPHONE_LOST))
            self._wait_for_retry()
            return
        if self._capture_stream(source) == ProblemCode.MICROPHONE_LOST:
            self._report_microphone_error(f"{source.name} stopped delivering audio; plug it in again")
        source.close()  # last, because it can hang
        if not self._stop_request:  # otherwise the queued commands go to the next capture thread
            for request in drain_requests(self._queue):  # the old stream's audio must not join the next
                self._handle_request(request)

    def _capture_stream(self, source: AudioSource) -> ProblemCode | None:
        """Process one stream to its end, and return the problem code of that end."""
        setup = self._setup
        self._source, self._sample_count, self._microphone_error = source, 0, None
        self._detector = GuardedRunDetector(setup.model) if setup.model and setup.detects_runs else None
        self._post(MicrophoneChanged())
        self._dispatch(
            StreamStarted(
                source.kind, setup.rate_hz, clock.get_uptime_s(), setup.config.recorder, setup.detects_runs
            )
        )
        is_single_run = source.kind == "file" and not setup.detects_runs
        if is_single_run:
            self._dispatch(CommandRequest(Command(action="start")))

        for item in source.read():
            self._progress_s = time.monotonic()
            if isinstance(item, AudioChunk):
                self._handle_audio(item)
            elif item:
                self._handle_request(item)
            if self._should_stop() or (is_single_run and not self._state_machine.has_open_run):
                code: ProblemCode | None = ProblemCode.INTERRUPTED
                break
        else:
            code = source.end_code

        events = self._detector.finish() if self._detector else []
        if events and isinstance(events[-1], RunEndDetected):
            events.pop()  # `StreamEnded` closes that run, and adds the problem
        self._dispatch(*events, StreamEnded(code))
        return code

    def _should_stop(self) -> bool:
        if self._stop_request is None:
            return False
        has_candidate = self._detector is not None and self._detector.has_candidate
        awaits_lap = has_candidate and time.monotonic() - self._stop_request_s < CANDIDATE_TIMEOUT_S
        return self._stop_request.is_immediate or not (self._state_machine.has_open_run or awaits_lap)

    def _handle_audio(self, chunk: AudioChunk) -> None:
        start_sample = self._sample_count
        self._sample_count += len(chunk.samples)
        self._dispatch(
            *(InvalidSamples(code, start_sample, self._sample_count) for code in chunk.problem_codes)
        )
        if len(indices := start_sample + np.flatnonzero(~np.isfinite(chunk.samples))):
            self._dispatch(InvalidSamples(ProblemCode.NON_FINITE, int(indices[0]), int(indices[-1]) + 1))
        samples = from_pcm16(to_pcm16(chunk.samples))  # the job must receive exactly what the WAV stores
        self._dispatch(AudioReceived(samples, chunk.end_uptime_s))
        if self._detector and len(samples):
            if chunk.problem_codes or is_silent_or_clipped(samples):
                self._dispatch(UnusableAudio(len(samples)))
            self._dispatch(*self._detector.push(samples))

    def _handle_request(self, request: Request) -> None:
        if isinstance(request, CommandRequest):
            self._dispatch(request)
        elif not (self._stop_request and self._stop_request.is_immediate):
            self._stop_request, self._stop_request_s = request, time.monotonic()

    def _dispatch(self, *events: RunEvent) -> None:
        for event in events:
            for action in self._state_machine.process_event(event):
                match action:
                    case AppendSamples(samples):
                        self._writer.append(samples)
                        continue
                    case OpenRun():
                        self._writer = RunWriter(action, self._setup, self._directory, self._analysis_thread)
                    case DiscardRun():
                        self._writer.discard()
                self._post(action)
                if isinstance(action, CloseRun):  # after the post, so that the outcome cannot precede it
                    self._writer.close(action, self._post)

    def _wait_for_retry(self) -> None:
        deadline_s = time.monotonic() + RETRY_INTERVAL_S
        while not self._stop_request and (timeout_s := deadline_s - time.monotonic()) > 0:
            self._progress_s = time.monotonic()
            with suppress(queue.Empty):
                if isinstance(item := self._queue.get(timeout=timeout_s), CommandRequest | StopCapture):
                    self._handle_request(item)

    def _report_microphone_error(self, error: str) -> None:
        if error != self._microphone_error:
            log.error("%s", error)
            self._microphone_error, self._source = error, None
            self._post(MicrophoneChanged())
