import numpy as np
import pytest

from tracksense_model.surfaces.track_statistics import fit_durations


def test_one_run_with_a_stop_does_not_bias_the_durations():
    durations_s = 6 * np.exp(np.random.default_rng(0).normal(0, 0.05, (30, 8)))
    durations_s[4, 3] += 60
    prior = fit_durations(durations_s)
    assert prior.expected_s[3] == pytest.approx(6, rel=0.03) and prior.log_std[3] < 0.1
