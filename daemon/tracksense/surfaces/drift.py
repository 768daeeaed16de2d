"""Detects lasting differences between the recent runs and the model's reference.

Every statistic is a median over runs, so a change counts once it affects about half of them. A shower, a
defective car or a driver's mistake raises no alarm. A difference that all surfaces share is attributed to the
microphone, and one that is particular to a surface to the track.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tracksense.analysis.protocols import RunProfile
from tracksense.array_types import Float64Array
from tracksense.messages.drift import Drift, DriftCode
from tracksense.messages.results import Segment
from tracksense.surfaces.noise.band_levels import BAND_COUNT, BAND_EDGES_HZ, BandLevels
from tracksense.surfaces.noise.features import compute_run_features
from tracksense.surfaces.noise.reference import NoiseReference

MIN_RUN_COUNT = 10
# The median of 10 normal values has a standard error of 0.4 spreads, so these are at least 5 such errors.
MAX_LEVEL_SPREADS, MAX_BAND_SPREADS = 2.0, 3.0
MIN_CHANGE_DB = 6.0  # a smaller change is not reported, however constant the reference is
MAX_CONFIDENCE_DROP = 0.25


def compute_profile(levels: BandLevels, segments: Sequence[Segment], surface_count: int) -> RunProfile:
    """Measure the segments that are on the track, which has `surface_count` surfaces."""
    profile = RunProfile([None] * surface_count, [0.0] * surface_count)
    if on_track := [segment for segment in segments if segment.on_track]:
        for segment, level_db in zip(on_track, compute_run_features(levels, on_track).level_db, strict=True):
            profile.level_db[segment.index - 1] = [round(value, 1) for value in level_db.tolist()]
            profile.confidence[segment.index - 1] = segment.confidence
    return profile


def detect_drift(
    reference: NoiseReference, surfaces: Sequence[str], profiles: Sequence[RunProfile]
) -> list[Drift]:
    """Compare `profiles` with `reference`. `surfaces` names the surfaces on the track, in order."""
    recognized = [profile for profile in profiles if any(profile.level_db)]
    if len(profiles) >= MIN_RUN_COUNT and len(recognized) < len(profiles) / 2:
        message = (
            f"the track was recognized in only {len(recognized)} of the last {len(profiles)} runs; check the "
            "microphone and that the model is for this track, and retrain if the track has changed"
        )
        return [Drift(code=DriftCode.TRACK_NOT_RECOGNIZED, message=message)]
    if len(recognized) < MIN_RUN_COUNT:
        return []
    absent_db = [np.nan] * BAND_COUNT
    levels_db = np.array([[level_db or absent_db for level_db in run.level_db] for run in recognized])
    deviation_db = reference.level_db.subtract_median(levels_db)
    shared_db = np.nanmedian(deviation_db, axis=1)
    # A faulty microphone also lowers the confidence, and retraining would be the wrong remedy.
    return list(_check_microphone(shared_db, reference)) or list(
        _check_surfaces(deviation_db - shared_db[:, None], recognized, reference, surfaces)
    )


def _check_microphone(shared_db: Float64Array, reference: NoiseReference) -> Iterator[Drift]:
    """`shared_db`, shape (runs, BAND_COUNT), is the deviation that the surfaces of each run share."""
    # The median band, so that the loss of the highest bands does not count as a loss of level.
    gains_db = np.median(shared_db, axis=1, keepdims=True)
    gain_db = np.median(gains_db)
    if abs(gain_db) > max(MIN_CHANGE_DB, MAX_LEVEL_SPREADS * float(np.median(reference.level_db.spread))):
        message = (
            f"the microphone's level differs from the model's reference by {gain_db:+.0f} dB; check its "
            "gain, its cable and its position. If the change is intended, run `tracksense calibrate`"
        )
        yield Drift(code=DriftCode.MICROPHONE_LEVEL, message=message)
    spreads_db = np.sqrt(np.diag(reference.spectrum_covariance))
    if change := _describe_band_change(np.median(shared_db - gains_db, axis=0), spreads_db):
        message = (
            f"the microphone's response differs from the model's reference by {change}; check that it is not "
            "covered, or replace it. After a change of microphone or vehicle model, "
            "run `tracksense calibrate`"
        )
        yield Drift(code=DriftCode.MICROPHONE_RESPONSE, message=message)


def _check_surfaces(
    steady_db: Float64Array,
    profiles: Sequence[RunProfile],
    reference: NoiseReference,
    surfaces: Sequence[str],
) -> Iterator[Drift]:
    """`steady_db`, shape (runs, surfaces, BAND_COUNT), is each surface's own deviation; NaN if absent."""
    remedy = "inspect that section. If it was resurfaced, label new runs and retrain"
    confidences = np.median([profile.confidence for profile in profiles], axis=0)
    for index, surface in enumerate(surfaces):
        detected_db = steady_db[~np.isnan(steady_db[:, index, 0]), index]
        code = DriftCode.SURFACE_CHANGED
        if len(detected_db) < len(profiles) / 2:
            message = f"{surface} was detected in only {len(detected_db)} of {len(profiles)} runs; {remedy}"
        elif change := _describe_band_change(
            np.median(detected_db, axis=0) - reference.steady_db.median[index],
            np.array(reference.steady_db.spread[index]),
        ):
            message = (
                f"the sound of {surface} differs from the model's reference by {change}; {remedy}. "
                "If its runs are still ok, `tracksense calibrate` is enough"
            )
        elif confidences[index] < reference.confidence[index] - MAX_CONFIDENCE_DROP:
            code = DriftCode.SURFACE_CONFIDENCE
            message = (
                f"the confidence on {surface} has fallen from {reference.confidence[index]:.2f} to "
                f"{confidences[index]:.2f}; inspect that section, label new runs and retrain"
            )
        else:
            continue
        yield Drift(code=code, surface=surface, message=message)


def _describe_band_change(change_db: Float64Array, spreads_db: Float64Array) -> str | None:
    """Describe the band that is farthest beyond its limit, if any. Both arrays have shape (BAND_COUNT,)."""
    ratios = np.abs(change_db) / np.maximum(MIN_CHANGE_DB, MAX_BAND_SPREADS * spreads_db)
    band = int(ratios.argmax())
    if ratios[band] <= 1:
        return None
    return f"{change_db[band]:+.0f} dB between {BAND_EDGES_HZ[band]} and {BAND_EDGES_HZ[band + 1]} Hz"
