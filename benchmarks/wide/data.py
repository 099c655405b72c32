"""Made-up datasets of any number of rows. Each entry of MAKERS fills a folder of its own name."""

import json
import os
import shutil
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import batchline as bl

CLASSES = 10
RATE = 16_000
TINY_SHARD_BYTES = 4096

Array = NDArray[Any]


class Files:
    """`files["png"]` is that dataset's folder, made when it is first needed."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.rows = folder / str(rows), rows
        self.labels = np.random.default_rng(0).permutation(rows) % CLASSES

    def __getitem__(self, name: str) -> Path:
        target, unfinished = self.folder / name, self.folder / f"{name}.partial"
        if not target.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            MAKERS[name](self, unfinished)
            unfinished.rename(target)
            os.sync()  # or the writing would go on during the timings
        return target

    def pixels(self, *shape: int) -> Array:
        return np.random.default_rng(1).integers(256, size=(self.rows, *shape), dtype=np.uint8)

    def vectors(self) -> Array:
        return np.random.default_rng(2).random((self.rows, 16), np.float32)

    def texts(self) -> list[str]:
        return [f"row {row} of " + "words " * (row % 9) + "text" for row in range(self.rows)]

    def tokens(self) -> list[Array]:
        ends = np.random.default_rng(3).integers(1, 40, self.rows).cumsum()
        return np.split(np.arange(ends[-1]) % 30_000, ends[:-1])

    def places(self, out: Path, suffix: str) -> Iterator[Path]:
        for row, label in enumerate(self.labels):
            (out / f"class{label}").mkdir(exist_ok=True)
            yield out / f"class{label}" / f"{row:07}.{suffix}"


def idx(files: Files, out: Path) -> None:
    head = struct.pack(">4I", 0x803, files.rows, 12, 12)
    (out / "train-images-idx3-ubyte").write_bytes(head + files.pixels(12, 12).tobytes())
    labels = struct.pack(">2I", 0x801, files.rows) + files.labels.astype("u1").tobytes()
    (out / "train-labels-idx1-ubyte").write_bytes(labels)


def records(name: str, size: int, files: Files, out: Path) -> None:
    np.column_stack([files.labels.astype("u1"), files.pixels(size)]).tofile(out / name)


def hdf5(files: Files, out: Path, **options: Any) -> None:
    import h5py

    with h5py.File(out / "data.h5", "w") as file:
        file.create_dataset("x", data=files.vectors(), **options)


def pictures(suffix: str, mode: str, sizes: list[tuple[int, int]], files: Files, out: Path) -> None:
    """Smooth shapes under a little grain, which compress about as photographs do."""
    rng = np.random.default_rng(4)
    for row, path in enumerate(files.places(out, suffix)):
        size = sizes[row % len(sizes)]
        smooth = np.asarray(Image.fromarray(rng.integers(240, size=(6, 6, 3), dtype=np.uint8)).resize(size))
        grainy = smooth.clip(0, 240) + rng.integers(12, size=smooth.shape, dtype=np.uint8)
        Image.fromarray(grainy).convert(mode).save(path, quality=90, compress_level=1)


def sounds(suffix: str, files: Files, out: Path) -> None:
    import soundfile

    rng = np.random.default_rng(5)
    for path in files.places(out, suffix):
        soundfile.write(path, 0.3 * np.sin(np.arange(RATE) * rng.random()) + rng.normal(0, 0.01, RATE), RATE)


def class_folders(files: Files, out: Path) -> None:
    """Two pictures a class, as in a dataset of faces."""
    picture = next(files["jpeg"].glob("*/*")).read_bytes()
    for row in range(files.rows):
        (out / f"{row // 2:06}x").mkdir(exist_ok=True)
        (out / f"{row // 2:06}x" / f"{row}.jpg").write_bytes(picture)


def archive(kind: str, files: Files, out: Path) -> None:
    shutil.make_archive(str(out / "data"), kind, files["jpeg"])


def table(suffix: str, files: Files, out: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv, feather, parquet

    columns = {"x": files.vectors()[:, 0], "text": files.texts(), "label": files.labels}
    rows = pa.table(columns if suffix == "csv" else columns | {"tokens": files.tokens()})
    if suffix == "jsonl":
        (out / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows.to_pylist()))
    else:
        write = {"csv": csv.write_csv, "parquet": parquet.write_table, "arrow": feather.write_feather}[suffix]
        write(rows, out / f"data.{suffix}")


def exported(to: str, files: Files, out: Path, **options: Any) -> None:
    bl.export(bl.open(files["jpeg"]), out, to, **options)


MAKERS: dict[str, Callable[[Files, Path], object]] = {
    "idx": idx,
    "cifar": partial(records, "data_batch_1.bin", 3072),
    "layout": partial(records, "data.bin", 63),
    "npy": lambda files, out: np.save(out / "data.npy", files.vectors()),
    "npz": lambda files, out: np.savez(out / "data.npz", x=files.vectors(), y=files.labels),
    "numbers": lambda files, out: np.savetxt(out / "data.csv", files.vectors(), "%.4f", ","),
    "hdf5": hdf5,
    "hdf5-gzip": partial(hdf5, compression="gzip", chunks=(64, 16)),
    "jpeg": partial(pictures, "jpg", "RGB", [(32, 32)]),
    "png": partial(pictures, "png", "RGB", [(32, 32)]),
    "png-grey": partial(pictures, "png", "L", [(28, 28)]),
    "png-odd": partial(pictures, "png", "RGB", [(223, 157)]),
    "jpeg-grey": partial(pictures, "jpg", "L", [(223, 157)]),
    "jpeg-mixed": partial(pictures, "jpg", "RGB", [(333, 251), (97, 131), (500, 375), (64, 64)]),
    "classes": class_folders,
    "wav": partial(sounds, "wav"),
    "flac": partial(sounds, "flac"),
    **{kind: partial(archive, kind) for kind in ("tar", "zip")},
    **{suffix: partial(table, suffix) for suffix in ("csv", "jsonl", "parquet", "arrow")},
    **{to: partial(exported, to) for to in ("tfrecord", "recordio", "webdataset")},
    "shards": partial(exported, "tfrecord", shard_size=TINY_SHARD_BYTES),
}
