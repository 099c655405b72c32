"""tf.data, with autotuned parallelism and no promise of order."""

from itertools import islice
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks import workloads
from benchmarks.workloads import Feed

PARALLEL = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}


def mnist(data: Path) -> Feed:
    """Shuffles row numbers and gathers whole batches, which is many times faster than shuffling samples."""
    images, labels = (tf.constant(array) for array in workloads.fashion_arrays(data))
    steps = len(images) // 256

    def batches_of_rows(_: Any) -> Any:
        order = tf.random.shuffle(tf.range(len(images)))
        return tf.data.Dataset.from_tensor_slices(tf.reshape(order[: steps * 256], (steps, 256)))

    def batch(rows: Any) -> tuple[Any, Any]:
        floats = tf.cast(tf.gather(images, rows), tf.float32)
        return floats * workloads.GREY_GAIN + workloads.GREY_BIAS, tf.gather(labels, rows)

    return _feed(tf.data.Dataset.from_tensors(0).flat_map(batches_of_rows).map(batch, **PARALLEL), steps)


def photos(data: Path) -> Feed:
    """Decodes only the crop. It does less than the others: no antialiasing, and channels stay last."""
    # Full-sized constants, because broadcasting along an axis of three is slow.
    gain, bias = (tf.broadcast_to(values.ravel(), (224, 224, 3)) for values in (workloads.GAIN, workloads.BIAS))

    def sample(path: Any) -> tuple[Any, int]:
        jpeg = tf.io.read_file(path)
        begin, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(jpeg),
            bounding_boxes=tf.zeros((1, 0, 4)),
            use_image_if_no_bounding_boxes=True,
            min_object_covered=0,
            area_range=(0.08, 1.0),
            aspect_ratio_range=(3 / 4, 4 / 3),
            max_attempts=10,
        )
        box = tf.concat((begin[:2], extent[:2]), axis=0)
        crop = tf.io.decode_and_crop_jpeg(jpeg, box, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.image.resize(tf.image.random_flip_left_right(crop), (224, 224)) * gain + bias, 0

    paths = workloads.paths_in(data / "photos")
    shuffled = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    return _feed(shuffled.map(sample, **PARALLEL).batch(64), len(paths) // 64)


def small_examples(data: Path) -> Feed:
    """Parses whole batches, and shuffles only within a buffer of 10,000."""
    features = {"image_raw": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}

    def parse(records: Any) -> tuple[Any, Any]:
        batch = tf.io.parse_example(records, features)
        return tf.reshape(tf.io.decode_raw(batch["image_raw"], tf.uint8), (-1, 28, 28)), batch["label"]

    records = tf.data.TFRecordDataset(sorted(map(str, (data / "small_examples").iterdir())), buffer_size=1 << 20)
    return _feed(records.shuffle(10_000).batch(256).map(parse, **PARALLEL), workloads.SMALL_EXAMPLES // 256)


def _feed(dataset: Any, steps: int) -> Feed:
    """One iterator serves every epoch, so that the prefetch runs on across their ends."""
    endless = iter(dataset.repeat().prefetch(tf.data.AUTOTUNE))
    return lambda: islice(endless, steps)
