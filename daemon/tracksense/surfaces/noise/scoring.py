"""Compares a run with the reference, and gives the noise verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracksense.array_types import BoolArray, Float64Array
from tracksense.messages.noise import Noise, NoiseEvent
from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import Segment
from tracksense.surfaces.noise.band_levels import BAND_EDGES_HZ, FRAME_S, BandLevels
from tracksense.surfaces.noise.features import DEFECT_BANDS, RunFeatures, compute_click_heights, get_frames
from tracksense.surfaces.noise.reference import NoiseReference, split_levels

# With these problems, all surfaces were still driven and recorded as specified.
TOLERATED_CODES = frozenset(
    {ProblemCode.UNEXPECTED_SOUND, ProblemCode.UNCERTAIN_BOUNDARY, ProblemCode.REPEATED_LAP}
)
CLICK, STEADY, SHAKE = range(3)  # the first axis of `Deviations.values`
SHAKE_WEIGHT = 1.7  # interference rarely correlates with the body, so this feature has the lightest tail
MAX_VOICE_DEVIATION = 4.0  # in spreads
MAX_CLATTER_DEVIATION = 5.0  # in spreads; the engines of some normal cars click on all surfaces
QUIET_SURFACE_QUANTILE = 0.15  # a part that rattles on every rough surface is still quiet on the smooth ones
MAX_TYPICAL_STEADY_DEVIATION = 1.8  # in spreads, of the median surface
MAX_SPECTRUM_DISTANCE = 4.5  # Mahalanobis
MIN_HIGH_BAND_DBFS = -102.0  # 5 dB above the quantization noise of 16-bit audio in that band
MAX_HIGH_BAND_DROP_DB = 30.0  # from the lowest to the highest of DEFECT_BANDS


@dataclass(frozen=True)
class Deviations:
    """How far a run is above the reference, in spreads."""

    values: Float64Array  # shape (3, surfaces, DEFECT_BANDS)
    excess_db: Float64Array  # of the clicks or the steady level; shape (surfaces, DEFECT_BANDS)
    has_speech: BoolArray  # shape (surfaces,)

    @property
    def without_speech(self) -> Float64Array:
        """`values`, with 0 for those that speech can explain: consonants click, and vowels add level."""
        values = self.values.copy()
        values[:SHAKE, self.has_speech] = 0
        return values


def compute_deviations(features: RunFeatures, reference: NoiseReference) -> Deviations:
    steady_db, _ = split_levels(reference.level_db.subtract_median(features.level_db))
    clicks = reference.click_db.standardize(features.click_db)
    values = [
        clicks - np.median(clicks, axis=0).clip(0, MAX_CLATTER_DEVIATION),
        reference.steady_db.standardize(steady_db)[:, DEFECT_BANDS],
        reference.shake.standardize(features.shake) * SHAKE_WEIGHT,
    ]
    return Deviations(
        np.array(values),
        np.maximum(reference.click_db.subtract_median(features.click_db), steady_db[:, DEFECT_BANDS]),
        _detect_speech(features, reference),
    )


def check_run(segments: Sequence[Segment], problems: Sequence[Problem], surface_count: int) -> str | None:
    """Return why the segments cannot be measured, or None. The track has `surface_count` surfaces."""
    if not segments:
        return "The run was rejected, so no surface was checked. Repeat the run."
    if codes := dict.fromkeys(problem.code for problem in problems if problem.code not in TOLERATED_CODES):
        return f"The run was not driven or recorded as specified ({', '.join(codes)}). Repeat the run."
    if (found_count := sum(segment.on_track for segment in segments)) != surface_count:
        return f"Only {found_count} of {surface_count} surfaces were found. Repeat the run."
    return None


def check_high_band(features: RunFeatures) -> str | None:
    """Return a reason if the recording lacks the frequencies of squeaks and rattles, or None."""
    lowest_db, *_, highest_db = np.median(features.level_db[:, DEFECT_BANDS], axis=0)
    if highest_db >= max(MIN_HIGH_BAND_DBFS, lowest_db - MAX_HIGH_BAND_DROP_DB):
        return None
    return (
        f"The recording has almost no signal {_format_band(DEFECT_BANDS.stop - 1)} ({highest_db:.0f} dBFS). "
        "Use a microphone and a sample rate that cover this band, or increase the gain."
    )


def check_conditions(features: RunFeatures, reference: NoiseReference) -> str | None:
    """Return a reason if the run as a whole differs from the reference, or None."""
    remedy = "If the vehicle model or the microphone has changed, run `tracksense calibrate`."
    steady_db, spectrum_db = split_levels(reference.level_db.subtract_median(features.level_db))
    covariance = np.array(reference.spectrum_covariance)
    weighted = np.linalg.solve(covariance, spectrum_db)
    if spectrum_db @ weighted > MAX_SPECTRUM_DISTANCE**2:
        band = int(np.argmax(spectrum_db * weighted))
        return (
            f"The spectrum of the whole run differs from the reference, by {spectrum_db[band]:+.0f} dB "
            f"{_format_band(band)}. Check for rain or an open window. {remedy}"
        )
    if _detect_speech(features, reference).mean() > 0.5:
        return "Speech or a similar sound covers most surfaces. Repeat the run without talking or the radio."
    clicks = reference.click_db.standardize(features.click_db)
    if np.quantile(clicks, QUIET_SURFACE_QUANTILE, axis=0, method="lower").max() > MAX_CLATTER_DEVIATION:
        return (
            "There are clicks on all surfaces. The cause can be rain, speech, a loose microphone "
            "or a part that always rattles. Listen to the recording."
        )
    if np.median(np.abs(reference.steady_db.standardize(steady_db))) > MAX_TYPICAL_STEADY_DEVIATION:
        return (
            "The levels of the surfaces relative to each other differ from the reference. "
            f"Check the speed, and turn off automatic gain control. {remedy}"
        )
    return None


def score_run(
    features: RunFeatures, levels: BandLevels, segments: Sequence[Segment], reference: NoiseReference
) -> tuple[Noise, dict[int, float]]:
    """Return the verdict, and the scores by `Segment.index`.

    The run must have passed `check_run` and `check_high_band`.
    An `unknown` run has no scores, and neither has a surface that may be above the limit because of speech.
    """
    if reason := check_conditions(features, reference):
        return Noise(verdict="unknown", reason=reason), {}
    deviations = compute_deviations(features, reference)
    values = deviations.without_speech
    scores, events, masked_surfaces = {}, [], []
    for row, segment in enumerate(segment for segment in segments if segment.on_track):
        if (score := _to_score(values[:, row], reference)) > 1:
            events.append(_create_event(segment, row, deviations, levels, reference))
        elif (score := _to_score(deviations.values[:, row], reference)) > 1:
            masked_surfaces.append(segment.surface)
            continue
        scores[segment.index] = score
    if masked_surfaces and not events:
        reason = (
            f"Speech or a similar sound covers {', '.join(masked_surfaces)}. "
            "Listen to the recording, or repeat the run without talking."
        )
        return Noise(verdict="unknown", reason=reason), {}
    verdict = Noise(verdict="abnormal" if events else "normal", score=max(scores.values()), events=events)
    return verdict, scores


def _detect_speech(features: RunFeatures, reference: NoiseReference) -> BoolArray:
    return np.asarray(reference.voice_db.standardize(features.voice_db).max(axis=1) > MAX_VOICE_DEVIATION)


def _to_score(values: Float64Array, reference: NoiseReference) -> float:
    return round(max(0.0, float(values.max()) / reference.limit), 2)


def _create_event(
    segment: Segment, row: int, deviations: Deviations, levels: BandLevels, reference: NoiseReference
) -> NoiseEvent:
    values = deviations.without_speech[:, row]
    feature, band = np.unravel_index(values.argmax(), values.shape)
    bands = np.flatnonzero(values[feature] > max(reference.limit, values.max() / 2))
    start_s, end_s = segment.start_s, segment.end_s
    if feature == CLICK:  # the other features describe the whole segment
        frames = get_frames(segment, len(levels.mean_db))
        limit_db = (
            reference.click_db.median[row][band] + reference.limit * reference.click_db.spread[row][band]
        )
        clicks = frames.start + np.flatnonzero(compute_click_heights(levels[frames])[:, band] > limit_db)
        start_s, end_s = round(clicks[0] * FRAME_S, 3), round((clicks[-1] + 1) * FRAME_S, 3)
    return NoiseEvent(
        surface=segment.surface,
        start_s=start_s,
        end_s=end_s,
        low_hz=BAND_EDGES_HZ[DEFECT_BANDS.start + bands[0]],
        high_hz=BAND_EDGES_HZ[DEFECT_BANDS.start + bands[-1] + 1],
        excess_db=round(max(0.0, deviations.excess_db[row, bands].max()), 1),
        score=_to_score(values, reference),
    )


def _format_band(band: int) -> str:
    return f"from {BAND_EDGES_HZ[band]} to {BAND_EDGES_HZ[band + 1]} Hz"
