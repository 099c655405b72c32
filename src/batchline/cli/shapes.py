"""The demo's dataset: coloured shapes, in the binary layout of CIFAR-10."""

import colorsys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 32
FILES = {"data_batch_1.bin": 1000, "test_batch.bin": 200}

Grid = NDArray[Any]


def _polygon(x: Grid, y: Grid, corners: int, inner: float | None = None) -> Grid:
    """The distance outside a regular polygon, or outside a star whose inner corners lie at `inner`."""
    half = np.pi / corners
    inner = np.cos(half) if inner is None else inner
    angle = np.abs((np.arctan2(x, -y) + half) % (2 * half) - half)
    along, across = np.hypot(x, y) * np.cos(angle), np.hypot(x, y) * np.sin(angle)
    normal = inner * np.sin(half), 1 - inner * np.cos(half)
    distance: Grid = ((along - 1) * normal[0] + across * normal[1]) / np.hypot(*normal)
    return distance


# Each gives a point's distance outside a shape that fits the unit circle.
SHAPES: dict[str, Callable[[Grid, Grid], Grid]] = {
    "circle": lambda x, y: np.hypot(x, y) - 0.85,
    "ring": lambda x, y: np.abs(np.hypot(x, y) - 0.72) - 0.2,
    "moon": lambda x, y: np.maximum(np.hypot(x, y) - 0.9, 0.72 - np.hypot(x - 0.45, y + 0.2)),
    "triangle": lambda x, y: _polygon(x, y - 0.2, 3) - 0.05,
    "square": lambda x, y: np.maximum(np.abs(x), np.abs(y)) - 0.72,
    "hexagon": lambda x, y: _polygon(x, y, 6),
    "star": lambda x, y: _polygon(x, y, 5, inner=0.42) - 0.03,
    "cross": lambda x, y: np.maximum(np.minimum(np.abs(x), np.abs(y)) - 0.28, np.maximum(np.abs(x), np.abs(y)) - 0.9),
    "heart": lambda x, y: np.hypot(x, 1.15 * y - 0.4 + 0.7 * np.sqrt(np.abs(x))) - 0.85,
    "flower": lambda x, y: np.hypot(x, y) - 0.74 - 0.24 * np.cos(6 * np.arctan2(y, x)),
}


def write_shapes(folder: Path) -> None:
    """Write the demo's dataset, the same on every run."""
    random = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    (folder / "batches.meta.txt").write_text("".join(f"{name}\n" for name in SHAPES), newline="")
    for name, count in FILES.items():
        labels = random.permutation(count) % len(SHAPES)
        (folder / name).write_bytes(b"".join(_record(int(label), random) for label in labels))


def _record(label: int, random: np.random.Generator) -> bytes:
    """The label, then the red, green and blue planes."""
    radius, turn, hue = random.uniform(10, 13), random.normal(0, 0.2), random.random()
    down, across = (np.indices((SIDE, SIDE)) - random.uniform(14, 17, (2, 1, 1))) / radius
    x, y = across * np.cos(turn) + down * np.sin(turn), down * np.cos(turn) - across * np.sin(turn)
    cover = np.clip(0.5 - radius * list(SHAPES.values())[label](x, y), 0, 1)
    ink, paper = np.array([colorsys.hsv_to_rgb(hue, 0.75, 0.85), colorsys.hsv_to_rgb(hue + 0.1, 0.16, 0.97)])
    planes = paper[:, None, None] + (ink - paper)[:, None, None] * cover
    return bytes([label]) + bytes(np.rint(255 * planes).astype(np.uint8))
