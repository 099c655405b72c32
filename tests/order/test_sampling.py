"""What each order draws. The promises that all share are in test_promises.py."""

import io
import itertools
import tarfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from randomness import assert_counts, assert_independent, assert_uniform

import batchline as bl
from batchline.core.hashing import noise
from batchline.core.memory import RowNumbers
from batchline.order.permutations import permuted


def rows_of(loader, epochs=1, name="x"):
    return np.concatenate([batch[name] for _ in range(epochs) for batch in loader])


def labelled(labels):
    return bl.Dataset({"x": np.arange(len(labels)), "label": np.asarray(labels)})


def mixed(*sizes):
    return bl.concat([bl.Dataset({"x": np.arange(size), "part": np.full(size, at)}) for at, size in enumerate(sizes)])


def write_shards(folder, sizes):
    rows = itertools.count()
    for number, size in enumerate(sizes):
        with tarfile.open(folder / f"shard-{number:03}.tar", "w") as tar:
            for row in itertools.islice(rows, size):
                for suffix, text in ("cls", str(row)), ("txt", str(number)):
                    info = tarfile.TarInfo(f"{row:05}.{suffix}")
                    info.size = len(text)
                    tar.addfile(info, io.BytesIO(text.encode()))
    return bl.open(folder), np.repeat(np.arange(len(sizes)), sizes)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 10, 37, 1000])
def test_short_permutations_are_bijections_and_uniform(count):
    seeds = noise(20_000 if count < 100 else 500, 1)
    places = np.tile(np.arange(count), len(seeds))
    orders = permuted(places, np.full(len(places), count), seeds.repeat(count)).reshape(-1, count)
    assert (np.sort(orders) == np.arange(count)).all()
    if 1 < count <= 5:
        assert_counts(np.unique(orders, axis=0, return_counts=True)[1])
    elif count > 5:
        assert_uniform((orders[:, 1] - orders[:, 0]) % count - 1, count - 1)
        assert_uniform(orders[:, -1], count)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=14), st.integers(1, 4), st.data())
def test_per_class_gives_whole_groups_of_distinct_classes(sizes, size, data):
    classes = data.draw(st.integers(1, len(sizes)))
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    loader = bl.Loader(labelled(labels), size * classes, order=bl.PerClass(size), steps=11, threads=0)
    for batch in [*loader, *loader]:
        groups = batch["label"].reshape(classes, size)
        assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == classes
        for rows, label in zip(batch["x"].reshape(classes, size), groups[:, 0], strict=True):
            assert len(set(rows)) == min(size, sizes[label])


@pytest.mark.parametrize("batch_size", [8, 20, 40])
def test_per_class_shows_each_row_of_equal_classes_once_an_epoch(batch_size):
    loader = bl.Loader(labelled(np.arange(400) % 10), batch_size, order=bl.PerClass(4))
    first, second = rows_of(loader), rows_of(loader)
    assert sorted(first) == sorted(second) == list(range(400)) and (first != second).mean() > 0.9


@pytest.mark.parametrize(("classes", "in_batch"), [(10, 4), (10, 7), (30, 4)])
def test_per_class_draws_classes_rows_and_companions_evenly(classes, in_batch):
    labels = np.repeat(np.arange(classes), np.arange(classes) * 3 + 5)
    rows = rows_of(bl.Loader(labelled(labels), 2 * in_batch, order=bl.PerClass(2), steps=8000, seed=0))
    assert np.bincount(labels[rows]) == pytest.approx(len(rows) / classes, rel=0.04)
    in_first = np.bincount(rows)[:5]
    assert in_first == pytest.approx(in_first.mean(), rel=0.08)
    batches = labels[rows].reshape(-1, in_batch, 2)[..., 0]
    assert_uniform(batches[:, 0], classes)
    assert_uniform((batches[:, -1] - batches[:, 0]) % classes - 1, classes - 1)


def test_per_class_takes_any_field_and_one_hot_labels():
    ds = labelled(np.arange(24) % 4).assign(speaker=list("abcdef") * 4)
    speakers = bl.Loader(ds, 6, order=bl.PerClass(2, field="speaker")).peek()["speaker"]
    assert speakers[::2] == speakers[1::2] and len(set(speakers)) == 3
    assert sorted(bl.Loader(ds.map(label=bl.OneHot(4)), 6, order=bl.PerClass(2)).peek()["label"].sum(0)) == [0, 2, 2, 2]


def test_a_bad_row_is_replaced_from_its_class():
    def read(x):
        if x == 5:
            raise bl.RecordError("bad")
        return x

    batches = list(bl.Loader(labelled(np.arange(80) % 10).map(x=read), 8, order=bl.PerClass(4), on_error="skip"))
    assert sum((~batch["_mask"]).sum() for batch in batches) == 1
    assert all(np.ptp(batch["label"].reshape(2, 4), axis=1).max() == 0 for batch in batches)


@pytest.mark.parametrize("count", [1, 2, 60, 61, 5000])
def test_repeat_shows_chosen_rows_with_new_draws_and_all_rows_in_turn(count):
    ds = bl.Dataset({"x": np.arange(count), "image": np.tile(np.arange(256, dtype=np.uint8), (count, 1, 1))})
    loader, seen = bl.Loader(ds.map(image=bl.RandomCrop((1, 1))), 64, order=bl.Repeat(3), seed=0), set()
    for _ in range(3):
        batches = list(loader)
        rows, draws = (np.concatenate([batch[name] for batch in batches]).reshape(-1, 3) for name in ("x", "image"))
        assert (rows == rows[:, :1]).all() and len(rows) == len(set(rows[:, 0])) == -(-count // 3)
        seen |= set(rows[:, 0])
    assert len(seen) == count
    if count > 1000:
        assert_independent(draws[:, 0], draws[:, 1])
        assert_independent(rows[:, 0], np.arange(len(rows)))


def test_repeat_chooses_by_weights():
    rows = rows_of(bl.Loader(labelled(np.arange(9000) % 3), 90, order=bl.Repeat(3), weights=[1, 0, 3] * 3000))
    assert (rows[::3] == rows[2::3]).all()
    assert_counts(np.bincount(rows[::3] % 3), [1, 0, 3])


@pytest.mark.parametrize("shares", [[0.7, 0.2, 0.1], [1, 1, 1], [5, 0, 1], [0.001, 0.999, 0], [0.1, 0.2, 0.3]])
def test_mix_keeps_its_shares_and_uses_each_part_up(shares):
    sizes = 7, 5000, 130
    loader = bl.Loader(mixed(*sizes), 50, order=bl.Mix(shares), seed=0)
    batches = [batch for _ in range(4) for batch in loader]
    parts, rows = (np.concatenate([batch[name] for batch in batches]) for name in ("part", "x"))
    assert len(parts) == 4 * sum(sizes)
    for number, (share, size) in enumerate(zip(shares, sizes, strict=True)):
        assert np.abs((parts == number).cumsum() - np.arange(len(parts)) * share / sum(shares)).max() < 14
        laps = np.split(own := rows[parts == number], range(size, len(own), size))
        assert all(len(set(lap)) == len(lap) for lap in laps) and (share or not len(own))
        assert len(laps) < 3 or len({tuple(lap) for lap in laps}) > len(laps) / 2


def test_mix_gives_no_rank_a_part_of_its_own():
    loader = bl.Loader(mixed(2000, 2000), 1, order=bl.Mix([1, 1]), seed=0, shard=(0, 2))
    assert rows_of(loader, name="part").mean() == pytest.approx(0.5, abs=0.05)


def test_mix_finds_its_parts_after_a_split_a_map_and_a_nested_concat():
    ds = bl.concat([mixed(50, 50).assign(part=np.zeros(100, int)), mixed(0, 900)])
    ds = ds.split()["train"][::-1].map(x=bl.Cast("float32"))
    assert rows_of(bl.Loader(ds, 32, order=bl.Mix([3, 1])), name="part").mean() == pytest.approx(0.25, abs=0.02)


def test_mix_seeks_far_without_memory_for_its_rows():
    ds = bl.concat([bl.Dataset({"x": RowNumbers(10**9)}), bl.Dataset({"x": np.full(10, -1)})])
    loader = bl.Loader(ds, 64, order=bl.Mix([3, 1]), steps=10**6)
    loader.set_epoch(10**4)
    assert (loader.peek()["x"] < 0).sum() == 16


@pytest.mark.parametrize("view", [slice(None), slice(None, None, -2), np.random.default_rng(0).permutation(150)[:90]])
@pytest.mark.parametrize("size", [1, 3, 50])
def test_blocks_show_each_row_once_from_a_few_files_at_a_time(tmp_path, view, size):
    ds, files = write_shards(tmp_path, [20, 1, 13, 30, 6, 20, 20, 10, 10, 20])
    loader = bl.Loader(ds.with_index()[view], 7, order=bl.Blocks(size), seed=0)
    first, second = rows_of(loader, name="index"), rows_of(loader, name="index")
    assert sorted(first) == sorted(second) == sorted(np.arange(150)[view]) and (first != second).any()
    turns = files[first]
    in_use = [len(set(turns[: at + 1]) & set(turns[at:])) for at in range(len(turns))]
    assert min(size, 2) <= max(in_use) <= size


def test_blocks_shuffle_files_and_rows_evenly(tmp_path):
    ds, files = write_shards(tmp_path, [5] * 6)
    rows = rows_of(bl.Loader(ds.with_index(), 30, order=bl.Blocks(2), seed=0, steps=2000, unpack=["index"]), name=0)
    rows = rows.reshape(-1, 30)
    assert_uniform(rows[:, 0], 30)
    assert_uniform(rows[:, 17], 30)
    assert_counts(np.bincount(files[rows[:, 0]] == files[rows[:, 1]]), [5, 4])
    assert_independent(rows[:-1:2, 0], rows[1::2, 0])


@pytest.mark.parametrize("suffix", ["parquet", "tfrecord", "rec", "bin"])
def test_blocks_know_the_files_of_each_format(tmp_path, suffix):
    for number in range(6):
        path, values = tmp_path / "data" / f"part-{number}.{suffix}", np.full(8, number, np.uint8)
        path.parent.mkdir(exist_ok=True)
        if suffix == "bin":
            values.tofile(path)
        elif suffix == "parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.table({"label": values}), path)
        else:
            part = bl.Dataset({"image": np.zeros((8, 4, 4, 3), np.uint8), "label": values})
            bl.export(part, tmp_path / str(number), to="recordio" if suffix == "rec" else suffix)
            next((tmp_path / str(number)).rglob(f"*.{suffix}*")).rename(path)
    ds = bl.open(tmp_path / "data", **{"layout": "label:u1"} if suffix == "bin" else {})
    batches = list(bl.Loader(bl.concat([ds[:24], ds[24:]]), 16, order=bl.Blocks(2)))
    assert [sorted(Counter(batch["label"]).values()) for batch in batches] == [[8, 8]] * 3


def test_blocks_follow_packed_rows_and_not_partners(tmp_path):
    import pyarrow.parquet

    for number in range(6):
        table = pyarrow.table({"tokens": [[number] * 3, [number] * 13], "label": [0, 0]})
        pyarrow.parquet.write_table(table, tmp_path / f"part-{number}.parquet")
    ds = bl.open(tmp_path)
    packed = bl.pack(ds, "tokens", 4)
    partners = bl.concat([ds, ds[::-1]]).rename(tokens="other")
    paired = bl.pair(
        packed.assign(label=np.zeros(24, int)), bl.Dataset({"other": partners["other"], "label": [0] * 24})
    )
    for source in packed, paired.select("other", "tokens"):
        assert [len(np.unique(batch["tokens"])) for batch in bl.Loader(source, 8, order=bl.Blocks(2))] == [2] * 3


def test_blocks_of_rows_in_memory_are_a_plain_shuffle():
    rows = rows_of(bl.Loader(labelled(np.zeros(5000, int)), 500, order=bl.Blocks(8)))
    assert sorted(rows) == list(range(5000))
    assert_independent(rows, np.arange(5000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "random"}, "shuffle=True"),
        ({"order": bl.Repeat}, r"bl.Repeat\(3\)"),
        ({"order": bl.Repeat(2), "shuffle": False}, "leave out shuffle=False"),
        ({"order": bl.Mix([1]), "weights": "balanced"}, "Leave one out"),
        ({"order": bl.PerClass(2), "buckets": bl.Buckets("x")}, "Leave out buckets="),
        ({"order": bl.Blocks(2), "buckets": bl.Buckets("x")}, "Leave out buckets="),
        ({"order": bl.PerClass(3)}, "such as 9"),
        ({"order": bl.PerClass(2)}, "at most 6"),
        ({"order": bl.PerClass(4), "shard": (0, 2)}, "Pass steps="),
        ({"order": bl.PerClass(4, "labl")}, "Did you mean 'label'"),
        ({"order": bl.Mix([1, 1])}, r"bl.concat\(\[a, b\]\)"),
        ({"steps": 0}, "1 or more"),
    ],
)
def test_what_cannot_work_shows_the_way_on(options, message):
    with pytest.raises(bl.Error, match=message):
        bl.Loader(labelled(np.arange(12) % 3), 8, **options).peek()


def test_bad_shares_and_labels_are_refused():
    for shares in [], [0, 0], [-1, 2], [np.nan], [np.inf], 0.5, "ab", {"a": 1}, [[1]]:
        with pytest.raises(bl.Error, match="Mix takes"):
            bl.Mix(shares)
    with pytest.raises(bl.Error, match="3 shares"):
        bl.Loader(mixed(2, 2), 2, order=bl.Mix([1, 1, 1]))
    with pytest.raises(bl.Error, match=r"Part 1 .* no rows"):
        bl.Loader(mixed(2, 0), 2, order=bl.Mix([1, 1]))
    with pytest.raises(bl.Error, match="Row 2 has no label"):
        bl.Loader(labelled([0, 0, -1, 1]), 2, order=bl.PerClass(2))
