"""The hidden semi-Markov model of a recording: its states, its parameters and its scores.

Each surface has five states, and one more state stands for everything off the track.

| State | Meaning |
|---|---|
| `REGULAR` | The surface, driven in about its expected time. Its sound may be unfamiliar. |
| `IRREGULAR` | The surface for any time: a part before or after a stop, or one that the recording cuts |
| `PAUSE` | Braking, standing and accelerating on the surface |
| `FILLER` | Other sound after the surface, after which the lap continues |
| `REVERSED` | The surface, in a lap that is driven from the end |

A lap may skip surfaces, end early, and restart. Scores are natural logarithms, and costs are subtracted.
"""

import enum
from functools import cache

import numpy as np

from tracksense.array_types import Float64Array, Int64Array
from tracksense.surfaces.acoustic.posteriors import FramePosteriors
from tracksense.surfaces.alignment.durations import compute_log_prior
from tracksense.surfaces.alignment.hsmm import Lattice
from tracksense.surfaces.model_card import SurfaceModelCard

FRAME_WEIGHT_PER_S = 0.6  # frames are correlated: a second of them counts as this many observations
FILLER_PROBABILITY = 0.15  # what a filler or an unfamiliar surface gives to any frame
SURFACE_FLOOR = 0.02  # so that a knock or a word cannot exclude a surface
OFF_TRACK_WEIGHT = 0.3  # a quiet surface can be scored as off-track
BRAKING_PROBABILITY = 0.6  # what a pause gives to a frame near a standstill
ONSET_BIAS, MIN_BOUNDARY_SCORE = 2.0, -4.0  # convert an onset logit to a boundary's score
UNFAMILIAR_COST = 2.5
IRREGULAR_COST = 7.0
SKIP_COST = 12.0  # for any number of adjacent surfaces, or for a filler within a lap
PARTIAL_LAP_COST = 17.0  # for a lap that begins late, and for one that is abandoned
UNTIMED_COST = 2.0  # of a segment whose duration is not predicted
UNTIMED_COST_PER_S = 0.1
DEGREES_OF_FREEDOM = 4  # of the duration prior
MAX_DURATION_RATIO = 2.0  # a longer segment is irregular


class StateKind(enum.IntEnum):
    """The state of kind `k` for track surface `s`, from 0, has the index `k * surface_count + s`."""

    REGULAR = 0
    IRREGULAR = 1
    PAUSE = 2
    FILLER = 3
    REVERSED = 4
    OFF_TRACK = 5


def build_lattice(
    posteriors: FramePosteriors, card: SurfaceModelCard, candidates: Int64Array, tempo: float
) -> Lattice:
    """Score every path.

    Parameters
    ----------
    candidates : shape (intervals + 1,)
        Ascending frame indices at which a segment may begin, from 0 to the frame count.
    tempo
        The logarithm of the run's durations relative to the expected ones.
    """
    hop_s, count = card.features.hop_s, len(card.surfaces) - 2
    times_s = candidates * hop_s
    lengths_s = np.diff(times_s)[:, None]
    surface, pause, filler = np.split(
        _score_intervals(posteriors, candidates, hop_s), [count, count + 1], axis=1
    )
    pause[~posteriors.pause_mask[candidates[:-1]]] = -np.inf
    untimed = surface - UNTIMED_COST_PER_S * lengths_s
    in_lap = [np.tile(scores, count) for scores in (pause, filler - UNTIMED_COST_PER_S * lengths_s)]

    expected_s = np.exp(tempo) * np.array(card.durations.expected_s[1:-1])
    ends = np.arange(1, len(candidates))[:, None]
    max_length = (
        ends - np.searchsorted(times_s, times_s[ends] - MAX_DURATION_RATIO * expected_s.max())
    ).max()
    starts = (ends - 1 - np.arange(max(int(max_length), 1))).clip(0)
    durations_s = (times_s[ends] - times_s[starts])[..., None]
    sums = np.cumulative_sum(surface, axis=0, include_initial=True)
    unfamiliar = FRAME_WEIGHT_PER_S * np.log(FILLER_PROBABILITY) * durations_s - UNFAMILIAR_COST
    log_std = np.hypot(card.durations.log_std[1:-1], card.durations.tempo_log_std)
    deviations = (np.log(durations_s) - np.log(expected_s)) / log_std
    regular = np.maximum(sums[ends] - sums[starts], unfamiliar) + compute_log_prior(
        deviations, DEGREES_OF_FREEDOM
    )

    inner = candidates[1:-1]
    boundaries = np.maximum(posteriors.onset_logit[inner] + ONSET_BIAS, MIN_BOUNDARY_SCORE, dtype=np.float64)
    boundaries[posteriors.pause_mask[inner] | posteriors.pause_mask[inner - 1]] = 0  # a stop has no onset
    initial, transitions, final = _build_transitions(count)
    return Lattice(
        initial, final, transitions, boundaries, regular, np.hstack([untimed, *in_lap, untimed, filler])
    )


def _score_intervals(posteriors: FramePosteriors, candidates: Int64Array, hop_s: float) -> Float64Array:
    """Return shape (intervals, track surfaces + 2): each surface, then the pause, then the filler."""
    # Relative to the best class, a frame on which the network is undecided favors no state.
    scale = 1 / np.maximum(posteriors.surface.max(axis=0), posteriors.off_track)
    off_track, match_score = scale * posteriors.off_track, (scale * posteriors.match_score).clip(max=1)
    surface = (
        (scale * posteriors.surface[1:-1] + match_score[1:-1]) / 2
        + OFF_TRACK_WEIGHT * off_track
        + SURFACE_FLOOR
    )
    pause = np.select(
        [posteriors.standing_mask, posteriors.pause_mask], [1, BRAKING_PROBABILITY], SURFACE_FLOOR
    )
    filler = np.maximum(match_score[0], match_score[-1]) + off_track + FILLER_PROBABILITY
    scores = np.log(np.vstack([surface, pause, filler], dtype=np.float32).clip(max=1))
    sums = np.add.reduceat(scores, candidates[:-1], axis=1)
    return np.asarray(FRAME_WEIGHT_PER_S * hop_s * sums.T, np.float64)


@cache
def _build_transitions(count: int) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the initial, transition and final scores for a track of `count` surfaces."""
    regular, irregular, pause, filler, reverse = (kind * count + np.arange(count) for kind in range(5))
    off_track = StateKind.OFF_TRACK * count
    costs = np.full((off_track + 1, off_track + 1), np.inf)

    # From each surface to each: the next is free, a later one is a skip, and the first is a restart.
    steps = np.arange(count) - np.arange(count)[:, None]
    advance = np.select([steps == 1, steps > 1], [0, SKIP_COST], np.inf)
    entry = np.where(np.arange(count) == 0, 0, PARTIAL_LAP_COST)
    substitution = np.where(steps > 0, 0, np.inf)
    restart = np.minimum(advance, np.where(entry == 0, PARTIAL_LAP_COST, np.inf))
    for targets, cost in ((regular, 0), (irregular, IRREGULAR_COST)):
        for sources, onward in (
            (regular, restart),
            (irregular, restart),
            (pause, restart),
            (filler, substitution),
        ):
            costs[np.ix_(sources, targets)] = onward + cost
        costs[off_track, targets] = entry + cost + UNTIMED_COST
    for sources in (regular, irregular, pause):
        costs[sources, off_track] = entry[::-1]
        costs[sources, filler] = SKIP_COST
    costs[regular, pause] = IRREGULAR_COST + UNTIMED_COST
    costs[irregular, pause] = costs[filler, pause] = costs[filler, filler] = UNTIMED_COST
    costs[pause, irregular] = 0
    costs[np.ix_(reverse, reverse)] = advance.T + UNTIMED_COST
    costs[off_track, reverse], costs[reverse, off_track] = entry[::-1] + UNTIMED_COST, entry
    costs[off_track, off_track] = UNTIMED_COST

    # A recording may begin and end in any state. A surface that it cuts is irregular through no fault.
    initial, final = np.full(off_track + 1, -SKIP_COST), np.full(off_track + 1, -UNTIMED_COST)
    final[irregular] = final[pause] = IRREGULAR_COST - UNTIMED_COST
    initial[off_track] = final[off_track] = 0
    return initial, -costs, final
