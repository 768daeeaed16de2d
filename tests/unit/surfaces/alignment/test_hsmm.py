"""The recursions against an enumeration of all paths."""

import numpy as np
import pytest

from tracksense.surfaces.alignment.hsmm import Lattice

INTERVALS, MAX_LENGTH, TIMED, STATES = 6, 3, 2, 4


def draw_lattice(seed, scale=2):
    rng = np.random.default_rng(seed)
    transitions = rng.normal(0, scale, (STATES, STATES))
    transitions[rng.random((STATES, STATES)) < 0.3] = -np.inf
    shapes = (INTERVALS - 1,), (INTERVALS, MAX_LENGTH, TIMED), (INTERVALS, STATES - TIMED)
    return Lattice(
        *rng.normal(0, scale, (2, STATES)), transitions, *(rng.normal(0, scale, s) for s in shapes)
    )


def enumerate_paths(lattice, start=0, previous=None):
    """Yield the score of each path from interval `start`, and its state in each interval."""
    if start == INTERVALS:
        yield lattice.final[previous], ()
        return
    for state in range(STATES):
        if previous is None:
            entry = lattice.initial[state]
        else:
            entry = lattice.transitions[previous, state] + lattice.boundary_scores[start - 1]
        for end in range(start + 1, INTERVALS + 1):
            if state >= TIMED:
                score = lattice.interval_scores[start:end, state - TIMED].sum()
            elif end - start <= MAX_LENGTH:
                score = lattice.segment_scores[end - 1, end - start - 1, state]
            else:
                continue
            if entry > -np.inf:
                for rest, states in enumerate_paths(lattice, end, state):
                    yield entry + score + rest, (state,) * (end - start) + states


@pytest.mark.parametrize("seed", range(8))
def test_total_score_and_occupancy_match_enumeration(seed):
    lattice = draw_lattice(seed)
    scores, states = map(np.array, zip(*enumerate_paths(lattice), strict=True))
    total = np.logaddexp.reduce(scores)
    occupancy = np.tensordot(np.exp(scores - total), np.eye(STATES)[states], 1)
    assert lattice.total_score == pytest.approx(total)
    np.testing.assert_allclose(lattice.compute_occupancy(), occupancy, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_traced_path_is_the_best_one_when_it_dominates(seed):
    lattice = draw_lattice(seed, scale=40)
    _, expected = max(enumerate_paths(lattice))
    assert tuple(state for state, start, end in lattice.trace_path() for _ in range(start, end)) == expected
