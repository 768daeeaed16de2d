"""The surfaces pipeline: samples, features, logits, posteriors, segments, verdict, noise scores.

This is the only module that reads a model's form, which selects `DefaultMethod` or `BaselineMethod`.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from tracksense.analysis.model_file import OnnxSession, load_model
from tracksense.analysis.protocols import DriftDetector, RunDetector, RunProfile
from tracksense.array_types import Float32Array
from tracksense.limits import TRACK_RATE_HZ
from tracksense.messages.noise import Noise
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import Segment, SurfaceResult
from tracksense.surfaces.acoustic.posteriors import compute_posteriors
from tracksense.surfaces.acoustic.streaming_scorer import StreamingScorer
from tracksense.surfaces.alignment.boundary_refinement import BoundaryCues, refine_boundaries
from tracksense.surfaces.alignment.decoder import decode_laps
from tracksense.surfaces.baseline import BaselineMethod
from tracksense.surfaces.drift import compute_profile, detect_drift
from tracksense.surfaces.frontend.levels import FrameLevels
from tracksense.surfaces.frontend.spectrogram import FeatureFrames
from tracksense.surfaces.frontend.streaming_frontend import StreamingFrontend
from tracksense.surfaces.model_card import SurfaceModelCard
from tracksense.surfaces.noise.band_levels import BandLevelMeter
from tracksense.surfaces.noise.features import RunFeatures, compute_run_features
from tracksense.surfaces.noise.scoring import check_high_band, check_run, score_run
from tracksense.surfaces.odometry import Odometer
from tracksense.surfaces.problems import ValidationResult, create_problem
from tracksense.surfaces.run_detector import TrackRunDetector
from tracksense.surfaces.validation.verdict import validate_run

# Short chunks leave little work for the end of a run; long chunks recompute less context.
LIVE_CHUNK_S = 5.9
FILE_CHUNK_S = 180.0
MAX_BLOCK_ENERGY = 1e30  # a higher sum of squares would overflow float32 in the power spectrum
UNPROFILED_CODES = frozenset({ProblemCode.TOO_SHORT, ProblemCode.NON_FINITE})  # no evidence of drift


class DefaultMethod:
    """Scores the frames as they arrive, and decodes the whole run at its end."""

    def __init__(self, network: OnnxSession, card: SurfaceModelCard, chunk_s: float) -> None:
        chunk_frames = round(chunk_s / card.features.hop_s)
        self.min_duration_s = card.durations.track_s / 2
        self._card = card
        self._scorer = StreamingScorer(network, card.receptive_field, chunk_frames)
        self._odometer = Odometer(card.features, chunk_frames) if card.length_ratios else None
        self._logits: list[Float32Array] = []
        self._mel_bands: list[Float32Array] = []

    def push(self, frames: FeatureFrames) -> None:
        self._logits += self._scorer.push(frames.network_input)
        self._collect_cues(frames)

    def finish(self, last_frames: FeatureFrames, levels: FrameLevels, duration_s: float) -> ValidationResult:
        card = self._card
        self._logits += self._scorer.finish(last_frames.network_input)
        self._collect_cues(last_frames)
        silent_mask = levels.detect_silence(card.thresholds.silence_dbfs)
        posteriors = compute_posteriors(np.concatenate(self._logits, axis=1), card, silent_mask)
        cues = BoundaryCues(self._odometer, np.concatenate(self._mel_bands) if self._mel_bands else None)
        self._logits, self._mel_bands = [], []  # lowers the peak memory of a long run
        refine = partial(refine_boundaries, posteriors=posteriors, card=card, cues=cues)
        return validate_run(decode_laps(posteriors, card), refine, posteriors, levels, card, duration_s)

    def _collect_cues(self, frames: FeatureFrames) -> None:
        if self._odometer:
            self._odometer.push(frames.low_band)
        if self._card.decoder.fade_frames:
            self._mel_bands.append(frames.decibels[:, : self._card.features.bands].copy())


class SegmentationMethod(Protocol):
    """The stages after the front end, for one run."""

    min_duration_s: float  # a shorter recording cannot be aligned

    def push(self, frames: FeatureFrames) -> None:
        """Take the next frames."""

    def finish(self, last_frames: FeatureFrames, levels: FrameLevels, duration_s: float) -> ValidationResult:
        """Take the last frames and segment the run. `levels` cover all frames."""


class SurfaceJob:
    """Analyzes one run: checks the samples, computes features and passes them to the method.

    Attributes
    ----------
    noise_features
        After `finish`, each surface's band levels and other measurements; None if the run has none.
    profile
        After `finish`, the run's measurements for drift detection; None if the recording was faulty.
    """

    def __init__(self, method: SegmentationMethod, card: SurfaceModelCard, model_id: str) -> None:
        self._method, self._card, self._model_id = method, card, model_id
        self._frontend = StreamingFrontend(card.features)
        self._band_meter = BandLevelMeter()
        self._sample_count, self._is_finite = 0, True
        self.noise_features: RunFeatures | None = None
        self.profile: RunProfile | None = None

    def push(self, samples: Float32Array) -> None:
        with np.errstate(all="ignore"):
            self._is_finite &= bool(samples @ samples < MAX_BLOCK_ENERGY)  # also False for NaN
        if self._is_finite:
            self._band_meter.push(samples)
            if frames := self._frontend.push(samples):
                self._method.push(frames)
        self._sample_count += len(samples)

    def finish(self, problems: Sequence[Problem] = ()) -> SurfaceResult:
        known_codes = {problem.code for problem in problems}
        segments, detected = ([], []) if ProblemCode.NON_FINITE in known_codes else self._segment_run()
        problems = [*problems, *(problem for problem in detected if problem.code not in known_codes)]
        noise, scores = self._score_noise(segments, problems)
        if not known_codes and not any(problem.code in UNPROFILED_CODES for problem in detected):
            self.profile = compute_profile(self._band_meter.finish(), segments, len(self._card.surfaces) - 2)
        return SurfaceResult(
            model=self._model_id,
            track=self._card.track,
            verdict="rejected" if not segments else "suspect" if problems else "ok",
            problems=problems,
            segments=[
                segment.model_copy(update={"noise_score": scores.get(segment.index)}) for segment in segments
            ],
            noise=noise,
        )

    def _score_noise(
        self, segments: list[Segment], problems: Sequence[Problem]
    ) -> tuple[Noise, dict[int, float]]:
        if reason := check_run(segments, problems, len(self._card.surfaces) - 2):
            return Noise(verdict="unknown", reason=reason), {}
        levels = self._band_meter.finish()
        features = compute_run_features(levels, segments)
        if reason := check_high_band(features):
            return Noise(verdict="unknown", reason=reason), {}
        self.noise_features = features
        if not self._card.noise_reference:
            reason = "The model has no noise reference. Add one with `tracksense calibrate`."
            return Noise(verdict="unknown", reason=reason), {}
        return score_run(features, levels, segments, self._card.noise_reference)

    def _segment_run(self) -> ValidationResult:
        card, duration_s = self._card, self._sample_count / TRACK_RATE_HZ
        if not self._is_finite:
            message = "The audio has NaN, infinite or overflowing samples. Record or export it again."
            return [], [create_problem(ProblemCode.NON_FINITE, message)]
        if duration_s < self._method.min_duration_s + card.features.hop_s:
            message = (
                f"The recording lasts {duration_s:.1f} s, but the track takes about "
                f"{card.durations.track_s:.0f} s. Record the whole run."
            )
            return [], [create_problem(ProblemCode.TOO_SHORT, message)]
        last_frames, levels = self._frontend.finish()
        if levels.power.max() < 10 ** (card.thresholds.silence_dbfs / 10):
            message = (
                f"The whole recording is silent (below {card.thresholds.silence_dbfs:.0f} dBFS). "
                "Check the microphone, its cable and its gain."
            )
            return [], [create_problem(ProblemCode.DEAD_MICROPHONE, message, range_s=(0, duration_s))]
        return self._method.finish(last_frames, levels, duration_s)


class SurfaceModel:
    """A loaded model file. Its jobs run the network on `chunk_s` of audio at a time."""

    rate_hz = TRACK_RATE_HZ

    def __init__(self, path: Path, chunk_s: float = FILE_CHUNK_S) -> None:
        self.network, self.card, self.model_id = load_model(path, SurfaceModelCard)
        self.chunk_s = chunk_s
        self._is_baseline = self.card.receptive_field.form == "chunks"

    def create_job(self) -> SurfaceJob:
        method = (
            BaselineMethod(self.network, self.card)
            if self._is_baseline
            else DefaultMethod(self.network, self.card, self.chunk_s)
        )
        return SurfaceJob(method, self.card, self.model_id)

    def create_drift_detector(self) -> DriftDetector | None:
        reference = self.card.noise_reference
        return partial(detect_drift, reference, self.card.surfaces[1:-1]) if reference else None

    def create_run_detector(self) -> RunDetector | None:
        return None if self._is_baseline else TrackRunDetector(self.network, self.card)
