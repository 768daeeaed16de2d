"""Inference in a hidden semi-Markov model whose segments may begin and end only at candidate boundaries.

See Yu, "Hidden semi-Markov models", Artificial Intelligence 174 (2010), for the forward-backward recursion.
The candidates divide the recording into intervals. The first states are timed: a segment spans one or more
intervals and has its own score. The others are memoryless: they score one interval at a time, and continue
into the next without a transition. All scores are natural logarithms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracksense.array_types import Float64Array


class StateSpan(NamedTuple):
    """A state from candidate `start` to candidate `end`."""

    state: int
    start: int
    end: int


@dataclass(frozen=True)
class Lattice:
    """The scores of all paths.

    Attributes
    ----------
    initial, final : shape (states,)
    transitions : shape (states, states)
        From the row's state to the column's.
    boundary_scores : shape (intervals - 1,)
        Added to a transition between two intervals.
    segment_scores : shape (intervals, max_length, timed states)
        Element `[n, k]` scores a segment from interval `n - k` to interval `n`, inclusive.
    interval_scores : shape (intervals, memoryless states)
    """

    initial: Float64Array
    final: Float64Array
    transitions: Float64Array
    boundary_scores: Float64Array
    segment_scores: Float64Array
    interval_scores: Float64Array

    @cached_property
    def _forward_scores(self) -> tuple[Float64Array, Float64Array]:
        """The summed scores of the paths that enter, and that leave, each interval in each state."""
        interval_count, max_length, timed = self.segment_scores.shape
        entries, exits = np.empty((2, interval_count, len(self.initial)))
        entries[0], probabilities = self.initial, np.exp(self.transitions)
        with np.errstate(divide="ignore"):
            for n in range(interval_count):
                if n:
                    scale = exits[n - 1].max()
                    entries[n] = np.log(np.exp(exits[n - 1] - scale) @ probabilities)
                    entries[n] += scale + self.boundary_scores[n - 1]
                    entries[n, timed:] = np.logaddexp(entries[n, timed:], exits[n - 1, timed:])
                starts = entries[n::-1, :timed][:max_length]
                exits[n, :timed] = np.logaddexp.reduce(starts + self.segment_scores[n, : len(starts)])
                exits[n, timed:] = entries[n, timed:] + self.interval_scores[n]
        return entries, exits

    @property
    def total_score(self) -> float:
        """The logarithm of the sum over all paths."""
        return float(np.logaddexp.reduce(self._forward_scores[1][-1] + self.final))

    def compute_occupancy(self) -> Float64Array:
        """Return the posterior probability of each state in each interval, shape (intervals, states)."""
        entries, exits = self._forward_scores
        exit_futures, entry_futures = (scores[::-1] for scores in self._reverse()._forward_scores)
        begins = np.exp(entries + entry_futures - self.total_score)
        ends = np.exp(exits + exit_futures - self.total_score)
        return np.asarray(np.cumsum(begins - ends, axis=0) + ends)

    def trace_path(self) -> list[StateSpan]:
        """Trace back from the end, taking the most probable predecessor at each step."""
        entries, exits = self._forward_scores
        interval_count, max_length, timed = self.segment_scores.shape
        state, end = int((exits[-1] + self.final).argmax()), interval_count
        start, spans = end - 1, list[StateSpan]()
        while True:
            if state < timed:
                starts = entries[start::-1, state][:max_length]
                start -= int((starts + self.segment_scores[start, : len(starts), state]).argmax())
            if start == 0:
                return [StateSpan(state, 0, end), *reversed(spans)]
            arrivals = exits[start - 1] + self.transitions[:, state] + self.boundary_scores[start - 1]
            if state >= timed:
                arrivals[state] = np.logaddexp(arrivals[state], exits[start - 1, state])
            previous = int(arrivals.argmax())
            if previous != state or state < timed:
                spans.append(StateSpan(state, start, end))
                state, end = previous, start
            start -= 1

    def _reverse(self) -> Lattice:
        """The same paths in reverse time, whose forward scores are the backward scores."""
        interval_count, max_length, _ = self.segment_scores.shape
        lengths = np.arange(max_length)
        ends = (np.arange(interval_count)[::-1, None] + lengths).clip(max=interval_count - 1)
        return Lattice(
            self.final,
            self.initial,
            self.transitions.T,
            self.boundary_scores[::-1],
            self.segment_scores[ends, lengths],
            self.interval_scores[::-1],
        )
