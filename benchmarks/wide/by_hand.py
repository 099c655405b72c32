"""What people write without batchline. A reader takes a dataset's folder, and gives something with `len` and `[i]`."""

import io
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 256


class Lazy:
    def __init__(self, load: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.load, self.items = load, items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> Any:
        return self.load(self.items[row])


def drain(items: Iterable[object]) -> None:
    for _ in items:
        pass


def shuffled(count: int) -> Iterator[Any]:
    order = np.random.default_rng(0).permutation(count)
    return (order[start : start + BATCH] for start in range(0, count, BATCH))


def take(source: Any, rows: Any) -> Any:
    if isinstance(source, np.ndarray) and source.dtype != object:
        return np.ascontiguousarray(source[rows])
    if hasattr(source, "chunks") and hasattr(source, "file"):  # h5py wants its rows in order
        return source[np.sort(rows)]
    values = [source[row] for row in rows.tolist()]
    if isinstance(values[0], str):
        return values
    return np.stack(values) if len({value.shape for value in values}) == 1 else padded(values)


def padded(values: list[Any]) -> Any:
    batch = np.zeros((len(values), max(map(len, values)), *values[0].shape[1:]), values[0].dtype)
    for row, value in zip(batch, values, strict=True):
        row[: len(value)] = value
    return batch


def epoch(*sources: Any, then: Callable[[Any], object] = id) -> None:
    drain(then(take(source, rows)) for rows in shuffled(len(sources[0])) for source in sources)


def whole(source: Any) -> Any:
    return np.stack(list(source)) if isinstance(source, Lazy) else np.ascontiguousarray(source)


def picture(file: Any) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file).convert("RGB")


def pixels(file: Any) -> Any:
    return np.asarray(picture(file))


def paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*"))


def pictures(folder: Path) -> Lazy:
    return Lazy(pixels, paths(folder))


def sounds(folder: Path) -> Lazy:
    import soundfile

    return Lazy(lambda path: soundfile.read(path, dtype="float32")[0], paths(folder))


def idx(folder: Path) -> Any:
    return np.fromfile(folder / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 12, 12)


def cifar(folder: Path) -> Any:
    records = np.fromfile(folder / "data_batch_1.bin", np.uint8).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def hdf5(folder: Path) -> Any:
    import h5py

    return h5py.File(folder / "data.h5")["x"]


def tar(folder: Path) -> Lazy:
    archives = map(tarfile.open, sorted(folder.glob("*.tar")))
    members = [(archive, member) for archive in archives for member in archive if member.name.endswith(".jpg")]
    return Lazy(lambda place: pixels(place[0].extractfile(place[1]).read()), members)


def zipped(folder: Path) -> Lazy:
    archive = zipfile.ZipFile(folder / "data.zip")
    return Lazy(lambda name: pixels(archive.read(name)), [name for name in archive.namelist() if name[-1] != "/"])


def tfrecord(folder: Path) -> Lazy:
    return _framed(folder.glob("*.tfrecord*"), lambda data, at: at + 16 + struct.unpack_from("<Q", data, at)[0])


def recordio(folder: Path) -> Lazy:
    return _framed(folder.glob("*.rec"), lambda data, at: at + 8 + (struct.unpack_from("<I", data, at + 4)[0] + 3 & ~3))


def _framed(files: Iterable[Path], end_of: Callable[[bytes, int], int]) -> Lazy:
    """Holds the records in memory, checks no checksum, and finds each JPEG by its signature."""
    records = []
    for data in map(Path.read_bytes, sorted(files)):
        at = 0
        while at < len(data):
            records.append(data[at : (at := end_of(data, at))])
    return Lazy(lambda record: pixels(record[record.index(b"\xff\xd8\xff\xe0") :]), records)


def table_column(suffix: str, name: str, folder: Path) -> Any:
    from pyarrow import csv, feather, json, parquet

    read = {"csv": csv.read_csv, "jsonl": json.read_json, "parquet": parquet.read_table, "arrow": feather.read_table}
    return read[suffix](folder / f"data.{suffix}")[name].to_numpy()


def layout(folder: Path) -> Any:
    return np.fromfile(folder / "data.bin", np.uint8).reshape(-1, 64)[:, 1:]
