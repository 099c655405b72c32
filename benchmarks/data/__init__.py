"""The workloads' data, made from a seed. In the modules here, each function fills the folder of its own name."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.environments import python_of

SCIKIT_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png", "rocket.jpg")

Random = np.random.Generator


class Data:
    """The datasets of one seed, each made when it is first needed."""

    def __init__(self, work: Path, seed: int) -> None:
        self.work, self.seed, self.folder = work, seed, work / f"seed-{seed}"

    def need(self, name: str) -> Path:
        target, partial = self.folder / name, self.folder / f"{name}.partial"
        if not target.exists():
            print(f"making {target}", file=sys.stderr)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            maker(name)(self, partial, np.random.default_rng([self.seed, *name.encode()]))
            os.sync()  # or the writing would go on during the timings
            partial.rename(target)
        return target

    def from_debian(self, package: str, path: str) -> Path:
        """A folder of a Debian package: the installed one, or else one unpacked here, which needs no root."""
        unpacked = self.work / package
        if Path("/", path).is_dir():
            return Path("/", path)
        if not (unpacked / path).is_dir():
            unpacked.mkdir(parents=True, exist_ok=True)
            subprocess.run(["apt-get", "download", package], cwd=unpacked, check=True)
            subprocess.run(["dpkg-deb", "--extract", next(unpacked.glob("*.deb")), unpacked], check=True)
        return unpacked / path

    @cached_property
    def wallpapers(self) -> list[Image.Image]:
        folder = self.from_debian("mate-backgrounds", "usr/share/backgrounds/mate/nature")
        return [Image.open(path).convert("RGB") for path in sorted(folder.glob("*.jpg"))]

    @cached_property
    def originals(self) -> list[Image.Image]:
        """Real photographs to cut pictures from. The detailed ones count three times."""
        bundled = next(python_of(self.work, "torch").parents[1].glob("lib/*/site-packages/skimage/data"))
        detailed = [Image.open(bundled / name).convert("RGB") for name in SCIKIT_PHOTOS]
        smooth = [photo.resize((800, 800 * photo.height // photo.width), Image.LANCZOS) for photo in self.wallpapers]
        return 3 * detailed + smooth


def place(out: Path, number: int, classes: int, suffix: str) -> Path:
    folder = out / f"class{number % classes:03}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{number:06}.{suffix}"


def view_of(sources: list[Image.Image], size: tuple[int, int], least: float, rng: Random) -> Image.Image:
    """A random part of a random source, from `least` of the largest that fits up to all of it."""
    source = sources[rng.integers(len(sources))]
    extent = np.multiply(size, np.divide(source.size, size).min() * rng.uniform(least, 0.999))
    corner = rng.uniform(0, source.size - extent)
    return source.resize(size, Image.BICUBIC, box=(*corner, *(corner + extent)))


def grainy(picture: Image.Image, rng: Random) -> Image.Image:
    """Put back the sensor noise that resizing smooths away, since it is much of a real photo's decoding time."""
    grain = 2.5 * rng.standard_normal((picture.height, picture.width, 1), np.float32)
    return Image.fromarray((picture + grain).clip(0, 255).astype(np.uint8))


def maker(name: str) -> Callable[[Data, Path, Random], None]:
    """The function that makes the data of this name."""
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
