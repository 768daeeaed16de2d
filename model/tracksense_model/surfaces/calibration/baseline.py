"""Calibrates a model of the published method. Its inference is slow, so the runs are not augmented."""

import numpy as np

from tracksense.analysis.model_file import OnnxSession
from tracksense.surfaces.alignment.path import COVERAGE
from tracksense.surfaces.baseline import (
    align_lap,
    compute_chunk_posteriors,
    normalize_features,
    score_chunks,
)
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.frontend.spectrogram import compute_frames
from tracksense.surfaces.model_card import DecoderParameters, ReceptiveField, SurfaceModelCard
from tracksense_model.surfaces.calibration.common import (
    CalibrationData,
    LabeledLogits,
    build_initial_card,
    fit_segment_thresholds,
)
from tracksense_model.surfaces.track_statistics import measure_levels


def calibrate_baseline(
    network: OnnxSession, spec: FeatureSpec, field: ReceptiveField, data: CalibrationData
) -> SurfaceModelCard:
    """Fit the thresholds, and one tolerance that covers `COVERAGE` of the validation errors."""
    examples = []
    for run in data.validation:
        frames = compute_frames(run.samples, spec)
        features = normalize_features(frames.decibels, float(np.abs(frames.samples).max()), spec)
        logits = score_chunks(network, field, features)
        examples.append(LabeledLogits(logits, run.edges_s, np.arange(len(data.surfaces))))
    card = build_initial_card(data, spec, field, [measure_levels(run, spec) for run in data.runs], examples)
    run_posteriors = [compute_chunk_posteriors(example.logits, card) for example in examples]
    errors_s = []
    for posteriors, run in zip(run_posteriors, data.validation, strict=True):
        lap = align_lap(posteriors, card)
        edges = np.array([*(span.frames.start for span in lap.spans), lap.frames.stop])
        errors_s.append(edges * spec.hop_s - run.boundaries_s)
    tolerance_s = float(np.quantile(np.abs(errors_s), COVERAGE))
    return card.model_copy(
        update={
            "thresholds": fit_segment_thresholds(card, run_posteriors, data.validation),
            "decoder": DecoderParameters(tolerance_scale=tolerance_s, tolerance_power=0),
        }
    )
