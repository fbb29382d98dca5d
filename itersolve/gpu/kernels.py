"""Kernels from source to loaded code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from itersolve.gpu import driver
from itersolve.gpu.device import Device
from itersolve.gpu.driver import Resource, call
from itersolve.gpu.ranges import labelled
from itersolve.gpu.signatures import ParameterType
from itersolve.support import cache as disk
from itersolve.support.compilations import Compilation, code_of, prepare
from itersolve.support.interrupts import Once, compiler_lock, uninterrupted

PACKAGES = (
    *("numba", "numba-cuda", "llvmlite", "numpy", "cuda-core", "cuda-toolkit"),
    *("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvrtc"),
    *("nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12", "nvidia-cuda-nvrtc-cu12"),
)
_COMPILER_FILES = tuple(Path(__file__).with_name(name) for name in ("compiler.py", "intrinsics.py"))
_CARVEOUTS = {"default": -1, "maxl1": 0, "maxshared": 100}

ErrorTexts = Callable[[int], str]  # what a debug kernel raised, by its code


@dataclass(frozen=True)
class Library:
    """Functions that generated source may call. `build` takes the target's primitives; `files` hold its code."""

    build: Callable[[Any], dict[str, Any]]
    files: tuple[Path, ...]


@dataclass(frozen=True)
class KernelSource:
    function: str
    text: str
    signature: tuple[ParameterType, ...]
    library: Library
    launch_bounds: tuple[int, int] | None = None  # the most threads in a block, and the fewest blocks on an SM
    classes: tuple[type, ...] = ()  # named tuples that it builds, as Tuple0, Tuple1 and so on

    def __hash__(self) -> int:
        return hash(self.text)  # a string keeps its hash, and every solve looks its kernels up


class Kernel(Resource):
    """Loaded code, which any number of launches share."""

    @uninterrupted()
    def __init__(self, device: Device, code: bytes, error_texts: ErrorTexts | None = None) -> None:
        self._entry, _, cubin = code.partition(b"\0")
        self.device, self.error_texts = device, error_texts
        self._module = module = call("loading a kernel", "cuModuleLoadData", cubin)
        self._own(device.context, lambda cu: cu.cuModuleUnload(module), waits_for_device=True)
        self.handle = call("loading a kernel", "cuModuleGetFunction", module, self._entry)
        self._resident_blocks: dict[int, int] = {}

    def resident_blocks(self, block: int) -> int:
        """How many blocks the whole device runs at once."""
        if block not in self._resident_blocks:
            each = call("sizing a launch", "cuOccupancyMaxActiveBlocksPerMultiprocessor", self.handle, block, 0)
            self._resident_blocks[block] = max(int(each), 1) * self.device.multiprocessors
        return self._resident_blocks[block]

    def attribute(self, name: str) -> int:
        return int(call("reading a kernel's limits", "cuFuncGetAttribute", _function_attribute(name), self.handle))

    def set_attribute(self, name: str, value: int) -> None:
        call("setting a kernel's limits", "cuFuncSetAttribute", self.handle, _function_attribute(name), value)

    @property
    def error_address(self) -> int:
        """Of the 32-bit word where a kernel compiled with debug=True leaves the code of an exception."""
        return int(call("loading a kernel", "cuModuleGetGlobal", self._module, self._entry + b"__errcode__")[0])


def _function_attribute(name: str) -> Any:
    return getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


@dataclass(frozen=True)
class _KernelCompilation(Compilation):
    source: KernelSource
    capability: tuple[int, int]

    def key(self) -> str:
        source = self.source
        tools = disk.toolchain(PACKAGES, _COMPILER_FILES + source.library.files)
        options = repr((source.signature, source.launch_bounds, self.capability))
        return disk.key_of(tools, source.function, source.text, options)

    def size(self) -> int:
        return len(self.source.text)

    def compile(self) -> bytes:
        from itersolve.gpu import compiler

        with labelled("compile"):
            return compiler.compile_source(self.source, self.capability)

    def compile_in_worker(self) -> bytes:
        from itersolve.gpu import compiler

        compiler.stand_in_for_device(self.capability)
        return self.compile()

    def warm_up(self) -> Compilation:
        empty = KernelSource("warm_up", "def warm_up():\n    pass\n", (), self.source.library)
        return _KernelCompilation(empty, self.capability)


def kernel_code(source: KernelSource, capability: tuple[int, int]) -> bytes:
    """The entry's name and the cubin. Numba is imported only if the cache lacks them."""
    return code_of(_KernelCompilation(source, capability))


def prepare_kernels(device: Device, sources: Iterable[KernelSource]) -> None:
    """Compiles those that the cache lacks side by side. Call it where `load_kernel` follows, which reports errors."""
    # To get a user's named tuples, a worker would have to import the user's module.
    prepare(_KernelCompilation(source, device.capability) for source in sources if not source.classes)


def callee_name(number: int) -> str:
    """By which source calls a user's plain function beyond the first, which is `kernel`."""
    return f"_kernel{number}"


def wrapper_code(
    source: KernelSource, kernel: Any, capability: tuple[int, int], others: tuple[FunctionType, ...] = ()
) -> tuple[bytes, ErrorTexts | None]:
    """As `kernel_code`, for source that calls a user's `kernel`. It is not kept on disk: what that calls may change."""

    def compile_code() -> tuple[bytes, ErrorTexts | None]:
        from itersolve.gpu import compiler

        return compiler.compile_wrapper(source, kernel, capability, others)

    with compiler_lock, uninterrupted(unless_repeated=True), labelled("compile"):
        return disk.counted(compile_code)


@Once
def load_kernel(device: Device, source: KernelSource) -> Kernel:
    """It stays loaded, because a graph does not keep its kernels alive."""
    return Kernel(device, kernel_code(source, device.capability))


_Wrapped = dict[tuple[Device, KernelSource, tuple[weakref.ref[Any], ...]], Callable[[], Kernel]]
_wrappers: weakref.WeakKeyDictionary[Any, _Wrapped] = weakref.WeakKeyDictionary()


def load_wrapper(device: Device, source: KernelSource, kernel: Any, *others: Any) -> Kernel:
    """It is compiled once for as long as the user's kernel exists."""
    loaders, key = _wrappers.setdefault(kernel, {}), (device, source, tuple(map(weakref.ref, others)))
    if key not in loaders:
        with compiler_lock:
            if key not in loaders:  # another thread may have compiled it meanwhile
                loaders[key] = _compile_wrapper(device, source, kernel, others)
    return loaders[key]()


def _compile_wrapper(
    device: Device, source: KernelSource, kernel: Any, others: tuple[Any, ...]
) -> Callable[[], Kernel]:
    callee = detached(kernel) if isinstance(kernel, FunctionType) else kernel
    code, error_texts = wrapper_code(source, callee, device.capability, tuple(map(detached, others)))
    share = getattr(kernel, "targetoptions", {}).get("shared_memory_carveout")

    def load() -> Kernel:
        loaded = Kernel(device, code, error_texts)
        if share is not None:
            loaded.set_attribute("PREFERRED_SHARED_MEMORY_CARVEOUT", _CARVEOUTS.get(str(share).lower(), share))
        return loaded

    # The word for a debug kernel's exception is part of the loaded code, so each use needs its own.
    return Once(load) if error_texts is None else load


def detached(function: FunctionType) -> FunctionType:
    """A copy for Numba to hold, so that compiled code does not keep alive the function under which it is cached."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
