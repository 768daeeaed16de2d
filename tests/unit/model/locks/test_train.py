from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scipy import ndimage

from support.interference import generate_interference
from tracksense.errors import UserError
from tracksense.locks.classifier import Classifier
from tracksense.locks.features import FeatureSettings
from tracksense.locks.peaks import PeakSettings
from tracksense_model.locks.dataset import LabeledEvent, match_events, read_candidates, read_dataset
from tracksense_model.locks.evaluate import ClassificationCounts, evaluate_cycles
from tracksense_model.locks.recipe import PAPER_RECIPE, Recipe, format_recipe, load_recipe
from tracksense_model.locks.simulation import write_cycle
from tracksense_model.locks.train import (
    estimate_min_click_power,
    fit_interval_priors,
    split_cycles,
    train_model,
    train_on_directory,
)


def write_labeled_cycle(directory, text, name="cycle", rate_hz=48_000):
    soundfile.write(directory / f"{name}.wav", np.zeros(2 * rate_hz), rate_hz)
    (directory / f"{name}.txt").write_text(text)
    return directory


def test_labels_define_the_connectors_and_their_lock_state(tmp_path):
    text = "0,5\t0,5\tFuel Pump_Primary\r\n0,75\t0,75\tfuel pump  SECONDARY\r\n"
    text += "1\t1\tFake\r\n1,2\t1,2\tfan primary\r\n"
    write_labeled_cycle(
        tmp_path, "0.1\t0.1\tfan primary\n1\t1\tfan secondary\n0.1\t1\tfan not locked\n", "late"
    )
    write_labeled_cycle(tmp_path, "", "nothing")
    dataset = read_dataset(write_labeled_cycle(tmp_path, text))
    assert dataset.click_counts == {"fan": 2, "fuel pump": 2}
    assert [event.class_index for event in dataset.cycles[0].events] == [4, 5, 1, 2]
    assert [cycle.lock_times_s for cycle in dataset.cycles] == [{"fuel pump": [0.5, 0.75]}, {}, {}]


def test_connector_without_secondary_labels_has_one_class_and_locks_with_one_click(tmp_path):
    write_labeled_cycle(tmp_path, "0.2\t0.2\tfan primary\n1\t1\tpump primary\n", "a")
    write_labeled_cycle(tmp_path, "1\t1\tpump primary\n1.2\t1.2\tpump secondary\n", "b")
    dataset = read_dataset(write_labeled_cycle(tmp_path, "1\t1\tfan primary\n1\t1\tfan not locked\n", "c"))
    assert dataset.click_counts == {"fan": 1, "pump": 2}
    assert [[event.class_index for event in cycle.events] for cycle in dataset.cycles] == [
        [2, 3],
        [3, 4],
        [2],
    ]
    assert [cycle.lock_times_s for cycle in dataset.cycles] == [{"fan": [0.2]}, {"pump": [1, 1.2]}, {}]
    with pytest.raises(UserError, match="unknown label 'pump secondary'"):
        read_dataset(tmp_path, {"fan": 1, "pump": 1})


def test_all_label_errors_are_reported_together(tmp_path):
    write_labeled_cycle(tmp_path, "0.5\t0.5\tfan primary\n0.7\t0.7\tfan secundary\n9\t9\tfake\n")
    with pytest.raises(UserError) as caught:
        read_dataset(write_labeled_cycle(tmp_path, "", "other", rate_hz=96_000))
    for expected in (
        "line 2: unknown label 'fan secundary'",
        "line 3: the label starts at 9.000 s",
        "96000 Hz",
    ):
        assert expected in str(caught.value)


def test_label_syntax_error_is_reported_before_missing_connectors(tmp_path):
    with pytest.raises(UserError, match="line 2: 'soon' is not a time"):
        read_dataset(write_labeled_cycle(tmp_path, "0.5\t0.5\tfan primary\nsoon\t0.7\tfan secondary\n"))


def test_each_label_matches_one_peak_and_an_unmatched_click_is_missed():
    times_s, snrs_db = np.array([1.0, 1.02, 2.0, 2.1, 3.0, 3.1, 3.5]), np.array([20, 20, 15, 25, 20, 20, 20])
    events = [
        LabeledEvent(1.018, 1.018, 2),
        LabeledEvent(1.019, 1.019, 1),
        LabeledEvent(1.9, 2.2, 3),
        LabeledEvent(2.9, 3.2, 1),
        LabeledEvent(4, 4, 4),
    ]
    classes, missed = match_events(times_s, snrs_db, [*events, LabeledEvent(5, 5, 1)])
    assert (classes.tolist(), missed) == ([2, 1, 0, 3, 1, 1, 0], [events[-1]])


def test_missed_click_counts_as_an_error():
    counts = ClassificationCounts(np.zeros((4, 5), np.int64))
    cycle = SimpleNamespace(lock_times_s={"fan": [1, 1.2]})
    labeled = SimpleNamespace(classes=np.array([1, 1, 2]), missed_clicks=[LabeledEvent(1, 1, 3)], cycle=cycle)
    counts.add_cycle(labeled, np.array([1, 2, 2]), {"fan": "partly_locked", "pump": "locked"})
    assert (counts.error_count, counts.accuracy) == (2, 0.5)
    assert counts.f1 == pytest.approx((2 / 3 + 2 / 3 + 0) / 3)
    assert (counts.count_passed(truly_locked=True), counts.count_passed(truly_locked=False)) == (
        (0, 1),
        (1, 1),
    )


def test_outliers_do_not_widen_the_interval_prior():
    gaps_s = [*(0.2 * np.random.default_rng(0).lognormal(0, 0.1, 200)), 3, 3, 3]
    cycles = [SimpleNamespace(lock_times_s={"fan": [1, 1 + gap_s]}) for gap_s in gaps_s]
    interval = fit_interval_priors({"fan": 2}, cycles)["fan"]
    assert (interval.min_s, interval.max_s) == pytest.approx(0.2 * np.exp([-0.35, 0.35]), rel=0.1)
    with pytest.raises(UserError, match="'fan' is locked in 3 labeled cycles"):
        fit_interval_priors({"fan": 2}, cycles[:3])


def test_min_click_power_is_10_db_below_the_weakest_class_and_ignores_one_outlier():
    clicks = [(2, 1.0)] * 100 + [(3, 0.01)] * 30 + [(3, 1e-9)]
    assert estimate_min_click_power(clicks) == pytest.approx(0.001)


def test_training_on_single_clicks_in_interference(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(20):
        stem = tmp_path / f"{index:02d}"
        write_cycle(stem, (6, index), rate_hz=96_000, fault_fraction=0.1, video=False, single_click=True)
        samples, rate_hz = soundfile.read(stem.with_suffix(".wav"))
        # The simulated clicks are only 25 dB above the noise. Zeroing it leaves room for faint interference.
        samples = np.diff(samples)
        samples *= ndimage.maximum_filter1d(np.abs(samples), 200) > 0.012
        samples = 4 * samples + generate_interference(rng, len(samples), rate_hz, 0.001)
        soundfile.write(stem.with_suffix(".wav"), samples, rate_hz)
    messages, recipe = [], Recipe(width=8, steps=150, batch=32, augment=False)
    evaluation = train_on_directory(
        tmp_path,
        recipe,
        tmp_path / "model.onnx",
        trial_count=0,
        camera=False,
        channel=1,
        report=messages.append,
    )
    card, counts = evaluation.classifier.card, evaluation.deployed_counts
    assert card.click_counts == {"injector": 2, "sensor": 1}
    assert messages[1].startswith("sensor: locked when its primary click is detected")
    assert counts.confusion.sum() <= 20 * evaluation.cycle_count
    assert counts.confusion[4, 4] >= 3  # sensor primary, of the 4 held-out cycles


def test_recipe_round_trips_through_toml(tmp_path):
    (tmp_path / "recipe.toml").write_text(format_recipe(PAPER_RECIPE))
    assert load_recipe(str(tmp_path / "recipe.toml")) == PAPER_RECIPE != load_recipe(None)


@pytest.fixture(scope="module")
def training_data(tmp_path_factory):
    path = tmp_path_factory.mktemp("cycles")
    for index in range(25):
        write_cycle(path / f"{index:02d}", (5, index), rate_hz=192_000, fault_fraction=0.1, video=False)
    dataset = read_dataset(path)
    return dataset, *split_cycles([read_candidates(cycle, PeakSettings(), 0) for cycle in dataset.cycles])


@pytest.mark.parametrize(
    ("network", "kind"), [("feed_forward", "stft"), ("cnn1d", "raw"), ("cnn2d", "stft"), ("joined", "mfcc")]
)
def test_each_network_learns_and_runs_in_onnxruntime(training_data, tmp_path, network, kind):
    recipe = Recipe(
        network=network, width=8, steps=80, batch=32, augment=False, features=FeatureSettings(kind=kind)
    )
    train_model(*training_data, recipe, tmp_path / "model.onnx", min_click_power=0)
    counts = evaluate_cycles(Classifier(tmp_path / "model.onnx"), training_data[1]).counts
    assert counts["sound", "single"].accuracy > 0.6  # the majority class is one third
