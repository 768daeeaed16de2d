"""The settings of `locks train`. The defaults are the best settings that we measured."""

from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import BaseModel, ConfigDict, Field

from tracksense.locks.features import FeatureSettings
from tracksense.locks.peaks import PeakSettings
from tracksense.toml_loader import read_toml

NetworkKind = Literal["feed_forward", "cnn1d", "cnn2d", "joined"]


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    network: NetworkKind = "cnn2d"
    width: int = Field(default=16, ge=1, le=256)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    steps: int = Field(default=2000, ge=1)
    batch: int = Field(default=64, ge=2, le=4096)
    learning_rate: float = Field(default=4e-3, gt=0, le=1)
    weight_decay: float = Field(default=0.05, ge=0, le=1)
    augment: bool = True
    camera_step_pixels: int = Field(default=4, ge=1, le=10)
    locked_probability: float = Field(default=0.96, ge=0.5, lt=1)
    seed: int = Field(default=0, ge=0)
    peaks: PeakSettings = PeakSettings()
    features: FeatureSettings = FeatureSettings()


PAPER_RECIPE = Recipe(
    network="cnn2d",
    width=8,
    dropout=0.3,
    steps=800,
    batch=32,
    learning_rate=2e-3,
    augment=False,
    camera_step_pixels=1,
    features=FeatureSettings(kind="stft", fft_s=0.0004, hop_s=0.00002),
)


def load_recipe(name: str | None) -> Recipe:
    """Return the default recipe, the paper's, or the one in a TOML file."""
    if name is None:
        return Recipe()
    return PAPER_RECIPE if name == "paper" else read_toml(Path(name), Recipe)


def format_recipe(recipe: Recipe) -> str:
    """Return TOML that `load_recipe` reads back."""
    return tomli_w.dumps(recipe.model_dump())
