"""One assembly cycle: candidates are classified while the audio arrives, and decoded at its end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracksense.array_types import Float32Array
from tracksense.locks.classifier import Classifier
from tracksense.locks.crops import CameraError, FrameSource, Image, require_contrast
from tracksense.locks.decoder import DecodingResult, decode_cycle
from tracksense.locks.peaks import Peak, PeakFinder
from tracksense.messages.lock_results import Connector, LockResult
from tracksense.messages.problems import Problem, ProblemCode


@dataclass(frozen=True)
class Candidate:
    """A classified peak. The logits are those of `Classifier.compute_logits`."""

    time_s: float
    sound_logits: Float32Array
    fused_logits: Float32Array

    @classmethod
    def from_peak(cls, peak: Peak, view: Image | None, classifier: Classifier) -> Candidate:
        return cls(peak.time_s, *classifier.compute_logits(peak.window, view))


def decode_candidates(
    candidates: Sequence[Candidate], duration_s: float, classifier: Classifier, *, with_camera: bool
) -> DecodingResult:
    """Decode a cycle from its sound logits or, if `with_camera`, from its fused logits."""
    times_s = np.array([candidate.time_s for candidate in candidates])

    def decode_logits(rows: list[Float32Array]) -> DecodingResult:
        logits = np.array(rows, np.float32).reshape(-1, len(classifier.class_names))
        return decode_cycle(times_s, logits, duration_s, classifier.card)

    sound_result = decode_logits([candidate.sound_logits for candidate in candidates])
    if not with_camera:
        return sound_result
    fused_result = decode_logits([candidate.fused_logits for candidate in candidates])
    # A frozen or shifted image can contradict clear clicks, and we cannot know which sensor is wrong.
    connectors = [
        _mark_unsure(fused) if sound.verdict == "locked" and fused.verdict != "locked" else fused
        for sound, fused in zip(sound_result.connectors, fused_result.connectors, strict=True)
    ]
    return DecodingResult(connectors, fused_result.classes)


def _mark_unsure(connector: Connector) -> Connector:
    return connector.model_copy(update={"verdict": "unsure"})


class LockJob:
    """Implements `analysis.protocols.Job`. If `frame_source` fails, the verdicts use sound alone."""

    def __init__(self, classifier: Classifier, frame_source: FrameSource | None) -> None:
        self._classifier = classifier
        self._frame_source = frame_source
        card = classifier.card
        self._finder = PeakFinder(card.rate_hz, card.peaks, card.min_click_power)
        self._sample_count = 0
        self._has_signal = False
        self._camera_error: str | None = None
        self._candidates: list[Candidate] = []

    @property
    def _duration_s(self) -> float:
        return self._sample_count / self._classifier.card.rate_hz

    def push(self, samples: Float32Array) -> None:
        self._has_signal = self._has_signal or bool(samples.any())
        self._sample_count += len(samples)
        if self._frame_source:
            self._frame_source.update_audio_position(self._duration_s)
        self._classify_peaks(self._finder.push(samples))

    def finish(self, problems: Sequence[Problem] = ()) -> LockResult:
        self._classify_peaks(self._finder.finish())
        if self._frame_source:
            try:
                self._frame_source.finish()
            except CameraError as error:
                self._camera_error = self._camera_error or str(error)
        with_camera = self._frame_source is not None and self._camera_error is None
        result = decode_candidates(
            self._candidates, self._duration_s, self._classifier, with_camera=with_camera
        )

        # During missing or invalid audio, any connector may have been locked or unlocked.
        problems = [*problems, *self._find_audio_problems()]
        connectors = [_mark_unsure(connector) if problems else connector for connector in result.connectors]
        if self._camera_error:
            message = f"The verdicts use sound alone, because the camera failed: {self._camera_error}."
            problems.append(Problem(code=ProblemCode.CAMERA_FAILED, message=message))
        return LockResult(
            model=self._classifier.model_id,
            problems=problems,
            all_locked=all(connector.verdict == "locked" for connector in connectors),
            evidence="sound_and_camera" if with_camera else "sound",
            connectors=connectors,
        )

    def _classify_peaks(self, peaks: list[Peak]) -> None:
        for peak in peaks:
            self._candidates.append(Candidate.from_peak(peak, self._get_view(peak.time_s), self._classifier))

    def _get_view(self, time_s: float) -> Image | None:
        if self._frame_source and not self._camera_error:
            try:
                return require_contrast(self._frame_source.get_view(time_s))
            except CameraError as error:
                self._camera_error = str(error)
        return None

    def _find_audio_problems(self) -> list[Problem]:
        if self._finder.has_non_finite:
            message = "The audio contains NaN or infinite samples; check the program that wrote it."
            return [Problem(code=ProblemCode.NON_FINITE, message=message)]
        if not self._has_signal:
            message = "Every audio sample is zero; check the microphone and its cable."
            return [Problem(code=ProblemCode.DEAD_MICROPHONE, message=message)]
        return []
