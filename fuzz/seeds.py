"""Small valid datasets in every format, for a fuzzer or a test to damage."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import batchline as bl
from tests.formats.containers import builders as build
from tests.formats.tables import table_makers
from tests.jpeg_files import segment, strange_jpeg
from tests.picture_files import picture, saved
from tests.record_files import pixels, write_idx

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROWS = 4
IMAGES, LABELS = pixels(ROWS, 3, 5), np.arange(ROWS, dtype=np.uint8) % 3
PNGS = [saved(image, "png") for image in IMAGES]


class Seed(NamedTuple):
    files: dict[str, bytes]  # the first is the one to damage
    options: dict[str, Any] = {}  # noqa: RUF012 - never changed
    opens_folder: bool = False  # rather than the first file

    @property
    def content(self) -> bytes:
        return next(iter(self.files.values()))

    def write(self, folder: Path, content: bytes | None = None) -> Path:
        """Put the files into a folder, the first with other content if given, and tell what to open."""
        first = next(iter(self.files))
        for name, data in (self.files if content is None else self.files | {first: content}).items():
            table_makers.put(folder / name, data)
        return folder if self.opens_folder else folder / first


def _written(write: Callable[[Path], object]) -> dict[str, bytes]:
    """The files that `write` makes, given a path."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "data.rec"))
        return {path.name: path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()}


def _bytes(write: Callable[..., object], *arguments: Any) -> bytes:
    return _written(lambda path: write(path, *arguments))["data.rec"]


def _first(name: str, files: dict[str, bytes]) -> dict[str, bytes]:
    return {name: files[name]} | files


def zipped(members: dict[str, bytes], method: int, *, zip64: bool = False) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return stream.getvalue()


IDX = {"train-images-idx3-ubyte": _bytes(write_idx, IMAGES), "train-labels-idx1-ubyte": _bytes(write_idx, LABELS)}
FOLDER = {f"{'ab'[row % 2]}/{row}é.png": png for row, png in enumerate(PNGS)}


def idx() -> Iterator[Seed]:
    yield Seed(IDX)
    yield Seed(_first("train-labels-idx1-ubyte", IDX), opens_folder=True)
    yield Seed({"values.idx": _bytes(write_idx, IMAGES.astype(np.float32))})
    letters = {f"emnist-letters-{name}": data for name, data in IDX.items()}
    letters["emnist-letters-train-labels-idx1-ubyte"] = _bytes(write_idx, LABELS + 1)
    yield Seed({"emnist-letters-mapping.txt": b"1 65 97\n2 66 98\n3 67 99\n"} | letters, opens_folder=True)


def cifar() -> Iterator[Seed]:
    files = {"data_batch_1.bin": b"\1" * 3073 + b"\2" * 3073, "batches.meta.txt": "\n".join("abcdefghij").encode()}
    yield Seed(files)
    yield Seed(_first("batches.meta.txt", files), opens_folder=True)
    yield Seed({"train.bin": (b"\1\x32" + b"\x80" * 3072) * 2})
    yield Seed({"train_y.bin": b"\1", "train_X.bin": bytes(3 * 96 * 96)}, opens_folder=True)


def cifar_pickle() -> Iterator[Seed]:
    batch = {"batch_label": "one", "labels": [1], "data": np.zeros((1, 3072), np.uint8)}
    for protocol in (2, 4, 5):
        yield Seed({"data_batch_1": pickle.dumps(batch, protocol)})
    names = {"label_names": list("abcdefghij"), "more": (np.int64(3), np.ones((2, 2), ">f4", "F"), 1.5, None, b"x")}
    for protocol in (2, 5):
        yield Seed({"batches.meta": pickle.dumps(names, protocol), "data_batch_1": pickle.dumps(batch)}, {}, True)


def npy() -> Iterator[Seed]:
    members = np.zeros(ROWS, [("label", "<i4"), ("x", ">f2", (2, 3)), ("name", "U3")])
    for array in (IMAGES, np.asfortranarray(IMAGES.astype(">i2")), members, np.array([b"ab", b"c"])):
        yield Seed({"data.npy": build.npy(array)})


def npz() -> Iterator[Seed]:
    members = {"x.npy": build.npy(IMAGES), "y.npy": build.npy(LABELS), "classes.npy": build.npy(list("abc"))}
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield Seed({"data.npz": zipped(members, method, zip64=True)})


def tar() -> Iterator[Seed]:
    def write(path: Path, format: int) -> None:
        build.tar(path, [("a/" + "long" * 30 + ".png", PNGS[0]), ("b/é.png", PNGS[1])], format)
        with tarfile.open(path, "a", format=format) as archive:
            for kind, target in ((tarfile.SYMTYPE, "../b/é.png"), (tarfile.LNKTYPE, "b/é.png")):
                link = tarfile.TarInfo(f"a/{kind.decode()}.png")
                link.type, link.linkname = kind, target
                archive.addfile(link)

    for format in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
        yield Seed({"data.tar": _bytes(write, format)[:8704]})
    yield Seed({"data.tar": _bytes(build.tar, IDX.items(), tarfile.USTAR_FORMAT)[:3072]})


def zip_archive() -> Iterator[Seed]:
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        yield Seed({"data.zip": zipped(FOLDER, method)})
        yield Seed({"data.zip": zipped(IDX, method, zip64=True)})


def compression() -> Iterator[Seed]:
    data = build.npy(IMAGES)
    for pack in (gzip.compress, zlib.compress, bz2.compress, lzma.compress, zstd.compress):
        yield Seed({"data.npy.gz": pack(data)})
    yield Seed({"data.npy.gz": gzip.compress(data[:50], 0) + bytes(4) + gzip.compress(data[50:], 0)})
    checked = {zstd.CompressionParameter.checksum_flag: 1}
    yield Seed({"data.npy.zst": b"".join(zstd.compress(part, options=checked) for part in (data[:50], data[50:]))})
    yield Seed({"data.tgz": gzip.compress(_bytes(build.tar, FOLDER.items()))})


def _examples() -> tuple[list[bytes], ...]:
    ints, floats, strings = build.ints, build.floats, build.strings
    plain = [build.example(image=strings(png), label=ints(1), box=floats(1, 2)) for png in PNGS[:2]]
    ragged = [build.example(tokens=ints(*range(-1, n)), words=strings(*[b"ab"] * n)) for n in (2, 3)]
    steps = [build.example(n=ints(n)) + build.sequences(a=[ints(1, 2)] * n, b=[floats(1), floats()]) for n in (1, 2)]
    return plain, ragged, steps


def examples() -> Iterator[Seed]:
    return (Seed({"example": payloads[-1]}) for payloads in _examples())


def tfrecord() -> Iterator[Seed]:
    for payloads in _examples():
        yield Seed({"data.tfrecord": _bytes(build.tfrecord, payloads)})
    gaps = [build.example(box=build.floats(1, 2)), build.example(label=build.ints(2))]
    yield Seed({"data.tfrecord": _bytes(build.tfrecord, gaps)}, {"fill": {"box": [], "label": 0}})


def recordio() -> Iterator[Seed]:
    pictures = [build.packed(row, png) for row, png in enumerate(PNGS[:2])]
    split = [build.packed([1.5] * row, b"abcd" + build.MAGIC * row + b"e") for row in (1, 2, 3)]
    faces = [build.packed([3, 4], b""), *pictures, build.packed([1, 3], b"")]
    for records in (pictures, split, faces):
        yield Seed({"data.rec": _bytes(build.recordio, records)})
        files = _written(lambda path, records=records: build.recordio(path, records, range(len(records))))
        yield Seed(_first("data.rec", files))
        yield Seed(_first("data.idx", files), opens_folder=True)


def webdataset() -> Iterator[Seed]:
    for sample in (
        {"png": PNGS[0], "cls": b"2"},
        {"npy": build.npy(IMAGES), "json": b"{}"},
        {"txt.gz": gzip.compress(b"words"), "id": b"7"},
    ):
        members = [(f"a.b/{key}.{extension}", data) for key in "01" for extension, data in sample.items()]
        yield Seed({"data.tar": _bytes(build.tar, members, tarfile.USTAR_FORMAT)[:5120]})


def csv() -> Iterator[Seed]:
    yield Seed({"data.csv": b'id,label,size,ok,note\n007,cat,1.5,true,"a,""b"""\n008,dog,2,false,c\n'})
    yield Seed(
        {"data.csv": "\ufeffTitle\r\n\r\nLabel;x;split\r\n1;1,5;train\r\n;2;train\r\n".encode()}, {"fill": {"Label": 0}}
    )
    yield Seed({"data.tsv": b"label\tpixel0\tpixel1\tpixel2\n1\t0\t255\t3\n2\t4\t5\t6\n"})
    yield Seed({"data.csv": b"1,2,3\n4,5,6\n"})
    yield Seed({"data.csv": b"n,label\n0,a\n2,b\n", **FOLDER}, {"files": {"image": "a/{n:d}é.png"}})
    yield Seed({"metadata.csv": "file_name,label\na/0é.png,x\nb\\1é.png,y\n".encode(), **FOLDER}, opens_folder=True)


def jsonl() -> Iterator[Seed]:
    rows = [{"label": "a", "x": [1, 2.5], "m": [[1], [2]], "box": {"w": n, "on": True}, "s": ["t"]} for n in (1, 2)]
    yield Seed({"data.jsonl": "\n".join(map(json.dumps, rows)).encode()})
    rows = [{"file_name": name, "label": 1, "score": float("nan")} for name in list(FOLDER)[:2]]
    yield Seed({"metadata.jsonl": "\n".join(map(json.dumps, rows)).encode(), **FOLDER}, opens_folder=True)


def _tables(name: str, *writers: str) -> Iterator[Seed]:
    mixed = {
        "text": ["a", "bc", "d"],
        "tokens": [[1], [2, 3], []],
        "pair": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
        "label": pa.array(list("aba")).dictionary_encode(),
    }
    large = {"blob": [bytes(1100)] * 3}  # strings this long are read where they lie
    for table in (
        table_makers.pictures_table(range(2)),
        pa.table(mixed),
        pa.table(large),
        pa.table(mixed).drop(["label"]),
    ):
        for writer in writers:
            yield Seed({name: _bytes(lambda path: table_makers.WRITERS[writer](table, path))})  # noqa: B023


def parquet() -> Iterator[Seed]:
    return _tables("data.parquet", "parquet", "parquet-plain", "parquet-v2")


def parquet_pages() -> Iterator[Seed]:
    table = pa.table({"blob": [bytes(600)] * 2})
    for version in ("1.0", "2.0"):
        options = {"data_page_version": version, "write_statistics": False, "store_schema": False, **table_makers.PLAIN}
        pq.write_table(table, stream := io.BytesIO(), **options)
        yield Seed({"data.parquet": stream.getvalue()})


def arrow() -> Iterator[Seed]:
    return _tables("data.arrow", "stream", "file", "stream-zstd")


def sidecar() -> Iterator[Seed]:
    simple = bl.Dataset({"image": IMAGES, "label": LABELS})
    rich = bl.Dataset({"image": IMAGES, "x": IMAGES.astype("f2"), "name": list("abcd"), "raw": [b"\xff"] * ROWS})
    for ds, to in [
        (simple, "idx"),
        (simple, "recordio"),
        *((rich, to) for to in ("png", "tfrecord", "webdataset", "parquet")),
    ]:
        files = _written(lambda path: bl.export(ds, path, to))  # noqa: B023
        yield Seed(_first("_batchline.json", files), opens_folder=True)


def _clip(format: str, subtype: str, channels: int = 1, frames: int = 40, **options: Any) -> Seed:
    import soundfile

    samples = np.sin(np.arange(frames * channels) / 3).reshape(frames, channels) / 2
    soundfile.write(stream := io.BytesIO(), samples, 8000, subtype, format=format, **options)
    return Seed({f"clip.{'wav' if format in ('WAVEX', 'RF64') else format.lower()}": stream.getvalue()})


def wav() -> Iterator[Seed]:
    for subtype in ("PCM_16", "PCM_U8", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM"):
        yield _clip("WAV", subtype)
    yield from (_clip("WAV", "PCM_32", 2, endian="BIG"), _clip("WAVEX", "PCM_16", 3), _clip("RF64", "DOUBLE"))
    yield from (_clip("AIFF", "PCM_16", 2), _clip("AIFF", "FLOAT"), _clip("NIST", "PCM_16", 2), _clip("NIST", "ULAW"))


def mp3() -> Iterator[Seed]:
    yield (tagged := _clip("MP3", "MPEG_LAYER_III", frames=1500))
    yield Seed({"clip.mp3": b"ID3\3\0\0\0\0\0\4\0\0\0\0" + tagged.content.replace(b"Xing", bytes(4))})
    yield from (_clip("FLAC", "PCM_16", 2), _clip("OGG", "OPUS"))


def flac() -> Iterator[Seed]:
    import soundfile

    time, noise = np.arange(1300)[:, None], np.random.default_rng(0).uniform(-1, 1, (1300, 3))
    tones = (np.sin(time / 3) + np.sin(time * 1.1)) / 3
    for samples, subtype, rate, level in (
        (tones / 9, "PCM_S8", 8000, 0),  # two frames
        (tones[:99] + noise[:99, :2] / 999, "PCM_16", 12345, 1),
        (np.c_[(tones * 8).round() / 8, noise[:, 0], 0 * time + 0.5][:40], "PCM_24", 11000, 0.6),
        (np.c_[tones, tones + noise[:, :1] / 99][:192], "PCM_24", 88210, 0.2),
        (np.c_[tones + noise[:, :1] / 9, tones][:60], "PCM_S8", 16000, 1),
        (np.c_[tones + noise[:, :1] / 9, tones - noise[:, :1] / 9][:60], "PCM_16", 16000, 1),
        ((noise * (abs(noise) > 0.98))[:256, :1], "PCM_16", 44100, 1),
    ):
        soundfile.write(stream := io.BytesIO(), samples, rate, subtype, format="FLAC", compression_level=level)
        yield Seed({"clip.flac": stream.getvalue()})


def png() -> Iterator[Seed]:
    for channels in (1, 2, 3, 4):
        yield Seed({"a.png": saved(picture(4, 6, channels), "png", orientation=6 * (channels == 2), compress_level=0)})
    yield Seed({"a.png": saved(IMAGES[0].astype(np.uint16), "png", transparency=3)})


def jpeg_for_kernel() -> Iterator[Seed]:
    yield from jpeg()
    rng = np.random.default_rng(0)
    for _ in range(4):
        yield Seed({"a.jpg": strange_jpeg(rng)})
    plain = saved(picture(9, 20), "jpeg", 3, quality=30)
    yield Seed({"a.jpg": plain[:2] + segment(0xEE, b"Adobe\0d\0\0\0\0\1") + plain[20:]})  # in place of JFIF


def jpeg() -> Iterator[Seed]:
    for options in (
        {"subsampling": 0, "optimize": True},
        {"subsampling": 1, "optimize": True, "restart_marker_blocks": 2},
        {"subsampling": 2, "optimize": True, "orientation": 6},
        {"subsampling": 2, "restart_marker_rows": 1},
        {"progressive": True},
    ):
        yield Seed({"a.jpg": saved(picture(41, 70), "jpeg", quality=50, **options)})
    yield Seed({"a.jpg": saved(picture(41, 70, 1), "jpeg", optimize=True)})
