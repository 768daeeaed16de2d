"""The thread that runs jobs, so that a slow analysis does not delay capture."""

import queue
import threading
import time
from collections.abc import Callable

from tracksense.recorder.events import CaptureEnded, EventSink, ThreadFailed


class AnalysisThread:
    """Executes tasks in order. `submit` blocks while `max_task_count` tasks are queued."""

    def __init__(self, max_task_count: int, post: EventSink) -> None:
        self._tasks: queue.Queue[Callable[[], None] | None] = queue.Queue(max_task_count)
        self._post = post
        self._task_start_s: float | None = None
        threading.Thread(target=self._run, name="analysis", daemon=True).start()

    @property
    def stalled_s(self) -> float:
        """How long the current task has been running."""
        start_s = self._task_start_s
        return 0.0 if start_s is None else time.monotonic() - start_s

    def submit(self, task: Callable[[], None]) -> None:
        self._tasks.put(task)

    def close(self) -> None:
        """Post `CaptureEnded` after the queued tasks."""
        self._tasks.put(None)

    def _run(self) -> None:
        try:
            while task := self._tasks.get():
                self._task_start_s = time.monotonic()
                task()
                self._task_start_s = None
            self._post(CaptureEnded())
        except Exception as error:  # noqa: BLE001  (the main thread raises it)
            self._post(ThreadFailed(error))
