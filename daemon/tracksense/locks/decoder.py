"""From the class logits of a cycle's candidates to a verdict for each connector.

This is probabilistic data association with Poisson clutter (Bar-Shalom and Fortmann, "Tracking and Data
Association", 1988). A *hypothesis* assigns no candidate, one or two to a connector's clicks. Its weight,
relative to "every candidate is clutter", is its prior times each assigned candidate's class odds, times
the likelihood ratio of the click interval, if the connector has two clicks: log-normal against uniform over
the cycle. A *joint hypothesis* has one hypothesis per connector and uses no candidate twice. A beam search
enumerates the joint hypotheses, and marginalizing over them gives the probability of each verdict and of
each candidate's class.
"""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from tracksense.array_types import Float32Array, Float64Array, Int64Array
from tracksense.locks.model_card import (
    BACKGROUND,
    FAKE,
    FIRST_CLICK_CLASS,
    ClickIntervalPrior,
    LockModelCard,
    map_click_classes,
)
from tracksense.messages.lock_results import Connector, LockVerdict

# The fault priors far exceed a plant's fault rate, so that `locked` depends on the audio, not on the prior.
PRIOR_LOCKED = 0.7
PRIOR_NO_CLICK = 0.12
PRIOR_PRIMARY_ONLY = 0.14
PRIOR_MISTIMED = 0.03
PRIOR_SECONDARY_ONLY = 0.008
PRIOR_REVERSED = 0.002

MIN_FAULT_PROBABILITY = 0.9  # for `partly_locked` and `not_heard`; the card has the limit for `locked`
MIN_UNASSIGNED_CLICK_ODDS = 1000
MAX_CANDIDATES_PER_CLASS = 16
MAX_HYPOTHESES_PER_CONNECTOR = 48
BEAM_WIDTH = 512


class Hypothesis(NamedTuple):
    """An assignment of candidates, by index, to the clicks of one connector."""

    log_weight: float
    verdict: LockVerdict
    primary: int | None = None
    secondary: int | None = None

    @property
    def candidates(self) -> frozenset[int]:
        return frozenset(index for index in (self.primary, self.secondary) if index is not None)


@dataclass(frozen=True)
class DecodingResult:
    connectors: list[Connector]
    classes: Int64Array
    """Each candidate's most probable class given the whole cycle, shape (n_candidates,)."""


def decode_cycle(
    times_s: Float64Array, logits: Float32Array, duration_s: float, card: LockModelCard
) -> DecodingResult:
    """Compute each connector's verdict and each candidate's class.

    Parameters
    ----------
    times_s : float64, shape (n_candidates,)
        From the start of the cycle.
    logits : float32, shape (n_candidates, n_classes)
        Calibrated, in the order of `list_class_names`.
    duration_s
        Of the cycle.
    """
    log_odds = logits.astype(np.float64) - np.logaddexp(logits[:, [BACKGROUND]], logits[:, [FAKE]])
    # The odds assume the clutter of a training cycle. A longer or noisier cycle has proportionally more.
    cycle_s, clutter_count = max(duration_s, card.cycle_s), len(times_s) - sum(card.click_counts.values())
    log_odds -= math.log(max(cycle_s / card.cycle_s, clutter_count / card.clutter_count_p90))
    click_classes = list(map_click_classes(card.click_counts).values())
    joint_hypotheses = _search_joint_hypotheses(
        _enumerate_hypotheses(times_s, log_odds[:, columns], interval, cycle_s)
        for columns, interval in zip(click_classes, card.intervals.values(), strict=True)
    )

    posteriors = np.zeros_like(log_odds)
    for probability, hypotheses in joint_hypotheses:
        for columns, hypothesis in zip(click_classes, hypotheses, strict=True):
            for column, candidate in zip(columns, (hypothesis.primary, hypothesis.secondary), strict=False):
                if candidate is not None:
                    posteriors[candidate, column] += probability
    clutter_classes = np.where(logits[:, FAKE] > logits[:, BACKGROUND], FAKE, BACKGROUND)
    posteriors[np.arange(len(times_s)), clutter_classes] = 1 - posteriors.sum(axis=1)
    classes = posteriors.argmax(axis=1)

    connectors = []
    for index, name in enumerate(card.connectors):
        is_click = log_odds[:, click_classes[index]].max(axis=1) > math.log(MIN_UNASSIGNED_CLICK_ODDS)
        unassigned_s = times_s[is_click & (classes < FIRST_CLICK_CLASS)]
        marginal = [(probability, hypotheses[index]) for probability, hypotheses in joint_hypotheses]
        connectors.append(_classify_connector(name, marginal, times_s, unassigned_s, card.locked_probability))
    return DecodingResult(connectors, classes)


def _enumerate_hypotheses(
    times_s: Float64Array, log_odds: Float64Array, interval: ClickIntervalPrior | None, cycle_s: float
) -> Iterator[Hypothesis]:
    """Yield one connector's hypotheses that have a click. `log_odds` has shape (n_candidates, n_clicks)."""
    primaries = _select_candidates(log_odds[:, 0])
    if interval is None:
        for primary, primary_log_odds in primaries:
            yield Hypothesis(math.log(PRIOR_LOCKED) + primary_log_odds, "locked", primary)
        return
    secondaries = _select_candidates(log_odds[:, 1])
    for secondary, secondary_log_odds in secondaries:
        yield Hypothesis(
            math.log(PRIOR_SECONDARY_ONLY) + secondary_log_odds, "partly_locked", None, secondary
        )
    for primary, primary_log_odds in primaries:
        yield Hypothesis(math.log(PRIOR_PRIMARY_ONLY) + primary_log_odds, "partly_locked", primary)
        for secondary, secondary_log_odds in secondaries:
            gap_s = float(times_s[secondary] - times_s[primary])
            pair_log_odds = primary_log_odds + secondary_log_odds
            if interval.min_s <= gap_s <= interval.max_s:
                log_prior = math.log(PRIOR_LOCKED * cycle_s) + _compute_log_density(gap_s, interval)
                yield Hypothesis(pair_log_odds + log_prior, "locked", primary, secondary)
            elif primary != secondary:
                log_prior = math.log(PRIOR_MISTIMED if gap_s > 0 else PRIOR_REVERSED)
                yield Hypothesis(pair_log_odds + log_prior, "partly_locked", primary, secondary)


def _select_candidates(log_odds: Float64Array) -> list[tuple[int, float]]:
    """Return the indices and the values of the highest `log_odds` of one class."""
    return heapq.nlargest(MAX_CANDIDATES_PER_CLASS, enumerate(log_odds.tolist()), key=itemgetter(1))


def _compute_log_density(gap_s: float, interval: ClickIntervalPrior) -> float:
    z_score = math.log(gap_s / interval.median_s) / interval.log_std
    return -0.5 * z_score**2 - math.log(gap_s * interval.log_std * math.sqrt(2 * math.pi))


def _search_joint_hypotheses(
    hypotheses_by_connector: Iterable[Iterable[Hypothesis]],
) -> list[tuple[float, tuple[Hypothesis, ...]]]:
    """Return the `BEAM_WIDTH` best joint hypotheses with their probabilities, in descending order."""
    no_click = Hypothesis(math.log(PRIOR_NO_CLICK), "not_heard")
    beam: list[tuple[float, frozenset[int], tuple[Hypothesis, ...]]] = [(0.0, frozenset(), ())]
    for hypotheses in hypotheses_by_connector:
        best = heapq.nlargest(MAX_HYPOTHESES_PER_CONNECTOR, hypotheses, key=attrgetter("log_weight"))
        extended = (
            (log_weight + hypothesis.log_weight, assigned | candidates, (*prefix, hypothesis))
            for hypothesis, candidates in ((each, each.candidates) for each in (no_click, *best))
            for log_weight, assigned, prefix in beam
            if assigned.isdisjoint(candidates)
        )
        beam = heapq.nlargest(BEAM_WIDTH, extended, key=itemgetter(0))
    weights = [math.exp(log_weight - beam[0][0]) for log_weight, _, _ in beam]
    total = sum(weights)
    return [(weight / total, joint) for weight, (_, _, joint) in zip(weights, beam, strict=True)]


def _classify_connector(
    name: str,
    marginal: list[tuple[float, Hypothesis]],
    times_s: Float64Array,
    unassigned_s: Float64Array,
    min_locked_probability: float,
) -> Connector:
    """Select the most probable verdict. `unassigned_s` has the times of the connector's extra clicks."""
    probabilities: dict[LockVerdict, float] = {"locked": 0, "partly_locked": 0, "not_heard": 0}
    for probability, hypothesis in marginal:
        probabilities[hypothesis.verdict] += probability
    verdict = max(probabilities, key=probabilities.__getitem__)
    best = next(hypothesis for _, hypothesis in marginal if hypothesis.verdict == verdict)
    primary_s, secondary_s = (
        None if index is None else round(float(times_s[index]), 6) for index in (best.primary, best.secondary)
    )
    # An extra click after the lock may mean that the connector was pulled out and half inserted again.
    # With one click class, the decoder may have assigned the later click, so any extra click counts.
    locked_at_s = -math.inf if best.secondary is None else times_s[best.secondary]
    may_be_reopened = verdict == "locked" and bool(np.any(unassigned_s > locked_at_s))
    min_probability = min_locked_probability if verdict == "locked" else MIN_FAULT_PROBABILITY
    if may_be_reopened or probabilities[verdict] < min_probability:
        verdict = "unsure"
    return Connector(
        name=name,
        verdict=verdict,
        locked_probability=round(probabilities["locked"], 4),
        primary_s=primary_s,
        secondary_s=secondary_s,
    )
