"""Where this process stands: its rank among the others, and its share of the machine."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Past this many threads, memory bandwidth is the limit, or else the thread that feeds the others.
MAX_THREADS = 8
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Launcher(NamedTuple):
    """The environment variables in which a launcher describes its processes."""

    size: str
    rank: str
    local_size: str


# The innermost first: torchrun may run under mpirun, and either under Slurm. A Slurm batch script
# is one process that sees SLURM_NTASKS too, so only the variables of an `srun` step count.
LAUNCHERS = (
    Launcher("WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE"),  # torchrun, Accelerate and DeepSpeed
    Launcher("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    Launcher("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    Launcher("PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS"),  # MPICH and Intel MPI
    Launcher("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_TASKS_PER_NODE"),
)


class World(NamedTuple):
    """The processes that train together."""

    size: int
    rank: int | None  # None if only the size is known so far, as early in a Lightning run
    told_by: str


def world() -> World:
    """Return what the frameworks in use, or else the launcher, say now. This imports nothing."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return World(distributed.get_world_size(), distributed.get_rank(), "torch.distributed")
    # Asking JAX any earlier would start its backend, after which it cannot join the others.
    jax = sys.modules.get("jax")
    is_initialized = getattr(getattr(jax, "distributed", None), "is_initialized", None)
    if jax is not None and is_initialized is not None and is_initialized():
        return World(jax.process_count(), jax.process_index(), "JAX")
    for launcher in LAUNCHERS:
        if size := _number(launcher.size):
            return World(size, 0 if size == 1 else _number(launcher.rank), launcher.size)
    return World(1, 0, "no launcher")


def loader_workers() -> int:
    """Return how many workers PyTorch's DataLoader has, if this process is one of them, or 0."""
    data = sys.modules.get("torch.utils.data")
    worker = None if data is None else data.get_worker_info()
    return 0 if worker is None else int(worker.num_workers)


def local_ranks() -> int:
    """Return how many ranks share this machine."""
    for launcher in LAUNCHERS:
        # Slurm lists all machines, as in "8(x3),4".
        counts = re.findall(r"(?:^|,)(\d+)", os.environ.get(launcher.local_size, ""))
        if counts:
            return max(1, *map(int, counts))
    # Ranks that were spawned, and that meet on loopback, are all here.
    on_loopback = os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1")
    return world().size if on_loopback else 1


def cores() -> int:
    """Return this rank's share of the cores."""
    own = shared = os.cpu_count() or 1
    ranks = local_ranks()
    if hasattr(os, "sched_getaffinity"):
        own = shared = len(os.sched_getaffinity(0))
        # A launcher that binds each rank to cores of its own still has those of all itself.
        with suppress(OSError):
            shared = max(own, len(os.sched_getaffinity(os.getppid())))
    if _number("SLURM_STEP_NUM_TASKS") and "LOCAL_WORLD_SIZE" not in os.environ:
        for_each = _number("SLURM_CPUS_PER_TASK")
        shared = for_each * ranks if for_each else _number("SLURM_CPUS_ON_NODE") or shared
    return max(1, min(own, int(min(shared, _core_quota())) // ranks))


def memory() -> int:
    """Return this rank's share of the machine's or the container's memory, in bytes."""
    total = 8 << 30  # Windows has no sysconf.
    if hasattr(os, "sysconf"):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (int(words[0]) for words in _cgroup_values("memory.max", "memory.limit_in_bytes"))
    return min([total, *limits]) // local_ranks()


def most_threads() -> int:
    """Return how many threads this rank can keep busy."""
    return min(cores(), MAX_THREADS)


def default_threads() -> int:
    """Return how many threads to run beside the training loop. On one core, none would gain."""
    threads = most_threads()
    return threads if threads > 1 else 0


@cache
def _core_quota() -> float:
    """Return how many cores' time a container allows."""
    quotas = [int(quota) / int(period) for quota, period in _cgroup_values("cpu.max")]
    old_style = zip(*map(_cgroup_values, ("cpu.cfs_quota_us", "cpu.cfs_period_us")), strict=False)
    quotas += [int(quota) / int(period) for (quota,), (period,) in old_style]
    return math.ceil(min(quotas)) if quotas else math.inf


def _cgroup_values(*names: str) -> Iterator[list[str]]:
    """Yield the words of each limit of these names, in our control groups and all above them."""
    if not OWN_CGROUPS.exists():
        return
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            for name in names:
                with suppress(OSError):
                    words = (CGROUPS / controllers / folder.relative_to("/") / name).read_text()
                    if words[:1].isdecimal():  # "max" and -1 mean no limit.
                        yield words.split()


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None
