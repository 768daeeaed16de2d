"""Scores of a model: each candidate's class and each connector's verdict, with and without decoding."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tracksense.array_types import Int64Array
from tracksense.errors import UserError
from tracksense.locks.classifier import Classifier
from tracksense.locks.job import Candidate, decode_candidates
from tracksense.locks.model_card import map_click_classes
from tracksense.parallel import track_progress
from tracksense_model.locks.dataset import LabeledCandidates, read_candidates, read_dataset


@dataclass
class ClassificationCounts:
    """The counts for one kind of evidence and one method."""

    confusion: Int64Array
    """True class by predicted class, shape (n_classes, n_classes + 1). The last column is missed clicks."""
    verdicts: Counter[tuple[str, bool, str]] = field(default_factory=Counter)
    """Keyed by the connector, whether it is truly locked, and its verdict."""

    @property
    def error_count(self) -> int:
        return int(self.confusion.sum() - self.confusion.trace())

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / max(int(self.confusion.sum()), 1))

    @property
    def f1(self) -> float:
        """The macro average over the classes that were labeled or predicted."""
        totals = self.confusion.sum(axis=1) + self.confusion.sum(axis=0)[:-1]
        scores = 2 * self.confusion.diagonal() / totals.clip(1)
        return float(scores.sum() / max(int(np.count_nonzero(totals)), 1))

    def count_verdicts(self, *, truly_locked: bool, connector: str | None = None) -> Counter[str]:
        """Count the verdicts of the cases with this truth, for one `connector` or for all."""
        counts: Counter[str] = Counter()
        for (name, truth, verdict), count in self.verdicts.items():
            if truth == truly_locked and connector in (None, name):
                counts[verdict] += count
        return counts

    def count_passed(self, *, truly_locked: bool, connector: str | None = None) -> tuple[int, int]:
        """Return the number of such cases with the verdict `locked`, and their total."""
        counts = self.count_verdicts(truly_locked=truly_locked, connector=connector)
        return counts["locked"], counts.total()

    def add_cycle(self, labeled: LabeledCandidates, classes: Int64Array, verdicts: dict[str, str]) -> None:
        """Count the predicted `classes`, shape (n_candidates,), and the `verdicts` by connector."""
        np.add.at(self.confusion, (labeled.classes, classes), 1)
        for click in labeled.missed_clicks:
            self.confusion[click.class_index, -1] += 1
        self.verdicts.update(
            (name, name in labeled.cycle.lock_times_s, verdict) for name, verdict in verdicts.items()
        )

    def to_dict(self) -> dict[str, Any]:
        def summarize_verdicts(connector: str | None) -> dict[str, dict[str, int]]:
            return {
                key: dict(sorted(self.count_verdicts(truly_locked=truth, connector=connector).items()))
                for key, truth in (("locked", True), ("not_locked", False))
            }

        return {
            "accuracy": self.accuracy,
            "f1": self.f1,
            "confusion": self.confusion.tolist(),
            "verdicts": summarize_verdicts(None),
            "verdicts_by_connector": {name: summarize_verdicts(name) for name, _, _ in sorted(self.verdicts)},
        }


class Evaluation:
    """Accumulates `counts` by evidence (`sound`, `sound_and_camera`) and method (`single`, `decoded`)."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.counts: dict[tuple[str, str], ClassificationCounts] = {}
        self.cycle_count = 0
        self.excluded_count = 0  # cycles that were not scored because they are training data

    @property
    def deployed_counts(self) -> ClassificationCounts:
        """The counts of the recorder's configuration: decoded, with the camera if there is one."""
        return self.counts.get(("sound_and_camera", "decoded")) or self.counts["sound", "decoded"]

    def add_cycle(self, labeled: LabeledCandidates) -> None:
        classifier, duration_s = self.classifier, labeled.cycle.duration_s
        views = labeled.views if classifier.card.camera_step_pixels else None
        candidates = [
            Candidate.from_peak(peak, views[index] if views else None, classifier)
            for index, peak in enumerate(labeled.peaks)
        ]
        for with_camera in (False,) if views is None else (False, True):
            evidence = "sound_and_camera" if with_camera else "sound"
            logits = (c.fused_logits if with_camera else c.sound_logits for c in candidates)
            classes = np.array([row.argmax() for row in logits], int)
            self._get_counts(evidence, "single").add_cycle(labeled, classes, self._derive_verdicts(classes))
            result = decode_candidates(candidates, duration_s, classifier, with_camera=with_camera)
            verdicts: dict[str, str] = {connector.name: connector.verdict for connector in result.connectors}
            self._get_counts(evidence, "decoded").add_cycle(labeled, result.classes, verdicts)
        self.cycle_count += 1

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `locks evaluate --format json`."""
        return {
            "model": self.classifier.model_id,
            "cycles": self.cycle_count,
            "left_out": self.excluded_count,
            "classes": self.classifier.class_names,
            "scores": [
                {"evidence": evidence, "method": method, **counts.to_dict()}
                for (evidence, method), counts in self.counts.items()
            ],
        }

    def _get_counts(self, evidence: str, method: str) -> ClassificationCounts:
        class_count = len(self.classifier.class_names)
        empty = ClassificationCounts(np.zeros((class_count, class_count + 1), np.int64))
        return self.counts.setdefault((evidence, method), empty)

    def _derive_verdicts(self, classes: Int64Array) -> dict[str, str]:
        """Without decoding, a connector is locked if each of its click classes is predicted at any time."""
        verdicts = {}
        for name, click_classes in map_click_classes(self.classifier.card.click_counts).items():
            is_found = np.isin(click_classes, classes)
            verdicts[name] = (
                "locked" if is_found.all() else "partly_locked" if is_found.any() else "not_heard"
            )
        return verdicts


def evaluate_cycles(classifier: Classifier, cycles: Iterable[LabeledCandidates]) -> Evaluation:
    evaluation = Evaluation(classifier)
    for labeled in cycles:
        evaluation.add_cycle(labeled)
    return evaluation


def evaluate_directory(directory: Path, model_path: Path, *, camera: bool, channel: int) -> Evaluation:
    """Score a model on the labeled cycles of `directory`, except those that it was trained on."""
    classifier = Classifier(model_path)
    card, evaluation = classifier.card, Evaluation(classifier)
    camera = camera and card.camera_step_pixels is not None
    dataset = read_dataset(directory, card.click_counts, camera=camera, channel=channel)
    classifier.require_rate(dataset.rate_hz, str(directory))
    for cycle in track_progress(dataset.cycles, "Evaluating", len(dataset.cycles)):
        labeled = read_candidates(cycle, card.peaks, card.min_click_power, card.frame_size)
        if labeled.pcm_sha256 in card.trained_on:
            evaluation.excluded_count += 1
        else:
            evaluation.add_cycle(labeled)
    if not evaluation.cycle_count:
        raise UserError(
            f"{directory}: the model was trained on all {evaluation.excluded_count} labeled cycles; "
            "evaluate it on other cycles"
        )
    return evaluation
