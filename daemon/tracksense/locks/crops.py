"""Camera crops. A *view* is every connector's crop of one frame, side by side in the model's order."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from tracksense.errors import UserError
from tracksense.toml_loader import read_toml

CROP_PIXELS = 100
MIN_PIXEL_STD = 3  # of 255; sensor noise alone stays below it
CROPS_FILE = "crops.toml"

type Image = NDArray[np.uint8]
"""RGB, shape (height, width, 3)."""
type Crops = Mapping[str, Sequence[int]]
"""For each connector, x and y of its crop's top left pixel."""
type FrameSize = tuple[int, int]
"""Width and height in pixels."""


class _CropsFile(BaseModel):
    """`crops.toml` beside video files: the `crops` key of the config's camera section."""

    model_config = ConfigDict(extra="forbid")

    crops: dict[str, tuple[int, int]]


class CameraError(UserError):
    """No usable video frame is available for the audio."""


class FrameSource(Protocol):
    """The video of one cycle. Times are in seconds from its first sample, and never decrease."""

    def update_audio_position(self, position_s: float) -> None:
        """Record that the audio up to `position_s` has arrived."""

    def get_view(self, time_s: float) -> Image:
        """Return the view of the frame nearest to `time_s`, or raise `CameraError`."""

    def finish(self) -> None:
        """End the cycle; raise `CameraError` if the returned views were out of sync with the audio."""


def read_crops(directory: Path) -> Crops:
    path = directory / CROPS_FILE
    if not path.exists():
        raise UserError(
            f"{path}: not found, and videos need it; create it with: crops = {{ NAME = [x, y], ... }}"
        )
    return read_toml(path, _CropsFile).crops


def reorder_crops(crops: Crops, connectors: Sequence[str]) -> Crops:
    """Return `crops` in the order and the letter case of `connectors`."""
    corners = {name.casefold(): corner for name, corner in crops.items()}
    if len(crops) != len(connectors) or corners.keys() != {name.casefold() for name in connectors}:
        raise UserError(
            f"the camera crops are for {', '.join(crops) or 'no connector'}; "
            f"give exactly one crop for each of {', '.join(connectors)}"
        )
    return {name: corners[name.casefold()] for name in connectors}


def check_crops(crops: Crops, width: int, height: int, source: str) -> None:
    """Raise `CameraError` unless every crop is inside a frame of `width` by `height` pixels."""
    for name, (x, y) in crops.items():
        if not (0 <= x <= width - CROP_PIXELS and 0 <= y <= height - CROP_PIXELS):
            raise CameraError(
                f"{source}: the {CROP_PIXELS}-pixel crop of {name} at {x},{y} is outside the "
                f"{width}x{height} frame; set x,y from 0,0 to {width - CROP_PIXELS},{height - CROP_PIXELS}"
            )


def format_frame_size(size: FrameSize) -> str:
    return f"{size[0]}x{size[1]}"


def check_frame_size(size: FrameSize, expected: FrameSize | None, source: str) -> None:
    """Raise `CameraError` on a mismatch: in a frame of another size, the crops show something else."""
    if expected and size != expected:
        raise CameraError(
            f"{source}: the frame size is {format_frame_size(size)}, but the crops are for "
            f"{format_frame_size(expected)}; use a camera or a video with that size"
        )


def require_contrast(view: Image) -> Image:
    """Return `view`, or raise `CameraError` if every color channel is uniform."""
    if view.reshape(-1, 3).std(axis=0).max() < MIN_PIXEL_STD:
        raise CameraError("the image is blank; check the lens and the lighting")
    return view


def extract_view(frame: Image, crops: Crops, source: str) -> Image:
    """Return the view of `frame`, shape (CROP_PIXELS, CROP_PIXELS * n_connectors, 3)."""
    check_crops(crops, frame.shape[1], frame.shape[0], source)
    return np.hstack([frame[y : y + CROP_PIXELS, x : x + CROP_PIXELS] for x, y in crops.values()])
