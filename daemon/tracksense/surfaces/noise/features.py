"""Measures, on each surface, the properties that distinguish a defect from other sounds.

A loose part is small, so it radiates mostly above 2 kHz. The road excites it, so it is audible throughout a
surface: as recurring clicks, as a steady buzz, or whenever the body shakes. A cough, a horn or a passing
vehicle can be much louder, but is over within a few seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracksense.array_types import Float32Array
from tracksense.messages.results import Segment
from tracksense.surfaces.noise.band_levels import FRAME_S, BandLevels

BODY_BANDS = slice(0, 2)  # 40 to 300 Hz
VOICE_BANDS = slice(2, 5)  # 300 Hz to 1.9 kHz
DEFECT_BANDS = slice(5, 8)  # 1.9 to 8 kHz
SIBILANT_BANDS = slice(6, 8)  # 3.1 to 8 kHz

BOUNDARY_MARGIN_S = 0.15  # the sound of the adjacent surface reaches this far into a segment
MIN_FRAMES = 8
STEADY_QUANTILE = 0.2
MAX_INTERFERENCE_S = 4.0  # clicks must recur after this long, or after most of a shorter surface
CLICK_CONTEXT_FRAMES = 3
SHAKE_TREND_FRAMES = 21  # slower changes come from the speed
MAX_SHAKE_DB = 3.0  # limits the influence of one loud sound on the correlation
SYLLABLE_GAP_S = 1.5
MIN_VOICE_RATIO = 4.0  # of a vowel's power in one of VOICE_BANDS to its power in SIBILANT_BANDS


@dataclass(frozen=True)
class RunFeatures:
    """The measurements of one run. The first axis is the surfaces on the track, in order.

    Attributes
    ----------
    level_db : shape (surfaces, BAND_COUNT)
        The steady level in dBFS, which transients do not change.
    click_db : shape (surfaces, DEFECT_BANDS)
        The height above their context of the highest clicks that recur.
    shake : shape (surfaces, DEFECT_BANDS)
        The correlation with the body's vibration, times the square root of the frame count.
    voice_db : shape (surfaces, VOICE_BANDS)
        The height above the background of vowel-like sounds that recur.
    confidence : shape (surfaces,)
        Of the segments.
    """

    level_db: Float32Array
    click_db: Float32Array
    shake: Float32Array
    voice_db: Float32Array
    confidence: Float32Array


def compute_run_features(levels: BandLevels, segments: Sequence[Segment]) -> RunFeatures:
    """Measure the segments that are on the track."""
    on_track = [segment for segment in segments if segment.on_track]
    parts = [levels[get_frames(segment, len(levels.mean_db))] for segment in on_track]
    return RunFeatures(
        level_db=np.array([_compute_quantile(part.mean_db, STEADY_QUANTILE) for part in parts]),
        click_db=np.array([_measure_clicks(part) for part in parts]),
        shake=np.array([_measure_shake(part) for part in parts]),
        voice_db=np.array([_measure_voice(part) for part in parts]),
        confidence=np.array([segment.confidence for segment in on_track], np.float32),
    )


def get_frames(segment: Segment, frame_count: int) -> slice:
    """Return the frames of `segment` without its margins, extended to `MIN_FRAMES` if it is shorter."""
    start = max(0, min(round((segment.start_s + BOUNDARY_MARGIN_S) / FRAME_S), frame_count - MIN_FRAMES))
    return slice(start, max(round((segment.end_s - BOUNDARY_MARGIN_S) / FRAME_S), start + MIN_FRAMES))


def compute_click_heights(levels: BandLevels) -> Float32Array:
    """Return each frame's peak in dB above the median levels around it, shape (frames, DEFECT_BANDS)."""
    # In a mean of power, the louder side dominates, so the onset of a long sound is no click.
    power = 10 ** (levels.median_db[:, DEFECT_BANDS] / 10)
    context = _compute_moving_mean(power, CLICK_CONTEXT_FRAMES)
    return np.asarray(levels.peak_db[:, DEFECT_BANDS] - 10 * np.log10(context))


def compute_recurring_maximum(values: Float32Array, count: int, gap_frames: int) -> Float32Array:
    """Return the highest value that `count` frames reach, each at least `gap_frames` after the previous.

    Parameters
    ----------
    values : shape (frames, bands)
        With more than `(count - 1) * gap_frames` frames.

    Returns
    -------
    shape (bands,)
    """
    # After i iterations, best[t] is the result for i + 1 frames, up to frame t + i * gap_frames.
    best = np.maximum.accumulate(values)
    for index in range(1, count):
        best = np.maximum.accumulate(np.minimum(best[:-gap_frames], values[index * gap_frames :]))
    return np.asarray(best[-1])


def _measure_clicks(levels: BandLevels) -> Float32Array:
    heights_db = compute_click_heights(levels)
    gap_frames = int(min(MAX_INTERFERENCE_S / FRAME_S, 0.7 * len(heights_db)))
    return compute_recurring_maximum(heights_db, 2, gap_frames)


def _measure_shake(levels: BandLevels) -> Float32Array:
    body_db = 10 * np.log10((10 ** (levels.mean_db[:, BODY_BANDS] / 10)).sum(axis=1))
    body_db = _remove_trend(_compute_moving_mean(body_db, 2))
    sound_db = _remove_trend(levels.mean_db[:, DEFECT_BANDS]).clip(-MAX_SHAKE_DB, MAX_SHAKE_DB)
    return np.asarray(
        body_db @ sound_db / np.sqrt(body_db @ body_db * np.square(sound_db).mean(axis=0) + 1e-6)
    )


def _measure_voice(levels: BandLevels) -> Float32Array:
    power = 10 ** (levels.median_db / 10)
    power = np.minimum(power[1:], power[:-1])  # a vowel lasts for two frames, and an impact does not
    background = _compute_quantile(power, 0.4)
    excess = power - background
    sibilant_excess = excess[:, SIBILANT_BANDS].sum(axis=1, keepdims=True).clip(min=0)
    vowel_excess = (excess[:, VOICE_BANDS] - MIN_VOICE_RATIO * sibilant_excess).clip(min=0)
    heights_db = 10 * np.log10(1 + vowel_excess / background[VOICE_BANDS])
    return compute_recurring_maximum(heights_db, 3, int(min(SYLLABLE_GAP_S / FRAME_S, len(power) / 4)))


def _remove_trend(values: Float32Array) -> Float32Array:
    return values - _compute_moving_mean(values, SHAKE_TREND_FRAMES)


def _compute_moving_mean(values: Float32Array, width: int) -> Float32Array:
    """Average along the first axis, repeating the ends. This avoids the slow import of `scipy.ndimage`."""
    padded = values.take(np.arange(len(values) + width - 1) - width // 2, axis=0, mode="clip")
    return np.asarray(sum(padded[offset : offset + len(values)] for offset in range(width)) / width)


def _compute_quantile(values: Float32Array, quantile: float) -> Float32Array:
    """Return the nearest order statistic of each column, several times faster than `np.quantile`."""
    return np.asarray(np.sort(values, axis=0)[int(quantile * len(values))])
