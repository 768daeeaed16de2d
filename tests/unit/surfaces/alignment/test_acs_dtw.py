from itertools import combinations, pairwise

import numpy as np
import pytest

from tracksense.surfaces.alignment.acs_dtw import align_acs_dtw, compute_cumulative_scores


def sum_path_score(scores, edges):
    return sum(
        row[start:end].sum(dtype=float) for row, (start, end) in zip(scores, pairwise(edges), strict=True)
    )


@pytest.mark.parametrize("seed", range(150))
def test_alignment_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    min_frames = rng.integers(1, 4, rng.integers(1, 5))
    frame_count = min_frames.sum() + rng.integers(7)
    scores = np.log(rng.random((len(min_frames), frame_count))).astype(np.float32)
    if seed % 3 == 0:
        scores = scores.round()  # many ties
    paths = [(0, *inner, frame_count) for inner in combinations(range(1, frame_count), len(min_frames) - 1)]
    allowed = [path for path in paths if (np.diff(path) >= min_frames).all()]

    edges = align_acs_dtw(compute_cumulative_scores(scores), min_frames)

    assert tuple(edges) in allowed
    assert sum_path_score(scores, edges) == pytest.approx(
        max(sum_path_score(scores, path) for path in allowed), abs=1e-5
    )


def test_minimum_duration_overrides_the_scores():
    scores = np.float32([[0, 0, -9, -1, -9, -9], [-9, -2, 0, -9, -9, -9], [-9, -9, -9, 0, 0, 0]])
    assert align_acs_dtw(compute_cumulative_scores(scores), np.array([1, 1, 1])).tolist() == [0, 2, 3, 6]
    assert align_acs_dtw(compute_cumulative_scores(scores), np.array([1, 2, 1])).tolist() == [0, 1, 3, 6]


def test_too_few_frames_raise_value_error():
    with pytest.raises(ValueError, match="sums to 4, but there are only 3 frames"):
        align_acs_dtw(compute_cumulative_scores(np.zeros((2, 3), np.float32)), np.array([2, 2]))
