"""A recipe: the training method and its settings. A recipe file overrides the method's defaults."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tracksense.surfaces.frontend.log_mel import LOW_BAND_SPEC, MEL_SPEC, FeatureSpec
from tracksense.toml_loader import read_toml

# The paper gives no number of steps; these are about two and a half epochs on 28 runs.
PAPER_DEFAULTS = {"steps": 200, "batch": 512, "learning_rate": 1e-4, "weight_decay": 6.1e-3}
RANDOM_START_DEFAULTS = {"steps": 3000}  # of the default method, without the backbone
PAPER_ONLY_KEYS = ("features", "n_fft", "chunk_frames", "depth", "mixup", "waveform_augmentation")


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: Literal["default", "paper"] = "default"
    steps: int = Field(default=600, ge=1, le=1_000_000)
    batch: int = Field(default=8, ge=2, le=4096)
    learning_rate: float = Field(default=2e-3, gt=0, le=0.1)
    weight_decay: float = Field(default=0.05, ge=0, le=1)
    imagenet: bool = (
        True  # whether to start from pretrained weights: the backbone, or ImageNet's for the paper
    )
    bass: bool = True  # whether to use the low band
    seed: int = Field(default=0, ge=0, lt=2**32)

    features: Literal["mel", "stft", "mfcc"] = "mel"
    n_fft: Literal[1024, 2048, 4096, 8192] = 4096
    chunk_frames: int = Field(default=91, ge=9, le=401)
    depth: Literal[18, 34, 50, 101, 152] = 18
    mixup: bool = True
    waveform_augmentation: bool = False

    @field_validator("method", "features", mode="before")
    @classmethod
    def _normalize_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_keys_match_method(self) -> Self:
        if self.method == "default" and (
            keys := [key for key in PAPER_ONLY_KEYS if key in self.model_fields_set]
        ):
            raise ValueError(
                f'{", ".join(keys)}: valid only for the paper\'s method; remove it, or add method = "paper"'
            )
        if self.method == "paper" and "bass" in self.model_fields_set:
            raise ValueError("bass: valid only for the default method; remove it")
        return self

    def apply_method_defaults(self) -> Self:
        """Return a copy in which each unset key has the default of the recipe's method."""
        defaults = (
            PAPER_DEFAULTS if self.method == "paper" else {} if self.imagenet else RANDOM_START_DEFAULTS
        )
        return self.model_copy(update={key: defaults[key] for key in defaults.keys() - self.model_fields_set})

    @property
    def feature_spec(self) -> FeatureSpec:
        if self.method == "default":
            return LOW_BAND_SPEC if self.bass else MEL_SPEC
        return FeatureSpec(
            kind=self.features, n_fft=self.n_fft, hop_samples=self.n_fft // 2, bands=70, corner_hz=700
        )


def read_recipe(name: str) -> Recipe:
    """Read the recipe `name`: `default`, `paper`, or the path of a TOML file."""
    if name.lower() in ("default", "paper"):
        return Recipe.model_validate({"method": name})
    return read_toml(Path(name), Recipe)
