"""What this machine can run."""

import platform
from dataclasses import dataclass

from itersolve.gpu.device import Device, driver_version, get_device, gpu_count, why_no_gpu
from itersolve.modes.choice import MODES
from itersolve.solving.target import choose_gpu, why_not
from itersolve.support import cache
from itersolve.support.tables import html_fields

_PACKAGES = ("itersolve", "numpy", "scipy", "numba", "numba-cuda", "cuda-core", "cuda-bindings")


@dataclass(frozen=True)
class GpuProperties:
    device: str
    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    memory_bytes: int
    l2_cache_bytes: int
    max_threads_per_block: int
    shared_bytes_per_block: int
    watchdog: bool
    """Whether it drives a display, which limits how long a kernel may run."""

    def __repr__(self) -> str:
        return (
            f"{self.device}: {self.name}, compute capability {'.'.join(map(str, self.compute_capability))}, "
            f"{self.multiprocessors} multiprocessors, {self.memory_bytes / 2**30:.1f} GiB, "
            f"{self.l2_cache_bytes / 2**20:.0f} MiB of L2{', display watchdog' * self.watchdog}"
        )


@dataclass(frozen=True)
class Availability:
    available: bool
    reason: str | None
    """Why not."""

    def __bool__(self) -> bool:
        return self.available

    def __repr__(self) -> str:
        return "yes" if self.available else f"no: {self.reason}"


@dataclass(frozen=True)
class Capabilities:
    device: str
    modes: dict[str, Availability]
    """On that device."""
    gpus: tuple[GpuProperties, ...]
    no_gpu_reason: str | None
    versions: dict[str, str | None]
    cache_folder: str

    def __repr__(self) -> str:
        lines = self._gpu_lines()
        for title, fields in self._sections().items():
            lines += ["", f"{title}:", *(f"  {name:<14} {value}" for name, value in fields.items())]
        return "\n".join([*lines, "", f"Kernel cache: {self.cache_folder}"])

    def _repr_html_(self) -> str:
        machine = html_fields({"GPU": "; ".join(self._gpu_lines()), "kernel cache": self.cache_folder})
        return "\n".join([machine, *(html_fields(fields, title) for title, fields in self._sections().items())])

    def _gpu_lines(self) -> list[str]:
        return [str(gpu) for gpu in self.gpus] or [f"No GPU: {self.no_gpu_reason}"]

    def _sections(self) -> dict[str, dict[str, str]]:
        # Why there is no GPU is said once, above, rather than beside each mode.
        modes = {mode: str(can).removesuffix(f", but {self.no_gpu_reason}") for mode, can in self.modes.items()}
        versions = {name: version or "not installed" for name, version in self.versions.items()}
        return {f"Modes on {self.device}": modes, "Versions": versions}


def capabilities(device: str = "auto") -> Capabilities:
    """The GPUs, the versions, and whether each mode can run on the device or why not. Print it for a report."""
    gpu = choose_gpu(device)
    versions = {"python": platform.python_version()} | {name: cache.version_of(name) for name in _PACKAGES}
    versions["CUDA driver"] = None if why_no_gpu() else "{}.{}".format(*driver_version())
    reasons = {mode: why_not(mode, gpu) for mode in MODES}
    return Capabilities(
        device=str(gpu or "cpu"),
        modes={mode: Availability(reason is None, reason) for mode, reason in reasons.items()},
        gpus=tuple(_properties(get_device(index)) for index in range(gpu_count())),
        no_gpu_reason=why_no_gpu(),
        versions=versions,
        cache_folder=str(cache.folder() or "none, for lack of a home folder: set ITERSOLVE_CACHE"),
    )


def _properties(gpu: Device) -> GpuProperties:
    return GpuProperties(
        device=str(gpu),
        name=gpu.name,
        compute_capability=gpu.capability,
        multiprocessors=gpu.multiprocessors,
        memory_bytes=gpu.total_memory,
        l2_cache_bytes=gpu.attribute("L2_CACHE_SIZE"),
        max_threads_per_block=gpu.largest_block,
        shared_bytes_per_block=gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
        watchdog=bool(gpu.attribute("KERNEL_EXEC_TIMEOUT")),
    )
