"""One target for each parser."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from batchline.core import jit
from fuzz import branches, reading, repairs, seeds
from fuzz.seeds import Seed

LAYOUTS = (b"label:u1,image:u1[3,2,4]:CHW", b"_:u1[6], x:>f4[2], name:S5", b"a:float16,b:<i8[1,1]:WH")


class Target(NamedTuple):
    seeds: Callable[[], Iterable[Seed]]
    read: Callable[[Seed, bytes], object] = reading.dataset
    repair: Callable[[bytes], bytes] = bytes
    has_scanners: bool = False
    counts_branches: tuple[str, ...] = ()  # in the machine code of these modules of batchline.codecs

    def run(self, seed: Seed, data: bytes) -> object:
        """Scanners give coverage when they are interpreted, and must give the same as kernels."""
        data = self.repair(data)
        jit.forced = False
        result = self.read(seed, data)
        if self.has_scanners:
            jit.forced = True
            assert self.read(seed, data) == result, "a scanner and its kernel disagree"
        return result


TARGETS = {
    "idx": Target(seeds.idx),
    "cifar": Target(seeds.cifar),
    "cifar-pickle": Target(seeds.cifar_pickle),
    "npy": Target(seeds.npy),
    "npz": Target(seeds.npz),
    "layout": Target(lambda: [Seed({"layout": text}) for text in LAYOUTS], reading.layout),
    "tar": Target(seeds.tar, repair=repairs.tar, has_scanners=True),
    "tar-headers": Target(seeds.tar, reading.tar_headers, repairs.tar, has_scanners=True),
    "zip": Target(seeds.zip_archive),
    "compression": Target(seeds.compression),
    "tfrecord": Target(seeds.tfrecord, has_scanners=True),
    "example": Target(seeds.examples, reading.example, has_scanners=True),
    "tfrecord-features": Target(seeds.tfrecord, repair=repairs.tfrecord, has_scanners=True),
    "recordio": Target(seeds.recordio, has_scanners=True),
    "webdataset": Target(seeds.webdataset, repair=repairs.tar, has_scanners=True),
    "csv": Target(seeds.csv),
    "jsonl": Target(seeds.jsonl),
    "parquet": Target(seeds.parquet),
    "parquet-pages": Target(seeds.parquet_pages, reading.parquet_pages),
    "arrow": Target(seeds.arrow),
    "sidecar": Target(seeds.sidecar),
    "wav": Target(seeds.wav, reading.clip),
    "mp3": Target(seeds.mp3, reading.clip),
    "flac-kernel": Target(seeds.flac, reading.flac_kernel, repairs.flac, counts_branches=branches.FLAC),
    "png": Target(seeds.png, reading.png, repairs.png),
    "jpeg": Target(seeds.jpeg, reading.image),
    "jpeg-kernel": Target(seeds.jpeg_for_kernel, reading.jpeg_kernel, counts_branches=branches.JPEG),
}
