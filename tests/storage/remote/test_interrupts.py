"""A server that stalls does not keep a process from ending."""

import signal
import subprocess
import sys
import threading

import pytest

pytest.importorskip("aiohttp")

LOOP = "for batch in bl.Loader(bl.open(url), 5, threads=3):\n    "
HELD = "batches = iter(bl.Loader(bl.open(url), 5, threads=3)); next(batches); next(batches)\n"
# The stall lasts for the whole test, and a request gives up only after minutes.
PATIENCE = 30


@pytest.fixture
def start(site, shards):
    """Run a program, and return once one of its requests for the second shard hangs."""
    stalled, over, jobs = threading.Event(), threading.Event(), []

    def stall():
        stalled.set()
        over.wait()

    def run(program, *, at_open=False):
        def answer(path):
            if path.endswith("train-1.parquet") and (at_open or site.fetched):
                stall()

        site.answer = answer
        # A shell's background jobs inherit SIGINT as ignored.
        setup = "import signal, sys, batchline as bl; signal.signal(2, signal.default_int_handler); url = sys.argv[1]\n"
        command = [sys.executable, "-c", setup + program, shards]
        jobs.append(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE))
        assert stalled.wait(120)
        return jobs[-1]

    yield run
    over.set()
    for job in jobs:
        job.kill()
        job.communicate()


@pytest.mark.parametrize(
    "program", ["bl.open(url)", LOOP + "pass", HELD + "input()"], ids=["open", "in the loader", "outside the loader"]
)
@pytest.mark.posix("signals")
def test_ctrl_c(start, program):
    job = start(program, at_open=program == "bl.open(url)")
    job.send_signal(signal.SIGINT)
    assert job.wait(PATIENCE) == -signal.SIGINT and job.stderr.read().endswith(b"KeyboardInterrupt\n")


@pytest.mark.parametrize("ending", ["", "; del batches"], ids=["at exit", "leaving the loop"])
def test_a_program_that_is_done(start, ending):
    job = start(HELD + "sys.stdin.read()" + ending)
    assert job.communicate(timeout=PATIENCE)[1] == b"" and job.returncode == 0
