"""batchline, through its public API and with default settings."""

import os
import resource
import runpy
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import batchline as bl
from benchmarks import measures, workloads
from benchmarks.measures import bytes_under, rows_in, scratch, seconds_of, usual
from benchmarks.workloads import MEAN, RECORD_BYTES, STD, Feed, Figures

BILLION = 10**9


def mnist(data: Path, batch_size: int) -> Feed:
    ds = bl.open(data / "fashion", split="train").map(image=bl.Normalize(workloads.GREY_MEAN, workloads.GREY_STD))
    return _feed(ds, batch_size)


def cifar(data: Path) -> Feed:
    return _feed(_as_floats(bl.open(data / "cifar"), bl.RandomCrop(32, padding=4), bl.RandomFlip()), 256)


def augmented_cifar(data: Path) -> Feed:
    ops = bl.RandomAffine(**workloads.AFFINE), bl.ColorJitter(**workloads.JITTER)
    ds = bl.open(data / "cifar")[: workloads.AUGMENTED_ROWS]
    return _feed(_as_floats(ds, bl.RandomCrop(32, padding=4), bl.RandomFlip(), *ops).map(image=bl.RandomErasing()), 256)


def photos(data: Path, folder: str = "photos", rows: int | None = None) -> Feed:
    return _feed(_as_floats(bl.open(data / folder)[:rows], bl.RandomResizedCrop(224), bl.RandomFlip()), 64)


def photos_by_libjpeg(data: Path) -> Feed:
    os.environ["BATCHLINE_JPEG_CROP"] = "0"
    return photos(data)


def first_photo_epoch(data: Path) -> Figures:
    with _empty_cache(data):  # loads the kernels
        rows_in(photos(data, rows=1024)())
    with _empty_cache(data) as cache:
        start = time.perf_counter()
        rate = rows_in(photos(data)()) / (time.perf_counter() - start)
        return {"samples/s": rate, "%": 100 * bytes_under(cache) / bytes_under(data / "photos")}


def evaluation(data: Path, folder: str, batch_size: int) -> Feed:
    return _feed(_as_floats(bl.open(data / folder), bl.Resize(256), bl.CenterCrop(224)), batch_size, shuffle=False)


def tiny(data: Path) -> Feed:
    return _feed(_as_floats(bl.open(data / "tiny"), bl.RandomFlip()), 256)


def pairs(data: Path) -> Feed:
    faces = bl.open(data / "faces").map(image=[bl.Resize((112, 112)), bl.Normalize()])
    return _feed(bl.pair(faces, bl.open(data / "voices"), on="label"), 64, ("image", "audio"))


def pairs_memory(data: Path, folder: str, epochs: int) -> Figures:
    feed = pairs(data / folder)
    return measures.peak_memory(batch for _ in range(epochs) for batch in feed())


def log_mel(data: Path) -> Feed:
    ops = [bl.Resample(workloads.MEL_RATE), bl.MelSpectrogram(**workloads.MEL, log=True)]
    return _feed(bl.open(data / "recordings").map(audio=ops), 64, ("audio", "label"))


def small_examples(data: Path) -> Feed:
    ds = bl.open(data / "small_examples").map(image_raw=[bl.Cast("uint8"), bl.Reshape((28, 28))])
    return _feed(ds, 256, ("image_raw", "label"))


def ndarray_iter(data: Path) -> Feed:
    images, labels = workloads.fashion_arrays(data)
    iterator = bl.dataiter.NDArrayIter(images.astype(np.float32), labels.astype(np.float32), 256, shuffle=True)

    def epoch() -> Iterator[tuple[Any, Any]]:
        iterator.reset()
        return ((batch.data[0], batch.label[0]) for batch in iterator)

    return epoch


def idx_array(data: Path, cached: bool) -> Figures:
    def read() -> float:
        return 1000 * seconds_of(lambda: np.asarray(bl.open(data / workloads.FASHION_IMAGES)["image"]))

    def read_afresh() -> float:
        with _empty_cache(data):
            return read()

    return {"ms": usual(read if cached else read_afresh)}


def export(data: Path, suffix: str) -> Figures:
    options = {"to": suffix, "quality": workloads.JPEG_QUALITY if suffix == "jpg" else None}
    with scratch(data) as out:
        bl.export(bl.open(data / "cifar")[:300], out / "warm-up", **options)
        seconds = seconds_of(
            lambda: bl.export(bl.open(data / "cifar")[: workloads.EXPORTED_ROWS], out / "all", **options)
        )
    return {"files/s": workloads.EXPORTED_ROWS / seconds}


def resized_copy(data: Path) -> Figures:
    options: dict[str, Any] = {"resize": 256, "keep_names": True, "quality": workloads.JPEG_QUALITY}
    with scratch(data) as out:
        bl.export((ds := bl.open(data / "photos"))[:300], out / "warm-up", **options)
        return {"files/s": len(ds) / seconds_of(lambda: bl.export(bl.open(data / "photos"), out / "all", **options))}


def near_duplicates(data: Path, folder: str) -> Figures:
    rows = len(bl.open(data / folder))
    return {"rows/s": rows / seconds_of(lambda: _command("stats", data / folder, "--near-duplicates"))}


def info_imports(data: Path) -> Figures:
    _command("info", data / "fashion")
    return {"libraries": len({"numba", "torch", "jax", "keras", "tensorflow"} & set(sys.modules))}


def list_folder(data: Path) -> Figures:
    with _empty_cache(data):
        bl.open(data / "faces")
        before, start = measures.memory_bytes(), time.perf_counter()
        ds = bl.open(data / "many_files")
        return {"s": time.perf_counter() - start, "bytes a file": (measures.memory_bytes() - before) / len(ds)}


def first_open(data: Path, folder: str) -> Figures:
    """With a warm page cache. The time includes batchline's imports."""
    for path in (data / folder).iterdir():
        path.read_bytes()
    with _empty_cache(data):
        return {"GB/s": bytes_under(data / folder) / 1e9 / seconds_of(lambda: len(bl.open(data / folder)))}


def second_open(data: Path, folder: str) -> Figures:
    return {"s": seconds_of(lambda: len(bl.open(data / folder)))}


def small_shards(data: Path) -> Figures:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with _empty_cache(data):
        return {"rows": rows_in(_feed(bl.open(data / "small_shards"), 256, ("label", "image_raw"))())}


def record_memory(data: Path, gigabytes: int) -> Figures:
    return measures.peak_memory(islice(_records(data / "records" / f"{gigabytes}.bin"), 500))


def cold_records(data: Path) -> Figures:
    path = data / "records" / "10.bin"
    return measures.cold_rate(_records(path, path.stat().st_size - workloads.COLD_RECORDS * RECORD_BYTES), path)


def resume(data: Path, row: int) -> Figures:
    """From a saved state to the first batch."""
    state = {**_billion_rows().state_dict(), "rows": row}

    def first_batch() -> None:
        loader = _billion_rows()
        loader.load_state_dict(state)
        next(iter(loader))

    return {"ms": 1000 * usual(lambda: seconds_of(first_batch), repeats=51)}


def planning(data: Path, ranks: int) -> Figures:
    """Rows of one byte leave little to time but the choice of rows."""
    steps = 3500  # an epoch of 1,024 ranks has few more

    def start_of_epoch() -> None:
        rows_in(islice(_billion_rows(shard=(ranks // 2, ranks)), steps))

    return {"µs a step": 1e6 / steps * usual(lambda: seconds_of(start_of_epoch), repeats=21)}


def command_time(data: Path, command: str, rows: int) -> Figures:
    return {"µs a row": 1e6 * seconds_of(lambda: _command(command, data / "digits" / str(rows))) / rows}


def command_growth(data: Path, command: str, few: int, many: int) -> Figures:
    peaks = []
    for rows in few, many:
        _command(command, data / "digits" / str(rows))
        peaks.append(measures.memory_bytes("VmHWM"))
    return {"bytes a row": (peaks[1] - peaks[0]) / (many - few)}


def _command(*arguments: object) -> None:
    sys.argv = ["batchline", *map(str, arguments)]
    try:
        runpy.run_module("batchline", run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise


def _feed(ds: Any, batch_size: int, names: tuple[str, str] = ("image", "label"), shuffle: bool = True) -> Feed:
    return bl.Loader(ds, batch_size, shuffle=shuffle, unpack=names).__iter__


def _as_floats(ds: Any, *ops: Any) -> Any:
    return ds.map(image=[*ops, bl.Normalize(MEAN, STD), bl.ChannelsFirst()])


def _records(path: Path, footer_bytes: int = 0) -> Any:
    ds = bl.open(path, layout=f"label:u1,data:u1[{RECORD_BYTES - 1}]", footer_bytes=footer_bytes)
    return _feed(ds, 256, ("data", "label"))()


def _billion_rows(**options: Any) -> Any:
    ds = bl.Dataset({"data": np.broadcast_to(np.uint8(0), BILLION)}).with_index()
    return bl.Loader(ds, 256, shuffle=True, unpack=("data", "index"), **options)


@contextmanager
def _empty_cache(data: Path) -> Iterator[Path]:
    shared = os.environ["BATCHLINE_CACHE"]
    with scratch(data) as folder:
        os.environ["BATCHLINE_CACHE"] = str(folder)
        yield folder
    os.environ["BATCHLINE_CACHE"] = shared
