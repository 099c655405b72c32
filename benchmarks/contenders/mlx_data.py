"""mlx-data on two threads. It keeps pixels as bytes, and NumPy makes floats of each whole batch."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mlx.data
import numpy as np

from benchmarks.workloads import BIAS, GAIN, Feed, cifar_arrays, paths_in


def cifar(data: Path) -> Feed:
    """The images are padded once, before the timing."""
    images, labels = cifar_arrays(data)
    padded = np.zeros((len(images), 40, 40, 3), np.uint8)
    padded[:, 4:36, 4:36] = np.moveaxis(images, 1, 3)

    def steps(stream: Any) -> Any:
        return stream.image_random_crop("image", 32, 32).image_random_h_flip("image", 0.5).batch(256)

    return _feed(list(padded), "label", labels.tolist(), steps, _normalised)


def photos(data: Path) -> Feed:
    def steps(stream: Any) -> Any:
        stream = stream.load_image("image").image_random_area_crop("image", (0.08, 1.0), (3 / 4, 4 / 3))
        return stream.image_resize("image", 224, 224).image_random_h_flip("image", 0.5).batch(64)

    paths = _paths(data / "photos")
    return _feed(paths, "label", [10 * row // len(paths) for row in range(len(paths))], steps, _normalised)


def tiny(data: Path) -> Feed:
    def steps(stream: Any) -> Any:
        return stream.load_image("image").image_random_h_flip("image", 0.5).batch(256)

    paths = _paths(data / "tiny")
    return _feed(paths, "label", [0] * len(paths), steps, _normalised)


def pairs(data: Path) -> Feed:
    def steps(stream: Any) -> Any:
        return stream.load_image("image").image_resize("image", 112, 112).load_audio("audio").batch(64)

    def scaled(images: Any) -> Any:
        return images * np.float32(1 / 255)

    return _feed(_paths(data / "faces"), "audio", _paths(data / "voices"), steps, scaled)


def _feed(
    images: list[Any], name: str, others: list[Any], steps: Callable[..., Any], finish: Callable[..., Any]
) -> Feed:
    rows = mlx.data.buffer_from_vector([{"image": a, name: b} for a, b in zip(images, others, strict=True)])

    def epoch() -> Iterator[tuple[Any, Any]]:
        for batch in steps(rows.shuffle().to_stream()).prefetch(4, 2):
            yield finish(batch["image"]), batch[name]

    return epoch


def _paths(folder: Path) -> list[bytes]:
    return [path.encode() for path in paths_in(folder)]


def _normalised(images: Any) -> Any:
    floats = np.ascontiguousarray(np.moveaxis(images, 3, 1), np.float32)
    floats *= GAIN
    floats += BIAS
    return floats
