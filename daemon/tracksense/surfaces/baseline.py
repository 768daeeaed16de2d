"""The published method, ConvDTW-ACS (López-Chilet et al., arXiv 2402.18204).

The recording is normalized to its peak, a network classifies the chunk around each frame, and ACS-DTW
aligns the result to every surface of the track. The paper has no verdict, so `BaselineMethod.finish`
passes its alignment to the default method's `validate_run`.
"""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from tracksense.analysis.model_file import OnnxSession
from tracksense.array_types import BoolArray, Float32Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors, build_posteriors, compute_softmax
from tracksense.surfaces.alignment.acs_dtw import align_acs_dtw, compute_cumulative_scores
from tracksense.surfaces.alignment.path import (
    COVERAGE,
    MAX_ERROR_S,
    AlignmentPath,
    BoundaryEstimates,
    Lap,
    SurfaceSpan,
)
from tracksense.surfaces.frontend.levels import FrameLevels
from tracksense.surfaces.frontend.log_mel import FeatureSpec, to_db
from tracksense.surfaces.frontend.spectrogram import FeatureFrames
from tracksense.surfaces.model_card import INPUT_NAME, ReceptiveField, SurfaceModelCard
from tracksense.surfaces.problems import ValidationResult
from tracksense.surfaces.validation.verdict import validate_run

MFCC_COUNT = 40
CHUNKS_PER_BATCH = 16


class BaselineMethod:
    """Buffers the features until the run ends, because normalization needs the peak of the whole run."""

    def __init__(self, network: OnnxSession, card: SurfaceModelCard) -> None:
        self.min_duration_s = sum(card.durations.min_s)  # ACS-DTW has no path through fewer frames
        self._network, self._card = network, card
        self._decibels: list[Float32Array] = []

    def push(self, frames: FeatureFrames) -> None:
        self._decibels.append(frames.decibels)

    def finish(self, last_frames: FeatureFrames, levels: FrameLevels, duration_s: float) -> ValidationResult:
        card = self._card
        self.push(last_frames)
        features = normalize_features(np.concatenate(self._decibels), float(levels.peak.max()), card.features)
        logits = score_chunks(self._network, card.receptive_field, features)
        silent_mask = levels.detect_silence(card.thresholds.silence_dbfs)
        posteriors = compute_chunk_posteriors(logits, card, silent_mask)

        laps = [align_lap(posteriors, card, is_reversed=is_reversed) for is_reversed in (True, False)]
        return validate_run(
            laps, lambda path, _: estimate_boundaries(path, card), posteriors, levels, card, duration_s
        )


def normalize_features(decibels: Float32Array, peak: float, spec: FeatureSpec) -> Float32Array:
    """Compute the network's input, as if the recording were scaled to a peak of 1.

    Parameters
    ----------
    decibels : shape (frames, bands)
    peak
        The largest absolute sample of the whole recording.

    Returns
    -------
    features : shape (frames, bands), or (frames, MFCC_COUNT) if `spec.kind` is "mfcc"
    """
    normalized = decibels - to_db(np.array([peak**2], np.float32))
    return scipy.fft.dct(normalized, norm="ortho")[..., :MFCC_COUNT] if spec.kind == "mfcc" else normalized


def score_chunks(network: OnnxSession, field: ReceptiveField, features: Float32Array) -> Float32Array:
    """Classify the chunk around each frame: from shape (frames, features) to logits, (classes, frames)."""
    padded = np.pad(features, ((field.left_frames, field.right_frames), (0, 0)), mode="edge")
    chunks = sliding_window_view(padded, (field.left_frames + 1 + field.right_frames, features.shape[1]))
    batches = np.split(chunks, range(CHUNKS_PER_BATCH, len(chunks), CHUNKS_PER_BATCH))
    return np.concatenate([network.run({INPUT_NAME: np.ascontiguousarray(batch)})[0] for batch in batches]).T


def compute_chunk_posteriors(
    logits: Float32Array, card: SurfaceModelCard, silent_mask: BoolArray | None = None
) -> FramePosteriors:
    """Convert `logits`, shape (classes, frames). This network has no off-track and no onset output."""
    off_track, onset_logit = np.zeros((2, logits.shape[1]), np.float32)
    return build_posteriors(compute_softmax(logits), off_track, onset_logit, card, silent_mask)


def align_lap(posteriors: FramePosteriors, card: SurfaceModelCard, *, is_reversed: bool = False) -> Lap:
    """Run ACS-DTW through every surface, in the track's order or in reverse."""
    order = np.arange(len(card.surfaces))[:: -1 if is_reversed else 1]
    cumulative_scores = compute_cumulative_scores(posteriors.log_scores[order])
    edges = align_acs_dtw(cumulative_scores, card.compute_min_frames()[order]).tolist()
    spans = [SurfaceSpan(int(order[n]), slice(*edges[n : n + 2])) for n in range(1, len(order) - 1)]
    return Lap(spans, is_reversed)


def estimate_boundaries(path: AlignmentPath, card: SurfaceModelCard) -> BoundaryEstimates:
    """Use the path's frame edges, with one calibrated tolerance and exponentially distributed errors."""
    times_s = path.edges[1:-1].astype(np.float64) * card.features.hop_s
    tolerance_s = np.full(len(times_s), card.decoder.tolerance_scale)
    return BoundaryEstimates(times_s, tolerance_s, (1 - COVERAGE) ** (MAX_ERROR_S / tolerance_s))
