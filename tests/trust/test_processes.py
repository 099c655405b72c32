"""Processes that are killed, or that start all at once."""

import subprocess
import sys
from collections import Counter

import pytest

from fuzz.datasets import MAKERS

# Every entry is moved into place once it is built.
RACER = """
import os, sys, batchline as bl
from fuzz.datasets import epoch
sys.addaudithook(lambda event, args: event == "os.rename" and "/entries/" in str(args[1]) and print("built", args[1]))
print("ready", flush=True)
input()
for source in sys.argv[1:]:
    print("read", source, epoch(bl.open(source)))
"""


def test_eight_processes_build_each_entry_of_a_cold_dataset_once(tmp_path, request):
    names = ("tfrecord.gz", "recordio", "webdataset", "gztar", "csv", "parquet-snappy")
    command = [sys.executable, "-c", RACER, *(MAKERS[name](tmp_path / name, 300) for name in names)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(command, cwd=request.config.rootpath, **pipes) for _ in range(8)]
    assert all(racer.stdout.readline() == "ready\n" for racer in racers)
    for racer in racers:
        print(file=racer.stdin, flush=True)
    lines = Counter(line for racer in racers for line in racer.communicate()[0].splitlines())
    built = [count for line, count in lines.items() if line.startswith("built")]
    assert len(built) >= len(names) and set(built) == {1}
    assert [count for line, count in lines.items() if line.startswith("read")] == [8] * len(names)


def test_kills_leave_nothing_wrong(request):
    pytest.importorskip("aiohttp")
    command = [sys.executable, "-m", "fuzz.kills", "--each", "2", "tfrecord", "csv", "URL", "download"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.stdout.endswith("10 kills, 0 wrong; sources untouched\n"), done.stdout + done.stderr
