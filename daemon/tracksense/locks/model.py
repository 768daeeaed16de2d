"""A loaded locks model with its optional camera."""

import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from tracksense.analysis.file_analysis import analyze_file
from tracksense.audio.files import read_info
from tracksense.errors import UserError
from tracksense.locks.classifier import Classifier
from tracksense.locks.crops import Crops, reorder_crops
from tracksense.locks.job import LockJob
from tracksense.messages.lock_results import LockResult

if TYPE_CHECKING:
    from tracksense.locks.camera import LiveCamera, VideoFile


class LockModel:
    """Implements `analysis.protocols.Model`."""

    def __init__(self, classifier: Classifier, camera: VideoFile | LiveCamera | None = None) -> None:
        self._classifier = classifier
        self._camera = camera
        self.card = classifier.card
        self.model_id = classifier.model_id
        self.rate_hz = classifier.card.rate_hz

    def create_job(self) -> LockJob:
        return LockJob(self._classifier, self._camera.create_frame_source() if self._camera else None)

    def create_run_detector(self) -> None:
        """Return None: the assembly line signals the start and the end of each cycle."""

    def analyze_recording(self, path: Path, *, channel: int = 1) -> LockResult:
        """Analyze a file as one cycle, after checking its sample rate and the video's duration."""
        info = read_info(path)
        self._classifier.require_rate(info.rate_hz, str(path))
        self.require_video(info.duration_s)
        result: LockResult = analyze_file(self, path, channel=channel).result
        return result

    def require_video(self, duration_s: float) -> None:
        """Raise `CameraError` if there is a camera and it has no video for a recording of `duration_s`."""
        if self._camera:
            self._camera.require_duration(duration_s)

    def check_camera(self) -> str:
        """Return the camera's status as one line, or raise `CameraError`."""
        return self._camera.check_frames() if self._camera else "none: verdicts come from sound alone"


def load_lock_model(path: Path, camera_source: str | None = None, crops: Crops | None = None) -> LockModel:
    """Load a model. `camera_source` is a video file, or a V4L2 device under /dev that may appear later."""
    classifier = Classifier(path)
    if camera_source is None:
        return LockModel(classifier)
    if classifier.card.camera_step_pixels is None:
        raise UserError(
            f"{path}: the model was trained without video; remove the camera, or train a model with videos"
        )

    from tracksense.locks.camera import LiveCamera, VideoFile  # needs the optional `camera` extra

    crops = reorder_crops(crops or {}, classifier.card.connectors)
    source = Path(camera_source)
    if source.is_file() or not source.is_relative_to("/dev"):
        return LockModel(classifier, VideoFile(source, crops, classifier.card.frame_size))
    camera = LiveCamera(camera_source, crops, classifier.card.frame_size)
    model = LockModel(classifier, camera)
    weakref.finalize(model, camera.close)  # releases the device for the model that replaces this one
    return model
