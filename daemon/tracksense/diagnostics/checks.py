"""The checks of `tracksense check`. They pass only if the daemon would work, and do not disturb one."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import soundfile

from tracksense import clock
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.audio.files import read_info
from tracksense.config import Config, ModelSettings, read_config
from tracksense.diagnostics.broker_check import check_broker
from tracksense.diagnostics.check_result import CheckName, CheckResult, CheckWarning
from tracksense.diagnostics.microphone_check import check_held_microphone, check_microphone
from tracksense.diagnostics.speed_check import check_speed
from tracksense.errors import UserError
from tracksense.limits import TRACK_RATE_HZ
from tracksense.model_loader import build_setup, load_setup
from tracksense.storage.recordings import MB
from tracksense.system.status_file import LocalStatus, find_daemon
from tracksense.transport.https_client import put_audio
from tracksense.transport.model_download import download_model

if TYPE_CHECKING:
    from tracksense.locks.model import LockModel


def run_checks(config_path: Path, only: Collection[CheckName] | None) -> Iterator[CheckResult]:
    """Check the config, then the components in `only`, or all configured components if it is None."""
    try:
        config = read_config(config_path)
        yield CheckResult(
            CheckName.CONFIG, "ok", f"{config_path} sets up recorder {config.get_recorder_id()}"
        )
    except UserError as error:
        yield CheckResult(CheckName.CONFIG, "FAULT", str(error))
        return
    diagnostics = Diagnostics(config_path, config)
    checks = {
        CheckName.MODEL: diagnostics.check_model,
        CheckName.SPEED: diagnostics.check_speed,
        CheckName.MICROPHONE: diagnostics.check_microphone,
        CheckName.CAMERA: diagnostics.check_camera,
        CheckName.BROKER: diagnostics.check_broker,
        CheckName.UPLOAD: diagnostics.check_upload,
        CheckName.DISK: diagnostics.check_disk,
        CheckName.CLOCK: diagnostics.check_clock,
    }
    is_configured = {CheckName.CAMERA: config.camera is not None, CheckName.UPLOAD: config.upload is not None}
    for name, check in checks.items():
        if name in only if only else is_configured.get(name, True):
            yield _run_check(name, check)


def _run_check(name: CheckName, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    except CheckWarning as warning:
        return CheckResult(name, "note", str(warning))
    except UserError as error:
        return CheckResult(name, "FAULT", str(error))


class Diagnostics:
    """Each check returns a description, or raises `CheckWarning` or `UserError` with the remedy."""

    def __init__(self, path: Path, config: Config) -> None:
        self._path = path
        self._config = config

    @cached_property
    def _setup(self) -> RecorderSetup:
        """Without the camera, which loading would open, and with the server's model if there is a URL."""
        config = self._config.model_copy(update={"camera": None})
        if not config.model.url:
            return load_setup(config)
        with tempfile.TemporaryDirectory() as directory:  # under sudo, the storage must stay untouched
            path = Path(directory, "model.onnx")
            download_model(config.model, path)
            try:
                return load_setup(config.model_copy(update={"model": ModelSettings(path=path)}))
            except UserError as error:
                raise UserError(str(error).replace(str(path), config.model.url)) from error

    @cached_property
    def _daemon(self) -> LocalStatus | None:
        return find_daemon(self._path)

    def check_model(self) -> str:
        setup = self._setup
        if setup.model is None:
            raise CheckWarning("none: runs are recorded for labeling, and no results are published")
        trigger = "detected automatically" if setup.detects_runs else "started and stopped manually"
        source = self._config.model.url or self._config.model.path
        return f"{source} is {setup.model.model_id}; {setup.rate_hz} Hz; runs are {trigger}"

    def check_speed(self) -> str:
        try:
            setup = self._setup
        except UserError as error:
            raise UserError("not measured, since the model does not load") from error
        if setup.model is None:
            return "nothing to measure without a model"
        return check_speed(setup.model, detects_runs=setup.detects_runs)

    def check_microphone(self) -> str:
        audio = self._config.audio
        if audio.file:
            info = read_info(audio.file)
            return f"not used: {audio.file} has {info.duration_s:.1f} s at {info.rate_hz} Hz"
        from tracksense.audio.microphone import list_input_names  # importing it starts PortAudio

        available = "free microphones: " + ("; ".join(list_input_names()) or "none")
        try:
            if self._daemon and self._daemon.device == audio.device:
                return f"{check_held_microphone(self._daemon.status.microphone)}\n{available}"
            return f"{check_microphone(self._get_capture_setup())}\n{available}"
        except (CheckWarning, UserError) as error:
            raise type(error)(f"{error}\n{available}") from error

    def check_camera(self) -> str:
        camera = self._config.camera
        if not (camera and self._setup.model):
            return "not used"
        running = self._daemon and self._daemon.config_in_force
        if running and running.camera and running.camera.source.resolve() == camera.source.resolve():
            if not camera.source.exists():
                raise UserError(
                    f"{camera.source} does not exist; plug the camera in, or change camera.source"
                )
            raise CheckWarning(
                f"{camera.source} is held by the running recorder and was not opened; "
                "a fault shows as camera_failed in results. Stop the recorder to test it"
            )
        if not (model := load_setup(self._config).model):
            raise CheckWarning("not tested, since the recorder has not yet downloaded a model")
        return cast("LockModel", model).check_camera()

    def check_broker(self) -> str:
        try:
            daemon = self._daemon
        except UserError:  # its status needs sudo, and this check does not
            daemon = None
        return check_broker(self._config, daemon)

    def check_upload(self) -> str:
        """Store a short file under a fixed name, in the directory that the recordings go to."""
        if not self._config.upload:
            return "not used"
        flac = io.BytesIO()
        soundfile.write(flac, np.zeros(TRACK_RATE_HZ, np.int16), TRACK_RATE_HZ, format="FLAC")
        url = put_audio(self._config.upload, self._config.get_recorder_id(), "check", "flac", flac)
        return f"stored 1 s of silence at {url}"

    def check_disk(self) -> str:
        storage = self._config.storage
        # Nothing is created: under sudo it would belong to root, and the recorder could not write to it.
        directory = next(
            directory
            for directory in (storage.directory, *storage.directory.parents)
            if os.access(directory, os.F_OK)
        )
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise UserError(f"cannot write in {directory}; run this with sudo, or change storage.directory")
        if (daemon := self._daemon) and daemon.status.disk.error:
            raise UserError(daemon.status.disk.error)
        free_mb = shutil.disk_usage(directory).free / MB
        if free_mb < storage.reserve_mb / 2:
            raise UserError(
                f"only {free_mb:.0f} MB are free in {directory}; free some space, or lower storage.reserve_mb"
            )
        return f"{free_mb:.0f} MB are free for {storage.directory}"

    def check_clock(self) -> str:
        now = clock.format_utc_time(clock.get_uptime_s())
        if not clock.is_synced():
            raise CheckWarning(
                f"{now} is not synchronized, and results will say so; try `timedatectl set-ntp true`"
            )
        return f"{now}, synchronized"

    def _get_capture_setup(self) -> RecorderSetup:
        try:
            return self._setup
        except UserError:
            return build_setup(self._config, None)  # `check_model` reports the error
