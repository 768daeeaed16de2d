from types import SimpleNamespace

import numpy as np
import pytest

from tracksense.surfaces.model_card import LengthRatioPrior
from tracksense.surfaces.odometry.distance_constraint import refine_posterior
from tracksense.surfaces.odometry.odometer import OdometryEstimate

TRUE_FRAMES = np.array([100, 300, 400, 700])
CONSTANT_SPEED_ODOMETER = SimpleNamespace(
    estimate_distance=lambda _: OdometryEstimate(np.arange(801.0), np.arange(801.0))
)
LENGTHS = LengthRatioPrior(fraction=[2 / 3, 1 / 4], std=[0.001, 0.001])


def compute_errors_frames(biases_frames, widths, is_regular=(True, True, True), lengths=LENGTHS):
    offsets = np.arange(-60, 61)
    frames = (TRUE_FRAMES + biases_frames)[:, None] + offsets
    weights = np.exp(-0.5 * np.square(offsets / np.array(widths)[:, None]))
    posterior = weights / weights.sum(axis=1, keepdims=True)
    posterior = refine_posterior(
        posterior, frames, np.arange(1, 4), np.array(is_regular), CONSTANT_SPEED_ODOMETER, lengths
    )
    return frames[range(4), (posterior.cumsum(axis=1) < 0.5).sum(axis=1)] - TRUE_FRAMES


def test_two_uncertain_boundaries_are_corrected_by_their_neighbors():
    assert np.abs(compute_errors_frames([0, 15, -20, 0], [0.5, 15, 15, 0.5])).max() <= 1


def test_outlier_pair_does_not_bias_the_next_boundary():
    inconsistent = LengthRatioPrior(fraction=[0.6, 1 / 4], std=LENGTHS.std)
    assert np.abs(compute_errors_frames([0, 0, -20, 0], [0.5, 3, 15, 0.5], lengths=inconsistent)).max() <= 2


def test_precise_boundary_is_not_moved_by_an_odometer_outlier():
    assert compute_errors_frames([0, 20, 0, 0], [0.5] * 4).tolist() == [0, 20, 0, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        {"is_regular": (True, False, True)},
        {"lengths": LengthRatioPrior(fraction=LENGTHS.fraction, std=[0.5, 0.5])},
    ],
)
def test_length_ratios_have_no_effect_across_a_stop_or_with_a_large_std(arguments):
    errors = compute_errors_frames([0, 15, -20, 0], [0.5, 15, 15, 0.5], **arguments)
    assert errors == pytest.approx([0, 15, -20, 0], abs=1)
