"""How many CPUs and how much memory this process may use, and how many CPUs it was asked to."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ASSUMED_MEMORY = 16 * 2**30  # where the system does not tell
_shares: set[int] = set()  # of the CPUs, in each communicator that the process is in


def usable_cpus() -> int:
    return min([len(allowed_cpus()), *_quotas(), *_shares])


def share_cpus(own: float, processes: int) -> bool:
    """From now on it uses its own part of the CPUs, and of a quota for so many. Returns whether that is a whole one."""
    cpus = min([own, *(quota / processes for quota in _quotas())]) + 1e-9  # the part is a sum of fractions
    _shares.add(max(1, int(cpus)))
    return cpus >= 1


def threads_asked_for() -> int | None:
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        with suppress(ValueError):
            if (count := int(os.environ.get(name, "").partition(",")[0])) > 0:  # OpenMP's is a list, by nesting
                return count
    return None


@cache
def total_memory() -> int:
    """What is installed, or its control group's limit."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for folder in _control_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # as for a limit of "max"
                limits.append(int((folder / name).read_text()))
    return min((limit for limit in limits if limit > 0), default=_ASSUMED_MEMORY)


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _quotas() -> Iterator[int]:
    """Whole CPUs, for each control group that limits this process. A thread more would get them all throttled."""
    for folder in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # as for a quota of "max"
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0 and period > 0:
                    yield max(1, quota // period)


def _control_groups(controller: str) -> Iterator[Path]:
    """Its own and those above it. In a container only the top one may be visible."""
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / folder for folder in (group, *group.parents))
