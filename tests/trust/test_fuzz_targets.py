"""The fuzzer's seeds stay valid, and its targets survive a few seeded changes without it."""

import contextlib

import pytest

import batchline as bl
from batchline.core import jit
from fuzz.targets import TARGETS
from tests.formats.containers.builders import flips

CHANGES = 6  # of each seed


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_read_and_changed_ones_give_data_or_an_error(name, monkeypatch):
    monkeypatch.setattr(jit, "forced", None)  # targets set it
    target = TARGETS[name]
    for seed in target.seeds():
        data = seed.content
        assert target.repair(data) == data
        if target.run(seed, data) is None:
            assert data.count(b"\xff\xda") > 1, "only a progressive JPEG gives nothing, since the kernel leaves it"
        for changed in flips(data, range(0, len(data), 1 + len(data) // CHANGES)):
            with contextlib.suppress(bl.Error):
                target.run(seed, changed)


def test_a_parquet_footer_with_a_number_for_its_row_groups():
    footer = b"\x45\x02\x00"
    with pytest.raises(bl.Error, match="lists no row groups"):
        TARGETS["parquet-pages"].read(None, b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
