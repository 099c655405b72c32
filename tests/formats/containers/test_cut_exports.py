import shutil

import numpy as np
import pytest

import batchline as bl

DS = bl.Dataset({"image": np.zeros((12, 4, 4, 3), np.uint8), "label": np.arange(12) % 3})


@pytest.mark.parametrize(("to", "suffix"), [("tfrecord", "tfrecord"), ("recordio", "rec")])
@pytest.mark.parametrize("shard_size", [600, 1 << 20])
def test_an_export_that_is_cut_between_two_records(tmp_path, to, suffix, shard_size):
    out = bl.export(DS, tmp_path / "out", to, shard_size=shard_size)
    shards = sorted(out.glob(f"*.{suffix}"))
    assert sum(len(bl.open(shard)) for shard in shards) == len(bl.open(out)) == 12
    assert len(bl.open([*shards, *sorted(shutil.copytree(out, tmp_path / "twin").glob(f"*.{suffix}"))])) == 24

    for path in bl.export(DS[:1], tmp_path / "short", to).glob("[!_]*"):
        assert (out / path.name).read_bytes().startswith(path.read_bytes())
        shutil.copy(path, out)
    for source in (out, shards, out / f"*.{suffix}", shutil.make_archive(tmp_path / "all", "zip", out)):
        with pytest.raises(bl.Error, match="rows, and 12 were written"):
            bl.open(source)
