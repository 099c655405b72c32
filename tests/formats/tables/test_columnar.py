import contextlib
import datetime
import decimal
import hashlib
import json
import pickle
import struct
import subprocess
import sys
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import batchline as bl
from batchline.formats.tables import building
from batchline.storage import cache
from tests.formats.tables.table_makers import (
    FILE,
    IN_PLACE,
    WRITERS,
    described,
    picture,
    pictures_table,
    png,
    put,
    samples_of,
    wav,
)


@pytest.fixture(params=WRITERS)
def writer(request):
    return request.param


@pytest.fixture
def save(writer, tmp_path):
    def save(table, name="rows"):
        path = tmp_path / f"{name}.{'parquet' if 'parquet' in writer else 'arrow'}"
        WRITERS[writer](table if isinstance(table, pa.Table) else pa.table(table), str(path))
        return path

    return save


def as_lists(column):
    return [value.tolist() for value in column[:]]


@pytest.mark.parametrize("name", ["parquet/hf-cifar10-image/", "arrow/hf-cifar10-save_to_disk/"])
def test_samples(samples, expected, name):
    ds, entry = bl.open(samples / name), expected[name]
    assert hashlib.sha256(np.asarray(ds["image"])).hexdigest() == entry["sha256"]
    assert (len(ds), ds["label"][:10].tolist()) == (entry["count"], entry["first_labels"])
    assert ds.fields["label"].classes == entry["huggingface_metadata"]["info"]["features"]["label"]["names"]


def test_shards_are_read_in_any_order_and_in_place_where_they_can_be(save, writer, tmp_path):
    for number, seeds in enumerate([range(7), [], range(7, 12)]):
        save(pictures_table(seeds).cast(pictures_table([0]).schema), f"train-{number:05}-of-00003")
    ds = bl.open(tmp_path)
    rows = [11, 0, 7, 6, 6, 3]
    assert np.array_equal(ds["image"][rows], [picture(row) for row in rows])
    assert ds["label"][rows].tolist() == [row % 3 for row in rows]
    assert ds.fields["label"].classes == ["owl", "cat", "dog"]
    assert ds.ids[8].startswith("train-00002-of-00003.") and ds.ids[8].endswith(":1")
    assert (sum(entry.size for entry in cache.entries()) < 5 * len(png(0))) == (writer in IN_PLACE)
    cache.clear()
    assert np.array_equal(ds[4]["image"], picture(4))
    assert np.array_equal(pickle.loads(pickle.dumps(ds))[9]["image"], picture(9))


def test_media_are_told_by_content_or_path_without_metadata(save, tmp_path):
    put(tmp_path / "far" / "b.png", png(1))
    path = save(
        {
            "a": pa.array([{"bytes": png(0)}, {"path": "far\\b.png"}, None, {"path": "gone.png"}], FILE),
            "b": [wav(seed) for seed in range(4)],
            "c": [b"\0", b"", b"x", b"yz"],
            "origin": ["elsewhere/a.png"] * 4,
        }
    )
    ds = bl.open(path)
    assert {name: field.kind for name, field in ds.fields.items()} == {
        "image": "image", "audio": "audio", "c": "bytes", "origin": "text",
    }  # fmt: skip
    assert np.array_equal(ds["image"][[1, 0]], [picture(1), picture(0)])
    assert np.array_equal(ds["audio"][3], samples_of(3) / 32768)
    assert ds["c"][:] == [b"\0", b"", b"x", b"yz"]
    with pytest.raises(bl.RecordError, match="row 2"):
        ds["image"][:3]
    with pytest.raises(bl.RecordError, match=r"row 3 names 'gone\.png'"):
        ds[3]


def test_plain_types(save):
    values = {
        "small": pa.array([1, -2, 3, 4], pa.int8()),
        "huge": pa.array([2**64 - 1, 0, 1, 2], pa.uint64()),
        "half": np.array([0.5, np.inf, 2, 3], np.float16),
        "flag": [True, False, False, True],
        "price": [decimal.Decimal("1.25")] * 4,
        "word": pa.array(["é", "", "NA", "é"]).dictionary_encode(),
        "long": pa.array(list("abcd"), pa.large_string()),
        "day": [datetime.date(2020, 1, 2)] * 4,
        "tags": [["a"], [], ["b", "c"], ["d"]],
        "box": [{"x": n, "size": {"w": n / 2}} for n in range(4)],
    }
    assert bl.open(save(values))[2] == {
        "small": 3, "huge": 1, "half": 2, "flag": False, "price": 1.25, "word": "NA", "long": "c",
        "day": "2020-01-02", "tags": '["b", "c"]', "box.x": 2, "box.size.w": 1,
    }  # fmt: skip
    del values["word"]
    ds = bl.open(save(values))
    assert [ds.fields[name].dtype.name for name in ("small", "huge", "half", "flag")] == [
        "int8",
        "uint64",
        "float16",
        "bool",
    ]
    assert ds["huge"][0] == 2**64 - 1 and ds["flag"][:].tolist() == values["flag"]


@pytest.mark.parametrize("in_memory", [1 << 20, 0])
def test_lists_and_arrays(save, monkeypatch, in_memory):
    monkeypatch.setattr(building, "IN_MEMORY_BYTES", in_memory)
    grids = np.arange(5 * 2 * 3, dtype=np.float32).reshape(5, 2, 3)
    tokens, boxes = [[1, 2], [], [3], [4, 5, 6], [7]], [[[1, 2]], [], [[3, 4], [5, 6]], [[7, 8]], [[1], [2, 3]]]
    columns = {
        "tokens": tokens,
        "vector": pa.array(grids[:, 0].tolist(), pa.list_(pa.float32(), 3)),
        "grid": pa.array(grids.tolist(), pa.list_(pa.list_(pa.float32()))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(grids),
        "boxes": boxes,
    }
    ds = bl.open(save(described(columns, grid={"_type": "Array2D", "shape": [2, 3], "dtype": "float32"})))
    assert [field.shape for field in ds.fields.values()] == [(None,), (3,), (2, 3), (2, 3), (None, None)]
    assert np.array_equal(ds["grid"][::-1], grids[::-1]) and np.array_equal(ds["tensor"], grids)
    assert np.array_equal(ds["vector"], grids[:, 0]) and as_lists(ds["tokens"]) == tokens
    batch = next(iter(bl.Loader(ds[:4], 3)))
    assert batch["tokens_length"].tolist() == [2, 0, 1] and batch["boxes"].tolist()[1:] == [[[0, 0]] * 2, boxes[2]]
    with pytest.raises(bl.RecordError, match=r"row 4: the lists in 'boxes' do not form an array"):
        ds[4]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.none() | st.lists(st.integers(-9, 9)), st.none() | st.text(), st.none() | st.integers(0, 9)))
)
def test_values_equal_those_written(save, rows):
    schema = pa.schema({"a": pa.list_(pa.int16()), "b": pa.string(), "c": pa.int32()})
    table = pa.Table.from_pylist([dict(zip("abc", row, strict=True)) for row in rows], schema)
    ds = bl.open(save(table), fill={"a": [7, 7], "b": "?", "c": -1})
    found = list(zip(as_lists(ds["a"]), ds["b"][:], ds["c"][:].tolist(), strict=True))
    assert found == [
        tuple(fill if v is None else v for v, fill in zip(row, ([7, 7], "?", -1), strict=True)) for row in rows
    ]


def test_missing_values_raise_only_where_they_are_read(save):
    columns = {
        "n": [1, None, 3],
        "list": [[1], [2], [3, None]],
        "blob": [b"x" * 2000, None, b"y" * 2000],
        "y": [0, -1, 5],
    }
    path = save(described(columns, y={"_type": "ClassLabel", "names": ["a", "b"]}))
    ds = bl.open(path)
    assert ds[0]["n"] == 1 and ds["blob"][2] == b"y" * 2000
    for name, row, cause in [
        ("n", 1, "no value"),
        ("list", 2, "no value"),
        ("blob", 1, "no value"),
    ]:
        with pytest.raises(bl.RecordError, match=rf"row {row} has {cause} for '{name}'.*fill="):
            ds[name][:]
    with pytest.raises(bl.RecordError, match="row 2: the label 5 is outside 0 to 1"):
        ds["label"][2]
    assert bl.open(path, fill={"n": 0.5})["n"][:].tolist() == [1, 0.5, 3]
    assert [bl.open(path, fill={"label": fill})["label"][1] for fill in ("b", None)] == [1, -1]


def test_a_split_without_labels_keeps_its_minus_ones(save, tmp_path):
    table = pictures_table(range(3)).select(["img"]).append_column("y", pa.array([-1] * 3))
    ds = bl.open(
        save(
            described(
                dict(zip(table.column_names, table.columns, strict=True)),
                y={"_type": "ClassLabel", "names": ["a", "A"]},
            )
        )
    )
    assert next(iter(bl.Loader(ds, 3)))["label"].tolist() == [-1] * 3
    bl.show(ds)
    bl.export(ds, tmp_path / "out", to="png")
    again = bl.open(tmp_path / "out")
    assert again["label"][:].tolist() == [-1] * 3 and again.fields["label"].classes == ["a", "A"]


def test_partition_folders_are_columns(tmp_path):
    rows = {"n": [0, 1, 2, 3], "label": ["a/b", "c", "c", "c"], "year": [7, 8, 8, 9], "split": ["train"] * 3 + ["test"]}
    pq.write_to_dataset(pa.table(rows), tmp_path, partition_cols=["split", "label", "year"])
    train, test = (bl.open(tmp_path, split=split) for split in ("train", "test"))
    assert [train[name][:].tolist() for name in ("n", "label", "year")] == [[0, 1, 2], [0, 1, 1], [7, 8, 8]]
    assert test[0] == {"n": 3, "split": "test", "label": 1, "year": 9}
    assert list(bl.open(next(tmp_path.rglob("*.parquet"))).fields) == ["n"]


def test_shards_of_different_types(save, tmp_path):
    save({"x": [1, 2], "y": ["a", "b"], "z": [None, None]}, "part-0")
    save({"x": [2.5], "y": [7], "z": [[1]], "w": [1]}, "part-1")
    ds = bl.open(tmp_path)
    assert ds["x"][:].tolist() == [1, 2, 2.5] and ds["y"][:] == ["a", "b", "7"] and ds[2]["z"].tolist() == [1]
    with pytest.raises(bl.RecordError, match="no value for 'w'"):
        ds["w"][0]
    save({"x": [[1]]}, "part-2")
    with pytest.raises(bl.Error, match=r"'x' has another type in .*part-2"):
        bl.open(tmp_path)


def test_split_column(save):
    path = save({"x": [0, 1, 2, 3], "Split": ["train", "Validation", "train", "test"]})
    assert bl.splits(path) == ["train", "val", "test"]
    assert bl.open(path, split="train")["x"][:].tolist() == [0, 2]
    with pytest.raises(bl.Error, match="split"):
        bl.open(path)


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_page_checksums_are_verified(tmp_path, compression):
    path = tmp_path / "rows.parquet"
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pictures_table(range(4)), path, compression=compression, **options)
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    with pytest.raises(bl.Error, match=r"rows\.parquet is damaged.*checksum"):
        bl.open(put(path, data))[0]


def test_no_change_to_a_parquet_footer_aborts_the_process(tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(
        pa.table({"b": [b"x" * 600]}),
        path,
        compression="none",
        use_dictionary=False,
        store_schema=False,
        write_statistics=False,
    )
    whole = path.read_bytes()
    for place in range(len(whole) - 8 - pq.read_metadata(path).serialized_size, len(whole)):
        data = bytearray(whole)
        data[place] ^= 2
        with contextlib.suppress(bl.Error):
            assert all(len(column[:]) == 1 for column in bl.open(put(path, data)).columns.values())


def test_a_negative_length_in_an_arrow_batch_is_an_error(tmp_path):
    path = tmp_path / "rows.arrow"
    WRITERS["stream"](pictures_table(range(3)), str(path))
    node, negative = struct.pack("<qq", 3, 3), struct.pack("<qq", -3, 3)  # the length and nulls of img.path
    with pytest.raises(bl.Error, match="disagrees with its columns"):
        bl.open(put(path, path.read_bytes().replace(node, negative)))


def test_cut_or_changed_files_give_an_error_or_data(save):
    path = save(
        pictures_table(range(2)).append_column("n", pa.array([[1], [2, 3]])).append_column("t", pa.array(["a", "b"]))
    )
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for cut in {*random.integers(0, len(whole), 20).tolist(), *range(len(whole) - 10, len(whole))}:
        with pytest.raises(bl.Error):
            bl.open(put(path, whole[:cut]))
    for place in random.integers(0, len(whole), 60):
        data = bytearray(whole)
        data[place] ^= int(random.integers(1, 256))
        try:
            ds = bl.open(put(path, data))
            assert all(len(ds[name][:]) == len(ds) for name in ds.fields)
        except bl.Error:
            pass


@pytest.mark.posix("a limit on open files")
def test_many_shards_need_few_descriptors_and_a_second_open_no_pyarrow(tmp_path):
    for number in range(150):
        pq.write_table(pa.table({"n": [number], "text": [f"row {number}"]}), tmp_path / f"part-{number}.parquet")
    script = f"""
import resource, sys, batchline as bl
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
ds = bl.open({str(tmp_path)!r})
print(sorted({{"pyarrow", "numba"}} & set(sys.modules)), ds["n"][:].sum(), ds["text"][:][-1])
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs == ["['pyarrow'] 11175 row 149\n", "[] 11175 row 149\n"]


def test_export_is_sharded_and_reads_back(tmp_path):
    WRITERS["parquet"](pictures_table(range(60)), tmp_path / "rows.parquet")
    source, random = bl.open(tmp_path / "rows.parquet"), np.random.default_rng(0)
    columns = {
        "grid": random.random((60, 2, 3)).astype(np.float16),
        "ragged": [random.integers(0, 9, (n % 3 + 1, n % 4 + 1), np.int16) for n in range(60)],
        "split": ["train", "test"] * 30,
        "name": [f"{n}.png" for n in range(60)],
    }
    ds = bl.Dataset(source.columns | columns)
    bl.export(ds, tmp_path / "out", to="parquet", shard_size=30_000)
    shards = sorted((tmp_path / "out").glob("*.parquet"))
    assert len(shards) > 1 and max(shard.stat().st_size for shard in shards) <= 30_000
    table = pa.concat_tables(pq.read_table(shard, page_checksum_verification=True) for shard in shards)
    assert [cell["bytes"] for cell in table["image"].to_pylist()] == [png(seed) for seed in range(60)]
    assert table["ragged"].to_pylist() == as_lists(ds["ragged"])
    again = bl.open(tmp_path / "out")
    assert again.fields == ds.fields
    np.testing.assert_equal([again[n] for n in range(60)], [ds[n] for n in range(60)])


def test_export_refuses_complex_numbers(tmp_path):
    with pytest.raises(bl.Error, match="complex"):
        bl.export(bl.Dataset({"z": np.ones(2, complex)}), tmp_path / "out", to="parquet")
    assert not (tmp_path / "out").exists()


def test_a_list_of_images_is_refused_by_name(save):
    ds = bl.open(save({"images": pa.array([[{"bytes": png(0)}] * 2], pa.list_(FILE)), "n": [5]}))
    with pytest.raises(bl.Error, match=r"'images' .* holds a list of images.*ds\.select"):
        ds[0]
    assert ds.select("n")[0] == {"n": 5}


@pytest.mark.parametrize(("last", "dtype"), [(255, "uint8"), (256, "int64"), (0.5, "float64")])
def test_pixel_columns_merge_as_in_csv(save, tmp_path, last, dtype):
    save({"pixel10": [1, 2], "label": [0, 1], "pixel2": [3, None]}, "part-0")
    save({"pixel10": [4], "label": [1], "pixel2": [last]}, "part-1")
    ds = bl.open(tmp_path, fill={"data": 9})
    assert list(ds.fields) == ["label", "data"] and ds.fields["data"].dtype == dtype
    assert ds["data"][:].tolist() == [[3, 1], [9, 9], [last, 4]]


def test_a_delta_table_gives_its_latest_version(tmp_path):
    names = [f"year=7/part-00000-{uuid.UUID(int=n)}-c000.snappy.parquet" for n in range(3)]
    (tmp_path / "year=7").mkdir()
    for number, name in enumerate(names):
        pq.write_table(pa.table({"n": [number]}), tmp_path / name)

    def commit(version, *actions):
        put(tmp_path / "_delta_log" / f"{version:020}.json", "\n".join(map(json.dumps, actions)))

    commit(0, {"protocol": {"minReaderVersion": 1}}, {"add": {"path": names[0]}})
    commit(1, {"remove": {"path": names[0]}}, {"add": {"path": names[1]}})
    assert bl.open(tmp_path)["n"][:].tolist() == [1]
    commit(2, {"add": {"path": names[1], "deletionVector": {"cardinality": 1}}}, {"commitInfo": {}})
    with pytest.raises(bl.Error, match="Delta table with deletion vectors"):
        bl.open(tmp_path)


def test_what_spark_and_dask_leave_beside_parquet_files_adds_no_rows(tmp_path):
    table, collected = pa.table({"n": [1, 2]}), []
    pq.write_to_dataset(table, tmp_path, metadata_collector=collected)
    pq.write_to_dataset(table, tmp_path / "_temporary" / "0")
    pq.write_metadata(table.schema, tmp_path / "_common_metadata")
    pq.write_metadata(table.schema, tmp_path / "_metadata", metadata_collector=collected)
    with pytest.raises(bl.Error, match="summary of the Parquet files"):
        bl.open(tmp_path / "_metadata")
    assert bl.open(tmp_path)["n"][:].tolist() == [1, 2]
