"""Ray listens on and probes the network, so its case runs in a network namespace that holds only loopback."""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchline as bl

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def note_process(sample):
    return sample | {"process": os.getpid()}


def ray_case(folder):
    import ray

    ds = bl.open(folder / "pictures").with_index().map(image=bl.RandomFlip())
    assert len(pickle.dumps(ds)) < 5000
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # its sockets need a short path
        ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=scratch)
        try:
            rows = ds.map(note_process).to_ray(blocks=4).take_all()
            ds.map(image=bl.Resize((4, 4))).to_ray(seed=1, blocks=2).write_parquet(str(folder / "out"))
            assert ray.data.read_parquet(str(folder / "out")).count() == len(ds)
        finally:
            ray.shutdown()
    assert sorted(row["index"] for row in rows) == list(range(len(ds)))
    assert all(np.array_equal(row["image"], ds[row["index"]]["image"]) for row in rows)
    assert os.getpid() not in {row["process"] for row in rows}


def test_ray_tasks_read_their_own_rows(tmp_path):
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs ray")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, ip, and the right to make a network namespace")
    rng = np.random.default_rng(0)
    for row in range(40):
        path = tmp_path / "pictures" / "ab"[row % 2] / f"{row}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 7 + row % 3, 3), np.uint8)).save(path)
    result = subprocess.run([*ISOLATED, sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]


if __name__ == "__main__":
    ray_case(Path(sys.argv[1]))
