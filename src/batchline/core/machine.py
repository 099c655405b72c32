"""What this process may use: its cache folder and its share of the processors."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


def cache_root() -> Path:
    if chosen := os.environ.get("BATCHLINE_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("batchline")


def usable_cores(local_ranks: int | None = None) -> int:
    """The processors left by affinity and the cgroup quota, divided among the ranks on this machine."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    machine = min([os.cpu_count() or allowed, *cgroup_quotas()])
    # A launcher that pins each rank to its own cores has already done the dividing.
    return max(1, min(allowed, machine // (local_ranks or launched_local_ranks())))


def launched_local_ranks() -> int:
    for name in LOCAL_RANK_COUNTS:
        count = os.environ.get(name, "").split(",")[0].partition("(")[0]  # Slurm writes "4(x2),3"
        if count.isdigit():
            return max(1, int(count))
    return 1


def cgroup_quotas(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """The quota, in whole processors, of this process's cgroup and of each above it."""
    for line in _text(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / controllers / level
            version_1 = f"{_text(folder / 'cpu.cfs_quota_us')} {_text(folder / 'cpu.cfs_period_us')}"
            match (_text(folder / "cpu.max") or version_1).split():
                case [quota, period] if quota.isdigit():
                    yield math.ceil(int(quota) / int(period))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
