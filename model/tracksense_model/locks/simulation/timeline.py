"""The events of a simulated cycle. Audio, video and labels are all generated from them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracksense.messages.lock_results import LockVerdict

CONNECTORS = ("sensor", "injector")
SINGLE_CLICK_CONNECTOR = "sensor"

InsertionOutcome = Literal["locked", "unplugged", "primary_only", "late"]
FAULTS: tuple[InsertionOutcome, ...] = ("unplugged", "primary_only", "late")
FAULT_PROBABILITIES = (0.35, 0.5, 0.15)

MEDIAN_INTERVAL_S = 0.22
INTERVAL_LOG_STD = 0.2
LATE_INTERVAL_S = (0.9, 1.3)
MARGIN_S = 0.3


@dataclass(frozen=True)
class InsertionEvent:
    """One attempt to insert a connector. The video shows the hand even if there is no click."""

    name: str
    outcome: InsertionOutcome
    start_s: float
    end_s: float
    is_occluded: bool  # the hand covers the connector, which also attenuates its high frequencies
    has_secondary_lock: bool

    @property
    def primary_s(self) -> float | None:
        return None if self.outcome == "unplugged" else self.start_s

    @property
    def secondary_s(self) -> float | None:
        return self.end_s if self.has_secondary_lock and self.outcome in ("locked", "late") else None

    @property
    def verdict(self) -> LockVerdict:
        if self.outcome == "unplugged":
            return "not_heard"
        return "locked" if self.outcome == "locked" else "partly_locked"


def plan_cycle(
    rng: np.random.Generator, duration_s: float, fault_fraction: float, *, single_click: bool = False
) -> list[InsertionEvent]:
    """Schedule each connector's insertion in its own time slot, in random order.

    With `single_click`, `SINGLE_CLICK_CONNECTOR` has no secondary lock, and its only fault is `unplugged`.
    """
    slot_s = (duration_s - 2 * MARGIN_S) / len(CONNECTORS)
    insertions = []
    for name, slot in zip(CONNECTORS, rng.permutation(len(CONNECTORS)).tolist(), strict=True):
        is_faulty = rng.random() < fault_fraction
        outcome = FAULTS[rng.choice(len(FAULTS), p=FAULT_PROBABILITIES)] if is_faulty else "locked"
        has_secondary_lock = not (single_click and name == SINGLE_CLICK_CONNECTOR)
        if is_faulty and not has_secondary_lock:
            outcome = "unplugged"
        if outcome == "late":
            interval_s = rng.uniform(*LATE_INTERVAL_S)
        else:
            interval_s = MEDIAN_INTERVAL_S * rng.lognormal(0, INTERVAL_LOG_STD)
        start_s = MARGIN_S + slot * slot_s + rng.uniform(0, slot_s - interval_s - 0.1)
        is_occluded = rng.random() < 0.4
        insertions.append(
            InsertionEvent(name, outcome, start_s, start_s + interval_s, is_occluded, has_secondary_lock)
        )
    return insertions
