"""What people write by hand with NumPy, Pillow and idx2numpy."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.measures import cold_rate, scratch, seconds_of, usual
from benchmarks.workloads import Feed, Figures


def mnist(data: Path, batch_size: int) -> Feed:
    images, labels = workloads.fashion_arrays(data)
    gain, bias = np.float32(workloads.GREY_GAIN), np.float32(workloads.GREY_BIAS)

    def epoch() -> Iterator[tuple[Any, Any]]:
        for rows in _shuffled(len(images), batch_size):
            floats = images.take(rows, axis=0).astype(np.float32)
            floats *= gain
            floats += bias
            yield floats, labels[rows]

    return epoch


def cold_records(data: Path) -> Figures:
    path = data / "records" / "10.bin"
    records = np.memmap(path, np.uint8, "r", shape=(workloads.COLD_RECORDS, workloads.RECORD_BYTES))
    return cold_rate(((records[rows], None) for rows in _shuffled(len(records), 256)), path)


def idx_array(data: Path) -> Figures:
    import idx2numpy

    def read() -> None:
        with gzip.open(data / workloads.FASHION_IMAGES) as file:
            idx2numpy.convert_from_file(file)

    return {"ms": 1000 * usual(lambda: seconds_of(read))}


def resized_copy(data: Path) -> Figures:
    from PIL import Image

    def write(out: Path, count: int | None) -> None:
        for path in paths[:count]:
            with Image.open(path) as picture:
                size = tuple(256 * side // min(picture.size) for side in picture.size)
                picture.draft("RGB", size)
                (place := out / path.relative_to(data)).parent.mkdir(parents=True, exist_ok=True)
                picture.resize(size, Image.Resampling.BILINEAR).save(place, quality=workloads.JPEG_QUALITY)

    paths = sorted((data / "photos").rglob("*.jpg"))
    with scratch(data) as out:
        write(out / "warm-up", 300)
        return {"files/s": len(paths) / seconds_of(lambda: write(out / "all", None))}


def export(data: Path, suffix: str) -> Figures:
    from PIL import Image

    images, labels = workloads.cifar_arrays(data)
    options = {"quality": workloads.JPEG_QUALITY} if suffix == "jpg" else {}

    def write(out: Path, count: int) -> None:
        for label in range(10):
            (out / str(label)).mkdir(parents=True)
        for row in range(count):
            Image.fromarray(images[row].transpose(1, 2, 0)).save(f"{out}/{labels[row]}/{row:05}.{suffix}", **options)

    with scratch(data) as out:
        write(out / "warm-up", 300)
        return {"files/s": workloads.EXPORTED_ROWS / seconds_of(lambda: write(out / "all", workloads.EXPORTED_ROWS))}


def _shuffled(count: int, batch_size: int) -> Iterator[Any]:
    order = np.random.default_rng().permutation(count)
    return (order[start : start + batch_size] for start in range(0, count, batch_size))
