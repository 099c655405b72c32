"""What this process may use: its share of the processors and memory."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from batchline.core.system import physical_memory

MOST_LOCAL_RANKS = 8
FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # the batch, extern and interactive steps have numbers from here on
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The processors left by affinity and the cgroup quota, divided among the ranks on this machine."""
    cores, ranks = os.cpu_count() or 1, launched_local_ranks()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    shared = allowed if 1 < ranks <= allowed < cores and not _has_own_cores(allowed) else cores
    return max(1, min(allowed, min([shared, *_cpu_quotas()]) // ranks))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's matrix products on the thread that asks. With one of ours on each core, theirs only get in the way.

    This holds for the whole process, so it is for commands, and not for calls in a user's program.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


def _has_own_cores(allowed: int) -> bool:
    """Whether the launcher has pinned this rank to cores that the others do not get."""
    if "LOCAL_RANK" not in os.environ and os.environ.get("SLURM_CPUS_PER_TASK") == str(allowed):
        return True
    try:
        return len(os.sched_getaffinity(os.getppid())) > allowed
    except OSError:
        return False


def launched_local_ranks() -> int:
    """How many processes of this job the launcher has started on this machine."""
    slurm = ["SLURM_STEP_TASKS_PER_NODE"] if not is_slurm_shell() else []
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", *slurm):
        count = os.environ.get(name, "").split(",")[0].partition("(")[0]  # Slurm writes "4(x2),3"
        if count.isdigit():
            return max(1, int(count))
    # Lightning gives no local count, so take the whole job to be here, up to what one machine usually holds.
    ranks = os.environ.get("WORLD_SIZE", "")
    return min(int(ranks), MOST_LOCAL_RANKS) or 1 if ranks.isdigit() and "LOCAL_RANK" in os.environ else 1


def is_slurm_shell() -> bool:
    """Whether this runs alone in a batch script, `salloc` or `srun --pty`, which have the whole job's task count."""
    step = os.environ.get("SLURM_STEP_ID")
    if step is None:
        return "SLURM_JOB_ID" in os.environ and "SLURM_STEP_NUM_TASKS" not in os.environ
    if not step.isdigit() or int(step) >= FIRST_SPECIAL_SLURM_STEP:
        return True
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    # The tasks of an `srun` typed in such a shell inherit its port, but have no terminal.
    try:
        return os.readlink(f"/proc/{os.environ['SLURM_TASK_PID']}/fd/0").startswith("/dev/pts/")
    except (KeyError, OSError):
        return True


def usable_memory() -> int:
    """The machine's memory in bytes, or the cgroup's limit if that is lower."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = (_text(folder + name).strip() for folder in _cgroups("memory") for name in names)
    return min([physical_memory(), *map(int, filter(str.isdigit, limits))])


def _cpu_quotas() -> Iterator[int]:
    for folder in _cgroups("cpu"):
        quota = (
            _text(f"{folder}cpu.max") or f"{_text(f'{folder}cpu.cfs_quota_us')} {_text(f'{folder}cpu.cfs_period_us')}"
        )
        match quota.split():
            case [allowed, period] if allowed.isdigit():
                yield math.ceil(int(allowed) / int(period))


def _cgroups(controller: str) -> Iterator[str]:
    """The folders of the control group, version 1 or 2, that limits this process, and of those above it."""
    for line in _text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            yield from accumulate(
                filter(None, group.split("/")), "{}{}/".format, initial=f"{CGROUP_ROOT}/{controllers}/"
            )


def _text(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
