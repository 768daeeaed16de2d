"""Operations on per-frame Boolean masks."""

import numpy as np

from tracksense.array_types import BoolArray, Float64Array, Int64Array


def find_intervals(mask: BoolArray, min_frames: float = 1) -> Int64Array:
    """Return the start and exclusive end of each interval of True, shape (intervals, 2).

    `mask` has shape (frames,). Intervals shorter than `min_frames` are omitted.
    """
    padded = np.concatenate([[False], mask, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
    intervals: Int64Array = edges[edges[:, 1] - edges[:, 0] >= min_frames]
    return intervals


def compute_moving_fraction(mask: BoolArray, window_frames: int) -> Float64Array:
    """Return the fraction of True in a centered window, shape (frames,). `mask` is padded with False."""
    sums = np.zeros(len(mask) + window_frames, np.int32)
    sums[window_frames // 2 + 1 :][: len(mask)] = mask
    np.cumsum(sums, out=sums)
    return np.asarray((sums[window_frames:] - sums[:-window_frames]) / window_frames)
