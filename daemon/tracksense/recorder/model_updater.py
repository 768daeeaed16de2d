"""Rollout and rollback of the model at `model.url`.

The directory `model` in the storage holds two files: the server's latest version, and the last version
that passed the trial. Only the second is used for runs. Each poll compares the first with the model in
use, so a failure at any step needs no cleanup, and a rejected model is tried again on newer recordings.
"""

import logging
import math
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracksense.analysis.recorder_setup import RecorderSetup, SetupLoader, remove_camera
from tracksense.analysis.run_analysis import RunAnalysis
from tracksense.audio.files import read_info
from tracksense.config import Config, ModelSettings
from tracksense.errors import UserError
from tracksense.messages.results import JobResult
from tracksense.storage.recordings import replace_durably
from tracksense.transport.model_download import download_model

log = logging.getLogger(__name__)

DOWNLOAD_NAME = "download.onnx"
RETRY_INTERVAL_S = 30.0  # after a failed download: the first poll often precedes the Wi-Fi connection


@dataclass(frozen=True)
class ModelPollResult:
    """At most one of `setup` and `error` is set; neither if the server has the model in use."""

    config: Config  # the settings with which the poll started
    setup: RecorderSetup | None = None
    error: str | None = None
    has_download_failed: bool = False


class ModelUpdater:
    """Polls on a thread of its own, which calls `post`. The caller passes each result to `handle_result`."""

    def __init__(self, load_setup: SetupLoader, post: Callable[[ModelPollResult], None]) -> None:
        self.error: str | None = None
        self._load_setup = load_setup
        self._post = post
        self._is_busy = False
        self._next_poll_s = -math.inf

    def reset(self) -> None:
        """After a reload: clear the error, and poll at once."""
        self.error, self._next_poll_s = None, -math.inf

    def poll_if_due(self, setup: RecorderSetup, list_trial_paths: Callable[[], list[Path]]) -> None:
        if setup.config.model.url and not self._is_busy and time.monotonic() >= self._next_poll_s:
            self._is_busy, trial_paths = True, list_trial_paths()
            threading.Thread(
                target=lambda: self._post(poll_model(setup, self._load_setup, trial_paths)),
                name="model-poll",
                daemon=True,
            ).start()

    def handle_result(self, result: ModelPollResult, config: Config) -> RecorderSetup | None:
        """Return the setup with the new model, if there is one. `config` is the latest valid config."""
        self._is_busy = False
        if result.config != config:
            return None
        if result.error and result.error != self.error:
            log.warning("%s", result.error)
        self.error = result.error
        max_interval_s = RETRY_INTERVAL_S if result.has_download_failed else math.inf
        self._next_poll_s = time.monotonic() + min(config.model.poll_interval_s, max_interval_s)
        return result.setup


def poll_model(setup: RecorderSetup, load_setup: SetupLoader, trial_paths: Sequence[Path]) -> ModelPollResult:
    """Download the server's model and, if it differs from `setup.model` and passes the trial, store it.

    Parameters
    ----------
    trial_paths
        The latest `ok` recording and then the latest recording, or none. The model must pass on either.
        The second one admits a model for a track that has changed since the first.
    """
    config = setup.config
    path = config.storage.model_copy_path.with_name(DOWNLOAD_NAME)
    try:
        sha256 = download_model(config.model, path)
    except UserError as error:
        return ModelPollResult(config, error=str(error), has_download_failed=True)
    if setup.model and sha256.startswith(setup.model.model_id):
        return ModelPollResult(config)
    try:
        candidate = load_setup(config.model_copy(update={"model": ModelSettings(path=path)}))
        if setup.detects_runs and not candidate.detects_runs:
            raise UserError('it cannot detect runs; use another model, or set recorder.trigger = "manual"')
        _require_trial_pass(remove_camera(candidate, load_setup), trial_paths)
        store_model_copy(path, config)
    except Exception as error:  # noqa: BLE001  (no file on the server may stop the recorder)
        reason = str(error).removeprefix(f"{path}: ")
        return ModelPollResult(config, error=f"the model at {config.model.url} was not accepted: {reason}")
    log.info("accepted model %s from %s", candidate.model and candidate.model.model_id, config.model.url)
    return ModelPollResult(config, replace(candidate, config=config))


def store_model_copy(source: Path, config: Config) -> None:
    """Make `source` the model with which a recorder that has `model.url` starts."""
    target = config.storage.model_copy_path
    target.parent.mkdir(mode=0o750, exist_ok=True)
    replace_durably(shutil.copyfile(source, target.with_suffix(".new")), target)


def _require_trial_pass(setup: RecorderSetup, paths: Sequence[Path]) -> None:
    """Without a readable recording that was `ok`, there is no expected result, and any model passes."""
    if not (paths and (result := _analyze_recording(setup, paths[0]))) or result.is_ok:
        return
    if any(other.is_ok for path in paths[1:] if (other := _analyze_recording(setup, path))):
        return
    codes = "".join(f", {code}" for code in dict.fromkeys(problem.code for problem in result.problems))
    raise UserError(
        f"its verdict on {paths[0].name}, which passed before, is {result.overall_verdict}{codes}; "
        "check that it is the model for this track. If the track has changed, record a run there"
    )


def _analyze_recording(setup: RecorderSetup, path: Path) -> JobResult | None:
    if setup.model is None:
        return None
    analysis = RunAnalysis(setup.model.create_job(), setup.rate_hz)
    try:
        setup.require_rate(read_info(path).rate_hz, path.name)
        analysis.push_file(path)
    except UserError:  # the recording was removed, is damaged or has another rate
        return None
    return analysis.finish()
