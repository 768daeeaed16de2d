"""A config with its model loaded: the recorder's only view of a job."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from tracksense.analysis.protocols import DriftDetector, Model
from tracksense.config import Config


@dataclass(frozen=True)
class RecorderSetup:
    config: Config
    model: Model | None  # None records runs for labeling
    rate_hz: int
    block_s: float  # duration of a microphone block, and so the maximum latency of a stop command
    detects_runs: bool  # whether runs start and end automatically
    require_rate: Callable[[int, str], None]  # (rate_hz, source name); raises UserError if unusable
    track: str | None = None  # this and the following fields come from the model's card
    training_date: date | None = None
    detect_drift: DriftDetector | None = None


type SetupLoader = Callable[[Config], RecorderSetup]


def remove_camera(setup: RecorderSetup, load_setup: SetupLoader) -> RecorderSetup:
    """Live video does not belong to recorded audio."""
    return load_setup(setup.config.model_copy(update={"camera": None})) if setup.config.camera else setup
