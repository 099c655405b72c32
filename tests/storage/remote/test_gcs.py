"""gs:// through gcsfs, against a stand-in for the JSON API of Google Cloud Storage."""

import base64
import hashlib
import pickle
import re
from collections import Counter
from urllib.parse import parse_qsl

import fsspec
import pytest

import batchline as bl
from batchline.storage import records
from tests.storage.remote.sites import (
    ROWS,
    Handler,
    bound_to_a_third,
    epoch_cost,
    has_pictures,
    noise,
    npy,
    serving,
    shard,
)

gcsfs = pytest.importorskip("gcsfs.core")


class Bucket(Handler):
    def serve(self, site, path, query):
        download, name = re.fullmatch(r"(download/)?storage/v1/b/bucket(?:/o/?(.*))?", path).groups()
        if site.is_closed:
            return self.reply(403, {"error": {"code": 403, "message": "The caller does not have access."}})
        if name is None:
            return self.reply(200, {"kind": "storage#bucket", "name": "bucket"})
        if not name:
            return self.send_listing(site.files, **dict(parse_qsl(query)))
        if name not in site.files:
            return self.reply(404, {"error": {"code": 404, "message": "No such object."}})
        return self.send_file(site, name, site.files[name]) if download else self.reply(200, self.describe(name))

    def send_listing(self, files, prefix="", delimiter=None, **_):
        names = sorted(name for name in files if name.startswith(prefix))
        deeper = [name for name in names if delimiter and delimiter in name[len(prefix) :]]
        listing = {
            "items": [self.describe(name) for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }
        self.reply(200, {"kind": "storage#objects"} | {key: found for key, found in listing.items() if found})

    def describe(self, name):
        data = self.server.files[name]
        md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
        return {"kind": "storage#object", "bucket": "bucket", "name": name, "size": str(len(data)), "etag": md5}


@pytest.fixture
def bucket():
    # gcsfs's default subclass also asks a gRPC service for the bucket's layout, which a test must not reach for.
    usual = fsspec.get_filesystem_class("gs")
    fsspec.register_implementation("gs", gcsfs.GCSFileSystem, clobber=True)
    with serving(Bucket) as site:
        site.is_closed, site.options = False, {"token": "anon", "endpoint_url": site.url, "project": "none"}
        site.files.update({f"pets/{name}.parquet": shard(n) for n, name in enumerate(["train-0", "train-1", "test-0"])})
        yield site
    fsspec.register_implementation("gs", usual, clobber=True)


@pytest.mark.parametrize("ending", ["", "/pets", "/pets/", "/*/train-?.parquet", "/pets/train-{0..1}.parquet"])
def test_buckets_folders_and_globs(bucket, ending):
    ds = bl.open(f"gs://bucket{ending}", split="train", storage_options=bucket.options)
    assert has_pictures(ds, range(2 * ROWS)) and has_pictures(pickle.loads(pickle.dumps(ds)), range(2 * ROWS))


def test_changes_are_noticed(bucket):
    in_use = bl.open("gs://bucket/pets/", split="train", storage_options=bucket.options)
    bucket.files["pets/train-1.parquet"] = shard(4)
    with pytest.raises(bl.Error, match="was changed"):
        in_use[ROWS]
    again = bl.open("gs://bucket/pets/train-1.parquet", storage_options=bucket.options)
    assert has_pictures(again, range(4 * ROWS, 5 * ROWS))
    with pytest.raises(bl.Error, match="gs://bucket/none does not exist"):
        bl.open("gs://bucket/none", storage_options=bucket.options)


@pytest.mark.parametrize("ending", ["pets/", "pets/test-0.parquet"])
def test_a_403_names_the_permission_and_is_not_tried_again(bucket, ending):
    bucket.is_closed = True
    with pytest.raises(bl.Error, match=r"may not be read \(HTTP 403\).*storage\.objects\.get"):
        bl.open(f"gs://bucket/{ending}", storage_options=bucket.options)
    assert set(Counter(bucket.requests).values()) == {1}


def test_rows_beyond_the_bound_come_by_ranges(bucket, monkeypatch):
    bucket.files = {"x.npy": npy(pixels := noise(64))}
    bound_to_a_third(bucket, monkeypatch)
    monkeypatch.setattr(records, "RESIDENT_BYTES", 0)
    ds = bl.open("gs://bucket/x.npy", storage_options=bucket.options)
    assert epoch_cost(bucket, ds, pixels, shuffle=True) < 1.05 and not bucket.fetched
    (column,) = ds.columns.values()
    bucket.bend = lambda first, last: (first - 1, last - 1)
    with pytest.raises(bl.Error, match="could not be fetched"):
        column[[9, 3]]
    bucket.bend, bucket.files["x.npy"] = lambda *span: span, npy(~pixels)
    with pytest.raises(bl.Error, match="was changed"):
        column[[9, 3]]
