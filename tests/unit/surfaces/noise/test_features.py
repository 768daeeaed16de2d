from itertools import combinations

import numpy as np
import pytest

from support.surface_results import SUSPECT_RESULT
from tracksense.surfaces.noise.band_levels import BandLevelMeter
from tracksense.surfaces.noise.features import compute_recurring_maximum, compute_run_features


@pytest.mark.parametrize(("count", "gap_frames"), [(1, 3), (2, 1), (2, 8), (3, 4)])
def test_recurring_maximum_equals_an_exhaustive_search(count, gap_frames):
    values = np.random.default_rng(count).random((12, 5))
    choices = [
        list(frames) for frames in combinations(range(12), count) if all(np.diff(frames) >= gap_frames)
    ]
    expected = np.max([values[frames].min(axis=0) for frames in choices], axis=0)
    np.testing.assert_array_equal(compute_recurring_maximum(values, count, gap_frames), expected)


@pytest.mark.parametrize(("start_s", "end_s"), [(0, 0.01), (0.2, 1.5), (1.98, 2)])
@pytest.mark.filterwarnings("error")
def test_silent_or_tiny_segment_has_finite_features(start_s, end_s):
    meter = BandLevelMeter()
    meter.push(np.zeros(44_100, np.float32))
    segment = SUSPECT_RESULT.segments[1].model_copy(update={"start_s": start_s, "end_s": end_s})
    assert all(
        np.isfinite(values).all() for values in vars(compute_run_features(meter.finish(), [segment])).values()
    )
