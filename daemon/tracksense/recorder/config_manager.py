"""Loads the config file, and falls back to the last good settings while it has an error.

Those are stored in systemd's StateDirectory, because an invalid file cannot say where they are.
Outside systemd an invalid file prevents the start, and the user sees the error.
"""

import importlib
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from tracksense.analysis.recorder_setup import RecorderSetup, SetupLoader
from tracksense.config import DEMO_MODEL_PATH, Config, ModelSettings, read_config
from tracksense.errors import UserError
from tracksense.recorder.model_updater import store_model_copy
from tracksense.storage.recordings import create_directories, replace_durably
from tracksense.transport.credentials import validate_credentials

log = logging.getLogger(__name__)

MAX_ERROR_COUNT = 20  # the status must stay small enough for any broker


class LastKnownGoodConfig(BaseModel):
    format_version: Literal[1] = 1
    config: Config  # with the path of the recorder's own copy of the model
    directory: Path  # the one in use, which differs from storage.directory until its backlog is delivered


class ConfigManager:
    def __init__(self, path: Path, load_setup: SetupLoader) -> None:
        self.path = path
        self._load_setup = load_setup
        self._config: Config | None = None  # the latest valid one
        self.errors: list[str] = []  # why the file was rejected at its latest load
        self.reload_count = 0
        state_directory = os.environ.get("STATE_DIRECTORY")
        self._last_good_path = (
            Path(state_directory, "last-good", "settings.json") if state_directory else None
        )
        self._last_good = self._load_last_good()

    def load_initial_setup(self) -> tuple[RecorderSetup, Path]:
        """Return the settings to start with, and the storage directory that was last in use."""
        last_good = self._last_good
        if last_good is None:
            setup = self._load_file()
            return setup, setup.config.storage.directory
        setup = self.reload() or self.load_setup(last_good.config)
        return setup, last_good.directory if last_good.directory.is_dir() else setup.config.storage.directory

    def load_setup(self, config: Config) -> RecorderSetup:
        """An unusable copy of `model.url` gives a setup without a model, so that a poll can replace it."""
        try:
            return self._load_setup(config)
        except UserError as error:
            if not (config.model.url and str(error).startswith(f"{config.storage.model_copy_path}:")):
                raise
            log.error("%s", error)
            setup = self._load_setup(config.model_copy(update={"model": ModelSettings()}))
            return replace(setup, config=config)

    def reload(self) -> RecorderSetup | None:
        """Load the file. If it is invalid, set `errors` and return None."""
        self.reload_count += 1
        try:
            setup = self._load_file()
        except UserError as error:
            self.errors = str(error).splitlines()[:MAX_ERROR_COUNT]
            log.error("the config file was rejected, so the last good settings stay in use:\n%s", error)
            return None
        self.errors = []
        return setup

    def save_directory(self, directory: Path) -> None:
        if self._last_good:
            self._save_last_good(self._last_good.config, directory)

    def _load_file(self) -> RecorderSetup:
        config = read_config(self.path)
        config.get_recorder_id()
        validate_credentials(config)
        if not config.audio.file:
            importlib.import_module("tracksense.audio.microphone")  # no retry fixes a missing PortAudio
        if config.model.url:
            self._keep_previous_model(config)
        setup = self.load_setup(config)
        create_directories(config.storage.directory)
        self._config = config
        directory = self._last_good.directory if self._last_good else config.storage.directory
        self._save_last_good(config, directory, setup.model.model_id if setup.model else None)
        return setup

    def _keep_previous_model(self, config: Config) -> None:
        """After a change to `model.url` or of the directory, the model stays until a download succeeds."""
        previous = self._last_good.config if self._last_good else self._config
        path = previous.get_model_path() if previous else None
        if path and path not in (DEMO_MODEL_PATH, config.storage.model_copy_path):
            create_directories(config.storage.directory)
            with suppress(OSError):
                store_model_copy(path, config)

    def _load_last_good(self) -> LastKnownGoodConfig | None:
        if self._last_good_path is None:
            return None
        try:
            return LastKnownGoodConfig.model_validate_json(self._last_good_path.read_bytes())
        except OSError, ValidationError:
            return None

    def _save_last_good(self, config: Config, storage_directory: Path, model_id: str | None = None) -> None:
        if self._last_good_path is None:
            return
        directory = self._last_good_path.parent
        temporary_path = directory / "new"
        try:
            directory.mkdir(exist_ok=True)
            if model_id and config.model.path and config.model.path != DEMO_MODEL_PATH:
                model_copy = directory / f"{model_id}.onnx"  # a damaged file may overwrite the original
                if not model_copy.exists():
                    replace_durably(shutil.copyfile(config.model.path, temporary_path), model_copy)
                config = config.model_copy(update={"model": ModelSettings(path=model_copy)})
            last_good = LastKnownGoodConfig(config=config, directory=storage_directory)
            if last_good != self._last_good:
                temporary_path.write_text(last_good.model_dump_json(exclude_none=True))
                replace_durably(temporary_path, self._last_good_path)
                self._last_good = last_good
            for unused_model in set(directory.glob("*.onnx")) - {config.model.path}:
                unused_model.unlink()
        except OSError as error:
            log.error("cannot save the last good settings in %s: %s", directory, error.strerror)
