"""The values that an aligner returns, for either method."""

from dataclasses import dataclass

from tracksense.array_types import Float64Array, Int64Array

COVERAGE = 0.9  # the probability that a boundary's error is within its tolerance
MAX_ERROR_S = 1.0  # the largest boundary error that the plant accepts


@dataclass(frozen=True)
class AlignmentPath:
    """The segments of a run, at frame resolution."""

    surfaces: Int64Array  # (segments,): indices in the track's order
    edges: Int64Array  # (segments + 1,): the first frame of each segment, then the frame count


@dataclass(frozen=True)
class BoundaryEstimates:
    """The boundaries between the segments of a path. Each array has shape (segments - 1,)."""

    times_s: Float64Array
    tolerance_s: Float64Array
    risk: Float64Array  # the probability of an error above MAX_ERROR_S


@dataclass(frozen=True)
class SurfaceSpan:
    """The frames of one track surface in a lap, including any stop on it."""

    surface: int  # the index in the track's order
    frames: slice
    probability: float = 1.0  # the posterior probability that the car was on this surface at the center


@dataclass(frozen=True)
class Lap:
    """One pass over some or all of the track. There may be other sound between its spans."""

    spans: list[SurfaceSpan]
    is_reversed: bool = False
    log_ratio: float = 0.0  # of its likelihood to that of no lap

    @property
    def frames(self) -> slice:
        return slice(self.spans[0].frames.start, self.spans[-1].frames.stop)
