"""What the checks of a run return."""

from collections.abc import Iterable

from tracksense.messages.problems import Problem, ProblemCode
from tracksense.messages.results import Segment

type ValidationResult = tuple[list[Segment], list[Problem]]


def create_problem(
    code: ProblemCode, message: str, surface: str | None = None, range_s: Iterable[float] = ()
) -> Problem:
    """Create a problem. `range_s` is empty, or its start and end, which are rounded to milliseconds."""
    start_s, end_s = [round(float(time_s), 3) for time_s in range_s] or (None, None)
    return Problem(code=code, surface=surface, start_s=start_s, end_s=end_s, message=message)
