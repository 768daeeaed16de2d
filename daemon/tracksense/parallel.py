"""An ordered parallel map over processes, and a progress bar.

The commands import this module for `--help` too, so rich and multiprocessing are imported on first use.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from tracksense.errors import UserError

MIN_CHUNKS_PER_WORKER = 4  # limits the time that workers are idle at the end of a batch


def track_progress[Item](
    items: Iterable[Item], title: str, total: float, get_size: Callable[[Item], float] = lambda _: 1
) -> Iterator[Item]:
    """Yield `items`. If standard error is a terminal, show the sum of `get_size(item)` out of `total`."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    # rich prints redirected output above the bar, on standard error, which would take it out of a pipe.
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task(title, total=total)
        for item in items:
            progress.advance(task, get_size(item))
            yield item


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str, max_chunk_size: int = 1
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, using every core that this process may use.

    A worker receives up to `max_chunk_size` items at a time, and finishes them even after Ctrl-C.
    """
    if len(items) == 1:
        yield function(items[0])
        return
    worker_count = min(len(items), os.process_cpu_count() or 1)
    if worker_count <= 1:
        yield from track_progress(map(function, items), title, len(items))
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    chunk_size = min(max_chunk_size, 1 + len(items) // (MIN_CHUNKS_PER_WORKER * worker_count))
    # Forked workers inherit the imports and the loaded model, which cost as much as a dozen runs.
    executor = ProcessPoolExecutor(worker_count, multiprocessing.get_context("fork"), _initialize_worker)
    try:
        yield from track_progress(executor.map(function, items, chunksize=chunk_size), title, len(items))
    except BrokenProcessPool as error:
        raise UserError(
            f"one of {worker_count} worker processes was killed; "
            "if memory ran out, use fewer cores: taskset -c 0 tracksense ..."
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent process handles, and exit when the parent exits."""
    import multiprocessing

    def watch_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()
