import itertools
import math

import numpy as np
import pytest
from scipy.stats import lognorm

from tracksense.locks import decoder
from tracksense.locks.decoder import decode_cycle
from tracksense.locks.features import FeatureSettings
from tracksense.locks.model_card import ClickIntervalPrior, LockModelCard, list_class_names
from tracksense.locks.peaks import PeakSettings

INTERVAL = ClickIntervalPrior(median_s=0.2, log_std=0.2, min_s=0.1, max_s=0.4)
CARD = LockModelCard(
    rate_hz=48_000,
    peaks=PeakSettings(),
    features=FeatureSettings(),
    camera_step_pixels=None,
    intervals={"a": INTERVAL, "b": INTERVAL},
    cycle_s=4,
    clutter_count_p90=5,
    locked_probability=0.96,
)
SINGLE_CLICK_CARD = CARD.model_copy(update={"intervals": {"a": None, "b": INTERVAL}})
CLASS_NAMES = list_class_names(CARD.click_counts)
PRIMARY, SECONDARY, FAKE = {"a primary": 12}, {"a secondary": 12}, {"fake": 12}


def decode_sounds(sounds, duration_s=4, card=CARD):
    """`sounds` maps each time to its logits by class name. Omitted logits are 0."""
    names = list_class_names(card.click_counts)
    logits = np.array([[sound.get(name, 0) for name in names] for sound in sounds.values()], np.float32)
    return decode_cycle(np.array(list(sounds), float), logits.reshape(-1, len(names)), duration_s, card)


@pytest.mark.parametrize(
    ("sounds", "verdict"),
    [
        ({1.0: PRIMARY, 1.2: SECONDARY}, "locked"),
        ({1.0: PRIMARY, 1.1: FAKE, 1.2: SECONDARY}, "locked"),
        ({0.2: PRIMARY, 1.0: PRIMARY, 1.2: SECONDARY}, "locked"),
        ({}, "not_heard"),
        ({1.0: FAKE, 1.2: FAKE}, "not_heard"),
        ({1.0: PRIMARY}, "partly_locked"),
        ({1.0: SECONDARY}, "partly_locked"),
        ({1.0: PRIMARY, 1.2: FAKE}, "partly_locked"),
        ({1.0: PRIMARY, 1.05: SECONDARY}, "partly_locked"),
        ({1.0: PRIMARY, 1.41: SECONDARY}, "partly_locked"),
        ({1.0: SECONDARY, 1.2: PRIMARY}, "partly_locked"),
        ({1.0: PRIMARY, 1.2: {"b secondary": 12, "fake": 8}}, "partly_locked"),
        ({1.0: PRIMARY, 1.2: {"a secondary": 8, "fake": 12}}, "unsure"),
        ({1.0: PRIMARY, 1.2: SECONDARY, 3.0: PRIMARY}, "unsure"),
    ],
)
def test_verdict_for_click_sequence(sounds, verdict):
    assert decode_sounds(sounds).connectors[0].verdict == verdict


@pytest.mark.parametrize(
    ("sounds", "verdict"),
    [
        ({1.0: PRIMARY}, "locked"),
        ({1.0: PRIMARY, 1.2: FAKE}, "locked"),
        ({}, "not_heard"),
        ({1.0: FAKE}, "not_heard"),
        ({1.0: {"a primary": 12, "fake": 11}}, "unsure"),
        ({1.0: PRIMARY, 2.0: {"a primary": 10}}, "unsure"),
        ({1.0: {"a primary": 10}, 2.0: PRIMARY}, "unsure"),
        ({1.0: PRIMARY, 2.0: PRIMARY}, "unsure"),
    ],
)
def test_verdict_for_single_click_connector(sounds, verdict):
    other_clicks = {3.0: {"b primary": 12}, 3.2: {"b secondary": 12}}
    single, double = decode_sounds(sounds | other_clicks, card=SINGLE_CLICK_CARD).connectors
    assert (single.verdict, single.secondary_s) == (verdict, None)
    assert (double.verdict, double.primary_s, double.secondary_s) == ("locked", 3.0, 3.2)


def test_card_is_stored_with_the_released_keys():
    stored = SINGLE_CLICK_CARD.model_dump()
    assert stored["busy_cycle_sounds"] == 5
    assert stored["intervals"] == {
        "a": None,
        "b": {"median_s": 0.2, "log_spread": 0.2, "shortest_s": 0.1, "longest_s": 0.4},
    }
    assert LockModelCard.model_validate(stored) == SINGLE_CLICK_CARD


def test_click_order_overrides_swapped_logits():
    result = decode_sounds(
        {1.0: {"a primary": 9, "a secondary": 10}, 1.2: {"a primary": 10, "a secondary": 9}}
    )
    assert [CLASS_NAMES[index] for index in result.classes] == ["a primary", "a secondary"]
    assert (result.connectors[0].primary_s, result.connectors[0].secondary_s) == (1.0, 1.2)


def test_one_pair_of_clicks_never_locks_two_connectors():
    result = decode_sounds({1.0: {"a primary": 9, "b primary": 9}, 1.2: {"a secondary": 9, "b secondary": 9}})
    assert [connector.verdict for connector in result.connectors] == ["unsure", "unsure"]


def test_weak_odds_are_discounted_in_a_long_or_noisy_cycle():
    pair = {1.0: {"a primary": 3, "fake": 2}, 1.2: {"a secondary": 3, "fake": 2}}
    clutter = dict.fromkeys(np.linspace(2, 4, 60).tolist(), FAKE)
    assert decode_sounds(pair).connectors[0].verdict == "locked"
    assert decode_sounds(pair | clutter).connectors[0].verdict == "unsure"
    assert decode_sounds(pair, duration_s=600).connectors[0].verdict == "unsure"


def compute_hypothesis_weight(times_s, odds, connector, primary, secondary):
    """Return the reference weight of one connector's hypothesis, and whether it is a lock. -1 is no click."""
    weight = math.prod(odds[i, 2 + 2 * connector + k] for k, i in enumerate((primary, secondary)) if i >= 0)
    if secondary < 0:
        return weight * (decoder.PRIOR_NO_CLICK if primary < 0 else decoder.PRIOR_PRIMARY_ONLY), False
    if primary < 0:
        return weight * decoder.PRIOR_SECONDARY_ONLY, False
    gap_s = times_s[secondary] - times_s[primary]
    if 0.1 <= gap_s <= 0.4:
        return weight * decoder.PRIOR_LOCKED * 4 * lognorm.pdf(gap_s, 0.2, scale=0.2), True
    return weight * (decoder.PRIOR_MISTIMED if gap_s > 0 else decoder.PRIOR_REVERSED), False


@pytest.mark.parametrize("seed", range(6))
def test_probabilities_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    times_s, logits = np.sort(rng.uniform(0, 0.8, 5)), rng.normal(0, 2, (5, 6)).astype(np.float32)
    odds = np.exp(logits) / np.exp(logits[:, :2]).sum(axis=1, keepdims=True)
    total, locked = 0, np.zeros(2)
    for assignment in itertools.product(range(-1, 5), repeat=4):
        if len(used := [index for index in assignment if index >= 0]) == len(set(used)):
            weights, locks = zip(
                *(compute_hypothesis_weight(times_s, odds, c, *assignment[2 * c :][:2]) for c in (0, 1)),
                strict=True,
            )
            total += math.prod(weights)
            locked += math.prod(weights) * np.array(locks)
    actual = [connector.locked_probability for connector in decode_cycle(times_s, logits, 4, CARD).connectors]
    np.testing.assert_allclose(actual, locked / total, atol=2e-4)
