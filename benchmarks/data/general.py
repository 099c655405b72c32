"""Arrays, photos, voices, containers and tables."""

import io
import json
import os
import shutil
import struct
import wave
import zipfile
from pathlib import Path

import google_crc32c
import numpy as np
from PIL import Image

import batchline as bl
from benchmarks.data import Data, Random, grainy, place, view_of
from benchmarks.workloads import LISTED_FILES, RECORD_BYTES, SMALL_EXAMPLES, SMALL_SHARDS

PHOTO_SIZES = ((500, 375), (500, 375), (500, 333), (375, 500))
SHARD_COPIES = 8


def fashion(data: Data, out: Path, rng: Random) -> None:
    source = data.from_debian("dataset-fashion-mnist", "usr/share/datasets/fashion-mnist")
    shutil.copytree(source, out, dirs_exist_ok=True)


def cifar(data: Data, out: Path, rng: Random) -> None:
    scenes = [np.asarray(photo.reduce(3)) for photo in data.originals]
    for number in range(1, 6):
        with open(out / f"data_batch_{number}.bin", "wb") as file:
            for choice in rng.integers(len(scenes), size=10_000).tolist():
                top, left = rng.integers(np.subtract(scenes[choice].shape[:2], 31))
                patch = scenes[choice][top : top + 32, left : left + 32]
                file.write(bytes([choice % 10]) + patch.transpose(2, 0, 1).tobytes())


def photos(data: Data, out: Path, rng: Random) -> None:
    """JPEGs like ImageNet's: about 105 KB, six in seven without chroma subsampling."""
    for number in range(2560):
        picture = grainy(view_of(data.originals, PHOTO_SIZES[rng.integers(4)], 0.8, rng), rng)
        subsampling = "4:4:4" if number % 7 else "4:2:0"
        picture.save(place(out, number, 10, "jpg"), quality=96, optimize=True, subsampling=subsampling)


def large_photos(data: Data, out: Path, rng: Random) -> None:
    """12 megapixels, as a phone saves them."""
    for number in range(48):
        grainy(view_of(data.wallpapers, (4000, 3000), 0.8, rng), rng).save(place(out, number, 4, "jpg"), quality=92)


def faces(data: Data, out: Path, rng: Random) -> None:
    for number in range(4096):
        view_of(data.originals, (160, 160), 0.4, rng).save(place(out, number, 16, "jpg"), quality=90)


def tiny(data: Data, out: Path, rng: Random) -> None:
    for number in range(20_480):
        view_of(data.originals, (64, 64), 0.4, rng).save(place(out, number, 20, "jpg"))


def voices(data: Data, out: Path, rng: Random) -> None:
    for number in range(4096):
        _write_tone(place(out, number, 16, "wav"), 16_000, rng)


def recordings(data: Data, out: Path, rng: Random) -> None:
    for number in range(1024):
        _write_tone(place(out, number, 16, "wav"), 44_100, rng)


def tenfold_pairs(data: Data, out: Path, rng: Random) -> None:
    for name in "faces", "voices":
        _link_files(data.need(name), out / name, 40_960, classes=16)


def many_files(data: Data, out: Path, rng: Random) -> None:
    _link_files(data.need("faces"), out, LISTED_FILES, classes=200)


def containers(data: Data, out: Path, rng: Random) -> None:
    """The files of `photos`, byte for byte, in each container."""
    import pyarrow.ipc
    import pyarrow.parquet

    for container in "tfrecord", "recordio", "webdataset", "parquet":
        bl.export(bl.open(data.need("photos")), out / container, to=container, shard_size=1 << 26)
    (out / "arrow").mkdir()
    for shard in (out / "parquet").glob("*.parquet"):
        table = pyarrow.parquet.read_table(shard)
        with pyarrow.ipc.new_stream(out / "arrow" / f"{shard.stem}.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=100)


def big_shards(data: Data, out: Path, rng: Random) -> None:
    """2 GB in each format that must be scanned, with no index beside it."""
    for container, suffix in ("tfrecord", ".tfrecord"), ("recordio", ".rec"), ("webdataset", ".tar"):
        (out / container).mkdir()
        shards = sorted((data.need("containers") / container).glob(f"*{suffix}*"))
        for number, shard in enumerate(shards * SHARD_COPIES):
            shutil.copy(shard, out / container / f"shard-{number:06}{suffix}")


def small_examples(data: Data, out: Path, rng: Random) -> None:
    _write_examples(out, shards=10, each=SMALL_EXAMPLES // 10, rng=rng)


def small_shards(data: Data, out: Path, rng: Random) -> None:
    _write_examples(out, shards=SMALL_SHARDS, each=10, rng=rng)


def records(data: Data, out: Path, rng: Random) -> None:
    for gigabytes in 1, 10:
        _write_noise(out / f"{gigabytes}.bin", b"", gigabytes * 10**9 // RECORD_BYTES * RECORD_BYTES, rng)


def digits(data: Data, out: Path, rng: Random) -> None:
    """IDX files of MNIST's shape, one ten times as long as the other."""
    for count in 200_000, 2_000_000:
        folder = out / str(count)
        folder.mkdir()
        _write_noise(folder / "train-images-idx3-ubyte", struct.pack(">4I", 0x803, count, 28, 28), count * 784, rng)
        labels = rng.integers(10, size=count, dtype=np.uint8)
        (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes())


def _write_tone(path: Path, rate: int, rng: Random) -> None:
    seconds = np.arange(rng.integers(rate, 3 * rate + 1)) / rate
    samples = np.sin(2 * np.pi * rng.uniform(80, 800) * seconds) + rng.uniform(-0.1, 0.1, len(seconds))
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes((8000 * samples).astype("<i2").tobytes())


def _link_files(source: Path, out: Path, count: int, classes: int) -> None:
    files = sorted(source.glob("*/*"))
    for number in range(count):
        os.link(files[number % len(files)], place(out, number, classes, files[0].suffix[1:]))


def _write_noise(path: Path, header: bytes, size: int, rng: Random) -> None:
    step = 1 << 26
    with open(path, "wb") as file:
        file.write(header)
        for start in range(0, size, step):
            file.write(rng.bit_generator.random_raw(step // 8).view(np.uint8)[: size - start])


def _write_examples(out: Path, shards: int, each: int, rng: Random) -> None:
    """TFRecords of 784 raw bytes and a label, as TensorFlow's MNIST converter writes them."""

    def nested(tag: int, body: bytes) -> bytes:
        size = len(body)
        return bytes([tag, size] if size < 128 else [tag, size & 127 | 128, size >> 7]) + body

    def feature(name: bytes, tag: int, value: bytes) -> bytes:
        return nested(0x0A, nested(0x0A, name) + nested(0x12, nested(tag, nested(0x0A, value))))

    def checked(body: bytes) -> bytes:
        crc = google_crc32c.value(body)
        return body + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    for shard in range(shards):
        rows = rng.integers(256, size=(each, 785), dtype=np.uint8)
        with open(out / f"part-{shard:05}.tfrecord", "wb") as file:
            for row in map(bytes, rows):
                example = nested(
                    0x0A, feature(b"image_raw", 0x0A, row[1:]) + feature(b"label", 0x1A, bytes([row[0] % 10]))
                )
                file.write(checked(struct.pack("<Q", len(example))) + checked(example))


def large_tables(data: Data, out: Path, rng: Random) -> None:
    """1 GB of JSON Lines and 475 MB of CSV, with text, a class and numbers in each row."""
    words = ["".join(map(chr, rng.integers(97, 123, size))) for size in rng.integers(2, 10, 5000)]
    rows = [
        {"text": " ".join(rng.choice(words, size)), "label": words[size % 20], "score": rng.random(), "count": size}
        for size in rng.integers(10, 100, 5000).tolist()
    ]
    lines = (
        "".join(json.dumps(row) + "\n" for row in rows),
        "".join(",".join(map(str, row.values())) + "\n" for row in rows),
    )
    for name, header, block, size in zip(
        ["rows.jsonl", "rows.csv"], ["", "text,label,score,count\n"], lines, [10**9, 475 * 10**6], strict=True
    ):
        with open(out / name, "w") as file:
            file.writelines([header, *[block] * (size // len(block))])


def large_zip(data: Data, out: Path, rng: Random) -> None:
    """Half a million deflated pictures of 8 by 8 pixels."""
    Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(picture := io.BytesIO(), "PNG")
    with zipfile.ZipFile(out / "pictures.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for row in range(500_000):
            archive.writestr(f"class{row // 5000}/{row}.png", picture.getvalue())


def large_coco(data: Data, out: Path, rng: Random) -> None:
    """As many pictures and outlined objects as COCO's train2017 has. The pictures are links to a few blank ones."""
    ids, (annotations, pictures) = rng.permutation(580_000)[:118_000], (out / "annotations", out / "train2017")
    annotations.mkdir()
    pictures.mkdir()
    images = [{"id": id, "file_name": f"{id:012}.jpg", "height": 480, "width": 640} for id in ids.tolist()]
    for row, image in enumerate(images):
        if row % 1000:
            (pictures / image["file_name"]).hardlink_to(pictures / images[row - row % 1000]["file_name"])
        else:
            Image.new("RGB", (640, 480)).save(pictures / image["file_name"])
    outlines = [json.dumps([rng.uniform(0, 480, 2 * size).round(2).tolist()]) for size in rng.integers(4, 54, 1000)]
    boxes = [json.dumps(box) for box in rng.uniform(0, 240, (1000, 4)).round(2).tolist()]
    objects = (
        f'{{"segmentation": {outlines[n % 1000]}, "area": 702.1057499999998, "iscrowd": 0, "image_id": {id}, '
        f'"bbox": {boxes[n % 1000]}, "category_id": {n % 80 + 1}, "id": {n}}}'
        for n, id in enumerate(rng.choice(ids, 860_000).tolist())
    )
    categories = [{"id": id, "name": f"class{id}"} for id in range(1, 81)]
    with (annotations / "instances_train2017.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [{next(objects)}')
        file.writelines(f", {text}" for text in objects)
        file.write(f'], "categories": {json.dumps(categories)}}}')
