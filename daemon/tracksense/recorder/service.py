"""The daemon's only event loop, with its start, reload and shutdown. It runs on the main thread."""

import gc
import logging
import math
import os
import queue
import time
from importlib.metadata import version
from pathlib import Path

from tracksense import clock
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.errors import UserError
from tracksense.messages.commands import Command
from tracksense.messages.drift import Drift
from tracksense.messages.missed import MissedReason
from tracksense.messages.status import Backlog, BoardStatus, Status
from tracksense.recorder.audio_sources import StopCapture
from tracksense.recorder.capture_thread import CaptureThread
from tracksense.recorder.command_handler import CommandHandler
from tracksense.recorder.config_manager import ConfigManager
from tracksense.recorder.events import CaptureEnded, Event, ThreadFailed
from tracksense.recorder.model_updater import ModelPollResult, ModelUpdater, poll_model
from tracksense.recorder.recovery import rebuild_damaged_results, recover_runs
from tracksense.recorder.run_actions import (
    CloseRun,
    DiscardRun,
    DropPendingVin,
    OpenRun,
    ReplyToCommand,
    SetPendingVin,
    SetRunVin,
    SetSurface,
)
from tracksense.recorder.run_events import CommandRequest
from tracksense.recorder.run_persistence import persist_action
from tracksense.recorder.run_state import RunStateMachine
from tracksense.recorder.status_reporter import StatusReporter
from tracksense.storage.recordings import RecordingState
from tracksense.storage.run_repository import RunOutcome, RunRepository
from tracksense.system.board import read_board_status
from tracksense.system.gpio import GpioController
from tracksense.system.status_file import LocalStatus
from tracksense.system.systemd import SystemdNotifier
from tracksense.transport.mqtt_connection import (
    Connected,
    Disconnected,
    MessageReceived,
    MqttEvent,
    PublishAcknowledged,
)
from tracksense.transport.publisher import Publisher
from tracksense.transport.uploader import Uploader, UploadResult

log = logging.getLogger(__name__)

VERSION = version("tracksense")
REPORT_INTERVAL_S = 2.0
REPORT_DELAY_S = 0.1  # after an event: a result is published first, and a burst causes one report
RETENTION_INTERVAL_S = 60.0
RETENTION_DELAY_S = 0.25  # after a run, so that its result is published first
BOARD_INTERVAL_S = 30.0
RETRY_PARKED_INTERVAL_S = 900.0
QUIT_TIMEOUT_S = 5.0  # to finish the open run and deliver; the rest stays in the outbox
DISCONNECT_TIMEOUT_S = 1.0
NO_DOWNLOAD_ERROR = "no model has been downloaded from model.url yet, so runs get no result; wait"


class Service:
    # Replaced by a reload; `_start_capture` sets them.
    is_capturing: bool
    _capture: CaptureThread
    _command_handler: CommandHandler
    _status_reporter: StatusReporter
    _is_drift_stale: bool
    _next_retention_s: float
    _next_parked_retry_s: float

    def __init__(
        self, config_manager: ConfigManager, notifier: SystemdNotifier, events: queue.SimpleQueue[Event]
    ) -> None:
        self._config_manager = config_manager
        self._notifier = notifier
        self._events = events
        self._state_machine = RunStateMachine()
        self._next_setup: RecorderSetup | None = None  # applied when the capture thread has ended
        self._surface: str | None = None
        self._quit_deadline_s = math.inf
        self._board, self._next_board_s = BoardStatus(), 0.0
        self._drift: list[Drift] = []
        self._model_updater = ModelUpdater(config_manager.load_setup, events.put)
        self._setup, directory = config_manager.load_initial_setup()
        self._open_storage(directory)
        if self._setup.config.audio.file and self._setup.config.model.url:
            self._fetch_model()
        self._connect()
        self._start_capture()

    def run(self) -> None:
        """Serve until told to quit, or until `audio.file` is processed and its results are delivered."""
        self._status_reporter.report(self._build_local_status())
        self._notifier.notify_ready()
        log.info("recorder %s is ready", self._publisher.recorder)
        next_report_s = time.monotonic()
        while not self._is_done():
            event = self._wait_for_event(next_report_s - time.monotonic())
            self._repository.outbox.verify_file()
            if event is not None:
                self._handle_event(event)
                next_report_s = min(next_report_s, time.monotonic() + REPORT_DELAY_S)
            self._deliver()
            self._run_maintenance()
            if self._publisher.alive:
                self._notifier.feed_watchdog(self._capture.stalled_s if self.is_capturing else 0)
            if time.monotonic() >= next_report_s:
                next_report_s = time.monotonic() + REPORT_INTERVAL_S
                self._status_reporter.report(self._build_local_status())
        self._shut_down()

    # The loop

    def _is_done(self) -> bool:
        if time.monotonic() >= self._quit_deadline_s:
            return True
        if self.is_capturing:
            return False
        if self._quit_deadline_s < math.inf:
            return not (self._publisher.connected and self._repository.outbox.count_waiting())
        return not self._has_backlog()

    def _wait_for_event(self, timeout_s: float) -> Event | None:
        try:
            return self._events.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            return None

    def _handle_event(self, event: Event) -> None:
        repository = self._repository
        match event:
            # Control signals
            case "start" | "stop":
                self._submit_command(CommandRequest(Command(action=event)))
            case "toggle":
                self._handle_event("stop" if repository.current_run else "start")
            case "reload" if setup := self._config_manager.reload():
                self._model_updater.reset()
                self._schedule_setup(setup)
            case "quit":
                self._quit_deadline_s = min(self._quit_deadline_s, time.monotonic() + QUIT_TIMEOUT_S)
                self._capture.submit(StopCapture(is_immediate=True))

            # Other threads
            case RunOutcome():
                repository.close_run(event, self._setup.config)
                self._is_drift_stale = True
                self._next_retention_s = min(self._next_retention_s, time.monotonic() + RETENTION_DELAY_S)
            case MessageReceived():
                self._command_handler.handle_message(event)
            case Connected() | Disconnected() | PublishAcknowledged():
                self._publisher.handle_event(event, repository.outbox)
                if isinstance(event, Connected):
                    self._status_reporter.invalidate()
            case UploadResult(upload):
                self._uploader.handle_result(event)
                if not event.error:
                    repository.report_upload(upload.run_id, upload.recording, event.url, event.lost)
            case ModelPollResult():
                if setup := self._model_updater.handle_result(event, self._get_latest_setup().config):
                    self._schedule_setup(setup)
            case CaptureEnded():
                self._handle_capture_end()
            case ThreadFailed(error):
                raise error

            # The run state machine
            case ReplyToCommand():
                self._command_handler.handle_reply(event)
            case SetSurface(surface):
                self._surface = surface
            case OpenRun() | CloseRun() | DiscardRun():
                self._surface = None
                persist_action(event, repository)
            case SetPendingVin() | DropPendingVin() | SetRunVin():
                persist_action(event, repository)

    def _submit_command(self, request: CommandRequest) -> None:
        if self.is_capturing:
            self._capture.submit(request)
        else:
            reply = ReplyToCommand(request, rejection_reason="the audio has ended")
            self._command_handler.handle_reply(reply)

    def _deliver(self) -> None:
        self._publisher.publish_next(self._repository.outbox)
        for upload in self._repository.archive_recordings():  # after publishing, because it syncs the disk
            self._uploader.enqueue(upload)
        if settings := self._setup.config.upload:
            self._uploader.upload_next(settings, self._publisher.recorder)

    def _run_maintenance(self) -> None:
        rebuild_damaged_results(
            self._repository,
            self._setup,
            self._config_manager.load_setup,
            lambda: self._notifier.feed_watchdog(0),
        )
        now_s = time.monotonic()
        if now_s >= self._next_parked_retry_s:
            self._next_parked_retry_s = now_s + RETRY_PARKED_INTERVAL_S
            self._repository.outbox.retry_parked()
        if now_s >= self._next_retention_s:
            self._next_retention_s = now_s + RETENTION_INTERVAL_S
            self._apply_retention()
        if now_s >= self._next_board_s:
            self._board, self._next_board_s = read_board_status(), now_s + BOARD_INTERVAL_S
        if self._is_drift_stale:
            self._update_drift()
        if not self._next_setup and self._can_change_directory():
            self._schedule_setup(self._setup)
        if not self._setup.config.audio.file:
            self._model_updater.poll_if_due(self._get_latest_setup(), self._repository.list_trial_paths)

    def _update_drift(self) -> None:
        model, detect_drift = self._setup.model, self._setup.detect_drift
        profiles = self._repository.history.profiles_by_model.get(model.model_id, []) if model else []
        known = {(drift.code, drift.surface) for drift in self._drift}
        self._drift, self._is_drift_stale = detect_drift(profiles) if detect_drift else [], False
        for drift in self._drift:
            if (drift.code, drift.surface) not in known:
                log.warning("%s", drift.message)

    def _apply_retention(self) -> None:
        upload_run_ids = {upload.run_id for upload in self._uploader.queue}
        self._repository.apply_retention(self._setup.config.storage, upload_run_ids)

    def _has_backlog(self) -> bool:
        has_uploads = self._setup.config.upload and self._uploader.queue
        return bool(self._repository.outbox.count_waiting() or has_uploads)

    # Start and reload

    def _open_storage(self, directory: Path) -> None:
        self._repository = repository = RunRepository(directory, self._setup.config.get_recorder_id())
        recover_runs(
            repository, self._setup, self._config_manager.load_setup, self._notifier.extend_start_timeout
        )
        directories = [directory / RecordingState.REPORTED, directory / RecordingState.UNLABELED]
        self._uploader = Uploader(repository.outbox.list_uploads(), directories, self._events.put)

    def _fetch_model(self) -> None:
        """Poll once before `audio.file` is read, because the model cannot change afterward."""
        result = poll_model(self._setup, self._config_manager.load_setup, self._repository.list_trial_paths())
        self._setup = self._model_updater.handle_result(result, self._setup.config) or self._setup
        if self._setup.model is None:
            raise UserError(f"there is no model with which to analyze audio.file: {result.error}")

    def _get_latest_setup(self) -> RecorderSetup:
        return self._next_setup or self._setup

    def _connect(self) -> None:
        config = self._setup.config
        self._publisher = Publisher(config.mqtt, config.get_recorder_id(), self._events.put)

    def _start_capture(self) -> None:
        config, post = self._setup.config, self._events.put
        if self._can_change_directory():
            previous = self._repository
            self._open_storage(config.storage.directory)
            previous.transfer_pending_vin(self._repository)
            previous.outbox.close()
        repository, directory = self._repository, self._repository.recordings.directory
        repository.recorder = self._publisher.recorder
        self._config_manager.save_directory(directory)
        self._next_retention_s = self._next_parked_retry_s = 0.0
        self._is_drift_stale = True
        self._command_handler = CommandHandler(repository.outbox, self._publisher, self._submit_command)
        self._capture = CaptureThread(self._setup, self._state_machine, directory, post)
        self.is_capturing = True
        self._gpio = GpioController(config.gpio, post)
        self._status_reporter = StatusReporter(
            config.storage.directory, self._publisher, self._notifier, self._gpio
        )

    def _can_change_directory(self) -> bool:
        """A new storage.directory takes effect only when the old one holds nothing undelivered."""
        if self._repository.recordings.directory == self._setup.config.storage.directory:
            return False
        return not (self._has_backlog() or self._repository.outbox.count_parked() or self._uploader.busy)

    def _schedule_setup(self, setup: RecorderSetup) -> None:
        if not self._setup.config.audio.file:  # a new capture thread would process the file again
            self._next_setup = setup
            self._capture.submit(StopCapture(is_immediate=False))

    def _handle_capture_end(self) -> None:
        self.is_capturing = False
        late_commands = self._capture.drain_commands()
        if self._next_setup and self._quit_deadline_s == math.inf:
            self._apply_setup(self._next_setup)
        else:
            self._repository.drop_pending_vin(MissedReason.RESTART)
        for request in late_commands:
            self._submit_command(request)

    def _apply_setup(self, setup: RecorderSetup) -> None:
        config = setup.config
        needs_new_connection = (
            config.mqtt != self._setup.config.mqtt or config.get_recorder_id() != self._publisher.recorder
        )
        if needs_new_connection:
            self._disconnect()
        self._gpio.close()
        self._status_reporter.close()
        self._setup, self._next_setup = setup, None
        if needs_new_connection:
            self._connect()
        self._start_capture()
        gc.collect()  # the previous model holds its camera until it is freed
        log.info("the new settings are in effect")

    # Shutdown

    def _shut_down(self) -> None:
        self._notifier.notify_stopping()
        self._apply_retention()
        self._disconnect()
        self._gpio.close()
        self._status_reporter.close()
        backlog = self._build_backlog()
        if lost_messages := self._repository.outbox.close():
            for message in lost_messages:
                log.error(
                    "lost a %s message: %s", message.topic, message.payload, extra={"RUN_ID": message.run_id}
                )
            raise UserError(
                f"{len(lost_messages)} message(s) were neither stored nor delivered, and remain only in this "
                f"log; free space in {self._repository.recordings.directory}, or replace the card"
            )
        if backlog.parked and self._setup.config.audio.file:
            raise UserError(
                f"the broker refused {backlog.parked} message(s), which stay queued: {backlog.parked_reason}"
            )

    def _disconnect(self) -> None:
        """Publish the `stopped` status, wait for its acknowledgment, and close the connection."""
        publisher = self._publisher
        publisher.publish_transient(self._build_status().model_copy(update={"connection": "stopped"}))
        deferred: list[Event] = []
        deadline_s = time.monotonic() + DISCONNECT_TIMEOUT_S
        while publisher.busy and time.monotonic() < deadline_s:
            event = self._wait_for_event(deadline_s - time.monotonic())
            if isinstance(event, PublishAcknowledged | Disconnected):
                self._handle_event(event)
            elif event is not None:
                deferred.append(event)
        publisher.close()
        while (event := self._wait_for_event(0)) is not None:
            deferred.append(event)
        for event in deferred:
            if not isinstance(event, MqttEvent):  # those belong to the closed connection
                self._events.put(event)

    # Status

    def _build_local_status(self) -> LocalStatus:
        return LocalStatus(
            pid=os.getpid(),
            config=self._config_manager.path,
            reload_count=self._config_manager.reload_count,
            reload_errors=self._config_manager.errors,
            device=self._setup.config.audio.device,
            config_in_force=self._setup.config,
            broker_error=self._publisher.error,
            status=self._build_status(),
        )

    def _build_status(self) -> Status:
        setup, repository, run = self._setup, self._repository, self._repository.current_run
        config_errors = [*self._config_manager.errors, *filter(None, [self._gpio.error])]
        if (directory := repository.recordings.directory) != setup.config.storage.directory:
            config_errors.append(f"storage.directory changes once the backlog in {directory} is delivered")
        awaits_model = setup.config.model.url and not self._get_latest_setup().model
        last_sequences = repository.outbox.get_last_sequences()
        return Status(
            recorder=self._publisher.recorder,
            connection="online",
            time=clock.format_utc_time(clock.get_uptime_s()),
            version=VERSION,
            job=setup.config.recorder.job,
            model=setup.model.model_id if setup.model else None,
            model_track=setup.track,
            model_training_date=setup.training_date,
            model_error=self._model_updater.error or (NO_DOWNLOAD_ERROR if awaits_model else None),
            state="recording" if run else "listening" if setup.detects_runs else "idle",
            run_id=run.run_id if run else None,
            vin=run.vin if run else None,
            surface=self._surface,
            next_vin=repository.pending_vin,
            expired_vin=repository.last_missed_vin,
            stream_id=repository.outbox.stream_id,
            last_sequence=last_sequences,
            clock_synced=clock.is_synced(),
            microphone=self._capture.get_microphone_status(),
            detector_error=self._capture.detector_error,
            backlog=self._build_backlog(),
            disk=repository.get_disk_status(),
            config_errors=config_errors,
            last_run=repository.history.last_run,
            verdict_counts=repository.history.verdict_counts,
            missed_count=last_sequences.get("missed", 0),
            board=self._board,
            drift=self._drift,
        )

    def _build_backlog(self) -> Backlog:
        outbox = self._repository.outbox
        return Backlog(
            waiting=outbox.count_waiting(),
            parked=outbox.count_parked(),
            parked_reason=outbox.get_parked_reason(),
            uploads=len(self._uploader.queue),
            upload_error=self._uploader.error,
        )
