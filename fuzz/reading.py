"""What is done with each input. Every function here either returns or raises bl.Error, unless it has found a bug."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import batchline as bl
from batchline.codecs.audio import EncodedAudio, flac
from batchline.codecs.audio.files import LOUDEST, decode
from batchline.codecs.encoded import DamagedError
from batchline.codecs.image import MODES
from batchline.codecs.image.pixels import UndecodableError
from batchline.core import jit
from batchline.core.cache_folder import cache_folder
from batchline.core.rows import fixed_keys
from batchline.formats.containers.tfrecord import scanners
from batchline.formats.containers.tfrecord.columns import FeatureNames
from batchline.formats.tables.parquet import ParquetShard, locate_strings
from batchline.storage import tar
from batchline.storage.files import DiskFile
from fuzz import repairs
from fuzz.seeds import Seed
from tests import guarded_jpeg
from tests.picture_files import ListedBlobs, by_pillow, column_of, picture, saved

OTHER_JPEG = saved(picture(20, 30), "jpeg", optimize=True)
MOST_ROWS = 8  # of a dataset, that are read
MOST_PIXELS = 1 << 20  # larger pictures are legal, and only slow
ROW = np.zeros(1, np.int64)


def values(ds: bl.Dataset) -> list[Any]:
    """The ids and values of some rows in a form that `==` compares, with None for each that is refused."""
    rows = np.linspace(0, len(ds) - 1, min(len(ds), MOST_ROWS)).astype(np.int64).clip(0, len(ds) - 1)
    found: list[Any] = [len(ds), repr(ds.fields)]
    for column in (ds.ids, *ds.columns.values()):
        for chosen in (rows, rows[-1:]):
            try:
                found.append([_plain(value) for value in column.read(chosen, fixed_keys(len(chosen)))])
            except bl.Error:
                found.append(None)
    return found


def _plain(value: Any) -> Any:
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray | np.generic) else value


def dataset(seed: Seed, data: bytes) -> list[Any] | None:
    folder = Path(tempfile.mkdtemp())
    try:
        return values(bl.open(seed.write(folder, data), **seed.options))
    except bl.Error:
        return None
    finally:
        shutil.rmtree(folder)
        shutil.rmtree(cache_folder("entries"), ignore_errors=True)


@contextmanager
def _file(data: bytes) -> Iterator[DiskFile]:
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        yield DiskFile(file.name)


def tar_headers(_: Seed, data: bytes) -> list[Any] | None:
    with _file(data) as file, suppress(bl.Error):
        names, offsets, sizes = tar.members(file)
        assert ((offsets >= 0) & (sizes >= 0) & (offsets + sizes <= len(data))).all()
        return [names, offsets.tolist(), sizes.tolist()]
    return None


def example(_: Seed, data: bytes) -> list[Any]:
    """The scanners alone, on one Example."""
    record = np.frombuffer(repairs.tfrecord(b"\xff" * 12 + data + bytes(4)), np.uint8)
    names = FeatureNames([])
    while (found := names.parse(record, ROW, ROW + len(record), strict=True))[1] is not None:
        names = FeatureNames([*names.keys, found[1]])
    [cells], [state] = found[0].cells, found[0].states
    results = [state, cells.tolist()]
    for key, cell in zip(names.keys, cells, strict=True) if state == scanners.GOOD else ():
        numbers, counts = np.zeros(cell[scanners.COUNT], np.int64), np.zeros(cell[scanners.STEPS], np.int64)
        scanners.extract(record, cell[None, scanners.START :].copy(), key[0], numbers, counts)
        results += [numbers.tolist(), counts.tolist()]
    return results


def parquet_pages(_: Seed, data: bytes) -> Any:
    """The Thrift and page headers alone, without pyarrow to refuse a file first."""
    with _file(data) as file, (shard := ParquetShard(file)).decoding():
        index = locate_strings(file, shard.footer(), 0, has_levels=True)
    assert index is None or ((index >= 0).all() and (index.sum(1) <= len(data)).all())
    return index


def layout(_: Seed, data: bytes) -> list[Any] | None:
    return dataset(Seed({"data": b""}, {"layout": data.decode(errors="replace"), "tail": "drop"}), bytes(range(97)))


def clip(_: Seed, data: bytes) -> Any:
    column = EncodedAudio(ListedBlobs([data]))
    column.lengths(ROW, fixed_keys(1))
    samples = column[0]
    assert not samples.size or np.abs(samples).max() <= LOUDEST
    return samples


def flac_kernel(_: Seed, data: bytes) -> Any:
    """Between no-access pages, the kernel gives libsndfile's samples, from any place, or leaves the file to it."""
    jit.forced, rng = True, np.random.default_rng(zlib.crc32(data))
    if not (stream := flac.flac_stream(data)) or not flac.is_worth_decoding(stream, 1):
        return None
    guards = guarded_jpeg.Guards(at_end=bool(rng.integers(2)), junk=rng.integers(256))
    first, last = np.sort(rng.integers(min(stream.frames, 1 << 17) + 1, size=2)).tolist()
    part = guards.empty(4 * (last - first) * stream.channels).view(np.float32)
    work = guards.empty(8 * (stream.channels + 1) * (stream.block + flac.MOST_ORDER)).view(np.int64)
    window, marks = guards.copy(data[stream.start :]), guards.empty(40).view(np.int64)
    flac.decode_frames(window, stream.channels, stream.bits, stream.block, first, flac._crc_tables(), work, marks, part)
    if not (found := flac.decode_flac(data)):
        return None
    assert marks[0] == last and np.array_equal(part, found[0][first:last].ravel()), "a part differs from the whole"
    jit.forced = False
    try:  # without the other blocks of metadata, which the kernel passes over
        expected = decode(b"fLaC\x80" + data[5:42] + data[stream.start :])
    except DamagedError as error:
        raise AssertionError("the kernel decodes a file that is refused without it") from error
    assert found[1] == expected[1] and np.array_equal(found[0], expected[0]), "libsndfile gives other samples"
    return found[0]


def image(_: Seed, data: bytes) -> Any:
    batch = column_of(data, mode=MODES[len(data) % 3]).load(ROW)
    if batch.sizes.prod() > MOST_PIXELS:
        return None
    [pixels] = batch.decode_all()
    assert pixels.shape[:2] == tuple(batch.sizes[0])
    return pixels


def png(seed: Seed, data: bytes) -> Any:
    try:
        pixels, expected = image(seed, data), None
    except bl.Error:
        jit.forced = True
        _third_of_a_batch(seed, data)
        raise AssertionError("the batch kernel decodes a file that is refused alone") from None
    # Pillow clips 16-bit pixels, and forgives other flaws in EXIF.
    if pixels is not None and data[24:25] == b"\x08" and b"eXIf" not in data:
        with suppress(Exception):  # Pillow also reads chunks that do not bear on the pixels
            expected = by_pillow(data, MODES[len(data) % 3])
    assert expected is None or np.array_equal(pixels, expected), "Pillow gives other pixels"
    if pixels is not None:
        jit.forced = True
        assert np.array_equal(_third_of_a_batch(seed, data), pixels), "the batch kernel gives other pixels"
    return pixels


def _third_of_a_batch(seed: Seed, data: bytes) -> Any:
    return column_of(seed.content, seed.content, data, mode=MODES[len(data) % 3]).load(np.arange(3)).decode_all()[2]


def jpeg_kernel(seed: Seed, data: bytes) -> Any:
    """Between no-access pages, and beside sound files, the kernel gives libjpeg-turbo's pixels or refuses the file."""
    rng = np.random.default_rng(zlib.crc32(data))
    files = [data, *[seed.content, data, OTHER_JPEG, seed.content][: rng.integers(5)]]
    entries = [np.zeros(rng.integers(2, 40), np.int64) if rng.integers(4) else None for _ in files]
    for channels in rng.choice([1, 3, 4], 2).tolist():  # the second time, from the points
        try:
            decoded = guarded_jpeg.check(files, rng, entries, channels)
        except UndecodableError as error:
            raise AssertionError("the kernel decodes a file that is refused without it") from error
        assert decoded[1:2] != [False] or b"\xff\xc2" in seed.content, "a flaw spilt into another picture"
    return decoded[0] or None
