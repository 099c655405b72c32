"""How long `scan` makes its runs of rows, on clocks that the work itself moves."""

from contextlib import nullcontext

import numpy as np
import pytest

from batchline.core import scan
from batchline.core.threads import in_parallel, waiting_for_server

ROUND_TRIP = 0.1


@pytest.fixture
def longest_run(monkeypatch):
    clocks = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(scan, "perf_counter", lambda: clocks["wall"])
    monkeypatch.setattr(scan, "thread_time", lambda: clocks["cpu"])

    def measure(waiting, *, cpu_for_row=0.0, wait_for_row=0.0):
        def request(_):
            with waiting():
                pass

        def work(rows):
            in_parallel(request, [0, 1])
            clocks["cpu"] += len(rows) * cpu_for_row
            clocks["wall"] += ROUND_TRIP + len(rows) * (cpu_for_row + wait_for_row)
            return rows

        runs = list(scan.scan(range(300), work, threaded=False))
        assert np.array_equal(np.concatenate(runs), np.arange(300))
        return max(map(len, runs))

    return measure


def test_a_servers_latency_does_not_keep_runs_short(longest_run):
    assert longest_run(waiting_for_server) == scan.SERVER_ROWS


def test_other_slow_work_does(longest_run):
    assert longest_run(nullcontext) == 1


def test_remote_rows_that_are_slow_to_decode_or_fetch_still_come_a_few_at_a_time(longest_run):
    assert longest_run(waiting_for_server, cpu_for_row=scan.TASK_SECONDS / 2) == 2
    assert longest_run(waiting_for_server, wait_for_row=scan.SERVER_SECONDS) == 1
