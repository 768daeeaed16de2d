"""Collects the errors in a dataset, so that the user can correct all of them in one pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from tracksense.errors import UserError

MAX_DISPLAYED_ERRORS = 40


class LabelError(UserError):
    """One or more errors in label files or their recordings. Each of `messages` is one line."""

    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages)
        self.messages = messages

    def __str__(self) -> str:
        if len(self.messages) == 1:
            return self.messages[0]
        lines = [f"{len(self.messages)} errors:", *self.messages[:MAX_DISPLAYED_ERRORS]]
        if len(self.messages) > MAX_DISPLAYED_ERRORS:
            lines.append(f"and {len(self.messages) - MAX_DISPLAYED_ERRORS} more")
        return "\n  ".join(lines)


@contextmanager
def collect_errors(messages: list[str]) -> Iterator[None]:
    """Suppress a `UserError` in the block, and append its lines to `messages`."""
    try:
        yield
    except UserError as error:
        messages += error.messages if isinstance(error, LabelError) else [str(error)]
