"""The parts of a card that both methods fit in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracksense.array_types import Float32Array, Float64Array, Int64Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors, compute_softmax
from tracksense.surfaces.frontend.log_mel import FeatureSpec, to_db
from tracksense.surfaces.model_card import (
    DecoderParameters,
    ReceptiveField,
    SurfaceModelCard,
    Thresholds,
    map_to_classes,
)
from tracksense.surfaces.validation.signal_checks import MUFFLED_FRACTION, MUFFLED_WINDOW_S
from tracksense_model.surfaces.corpus import TrainingRun
from tracksense_model.surfaces.track_statistics import RunLevels, fit_durations

SILENCE_MARGIN_DB, SILENCE_RANGE_DBFS = 30.0, (-90.0, -78.0)
MUFFLED_MARGIN_DB, MASKING_MARGIN_DB = 8.0, 3.0
MIN_MATCH_SCORE_RANGE = (0.1, 0.2)
ONSET_LOGIT_MARGIN = 3.5


@dataclass(frozen=True)
class CalibrationData:
    track: str
    surfaces: Sequence[str]
    runs: Sequence[TrainingRun]  # all runs with boundaries, for the priors and the level thresholds
    validation: Sequence[TrainingRun]  # those of `runs` that the network was not trained on


@dataclass(frozen=True)
class LabeledLogits:
    logits: Float32Array  # (outputs, frames)
    edges_s: Float64Array  # (segments + 1,)
    surfaces: Int64Array  # (segments,): indices in the track's order


def build_initial_card(
    data: CalibrationData,
    spec: FeatureSpec,
    field: ReceptiveField,
    levels: Sequence[RunLevels],
    examples: Sequence[LabeledLogits],
) -> SurfaceModelCard:
    """Fit what is needed to compute posteriors: durations, level thresholds and class similarity.

    `levels` are those of `data.runs`. The decoder and the segment thresholds are not fitted yet.
    """
    return SurfaceModelCard(
        track=data.track,
        surfaces=list(data.surfaces),
        features=spec,
        receptive_field=field,
        durations=fit_durations(np.diff([run.edges_s for run in data.runs])),
        decoder=DecoderParameters(),
        thresholds=Thresholds(
            similarity=_fit_similarity(examples, map_to_classes(data.surfaces), spec).round(3).tolist(),
            min_match_score=[0.0] * len(data.surfaces),
            min_onset_logit=[0.0] * len(data.surfaces),
            **_fit_level_thresholds(levels, spec),
        ),
    )


def fit_segment_thresholds(
    card: SurfaceModelCard, run_posteriors: Sequence[FramePosteriors], runs: Sequence[TrainingRun]
) -> Thresholds:
    """Set each surface's match and onset thresholds a margin below its lowest value in `runs`."""
    match_scores, onset_logits = [], []
    for posteriors, run in zip(run_posteriors, runs, strict=True):
        edges = to_frame_edges(run.edges_s, card.features, posteriors.frame_count)
        sums = np.add.reduceat(posteriors.match_score, edges[:-1], axis=1).diagonal()
        match_scores.append(sums / np.maximum(np.diff(posteriors.moving_frames[edges]), 1))
        onset_logits.append(posteriors.peak_onset_logit[edges[:-1]])
    return card.thresholds.model_copy(
        update={
            "min_match_score": (np.min(match_scores, axis=0) / 2).clip(*MIN_MATCH_SCORE_RANGE).tolist(),
            "min_onset_logit": (np.min(onset_logits, axis=0).astype(float) - ONSET_LOGIT_MARGIN).tolist(),
        }
    )


def to_frame_edges(edges_s: Float64Array, spec: FeatureSpec, frame_count: int) -> Int64Array:
    """Round `edges_s`, shape (segments + 1,), to frame indices. The last becomes `frame_count`."""
    return np.append(
        np.rint(edges_s[:-1] / spec.hop_s).astype(np.int64).clip(0, frame_count - 1), frame_count
    )


def _fit_similarity(
    examples: Sequence[LabeledLogits], classes: Sequence[int], spec: FeatureSpec
) -> Float64Array:
    """Return each class's probability on each surface relative to its own, shape (surfaces, classes)."""
    class_count = max(classes) + 1
    confusion = np.full((class_count, class_count), 1e-6)
    for example in examples:
        probabilities = compute_softmax(example.logits[:class_count])
        edges = to_frame_edges(example.edges_s, spec, probabilities.shape[1])
        means = np.add.reduceat(probabilities, edges[:-1], axis=1) / np.maximum(np.diff(edges), 1)
        np.add.at(confusion, np.take(classes, example.surfaces), means.T)
    confusion /= confusion.sum(axis=1, keepdims=True)
    similarity: Float64Array = (2 * confusion / confusion.diagonal() - 0.2).clip(0, 1)[classes]
    return similarity


def _fit_level_thresholds(runs: Sequence[RunLevels], spec: FeatureSpec) -> dict[str, float]:
    """Return the level fields of `Thresholds`, each a margin below its value in the quietest runs."""

    def find_lowest_sustained(values: Float32Array) -> float:
        windows = sliding_window_view(values, min(round(MUFFLED_WINDOW_S / spec.hop_s), len(values)))[::8]
        return float(np.quantile(windows, MUFFLED_FRACTION, axis=1).min())

    statistics = []
    for levels, boundary_frames in runs:
        track = slice(max(0, boundary_frames[0] - 1), boundary_frames[-1] + 1)  # never empty
        sustained = map(find_lowest_sustained, (levels.spectral_tilt_db[track], levels.high_band_db[track]))
        statistics.append([*np.quantile(to_db(levels.power[track]), [0.02, 0.5]), *sustained])
    quietest_dbfs, median_dbfs, tilt_db, high_band_db = np.quantile(statistics, 0.05, axis=0).tolist()
    return {
        "silence_dbfs": float(np.clip(quietest_dbfs - SILENCE_MARGIN_DB, *SILENCE_RANGE_DBFS)),
        "masking_dbfs": median_dbfs - MASKING_MARGIN_DB,
        "min_spectral_tilt_db": tilt_db - MUFFLED_MARGIN_DB,
        "min_high_band_db": high_band_db - MUFFLED_MARGIN_DB,
    }
