import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

ROWS = 103  # a prime


def with_records(folder):
    records = np.random.default_rng(0).integers(0, 256, (ROWS, 31), np.uint8)
    records[:, 0] %= 3
    folder.mkdir()
    records.tofile(folder / "records.bin")
    return folder


def torchrun(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    return subprocess.run(
        [sys.executable, *launch, f"--master-port={port}", Path(__file__).with_name("ranks_job.py"), *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def succeed(ranks, *arguments):
    result = torchrun(ranks, *arguments)
    assert result.returncode == 0, result.stderr


def test_three_ranks_are_killed_and_two_resume_from_a_moved_folder(tmp_path):
    unbroken, broken = with_records(tmp_path / "unbroken"), with_records(tmp_path / "broken")
    succeed(1, "train", unbroken)
    assert torchrun(3, "train", broken, "4").returncode != 0
    assert torch.load(broken / "checkpoint.pt")["loader"]["rows"] == 48
    moved = broken.rename(tmp_path / "moved")
    succeed(2, "train", moved)

    steps = [json.loads(line) for log in moved.glob("seen-*") for line in log.read_text().splitlines()]
    seen = sorted((epoch, row) for epoch, rows in steps for row in rows)
    assert seen == [(epoch, row) for epoch in range(2) for row in range(ROWS)]
    torch.testing.assert_close(*(torch.load(folder / "checkpoint.pt")["model"] for folder in (moved, unbroken)))


def test_the_score_does_not_depend_on_the_ranks(tmp_path):
    folder, scores = with_records(tmp_path / "data"), []
    for ranks in 1, 2, 3:
        succeed(ranks, "evaluate", folder)
        scores += json.loads((folder / "score.json").read_text()).values()
    assert scores == [scores[0]] * 6 and scores[0][0] == ROWS and scores[0][1] > 0
