"""ACS-DTW (López-Chilet et al., arXiv 2402.18204): the best path through surfaces in a known order.

With c(n, m) the score of surface n at frame m, and k_n its minimum duration:

    D(n, m) = max(D(n, m-1) + c(n, m),  D(n-1, m-k_n) + sum of c(n, i) for i = m-k_n+1 .. m)

Subtracting the cumulative sum of c(n, .) from row n turns the first case into a cumulative maximum, so
each row is one pass in NumPy.
"""

import numpy as np

from tracksense.array_types import Float32Array, Float64Array, Int64Array


def compute_cumulative_scores(scores: Float32Array | Float64Array) -> Float64Array:
    """Accumulate each row from zero: shape (rows, frames) to (rows, frames + 1)."""
    sums = np.zeros((len(scores), scores.shape[1] + 1))
    sums[:, 1:] = scores  # cumsum with a dtype conversion takes twice as long
    return np.cumsum(sums, axis=1, out=sums)


def align_acs_dtw(cumulative_scores: Float64Array, min_frames: Int64Array) -> Int64Array:
    """Find the segmentation with the highest total score. Ties choose the earlier boundary.

    Parameters
    ----------
    cumulative_scores : shape (surfaces, frames + 1)
        `compute_cumulative_scores` of finite scores, with the rows in driving order.
    min_frames : shape (surfaces,)
        The minimum duration of each surface.

    Returns
    -------
    edges : shape (surfaces + 1,)
        The first frame of each surface, then the frame count.

    Raises
    ------
    ValueError
        If the sum of `min_frames` exceeds the frame count.
    """
    frame_count = cumulative_scores.shape[1] - 1
    if min_frames.sum() > frame_count:
        raise ValueError(f"min_frames sums to {min_frames.sum()}, but there are only {frame_count} frames")
    # The best score on entering each surface at each frame, minus that surface's cumulative score.
    entry_scores = np.empty_like(cumulative_scores)
    best = np.full(frame_count + 1, -np.inf)
    best[0] = 0
    for entry, row, minimum in zip(entry_scores, cumulative_scores, min_frames.tolist(), strict=True):
        np.subtract(best, row, out=entry)
        best[:minimum] = -np.inf
        np.add(np.maximum.accumulate(entry[: frame_count + 1 - minimum]), row[minimum:], out=best[minimum:])

    edges = np.full(len(cumulative_scores) + 1, frame_count)
    for surface in reversed(range(len(cumulative_scores))):
        edges[surface] = entry_scores[surface, : edges[surface + 1] - min_frames[surface] + 1].argmax()
    return edges
