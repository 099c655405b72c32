import gzip
import json
import logging
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import batchline as bl
from batchline.storage import cache
from tests.formats.tables.table_makers import picture, png
from tests.storage.remote.sites import ROWS, has_pictures, noise, npy, shard

pytest.importorskip("aiohttp")


def downloads():
    return [entry for entry in cache.entries() if entry.kind == "download"]


@pytest.mark.parametrize("ending", ["/", "", "/train-*.parquet", "/train-{0,1,2,3}.parquet"])
def test_folders_globs_and_braces(site, shards, ending):
    ds = bl.open(f"{site.url}/my%20data{ending}", split="train")
    assert has_pictures(ds, range(4 * ROWS)) and ds.ids[11] == "train-1.parquet:1"


def test_shards_are_fetched_once_when_first_needed_and_in_parallel(site, shards):
    ds = bl.open(shards)
    assert len(ds) == 4 * ROWS and not site.fetched
    assert np.array_equal(ds[25]["image"], picture(25)) and list(site.fetched) == ["my data/train-2.parquet"]
    site.delay = 0.2
    next(iter(bl.Loader(ds, 4 * ROWS, shuffle=True)))
    assert site.busiest > 1 and has_pictures(ds, range(4 * ROWS))
    assert has_pictures(pickle.loads(pickle.dumps(ds)), range(4 * ROWS)) and set(site.fetched.values()) == {1}
    cache.clear()
    site.busiest = 0
    assert np.array_equal(ds["image"][:], [picture(seed) for seed in range(4 * ROWS)]) and site.busiest > 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("to", ["tfrecord", "webdataset"])
def test_shards_without_a_footer_are_indexed_together_and_once(site, tmp_path, monkeypatch, to, pack):
    noise = np.random.default_rng(0).integers(0, 256, (60, 40, 50), np.uint8)
    bl.export(bl.Dataset({"x": noise, "label": np.arange(60)}), tmp_path / "out", to=to)
    data = pack(next((tmp_path / "out").glob("data-*")).read_bytes())
    site.files.update({f"set/part-{number}": data for number in range(6)})
    site.delay = 0.2
    monkeypatch.setenv("BATCHLINE_REMOTE_LIMIT", str(2 * len(data)))
    assert len(bl.open(f"{site.url}/set/")) == 360
    assert site.busiest > 2 and len(downloads()) <= 2 and site.fetched.total() < 12
    site.fetched.clear()
    assert len(bl.open(f"{site.url}/set/")) == 360 and not site.fetched


def test_a_server_without_ranges(site, shards):
    site.has_ranges = False
    assert has_pictures(bl.open([f"{site.url}/my data/train-{number}.parquet" for number in (1, 0)])[:2], [10, 11])


def test_sibling_files_and_media(site):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    site.files["d/t10k-images-idx3-ubyte.gz"] = gzip.compress(
        np.array([0x803, 2, 3, 4], ">i4").tobytes() + images.tobytes()
    )
    site.files["d/t10k-labels-idx1-ubyte.gz"] = gzip.compress(np.array([0x801, 2], ">i4").tobytes() + b"\7\2")
    np.testing.assert_equal(bl.open(f"{site.url}/d/t10k-images-idx3-ubyte.gz")[1], {"image": images[1], "label": 2})
    site.files.update(
        {"pets/owl/a b.png": png(0), "pets/cat/c.png": png(1), "lists/all.csv": b"path\n../pets/owl/a b.png\nno.png"}
    )
    pets = bl.open(f"{site.url}/pets/")
    assert has_pictures(pets, [1, 0]) and pets.fields["label"].classes == ["cat", "owl"]
    listed = bl.open(f"{site.url}/lists/all.csv")
    assert has_pictures(listed[:1], [0])
    with pytest.raises(bl.RecordError, match=r"lists/no\.png does not exist"):
        listed[1]


def test_a_cut_transfer_is_tried_again_and_never_kept(site, shards, cache_folder):
    site.cuts.update({"my data/train-0.parquet": 2, "my data/train-1.parquet": 3})
    ds = bl.open(shards)
    assert has_pictures(ds[:ROWS], range(ROWS))
    with pytest.raises(bl.Error, match=r"train-1\.parquet could not be fetched"):
        ds[ROWS]
    assert len(downloads()) == 1 and not list(cache_folder.glob("**/partial/*"))
    assert has_pictures(ds, range(4 * ROWS))


@pytest.mark.parametrize("has_etags", [True, False])
def test_a_changed_file_is_noticed(site, has_etags):
    site.has_etags = has_etags
    for value in (1, 2):
        site.files["x.npy"] = npy([value] * 3)
        assert bl.open(f"{site.url}/x.npy")[0]["data"] == value


def test_a_file_that_changes_while_in_use_is_an_error(site, shards):
    ds = bl.open(shards)
    site.files["my data/train-1.parquet"] = shard(2)
    with pytest.raises(bl.Error, match=r"train-1\.parquet was changed"):
        ds[ROWS]


def test_queries_choose_files_and_signatures_do_not(site):
    site.has_etags = False
    for number in (1, 2):
        site.files[f"get.npy?id={number}"] = npy([0] * 1000 + [number])
    ds = bl.open([f"{site.url}/get.npy?id={number}" for number in (1, 2)])
    assert ds["data"][[1000, -1]].tolist() == [1, 2]
    site.files["x.npy"] = npy([5])
    assert [bl.open(f"{site.url}/x.npy?X-Amz-Signature={n}")[0]["data"] for n in (1, 2)] == [5, 5]
    assert site.fetched["x.npy"] == 1


def test_the_cache_keeps_its_bound_across_threads_and_processes(site, shards, monkeypatch):
    limit = 2 * max(map(len, site.files.values()))
    monkeypatch.setenv("BATCHLINE_REMOTE_LIMIT", str(limit))
    script = f"""
import batchline as bl
loader = bl.Loader(bl.open({shards!r}), 4, shuffle=True, threads=3)
print(sum(int(batch["image"].sum()) for batch in loader))
"""
    jobs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(2)]
    assert {int(job.communicate()[0]) for job in jobs} == {sum(int(picture(seed).sum()) for seed in range(4 * ROWS))}
    assert 0 < sum(entry.size for entry in downloads()) <= limit
    monkeypatch.setenv("BATCHLINE_REMOTE_LIMIT", "lots")
    cache.clear()
    with pytest.raises(bl.Error, match="takes a size"):
        bl.open(shards)[0]


@pytest.mark.posix("fork")
def test_a_forked_worker_fetches_for_itself(shards):
    script = f"""
import os, batchline as bl
ds = bl.open({shards!r})
ds[0]
if not os.fork():
    print(ds[25]["image"].sum(), flush=True)
    os._exit(0)
os.wait()
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], timeout=60)) == picture(25).sum()


def all_that_is_kept(ds, folder, caplog):
    loader = bl.Loader(ds, 7)
    next(iter(loader))
    files = [path for path in folder.rglob("*") if path.is_file()]
    texts = [json.dumps(loader.state_dict()), repr(ds), *ds.ids[:], caplog.text, *map(str, files)]
    return "\n".join([*texts, *(path.read_text("latin-1") for path in files)])


def test_credentials_stay_out_of_sight(site, shards, cache_folder, caplog):
    caplog.set_level(logging.DEBUG)
    site.login, site.query = "ann:hush/1", "sig=hush%2B2&custom=hush3"
    url = f"{shards.replace('://', '://ann:hush%2F1@')}?{site.query}"
    ds = bl.open(url)
    assert has_pictures(ds, range(4 * ROWS)) and "hush" not in all_that_is_kept(ds, cache_folder, caplog)
    cache.clear()
    site.cuts["my data/train-0.parquet"] = 9
    wrong = [url + "x", url.replace("train-", "none-"), url.replace("train-{0..3}", "z*"), url.replace("http", "nope")]
    for fail in [lambda: ds[0], lambda: bl.open([url, "local"]), *(lambda each=each: bl.open(each) for each in wrong)]:
        with pytest.raises(bl.Error) as caught:
            fail()
        assert "hush" not in "".join(traceback.format_exception(caught.value)) + caplog.text
    site.cuts.clear()
    for command in ("info", "check"):
        output = subprocess.check_output([sys.executable, "-m", "batchline", command, url, "--json"], text=True)
        assert "40" in output and "hush" not in output


@pytest.fixture
def s3():
    pytest.importorskip("s3fs")
    boto3, moto = pytest.importorskip("boto3"), pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="id", aws_secret_access_key="hush"
    )
    client.create_bucket(Bucket="bucket")
    yield client, {"endpoint_url": endpoint, "key": "id", "secret": "hush"}
    server.stop()


def test_s3(s3, cache_folder, caplog):
    client, options = s3
    for name, number in [("train-0", 0), ("train-1", 1), ("test-0", 2)]:
        client.put_object(Bucket="bucket", Key=f"pets/{name}.parquet", Body=shard(number))
    caplog.set_level(logging.DEBUG)
    assert bl.splits("s3://bucket/pets", storage_options=options) == ["train", "test"]
    for url in (
        "s3://bucket",
        "s3://bucket/pets/",
        "s3://bucket/*/train-?.parquet",
        "s3://bucket/pets/train-{0..1}.parquet",
    ):
        ds = bl.open(url, split="train", storage_options=options)
        assert has_pictures(ds, range(2 * ROWS))
    assert len(downloads()) == 2 and "hush" not in all_that_is_kept(ds, cache_folder, caplog)
    signed = client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "pets/test-0.parquet"})
    assert has_pictures(bl.open(signed), range(2 * ROWS, 3 * ROWS))
    client.put_object(Bucket="bucket", Key="pets/test-0.parquet", Body=shard(3))
    assert has_pictures(bl.open("s3://bucket/pets", split="test", storage_options=options), range(3 * ROWS, 4 * ROWS))
    with pytest.raises(bl.Error, match="s3://bucket/none does not exist"):
        bl.open("s3://bucket/none", storage_options=options)


def test_s3_rows_beyond_the_bound_come_by_ranges(s3, monkeypatch):
    (client, options), pixels = s3, noise(24)
    client.put_object(Bucket="bucket", Key="x.npy", Body=npy(pixels))
    monkeypatch.setenv("BATCHLINE_REMOTE_LIMIT", str(pixels.nbytes // 3))
    (column,) = bl.open("s3://bucket/x.npy", storage_options=options).columns.values()
    assert np.array_equal(column[[20, 3, 9]], pixels[[20, 3, 9]]) and not downloads()
    client.put_object(Bucket="bucket", Key="x.npy", Body=npy(~pixels))
    with pytest.raises(bl.Error, match="was changed"):
        column[[21, 5]]
