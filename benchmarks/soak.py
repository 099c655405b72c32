"""Make, break off and drop loaders for 100,000 batches, and check that threads, descriptors and memory stay flat.

python -m benchmarks.soak [--batches N]
"""

import argparse
import gc
import itertools
import os
import random
import sys
import tempfile
import time
import wave
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import batchline as bl
from batchline.core import buffers
from benchmarks.measures import memory_bytes

CHECKPOINTS = 10
ALLOWED_GROWTH_MB = 20
FILES, CLASSES = 300, 3


class Usage(NamedTuple):
    threads: int
    descriptors: int
    megabytes: float


def write_data(folder: Path) -> None:
    rng = np.random.default_rng(0)
    rng.integers(0, 256, (5000, 3073), np.uint8).tofile(folder / "records.bin")
    for number, kind in itertools.product(range(FILES), ("faces", "voices")):
        place = folder / kind / str(number % CLASSES)
        place.mkdir(parents=True, exist_ok=True)
        if kind == "faces":
            coarse = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
            coarse.resize((96 + number % 64, 128)).save(place / f"{number}.jpg")
            continue
        with wave.open(str(place / f"{number}.wav"), "wb") as clip:
            clip.setparams((1, 2, 8000, 0, "NONE", ""))
            clip.writeframes(rng.integers(-9000, 9000, 500 + 10 * number, np.int16).tobytes())
    (folder / "faces" / "0" / "cut.jpg").write_bytes((folder / "faces" / "0" / "0.jpg").read_bytes()[:900])


def new_loader(folder: Path, rng: random.Random) -> bl.Loader:
    """Opens its files again, so that datasets come and go too."""
    options: dict[str, Any] = {"shuffle": True, "seed": rng.getrandbits(32), "threads": rng.choice([0, 1, 2, 4])}
    job = rng.choice(["records", "faces", "voices", "pairs"])
    if job == "records":
        records = bl.open(folder / "records.bin", layout="label:u1,image:u1[3,32,32]:CHW")
        return bl.Loader(records.map(image=[bl.RandomCrop(32, padding=4), bl.Normalize()]), 32, **options)
    faces = bl.open(folder / "faces").map(image=[bl.RandomResizedCrop(32), bl.Normalize()])
    voices = bl.open(folder / "voices").map(audio=[bl.Resample(16000)])
    options["on_error"] = rng.choice(["raise", "skip"])
    if job == "faces":
        return bl.Loader(faces, 4, **options)
    return bl.Loader(voices if job == "voices" else bl.pair(faces, voices), 4, buckets=bl.Buckets("audio"), **options)


def use_roughly(loader: bl.Loader, rng: random.Random) -> int:
    """Take a few epochs, most of them unfinished, and give the number of batches."""
    iterators = [iter(loader) for _ in range(rng.randint(1, 3))]
    count = 0
    for iterator in iterators:
        try:
            for _ in itertools.islice(iterator, rng.randint(0, len(loader) * 5 // 4)):
                count += 1
        except bl.RecordError:
            pass  # the cut picture, which ends an epoch that does not skip
    if rng.random() < 0.2:
        iterators.append(iterators)  # type: ignore[arg-type]  # a cycle leaves them to the garbage collector
    return count


def usage() -> Usage:
    gc.collect()
    buffers.release()  # idle batch memory is bounded, but its swings would hide a slow leak
    time.sleep(0.1)  # the system lists a thread for a moment after Python has joined it
    return Usage(len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), memory_bytes() / 1e6)


def soak(folder: Path, total: int) -> list[Usage]:
    rng, batches, loaders, usages = random.Random(0), 0, 0, []
    print(f"{'batches':>9} {'loaders':>8} {'threads':>8} {'descriptors':>12} {'MB':>7}")
    for checkpoint in range(1, CHECKPOINTS + 1):
        while batches < total * checkpoint // CHECKPOINTS:
            batches += use_roughly(new_loader(folder, rng), rng)
            loaders += 1
        usages.append(now := usage())
        print(f"{batches:9,} {loaders:8,} {now.threads:8} {now.descriptors:12} {now.megabytes:7.1f}", flush=True)
    return usages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=100_000)
    total = parser.parse_args().batches
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        usages = soak(Path(folder), total)
    warm, last = usages[CHECKPOINTS // 2 - 1], usages[-1]  # malloc's spare room fills up in the first half
    if last.threads > warm.threads or last.descriptors > warm.descriptors:
        sys.exit("Threads or descriptors grew.")
    if last.megabytes > warm.megabytes + ALLOWED_GROWTH_MB:
        sys.exit("Memory grew.")


if __name__ == "__main__":
    main()
