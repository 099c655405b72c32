"""A row's result, and the conditions of a run."""

import os
import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from benchmarks.environments import REQUIREMENTS
from benchmarks.running import Row

HEADER = "| Job | batchline | Peer | Ratio | Target | Met |\n|---|--:|--:|--:|--:|---|"
PEER_PACKAGES = (
    "torch",
    "torchvision",
    "torchaudio",
    "librosa",
    "albumentations",
    "av",
    "torchcodec",
    "webdataset",
    "grain",
    "lhotse",
    "timm",
    "mlx-data",
    "pillow",
    "datasets",
    "tensorflow-cpu",
    "mxnet",
)


@dataclass(frozen=True)
class Result:
    row: Row
    ours: float | None
    peer: float | None

    @property
    def more_is_better(self) -> bool:
        return self.row.unit.endswith("/s") or self.row.unit == "rows"

    @property
    def failed(self) -> bool:
        return self.ours is None or (self.row.peer is not None and self.peer is None)

    @property
    def ratio(self) -> float:
        """How many times better batchline is."""
        return self.ours / self.peer if self.more_is_better else self.peer / self.ours

    @property
    def met(self) -> bool:
        if self.row.peer is not None:
            return self.ratio >= self.row.target
        return self.ours >= self.row.target if self.more_is_better else self.ours <= self.row.target

    @property
    def our_cell(self) -> str:
        return f"{number(self.ours)} {self.row.unit}"

    @property
    def peer_cell(self) -> str:
        return f"{self.row.peer.name}: {number(self.peer)}" if self.row.peer else ""

    def line(self, hidden: int = 0) -> str:
        """`hidden` leaves out that many figures, from the left, because they stand in the manual."""
        row = self.row
        target = f"{row.target:g}x" if row.peer else f"{'≥' if self.more_is_better else '≤'} {row.target:,}"
        met = "failed" if self.failed else "yes" if self.met else "**no**"
        figures = [self.our_cell, self.peer_cell, f"{self.ratio:.2f}x" if row.peer and not self.failed else ""]
        figures[:hidden] = ["manual", row.peer.name if row.peer else "", ""][:hidden]
        return table_line(row.title, *figures, target, met)


def table_line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def conditions(work: Path, seed: int) -> str:
    """The hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    processor = f"{model[1]} {'with' if 'avx512f' in cpuinfo else 'without'} AVX-512" if model else platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {name: metadata.version(name) for name in ("batchline", "numpy", "numba")}
    for environment in REQUIREMENTS:
        folders = [str(folder) for folder in work.glob(f"{environment}/lib/*/site-packages")]
        for name in PEER_PACKAGES:
            for found in metadata.distributions(name=name, path=folders):
                versions.setdefault(name, found.version)
    return (
        f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}. Seed {seed}.\n"
        f"{', '.join(f'{name} {version}' for name, version in versions.items())}."
    )


def number(value: float | None) -> str:
    """Three significant digits, which is already more than runs agree on."""
    if value is None:
        return "?"
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
