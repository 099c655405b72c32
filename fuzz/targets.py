"""One target for each parser."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fuzz import reading, repairs, seeds
from fuzz.seeds import Seed

LAYOUTS = (b"label:u1,image:u1[3,2,4]:CHW", b"_:u1[6], x:>f4[2], name:S5", b"a:float16,b:<i8[1,1]:WH")


class Target(NamedTuple):
    seeds: Callable[[], Iterable[Seed]]
    read: Callable[[Seed, bytes], object] = reading.dataset
    repair: Callable[[bytes], bytes] = bytes


TARGETS = {
    "idx": Target(seeds.idx),
    "cifar": Target(seeds.cifar),
    "cifar-pickle": Target(seeds.cifar_pickle),
    "npy": Target(seeds.npy),
    "npz": Target(seeds.npz),
    "layout": Target(lambda: [Seed({"layout": text}) for text in LAYOUTS], reading.layout),
    "tar": Target(seeds.tar, reading.scanned_dataset, repairs.tar),
    "zip": Target(seeds.zip_archive),
    "compression": Target(seeds.compression),
    "tfrecord": Target(seeds.tfrecord, reading.scanned_dataset),
    "example": Target(seeds.tfrecord, reading.scanned_dataset, repairs.tfrecord),
    "recordio": Target(seeds.recordio, reading.scanned_dataset),
    "webdataset": Target(seeds.webdataset, reading.scanned_dataset, repairs.tar),
    "csv": Target(seeds.csv),
    "jsonl": Target(seeds.jsonl),
    "parquet": Target(seeds.parquet),
    "arrow": Target(seeds.arrow),
    "sidecar": Target(seeds.sidecar),
    "wav": Target(seeds.wav, reading.clip),
    "mp3": Target(seeds.mp3, reading.clip),
    "png": Target(seeds.png, reading.png, repairs.png),
    "jpeg": Target(seeds.jpeg, reading.image),
    "jpeg-splice": Target(seeds.jpeg, reading.spliced_jpeg),
}
