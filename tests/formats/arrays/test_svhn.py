import os
import signal
import sys

import numpy as np
import pytest
from record_files import assert_holds, assert_survives_damage, pixels

import batchline as bl
from batchline.formats.arrays import isolated
from batchline.storage.files import DiskFile

savemat = pytest.importorskip("scipy.io").savemat
IMAGES, STORED = pixels(4, 32, 32, 3), np.array([[10], [1], [9], [10]], np.uint8)


@pytest.fixture
def path(tmp_path):
    savemat(path := tmp_path / "extra_32x32.mat", {"X": IMAGES.transpose(1, 2, 3, 0), "y": STORED}, do_compression=True)
    return path


def test_pictures_are_upright_and_ten_is_zero(path):
    assert bl.splits(path.parent) == ["extra"]
    assert_holds(bl.open(path), image=IMAGES, label=[0, 1, 9, 0])


def test_counts_must_agree(path):
    savemat(path, {"X": IMAGES.transpose(1, 2, 3, 0), "y": STORED[:3]})
    with pytest.raises(bl.Error, match="4 pictures and 3 labels"):
        bl.open(path)


def test_a_missing_extra_gives_the_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(bl.Error, match=r"pip install .batchline\[mat\]"):
        bl.open(path)


def test_damage(path):
    assert_survives_damage(path, tries=2, within=200)


class DiesOnArrival:
    def __reduce__(self):
        return signal.raise_signal, (signal.SIGTERM,)


def test_a_reader_that_dies_is_an_error(path):
    with pytest.raises(bl.Error, match=r"extra_32x32\.mat.*crashed"):
        list(isolated.output(os.fspath, DiskFile(path), DiesOnArrival()))
