"""Connector locks on simulated cycles at 250 kHz: the paper's networks beside ours.

usage: locks_accuracy.py methods        the test set; about 4 CPU minutes
       locks_accuracy.py ours           the same without the paper's networks
       locks_accuracy.py single-click   ours at a station whose `sensor` has no secondary lock
       locks_accuracy.py networks       every network with every feature, on validation cycles; about 2

Every model learns from the same 988 events and is calibrated on 235 others. Cycles pass through WAV and
H.264 files. Settings were chosen on seeds 100 to 103, never on the test seeds.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import count, islice, product
from pathlib import Path

import torch

from tracksense.cli.locks_tables import format_confusion_matrix, format_scores
from tracksense.locks.classifier import Classifier
from tracksense.locks.model_card import FIRST_CLICK_CLASS
from tracksense.locks.peaks import PeakSettings
from tracksense_model.locks.dataset import read_candidates, read_dataset
from tracksense_model.locks.evaluate import Evaluation, evaluate_cycles
from tracksense_model.locks.recipe import PAPER_RECIPE, Recipe
from tracksense_model.locks.simulation import write_crops, write_cycle
from tracksense_model.locks.train import estimate_min_click_power, train_model

TRAINING_SEED, VALIDATION_SEED, TEST_SEED, FAULTY_TEST_SEED = 101, 102, 900, 901
TRAINING_EVENTS, CALIBRATION_EVENTS = 988, 235
TEST_CYCLES, NOT_LOCKED_CONNECTORS = 700, 2000


class LocksBenchmark:
    def __init__(self, directory, *, single_click):
        self._directory, self._single_click = directory, single_click
        self._click_counts = {"injector": 2, "sensor": 1 if single_click else 2}
        write_crops(directory)
        self._min_click_power = 0
        cycles = self.generate_cycles(TRAINING_SEED)
        self._training = take_events(cycles, TRAINING_EVENTS)
        self._calibration = take_events(cycles, CALIBRATION_EVENTS)
        self._min_click_power = estimate_min_click_power(
            (class_index, peak.power)
            for labeled in self._training
            for class_index, peak in zip(labeled.classes, labeled.peaks, strict=True)
            if class_index >= FIRST_CLICK_CLASS
        )

    def generate_cycles(self, seed, **options):
        for index in count():
            write_cycle(self._directory / "cycle", (seed, index), single_click=self._single_click, **options)
            self._dataset = read_dataset(self._directory, self._click_counts)
            yield read_candidates(self._dataset.cycles[0], PeakSettings(), self._min_click_power)

    def train_classifier(self, recipe, *, camera):
        training, calibration = (
            [labeled if camera else replace(labeled, views=None) for labeled in part]
            for part in (self._training, self._calibration)
        )
        path = self._directory / "model.onnx"
        train_model(self._dataset, training, calibration, recipe, path, min_click_power=self._min_click_power)
        return Classifier(path)


def take_events(cycles, event_count):
    """Return whole cycles and the start of one more, with `event_count` candidates in total."""
    taken = []
    while event_count > 0:
        labeled = next(cycles)
        taken.append(
            replace(
                labeled,
                peaks=labeled.peaks[:event_count],
                views=labeled.views[:event_count],
                classes=labeled.classes[:event_count],
            )
        )
        event_count -= len(labeled.peaks)
    return taken


def compare_networks(benchmark):
    validation = list(islice(benchmark.generate_cycles(VALIDATION_SEED), 300))
    for network, kind in product(("feed_forward", "cnn1d", "cnn2d", "joined"), ("raw", "stft", "mfcc")):
        if kind != "raw" or network in ("feed_forward", "cnn1d"):
            features = PAPER_RECIPE.features.model_copy(update={"kind": kind})
            recipe = PAPER_RECIPE.model_copy(update={"network": network, "features": features})
            counts = evaluate_cycles(benchmark.train_classifier(recipe, camera=False), validation).counts
            single, decoded = (counts["sound", method].accuracy for method in ("single", "decoded"))
            print(f"{network:13} {kind:5} accuracy {single:.3f}, with cycle decoding {decoded:.3f}")


def compare_methods(benchmark, *, with_paper):
    papers = {"sound": "paper, audio", "sound_and_camera": "paper, with camera"} if with_paper else {}
    models = {
        name: benchmark.train_classifier(PAPER_RECIPE, camera=evidence == "sound_and_camera")
        for evidence, name in papers.items()
    }
    models["ours"] = benchmark.train_classifier(Recipe(), camera=True)
    evaluations = {name: Evaluation(model) for name, model in models.items()}
    ours = evaluations["ours"]
    for labeled in islice(benchmark.generate_cycles(TEST_SEED), TEST_CYCLES):
        for evaluation in evaluations.values():
            evaluation.add_cycle(labeled)
    print(f"{TEST_CYCLES} test cycles, {ours.deployed_counts.confusion.sum()} events")
    for name, evaluation in evaluations.items():
        print(f"\n{name}\n{format_scores(evaluation)}")
    print(format_confusion_matrix(ours))
    for evidence, paper in papers.items():
        errors = ours.counts[evidence, "decoded"].error_count
        single, decoded = (
            evaluations[paper].counts[evidence, method].error_count for method in ("single", "decoded")
        )
        print(f"{evidence}: our errors are {errors / single:.3f} of the paper's (target: at most 0.5),")
        print(f"  and {errors / decoded:.3f} of those of its network with our cycle decoding")

    faulty = benchmark.generate_cycles(FAULTY_TEST_SEED, fault_fraction=1)
    while ours.deployed_counts.count_passed(truly_locked=False)[1] < NOT_LOCKED_CONNECTORS:
        labeled = next(faulty)
        for evaluation in evaluations.values():
            evaluation.add_cycle(labeled)
    print("\nCalled locked, with faulty cycles added (target: 95% of the locked, 2 of 2,000 others)")
    for name, evaluation in evaluations.items():
        for (evidence, method), counts in evaluation.counts.items():
            print(f"{name:19} {evidence:17} {method:8} {format_pass_rates(counts)}")
    print("\nOurs, decoded, by connector")
    for connector, click_count in models["ours"].card.click_counts.items():
        for evidence in ("sound", "sound_and_camera"):
            rates = format_pass_rates(ours.counts[evidence, "decoded"], connector)
            print(f"{connector:9} clicks: {click_count} {evidence:17} {rates}")


def format_pass_rates(counts, connector=None):
    true_passes, locked_count = counts.count_passed(truly_locked=True, connector=connector)
    false_passes, other_count = counts.count_passed(truly_locked=False, connector=connector)
    return f"{true_passes / locked_count:6.1%} of {locked_count}, {false_passes} of {other_count}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("methods", "ours", "single-click", "networks"))
    part = parser.parse_args().part
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        benchmark = LocksBenchmark(Path(directory), single_click=part == "single-click")
        if part == "networks":
            compare_networks(benchmark)
        else:
            compare_methods(benchmark, with_paper=part == "methods")
