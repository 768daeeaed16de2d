"""Detects microphone faults from the signal levels: silence, clipping and muffling."""

from collections.abc import Iterator

import numpy as np

from tracksense.messages.problems import Problem, ProblemCode
from tracksense.surfaces.frontend.levels import FrameLevels
from tracksense.surfaces.frontend.masks import compute_moving_fraction, find_intervals
from tracksense.surfaces.model_card import SurfaceModelCard
from tracksense.surfaces.problems import create_problem

MIN_SILENCE_FRAMES = 2
MIN_DEAD_MICROPHONE_S = 5.0  # a shorter silence is reported as dropped audio
MAX_REPORTED_SILENCES = 20  # limits the size of a message
MAX_CLIPPED_S = 1.0  # the total duration of the frames that reach the clipping level
CLIPPING_PEAK_RATIO = 0.998
MUFFLED_WINDOW_S, MUFFLED_FRACTION = 5.0, 0.8  # muffled: the tilt is low in this fraction of a window


def check_signal(levels: FrameLevels, card: SurfaceModelCard, frames: slice) -> Iterator[Problem]:
    """Yield the faults within `frames`. A fault outside the track, such as a door slam, does not matter."""
    hop_s, thresholds = card.features.hop_s, card.thresholds
    silent_mask = levels.detect_silence(thresholds.silence_dbfs)[frames]
    silences = find_intervals(silent_mask, MIN_SILENCE_FRAMES)[:MAX_REPORTED_SILENCES]
    for start_s, end_s in (frames.start + silences) * hop_s:
        is_dead = end_s - start_s >= MIN_DEAD_MICROPHONE_S
        code = ProblemCode.DEAD_MICROPHONE if is_dead else ProblemCode.DROPPED_AUDIO
        message = f"The microphone gave no signal for {end_s - start_s:.1f} s. Check its cable and connector."
        yield create_problem(code, message, range_s=(start_s, end_s))

    peaks = levels.peak[frames][~silent_mask]
    # Many frames with the same peak indicate clipping, which can occur below full scale.
    clipped_s = np.count_nonzero(peaks >= CLIPPING_PEAK_RATIO * peaks.max(initial=0)) * hop_s
    if clipped_s > MAX_CLIPPED_S:
        message = f"{clipped_s:.1f} s of the audio is clipped. Reduce the microphone gain."
        yield create_problem(ProblemCode.CLIPPING, message)

    low_tilt_mask = ~silent_mask & (levels.spectral_tilt_db[frames] < thresholds.min_spectral_tilt_db)
    low_tilt_mask &= (
        levels.high_band_db[frames] < thresholds.min_high_band_db
    )  # wind only raises the low band
    low_tilt_fraction = compute_moving_fraction(low_tilt_mask, round(MUFFLED_WINDOW_S / hop_s))
    if len(muffled_frames := np.flatnonzero(low_tilt_fraction > MUFFLED_FRACTION)):
        start_s, end_s = (frames.start + muffled_frames[[0, -1]]) * hop_s
        message = (
            f"High frequencies are much weaker than in training from {start_s:.1f} s to {end_s:.1f} s. "
            "Check that nothing covers the microphone."
        )
        yield create_problem(ProblemCode.COVERED_MICROPHONE, message, range_s=(start_s, end_s))
