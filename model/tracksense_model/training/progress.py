"""One progress display for all stages of a training, with one estimate of the remaining time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_INTERVAL_S = 20  # between lines, if standard error is not a terminal
MIN_ESTIMATED_FRACTION = 0.03


class TrainingProgress:
    """Draws a bar on a terminal, and prints lines otherwise. Work is counted in training steps."""

    def __init__(self, total_work: float) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._remaining_work, self._done_work, self._total_work = total_work, 0.0, total_work
        self._started_s = self._logged_s = time.monotonic()
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(
            *columns, console=self.console, transient=True, disable=not self.console.is_terminal
        )
        self._task = self._bar.add_task("", total=total_work)

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self._bar.stop()

    def track[Item](self, items: Sequence[Item], stage: str, work_per_item: float = 1) -> Iterator[Item]:
        for index, item in enumerate(items):
            self._show(stage, is_new_stage=index == 0)
            yield item
            self._done_work += work_per_item
            self._remaining_work -= work_per_item

    @contextmanager
    def run_stage(self, stage: str, work: float) -> Iterator[None]:
        for _ in self.track([stage], stage, work):
            yield

    def skip(self, work: float) -> None:
        """Count work that an earlier process did, without taking it as a sign of speed."""
        self._remaining_work -= work

    def _show(self, stage: str, *, is_new_stage: bool) -> None:
        now_s, completed = time.monotonic(), self._total_work - self._remaining_work
        line = f"{completed / self._total_work:4.0%}  {stage}"
        if self._done_work > MIN_ESTIMATED_FRACTION * self._total_work:
            remaining_s = (now_s - self._started_s) * self._remaining_work / self._done_work
            line += f"; {timedelta(seconds=round(remaining_s))} remaining in total"
        self._bar.update(self._task, completed=completed, description=line)
        if not self.console.is_terminal and (is_new_stage or now_s - self._logged_s > LOG_INTERVAL_S):
            self._logged_s = now_s
            self.console.print(line)
