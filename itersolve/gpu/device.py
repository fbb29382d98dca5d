"""Finds the GPUs, or the reason why there are none."""

import os
import re
import warnings
from functools import cache, cached_property
from typing import Any, cast

from itersolve.errors import Error
from itersolve.gpu import driver
from itersolve.gpu.driver import Context, call
from itersolve.support.cache import version_of
from itersolve.support.interrupts import Once

OLDEST_CAPABILITY = (7, 0)  # the sums rely on acquire and release atomics
_OLDEST_FOR_CUDA_13 = (7, 5)
_KEPT_SHARE = 32  # so much of the card stays in the pool once freed: mapping memory again costs 2 ms per GB
_INSTALL = 'in the project\'s folder, run pip install ".[cu13]", or ".[cu12]" if nvidia-smi shows CUDA 12'


def is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def gpu_index(device: Any, others: tuple[str, ...]) -> int | None:
    """The number in a `device` keyword such as "cuda:1", or None if it is one of the other words allowed."""
    expected = f"device must be {', '.join(map(repr, others))}, 'cuda' or 'cuda:N'"
    if not isinstance(device, str):
        raise TypeError(f"{expected}, not {type(device).__name__}")
    if match := re.fullmatch(r"cuda(?::([0-9]+))?", device):
        return int(match[1] or 0)
    if device not in others:
        raise ValueError(f"{expected}, not {device!r}")
    return None


class _Conflict(str):
    """A reason that the user has not chosen: the GPU worked until another package was installed."""


def warn_if_packages_conflict() -> None:
    if isinstance(reason := why_no_gpu(), _Conflict):
        warnings.warn(f"itersolve runs on the CPU, because {reason}", RuntimeWarning, stacklevel=1)


@cache
def why_no_gpu() -> str | None:
    if is_simulated():
        return "NUMBA_ENABLE_CUDASIM is set, which turns Numba's CUDA compiler off"
    if missing := [name for name in ("numba-cuda", "cuda-core", "cuda-bindings") if version_of(name) is None]:
        return f"{missing[0]} is not installed. It needs an NVIDIA GPU and driver; then, {_INSTALL}"
    from itersolve.gpu.packages import version_conflict  # it imports a dependency of numba-cuda

    if conflict := version_conflict():
        return _Conflict(conflict)
    try:
        (status,) = driver.api().cuInit(0)
    except (ImportError, OSError, RuntimeError):
        return "no NVIDIA driver was found. Install the driver, on a machine with an NVIDIA GPU"
    if status != driver.SUCCESS:
        return f"the NVIDIA driver offers no GPU ({status.name}). Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    needed, offered = package_generation(), driver_version()[0]
    if offered < needed:
        return f"the driver is for CUDA {offered} and the packages for CUDA {needed}. Update the driver, or {_INSTALL}"
    return None


def package_generation() -> int:
    return int(str(version_of("cuda-bindings")).split(".")[0])


def gpu_count() -> int:
    return 0 if why_no_gpu() else int(call("counting devices", "cuDeviceGetCount"))


@cache
def driver_version() -> tuple[int, int]:
    version = call("reading the driver's version", "cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


@Once
def get_device(index: int) -> "Device":
    if reason := why_no_gpu():
        raise ValueError(f"a GPU was asked for, but {reason}")
    if index >= gpu_count():
        raise ValueError(f"there is no device cuda:{index}: the last one is cuda:{gpu_count() - 1}")
    return Device(index)


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.handle = call("opening the device", "cuDeviceGet", index)
        self.capability = (self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR"))
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        self.resident_threads = self.multiprocessors * self.attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        self.warp_size = self.attribute("WARP_SIZE")
        self.largest_block = self.attribute("MAX_THREADS_PER_BLOCK")
        self.shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")  # the most for one block
        self.launches_cooperatively = bool(self.attribute("COOPERATIVE_LAUNCH"))

    def __str__(self) -> str:
        return f"cuda:{self.index}"

    def attribute(self, name: str) -> int:
        attribute = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("reading the device's properties", "cuDeviceGetAttribute", attribute, self.handle))

    @property
    def name(self) -> str:
        return str(call("reading the device's name", "cuDeviceGetName", 256, self.handle).split(b"\0")[0].decode())

    @cached_property
    def total_memory(self) -> int:
        return int(call("reading the device's memory", "cuDeviceTotalMem", self.handle))

    @cached_property
    def why_unusable(self) -> str | None:
        has = "it has compute capability {}.{}".format(*self.capability)
        if self.capability < OLDEST_CAPABILITY:
            return "{}, and {}.{} is the oldest supported".format(has, *OLDEST_CAPABILITY)
        if self.capability < _OLDEST_FOR_CUDA_13 and package_generation() >= 13:
            return f'{has}, which CUDA 13 has dropped: in a new environment, run pip install ".[cu12]"'
        return None

    @cached_property
    def context(self) -> Context:
        """The primary context, which Numba, CuPy, PyTorch and JAX share."""
        if self.why_unusable:
            raise Error(f"{self} cannot be used: {self.why_unusable}")
        context = Context(call("opening the device", "cuDevicePrimaryCtxRetain", self.handle))
        return cast(Context, vars(self).setdefault("context", context))  # another thread may have been first

    @cached_property
    def pool(self) -> Any:
        """A stream-ordered pool, if the driver has them: freeing any other way waits for the whole device."""
        if not self.attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        cu = driver.api()
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = call("creating a memory pool", "cuMemPoolCreate", properties)
        kept = max(self.total_memory // _KEPT_SHARE, 256 << 20)
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call("creating a memory pool", "cuMemPoolSetAttribute", pool, threshold, cu.cuuint64_t(kept))
        self.context.pool = vars(self).setdefault("pool", pool)
        return self.context.pool

    def shortage(self, needed: int, held: int = 0) -> MemoryError:
        """`held` is the part of `needed` that was allocated, and is about to be freed."""
        with self.context:
            free = (driver.free_bytes() or 0) + held
        return MemoryError(f"{self} has {free:,} bytes free, and {needed:,} more are needed. {driver.FREE_SOME}")
