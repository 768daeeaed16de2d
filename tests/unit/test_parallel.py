import os

import pytest

from tracksense.errors import UserError
from tracksense.parallel import map_parallel

# Other tests leave threads in this process; the commands have none when they fork.
pytestmark = pytest.mark.filterwarnings("ignore:.* is multi-threaded")


@pytest.mark.parametrize(("core_count", "max_chunk_size"), [(1, 1), (3, 1), (2, 7), (3, 100)])
def test_results_keep_the_order_of_the_items(monkeypatch, core_count, max_chunk_size):
    monkeypatch.setattr(os, "process_cpu_count", lambda: core_count)
    assert list(map_parallel(abs, range(0, -50, -1), "", max_chunk_size)) == list(range(50))


def test_terminated_worker_raises_a_user_error(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    with pytest.raises(UserError, match="one of 2 worker processes was killed"):
        list(map_parallel(os._exit, [1, 1], ""))
