"""Loads the configured model for the recorder, which imports no job."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tracksense import resources
from tracksense.analysis.protocols import Model
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.audio.files import read_blocks, read_info
from tracksense.config import DEMO_MODEL_PATH, Config
from tracksense.errors import UserError
from tracksense.limits import TRACK_RATE_HZ

if TYPE_CHECKING:
    from tracksense.locks.model import LockModel

LOCKS_RATE_HZ = 48000  # the default of audio.rate_hz without a model
# Long blocks cost fewer wake-ups. Locks need short ones, so that a stop does not cut off the last click.
BLOCK_S = {"surfaces": 0.5, "locks": 0.1}


def load_setup(config: Config) -> RecorderSetup:
    """Load the model, and raise `UserError` if it cannot work with the other settings."""
    path = config.get_model_path()
    if path is None:
        return build_setup(config, None)
    if config.recorder.job == "locks":
        lock_model = _load_lock_model(config, path)
        return replace(build_setup(config, lock_model), training_date=lock_model.card.training_date)
    from tracksense.surfaces.model import FILE_CHUNK_S, LIVE_CHUNK_S, SurfaceModel

    path = resources.DEMO_MODEL if path == DEMO_MODEL_PATH else path
    model = SurfaceModel(path, FILE_CHUNK_S if config.audio.file else LIVE_CHUNK_S)
    return replace(
        build_setup(config, model),
        track=model.card.track,
        training_date=model.card.training_date,
        detect_drift=model.create_drift_detector(),
    )


def build_setup(config: Config, model: Model | None) -> RecorderSetup:
    audio, is_locks = config.audio, config.recorder.job == "locks"
    rate_hz = model.rate_hz if model else audio.rate_hz or (LOCKS_RATE_HZ if is_locks else TRACK_RATE_HZ)
    if audio.rate_hz not in (None, rate_hz):
        raise UserError(
            f"audio.rate_hz is {audio.rate_hz}, but the model needs {rate_hz} Hz; remove audio.rate_hz"
        )

    def require_rate(source_hz: int, source: str) -> None:
        if is_locks and source_hz != rate_hz:  # resampling would hide that the clicks' band is missing
            remedy = "train a model at that rate" if model else "set audio.rate_hz"
            raise UserError(f"{source} runs at {source_hz} Hz, not at the {rate_hz} Hz needed; {remedy}")

    if audio.file:
        require_rate(read_info(audio.file).rate_hz, str(audio.file))
        next(read_blocks(audio.file, rate_hz, channel=audio.channel))
    return RecorderSetup(
        config, model, rate_hz, BLOCK_S[config.recorder.job], _should_detect_runs(config, model), require_rate
    )


def _should_detect_runs(config: Config, model: Model | None) -> bool:
    trigger = config.recorder.trigger
    if model is None or trigger == "manual" or (trigger is None and config.audio.file):
        return False
    can_detect = model.create_run_detector() is not None
    if trigger == "auto" and not can_detect:
        raise UserError('recorder.trigger is "auto", but this model cannot find runs by itself; use "manual"')
    return can_detect


def _load_lock_model(config: Config, path: Path) -> LockModel:
    from tracksense.locks.model import load_lock_model

    path = resources.DEMO_LOCKS_MODEL if path == DEMO_MODEL_PATH else path
    camera, file = config.camera, config.audio.file
    if camera is None:
        return load_lock_model(path)
    if camera.source.is_file() != bool(file) and camera.source.exists():
        raise UserError(
            f"camera.source is {camera.source}, which does not match the audio source; "
            "use a video file with audio.file, and a V4L2 device with a microphone"
        )
    model = load_lock_model(path, str(camera.source), camera.crops)
    if file:
        model.require_video(read_info(file).duration_s)
    return model
