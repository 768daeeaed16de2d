"""Calibrates a model of the default method, on the validation runs and augmented copies of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tracksense.analysis.model_file import OnnxSession
from tracksense.array_types import Float32Array, Float64Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors, compute_posteriors
from tracksense.surfaces.acoustic.streaming_scorer import StreamingScorer
from tracksense.surfaces.alignment.boundary_refinement import (
    BoundaryCues,
    refine_boundaries,
    warp_half_widths,
)
from tracksense.surfaces.alignment.path import COVERAGE, AlignmentPath
from tracksense.surfaces.frontend.log_mel import FeatureSpec
from tracksense.surfaces.frontend.spectrogram import FeatureFrames, compute_frames
from tracksense.surfaces.model import FILE_CHUNK_S
from tracksense.surfaces.model_card import DecoderParameters, ReceptiveField, SurfaceModelCard
from tracksense.surfaces.odometry import Odometer
from tracksense_model.surfaces.augmentation.waveform import augment_run, shuffle_surfaces
from tracksense_model.surfaces.calibration.common import (
    CalibrationData,
    LabeledLogits,
    build_initial_card,
    fit_segment_thresholds,
    to_frame_edges,
)
from tracksense_model.surfaces.track_statistics import (
    fit_length_ratios,
    is_odometry_informative,
    measure_levels,
)

TARGET_AUGMENTED_RUNS, MIN_COPIES_PER_RUN = 24, 3
FRAME_WEIGHTS = (0.004, 0.008, 0.016)
ONSET_WEIGHTS = (1.1, 1.4)  # a higher weight gains a millisecond, and understates the risk of a gross error
FADE_LENGTHS_FRAMES = (0, 3, 4.5, 6.5, 9)
TOLERANCE_POWERS = (1.0, 1.15, 1.3, 1.45)


@dataclass(frozen=True)
class CalibrationExample:
    """The decoder's inputs for a run whose boundaries are known."""

    posteriors: FramePosteriors
    cues: BoundaryCues
    edges_s: Float64Array


def calibrate_default(
    network: OnnxSession, spec: FeatureSpec, field: ReceptiveField, data: CalibrationData
) -> SurfaceModelCard:
    """Fit the priors, the thresholds and the decoder's parameters."""
    chunk_frames = round(FILE_CHUNK_S / spec.hop_s)

    def compute_logits(frames: FeatureFrames) -> Float32Array:
        scorer = StreamingScorer(network, field, chunk_frames)
        return np.concatenate(
            [*scorer.push(frames.network_input), *scorer.finish(frames.decibels[:0])], axis=1
        )

    has_odometry = spec.has_low_band and is_odometry_informative(data.runs)
    rng = np.random.default_rng(0)
    copy_count = max(MIN_COPIES_PER_RUN, TARGET_AUGMENTED_RUNS // len(data.validation))
    copies = [run for run in data.validation for _ in range(copy_count)]
    runs = [*data.validation, *(augment_run(rng, run) for run in copies)]
    # In shuffled runs the network cannot use the order, so its confusions show which surfaces sound alike.
    shuffled = [
        LabeledLogits(compute_logits(compute_frames(run.samples, spec)), run.edges_s, order)
        for run, order in (shuffle_surfaces(rng, run) for run in copies)
    ]
    levels = [measure_levels(run, spec) for run in data.runs]
    card = build_initial_card(data, spec, field, levels, shuffled).model_copy(
        update={
            "length_ratios": fit_length_ratios(data.runs, spec) if has_odometry else None,
        }
    )

    examples = []
    for run in runs:
        frames = compute_frames(run.samples, spec)
        if odometer := Odometer(spec, chunk_frames) if has_odometry else None:
            odometer.push(frames.low_band)
        cues = BoundaryCues(odometer, frames.decibels[:, : spec.bands].copy())
        examples.append(
            CalibrationExample(compute_posteriors(compute_logits(frames), card), cues, run.edges_s)
        )
    thresholds = fit_segment_thresholds(card, [example.posteriors for example in examples], runs)
    return card.model_copy(update={"thresholds": thresholds, "decoder": _fit_decoder(examples, card)})


def _fit_decoder(examples: Sequence[CalibrationExample], card: SurfaceModelCard) -> DecoderParameters:
    """Search for the weights and then the fade length with the lowest mean error; then fit the tolerance."""

    def select_best(candidates: list[DecoderParameters]) -> DecoderParameters:
        return min(candidates, key=lambda decoder: _measure_errors(examples, card, decoder)[0].mean())

    weights = product(FRAME_WEIGHTS, ONSET_WEIGHTS)
    best = select_best(
        [DecoderParameters(frame_weight=frame, onset_weight=onset) for frame, onset in weights]
    )
    best = select_best([best.model_copy(update={"fade_frames": length}) for length in FADE_LENGTHS_FRAMES])
    scale, power = _fit_tolerance(*_measure_errors(examples, card, best))
    return best.model_copy(update={"tolerance_scale": scale, "tolerance_power": power})


def _measure_errors(
    examples: Sequence[CalibrationExample], card: SurfaceModelCard, decoder: DecoderParameters
) -> tuple[Float64Array, Float64Array]:
    """Refine the labeled paths; return the absolute error and the tolerance of each boundary, in seconds."""
    card = card.model_copy(update={"decoder": decoder})
    errors_s, tolerances_s = [], []
    for example in examples:
        edges = to_frame_edges(example.edges_s, card.features, example.posteriors.frame_count)
        path = AlignmentPath(np.arange(len(card.surfaces)), edges)
        has_stop = np.logical_or.reduceat(example.posteriors.standing_mask, edges[:-1])
        boundaries = refine_boundaries(path, has_stop, example.posteriors, card, example.cues)
        errors_s.append(np.abs(boundaries.times_s - example.edges_s[1:-1]))
        tolerances_s.append(boundaries.tolerance_s)
    return np.concatenate(errors_s), np.concatenate(tolerances_s)


def _fit_tolerance(errors_s: Float64Array, half_widths_s: Float64Array) -> tuple[float, float]:
    """Return the scale and the power that cover `COVERAGE` of the errors with the lowest pinball loss."""

    def fit_scale(power: float) -> float:
        return float(
            np.quantile(errors_s / warp_half_widths(half_widths_s, power), COVERAGE, method="higher")
        )

    def compute_pinball_loss(power: float) -> float:
        excess_s = errors_s - fit_scale(power) * warp_half_widths(half_widths_s, power)
        return float(np.maximum(COVERAGE * excess_s, (COVERAGE - 1) * excess_s).mean())

    power = min(TOLERANCE_POWERS, key=compute_pinball_loss)
    return fit_scale(power), power
