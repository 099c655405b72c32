"""Data that is larger than the cache's bound, and what a server's ranges can and cannot be trusted for."""

import functools
import gzip
import io
import itertools
import shutil
import struct
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

import batchline as bl
from batchline.formats.containers.webdataset.columns import REMEMBERED_BATCHES
from batchline.formats.export_index import MAGIC
from batchline.storage import cache, records
from batchline.storage.array_files import read_arrays, write_arrays
from batchline.storage.remote import files
from tests.storage.remote.sites import bound_to_a_third, epoch_cost, noise, npy, publish

pytest.importorskip("aiohttp")

COUNT, SHARDS = 144, 9
PIXELS = noise(COUNT)
PARTS = np.arange(COUNT).reshape(SHARDS, -1)
CONTAINERS = ["webdataset", "tfrecord", "recordio", "parquet"]


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(records, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(files, "SMALL_FILE_BYTES", 0)


@functools.cache
def encoded(row):
    Image.fromarray(PIXELS[row]).save(out := io.BytesIO(), "png")
    return out.getvalue()


def table(rows):
    return pa.table({"image": list(map(encoded, rows)), "label": rows, "note": [f"row {row}" for row in rows]})


def parquet(rows, **options):
    pq.write_table(table(rows), out := io.BytesIO(), row_group_size=8, **options)
    return out.getvalue()


def arrow(rows, **options):
    content = table(rows)
    with pa.ipc.new_stream(out := io.BytesIO(), content.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(content)
    return out.getvalue()


def zipped(rows, method):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for row in rows:
            archive.writestr(f"all/{row:03}.png", encoded(row))
    return out.getvalue()


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    made = {}

    def export(to):
        if to not in made:
            ds = bl.Dataset({"image": PIXELS, "label": np.arange(COUNT)})
            made[to] = bl.export(ds, tmp_path_factory.mktemp(to), to=to, shard_size=PIXELS.nbytes * 11 // 10 // SHARDS)
        return made[to]

    return export


def without_index(site):
    del site.files["set/_batchline.index"]


def shards_of(site):
    return sorted(name for name in site.files if name.startswith("set/data-"))


@pytest.mark.parametrize("to", [*CONTAINERS, "idx", "npz"])
def test_an_export_is_opened_and_shuffled_in_one_pass(site, exports, monkeypatch, to):
    url = publish(site, exports(to))
    total = bound_to_a_third(site, monkeypatch)
    ds = bl.open(url)
    assert site.sent < 0.1 * total
    assert epoch_cost(site, ds, PIXELS, shuffle=True, threads=3) < 1.05
    assert sum(entry.size for entry in cache.entries()) < total / 3


@pytest.mark.parametrize("to", CONTAINERS)
def test_shards_without_an_index_are_read_through_once(site, exports, monkeypatch, to):
    url = publish(site, exports(to))
    without_index(site)
    total = bound_to_a_third(site, monkeypatch)
    epoch_cost(site, bl.open(url), PIXELS, shuffle=True)
    assert site.sent < 2.1 * total
    site.sent = 0
    epoch_cost(site, bl.open(url), PIXELS, shuffle=True)
    assert site.sent < 1.05 * total


OTHER_FILES = {
    "npy": lambda: {f"{number}.npy": npy(PIXELS[rows]) for number, rows in enumerate(PARTS)},
    "arrow": lambda: {f"{number}.arrow": arrow(rows) for number, rows in enumerate(PARTS)},
    "stored zip": lambda: {"a.zip": zipped(range(COUNT), zipfile.ZIP_STORED)},
    "zips": lambda: {f"{number:02}.zip": zipped(rows, zipfile.ZIP_DEFLATED) for number, rows in enumerate(PARTS)},
    "layout": lambda: {"a.bin": PIXELS.tobytes()},
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_files_of_other_writers_are_shuffled_in_one_pass(site, monkeypatch, kind):
    monkeypatch.setattr("batchline.storage.zips.ROWS_BEFORE_COPY", 8)
    site.files.update({f"set/{name}": data for name, data in OTHER_FILES[kind]().items()})
    total = bound_to_a_third(site, monkeypatch)
    options = {"layout": "image:u1[80,80,3]"} if kind == "layout" else {}
    epoch_cost(site, bl.open(f"{site.url}/set/", **options), PIXELS, shuffle=True)
    assert site.sent < 1.2 * total and sum(entry.size for entry in cache.entries()) < total / 3


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("to", ["webdataset", "tfrecord"])
def test_fields_that_read_a_record_in_parts_of_their_own_fetch_it_once(site, tmp_path, monkeypatch, to, shuffle):
    notes = [f"row {row}" for row in range(COUNT)]
    url = publish(site, bl.export(bl.Dataset({"image": PIXELS, "note": notes}), tmp_path, to=to, shard_size=1 << 20))
    total = bound_to_a_third(site, monkeypatch)
    ds, rows = bl.open(url), np.random.default_rng(0).permutation(COUNT) if shuffle else np.arange(COUNT)
    site.sent = 0

    def in_halves(name, column):
        parts = np.split(rows, 2 if name == "image" else 1)
        return [value for part in parts for value in column[part]]

    batch = ds.read_with(in_halves, rows, rows.view(np.uint64))
    assert np.array_equal(batch["image"], PIXELS[rows]) and batch["note"] == [notes[row] for row in rows]
    assert site.sent < 1.05 * total


def test_a_sample_takes_one_request_and_unread_fields_take_none(site, exports, monkeypatch):
    url = publish(site, exports("webdataset"))
    bound_to_a_third(site, monkeypatch)
    ds = bl.open(url)
    site.requests.clear()
    epoch_cost(site, ds, PIXELS, shuffle=True, threads=0)
    assert len(site.requests) < 1.1 * COUNT
    labels = bl.Loader(ds.select("label"), 8, threads=0)
    for _ in range(REMEMBERED_BATCHES):  # a quick machine reads a whole epoch as one
        list(labels)
    site.sent = 0
    assert [batch["label"][0] for batch in labels] == list(range(0, COUNT, 8)) and site.sent < 1100 * COUNT


@pytest.mark.parametrize("to", [*CONTAINERS, "npz"])
def test_data_that_fits_ends_up_in_the_cache(site, exports, monkeypatch, to):
    url = publish(site, exports(to))
    with monkeypatch.context() as patch:
        patch.setattr(files, "RANGED_SHARE", 4)  # in files this small, the headers alone are a sixteenth
        ds, total = bl.open(url), sum(map(len, site.files.values()))
        assert np.array_equal(ds[100]["image"], PIXELS[100]) and site.sent < 0.2 * total
    assert epoch_cost(site, ds, PIXELS, shuffle=True) < 1.1
    assert epoch_cost(site, ds, PIXELS, shuffle=True) == epoch_cost(site, bl.open(url), PIXELS, shuffle=True) == 0


def test_parts_that_fit_alone_and_not_together(site, exports, monkeypatch):
    urls = [publish(site, exports("tfrecord"), name) for name in "ab"]
    monkeypatch.setenv("BATCHLINE_REMOTE_LIMIT", str(PIXELS.nbytes * 3 // 2))
    both = bl.concat(list(map(bl.open, urls)))
    assert epoch_cost(site, both, np.concatenate([PIXELS, PIXELS]), shuffle=True) < 1.05


def unranged(kind, site, exports):
    """The URL of shards that must be read whole."""
    if kind in ("snappy", "zstd arrow"):
        write = parquet if kind == "snappy" else lambda rows: arrow(rows, compression="zstd")
        site.files.update({f"set/data-{number:02}": write(rows) for number, rows in enumerate(PARTS)})
        return f"{site.url}/set/"
    url = publish(site, exports(kind if kind in CONTAINERS else "webdataset"))
    site.has_ranges, site.has_etags = kind not in CONTAINERS, kind != "no etags"
    if kind == "gzip":
        site.files = {f"{name}.gz": gzip.compress(site.files[name], 1) for name in shards_of(site)}
    return url


UNRANGED = ["webdataset", "parquet", "no etags", "gzip", "snappy", "zstd arrow"]


@pytest.mark.parametrize("kind", UNRANGED)
def test_without_ranges_a_shuffle_raises_and_blocks_cost_one_pass(site, exports, monkeypatch, kind):
    url = unranged(kind, site, exports)
    total = bound_to_a_third(site, monkeypatch)
    ds = bl.open(url)
    shuffled = ds[np.random.default_rng(0).permutation(COUNT)]
    loaders = [bl.Loader(ds, 8, shuffle=True), bl.Loader(shuffled, 8), bl.Loader(ds, 8, order=bl.Blocks(8))]
    for loader in [*loaders, bl.Loader(ds, 8, shuffle=True, steps=2)]:
        with pytest.raises(bl.Error, match=r"order=bl\.Blocks\(1\)\), or raise BATCHLINE_REMOTE_LIMIT"):
            next(iter(loader))
    for order, threads in [(None, 3), (bl.Blocks(2), 3), (bl.Blocks(2), 0)]:
        assert epoch_cost(site, ds, PIXELS, order=order, threads=threads) < 1.2
    assert sum(entry.size for entry in cache.entries()) < total / 2


def test_an_epoch_of_steps_may_be_many_passes(site, exports, monkeypatch):
    url = unranged("webdataset", site, exports)
    bound_to_a_third(site, monkeypatch)
    assert len(next(iter(bl.Loader(bl.open(url), 8, order=bl.Blocks(2), steps=COUNT, threads=0)))["label"]) == 8


def test_blocks_that_would_fill_the_disk_are_refused(site, exports, monkeypatch):
    """The default bound is half of the disk, and the files of blocks that follow each other are open together."""
    url = unranged("webdataset", site, exports)
    usage, disk = shutil.disk_usage("."), sum(map(len, site.files.values())) * 9 // 10

    def disk_usage(_):
        return usage._replace(free=disk - sum(entry.size for entry in cache.entries() if entry.kind == "download"))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    ds = bl.open(url)
    with pytest.raises(bl.Error, match=r"bl\.Blocks\([12]\)"):
        next(iter(bl.Loader(ds, 8, order=bl.Blocks(4))))


def test_without_ranges_pairs_are_not_sent_to_blocks(site, exports, monkeypatch):
    url = unranged("webdataset", site, exports)
    bound_to_a_third(site, monkeypatch)
    ds = bl.open(url).select("image").assign(label=0)
    pairs = bl.pair(ds, ds.rename(image="other"))
    with pytest.raises(bl.Error, match="no order helps"):
        next(iter(bl.Loader(pairs, 8, order=bl.Blocks(1))))


def test_packed_shards_are_opened_in_one_pass_and_then_in_none(site, exports, monkeypatch):
    url = unranged("gzip", site, exports)
    total = bound_to_a_third(site, monkeypatch)
    assert len(bl.open(url)) == COUNT and site.sent < 1.3 * total
    site.sent = 0
    assert len(bl.open(url)) == COUNT and site.sent == 0


FAULTS = {
    "shifted": lambda first, last: (first + 1, last + 1),
    "short": lambda first, last: (first, last - 1),
    "long": lambda first, last: (first, last + 1),
    "from the start": lambda first, last: (0, last - first),
}


@pytest.fixture
def rows(site, monkeypatch):
    site.files["x.npy"] = npy(PIXELS)
    bound_to_a_third(site, monkeypatch)
    ds = bl.open(f"{site.url}/x.npy")
    column = ds[next(iter(ds.fields))]
    assert np.array_equal(column[[50, 9]], PIXELS[[50, 9]])
    return column


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_range_is_asked_for_again_and_never_used(site, rows, fault):
    turns = itertools.count()
    site.bend = lambda *span: FAULTS[fault](*span) if next(turns) < 2 else span
    assert np.array_equal(rows[[70, 3, 130]], PIXELS[[70, 3, 130]])
    site.bend = FAULTS[fault]
    for asked in (100, [100, 30]):
        with pytest.raises(bl.Error, match="could not be fetched"):
            rows[asked]


def test_a_cut_range_is_asked_for_again(site, rows):
    site.range_cuts = iter([True, True])
    assert np.array_equal(rows[[70, 3, 130]], PIXELS[[70, 3, 130]]) and not list(site.range_cuts)


@pytest.mark.parametrize("change", [lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: data[:-20_000]])
def test_a_file_that_changes_between_ranges(site, rows, change):
    site.files["x.npy"] = change(site.files["x.npy"])
    with pytest.raises(bl.Error, match="was changed"):
        rows[[100, 30]]


@pytest.mark.parametrize("fault", ["no ranges", "replicas"])
def test_a_server_that_stops_giving_ranges(site, rows, fault):
    site.has_ranges, site.replicas = fault == "replicas", itertools.cycle("ab" if fault == "replicas" else [""])
    with pytest.raises(bl.Error, match=r"bl\.Blocks"):
        rows[[100, 30]]
    assert np.array_equal(rows[[100, 30]], PIXELS[[100, 30]])


def test_a_copy_from_a_replica_must_agree_with_the_ranges_before_it(site):
    site.files["x.npy"] = npy(PIXELS)
    same, changed = (next(iter(bl.open(f"{site.url}/x.npy").columns.values())) for _ in range(2))
    assert np.array_equal(same[130], changed[130])
    site.replicas = map(str, itertools.count())
    assert np.array_equal(same[[7, 100]], PIXELS[[7, 100]])
    cache.clear()
    site.files["x.npy"] = npy(np.concatenate([PIXELS[:100], ~PIXELS[100:]]))
    with pytest.raises(bl.Error, match="was changed"):
        changed[[7, 100]]


@pytest.mark.parametrize(
    ("to", "fault"),
    [*((to, "swapped shards") for to in CONTAINERS), ("tfrecord", "cut index"), ("parquet", "later index")],
)
def test_an_index_that_does_not_fit_is_passed_over(site, exports, tmp_path, monkeypatch, to, fault):
    url = publish(site, exports(to))
    first, second = [name for name in shards_of(site) if not name.endswith(".idx")][:2]
    if fault == "swapped shards":
        site.files[first], site.files[second] = site.files[second], site.files[first]
    elif fault == "cut index":
        site.files["set/_batchline.index"] = site.files["set/_batchline.index"][:-40]
    else:
        monkeypatch.setattr("batchline.formats.containers.offsets.VERSION", 0)
    ds = bl.open(url)
    labels = ds["label"][:]
    assert np.array_equal(ds["image"], PIXELS[labels]) and (labels[0] > 0) == (fault == "swapped shards")
    assert site.fetched[first] == 1


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("to", CONTAINERS)
def test_a_shard_that_was_edited_after_the_export_gives_no_wrong_row(site, exports, monkeypatch, to, fits):
    url = publish(site, exports(to))
    name = next(name for name in shards_of(site) if not name.endswith(".idx"))
    data = bytearray(site.files[name])
    data[data.rindex(b"IDAT") + 50] ^= 1
    site.files[name] = bytes(data)
    if not fits:
        bound_to_a_third(site, monkeypatch)
    with pytest.raises(bl.Error, match=r"changed after it was exported.*_batchline\.index"):
        list(bl.Loader(bl.open(url), 8))


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("to", ["recordio", "webdataset"])
def test_a_label_that_was_mended_after_the_export_is_not_taken_from_the_index(site, exports, monkeypatch, to, fits):
    """The shard keeps its size, its start, and all the bytes of its old values."""
    url = publish(site, exports(to))
    name = next(name for name in shards_of(site) if not name.endswith(".idx"))
    data = bytearray(site.files[name])
    if to == "recordio":
        at = data.index(struct.pack("<If", 0, 5))
        data[at : at + 8] = struct.pack("<If", 0, 50)
    else:
        at = data.index(b"000000005.cls")
        data[at + 134], data[at + 513] = ord("2"), ord("0")  # its size, and the second digit
    site.files[name] = bytes(data)
    if not fits:
        bound_to_a_third(site, monkeypatch)
    with pytest.raises(bl.Error, match="changed after it was exported"):
        list(bl.Loader(bl.open(url), 8))


FORGERIES = {
    "huge": lambda array: array.astype(np.int64) + (1 << 50),
    "short": lambda array: array[:-1],
}


@pytest.mark.parametrize("to", CONTAINERS)
def test_a_forged_index_is_passed_over_or_refused(site, tmp_path, to):
    url = publish(site, bl.export(bl.Dataset({"image": PIXELS[:3], "label": np.arange(3)}), tmp_path, to=to))
    arrays = read_arrays(io.BytesIO(zlib.decompress(site.files["set/_batchline.index"].removeprefix(MAGIC))))
    contents = [bytes(1 << 22), b'[["notes", "|u1", [1000000000000]]]\n', b'[["notes", "O", [1]]]\n12345678']
    for name, forge in itertools.product(arrays, FORGERIES.values()):
        write_arrays(out := io.BytesIO(), arrays | {name: forge(arrays[name])})
        contents.append(out.getvalue())
    for content in contents:
        site.files["set/_batchline.index"] = MAGIC + zlib.compress(content)
        cache.clear()  # which remembers that the shard was checked
        with suppress(bl.Error):
            ds = bl.open(url)
            assert np.array_equal(ds["image"][:], PIXELS[:3]) and len(ds["label"][:]) == len(ds.ids[:]) == 3


@pytest.mark.parametrize("home", ["loose", "tar"])
def test_parts_of_long_files_are_fetched_alone(site, tmp_path, monkeypatch, home):
    for number, samples in enumerate(np.random.default_rng(0).uniform(-1, 1, (3, 1_000_000))):
        soundfile.write(tmp_path / f"{number}.wav", samples, 16000)
    folder = tmp_path if home == "loose" else bl.export(bl.open(tmp_path), tmp_path / "out", to="webdataset")
    url = publish(site, folder)
    total = bound_to_a_third(site, monkeypatch)
    blobs = bl.open(url)["audio"].blobs
    found = blobs.fetch_parts(np.array([2, 0]), np.array([1_000_000, 1 << 40]), np.array([500, 500]))
    with blobs.stream(2) as stream:
        stream.seek(1_000_000)
        site.requests.clear()
        streamed = b"".join(stream.read(1 << 15) for _ in range(16))
    assert site.sent < total / 4 and len(site.requests) <= 4
    whole = bytes(blobs[2])
    assert [bytes(part) for part in found.parts] == [whole[1_000_000:][:500], b""] and found.row_sizes[0] == len(whole)
    assert streamed == whole[1_000_000:][: 1 << 19]
