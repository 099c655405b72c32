"""Miniatures of the picture datasets, as {path: content}. A picture's width tells which one it is."""

import io
import pickle
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

import batchline as bl
from batchline.opening.discovery import find_catalog


def width(path):
    return 8 + zlib.crc32(path.rpartition("/")[2].rpartition(".")[0].encode()) % 997


def pictures(paths):
    found = {}
    for path in paths:
        Image.new("RGB", (width(path), 4)).save(out := io.BytesIO(), "PNG" if path.endswith("png") else "JPEG")
        found[path] = out.getvalue()
    return found


def lines(rows, between=" "):
    return "".join((row if isinstance(row, str) else between.join(map(str, row))) + "\n" for row in rows).encode()


def inside(folder, files):
    return {folder + path: content for path, content in files.items()}


def without(files, *starts):
    return {path: content for path, content in files.items() if not path.startswith(starts)}


def only(files, *starts):
    return {path: content for path, content in files.items() if path.startswith(starts)}


def tar(files, compression=""):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=f"w:{compression}") as archive:
        for path, content in files.items():
            (member := tarfile.TarInfo(path)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return out.getvalue()


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


def rows(ds):
    """Each picture's width, with its label."""
    labels = np.asarray(ds["label"]).tolist() if "label" in ds.fields else [None] * len(ds)
    return [(image.shape[1], label) for image, label in zip(ds["image"], labels, strict=True)]


def oracle_rows(dataset):
    return [(image.width, int(label)) for image, label in dataset]


def check_every_way(tmp_path, files, layout, expected, classes=None):
    """The folder, a wrapper around it and its archives give `expected`: by split, each picture's path and label."""
    root = write(tmp_path / "outer" / "copy", files)
    packed = write(tmp_path / "packed", {"all.zip": zipped(files), "all.tgz": tar(inside("copy/", files), "gz")})
    ids = {}
    for source in (root, root.parent, packed / "all.zip", packed / "all.tgz"):
        catalog = find_catalog(source)
        assert (catalog.layout, catalog.unexplained) == (layout, [])
        assert bl.splits(source) == list(filter(None, expected))
        for split, own in expected.items():
            ds = bl.open(source, split=split)
            assert rows(ds) == [(width(path), label) for path, label in own]
            assert ids.setdefault(split, list(ds.ids)) == list(ds.ids)
            assert classes is None or "label" not in ds.fields or ds.fields["label"].classes == classes
        assert rows(pickle.loads(pickle.dumps(ds))) == rows(ds)
    assert not {field.kind for field in ds.fields.values()} & {"mask", "boxes", "points"}
    assert ds.map(image=bl.RandomResizedCrop(16))[0]["image"].shape == (16, 16, 3)
    return root


def check_refused(root, files, split, message, **options):
    with pytest.raises(bl.Error, match=message):
        bl.open(write(root, files), split=split, **options)
