"""The one module that calls numba-cuda's compiler and NVRTC.

Code is an entry's name, a zero byte, and a cubin: a driver refuses PTX from a toolkit newer than itself.
"""

import re
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvjitlink
from cuda.bindings.nvrtc import nvrtcVersion
from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions
from numba import cuda
from numba.cuda import dispatcher, types
from numba.cuda.cudadrv import nvrtc
from numba.cuda.cudadrv.linkable_code import LinkableCode
from numba.cuda.np.numpy_support import from_dtype

from itersolve.errors import Error
from itersolve.gpu import intrinsics
from itersolve.gpu.kernels import ErrorTexts, KernelSource, Library, callee_name
from itersolve.gpu.packages import linker_requirement
from itersolve.gpu.signatures import ArrayType, ParameterType, Pointer

_SHARED_OPTIONS = ("debug", "lineinfo", "fastmath", "opt")
_LOADERS = {
    "PTXSource": "from_ptx",
    "Cubin": "from_cubin",
    "Fatbin": "from_fatbin",
    "Object": "from_object",
    "Archive": "from_library",
}


def stand_in_for_device(capability: tuple[int, int]) -> None:
    """For a process that only compiles. Numba would open a CUDA context, just to ask what a callee is compiled for."""
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)


def compile_source(source: KernelSource, capability: tuple[int, int]) -> bytes:
    return _compile(source, {}, capability, {"launch_bounds": source.launch_bounds})


def compile_wrapper(
    source: KernelSource, kernel: Any, capability: tuple[int, int], others: tuple[Any, ...] = ()
) -> tuple[bytes, ErrorTexts | None]:
    """Compiles source that calls a user's kernel as a device function, with that kernel's own options."""
    own = getattr(kernel, "targetoptions", {})  # an operator is a plain function
    if own.get("extensions"):
        raise TypeError("argument extensions are not supported: pass arrays and scalars")
    options = {name: own[name] for name in _SHARED_OPTIONS if own.get(name) is not None}
    # A new dispatcher, because the user's holds code that has been turned into an entry point.
    declared = (
        [] if getattr(kernel, "_can_compile", True) else [[types.void(*signature) for signature in kernel.signatures]]
    )
    callee = cuda.jit(*declared, device=True, **options)(getattr(kernel, "py_func", kernel))
    options["launch_bounds"] = own.get("launch_bounds") or source.launch_bounds
    callees = {"kernel": callee} | {callee_name(k): cuda.jit(device=True)(other) for k, other in enumerate(others, 1)}
    code = _compile(source, callees, capability, options, own.get("link") or (), own.get("max_registers"))
    if not options.get("debug"):
        return code, None
    helper = next(iter(callee.overloads.values())).call_helper

    def error_text(code: int) -> str:
        kind, args, place = helper.get_exception(code)
        where = f" (in {place[0]}, line {place[2]})" if place else ""
        return f"{kind.__name__}{''.join(f': {arg}' for arg in args or ())}{where}"

    return code, error_text


def compile_cuda_c(entry: str, text: str, capability: tuple[int, int]) -> bytes:
    """For the library's own source, which includes no header and so needs none to be installed."""
    options = ProgramOptions(arch=_architecture(capability), relocatable_device_code=True)
    return _link(entry, [Program(text, "c++", options).compile("cubin")], capability)


def _compile(
    source: KernelSource,
    callees: dict[str, Any],
    capability: tuple[int, int],
    options: dict[str, Any],
    link: Any = (),
    max_registers: int | None = None,
) -> bytes:
    namespace = {"__name__": "itersolve_kernels", **_functions(source.library), **callees}
    namespace |= {f"Tuple{number}": kind for number, kind in enumerate(source.classes)}
    exec(compile(source.text, f"<kernel {source.function}>", "exec"), namespace)
    function: Callable[..., None] = namespace[source.function]
    signature = types.void(*map(_numba_type, source.signature))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", f".*Could not find source for function: <function {source.function} ")
        (ptx, *others), _ = cuda.compile_all(
            function, signature, device=False, abi="numba", output="ptx", cc=capability, **options
        )
    if "cudaCGGetIntrinsicHandle" in ptx:
        raise TypeError("it has a grid-wide barrier: split it there into two kernels, and add both")
    entry = re.search(r"\.entry\s+(\w+)", ptx)
    assert entry is not None
    linked = [*others, *map(LinkableCode.from_path_or_obj, link)]
    debug, lineinfo = bool(options.get("debug")), bool(options.get("lineinfo"))
    objects = [_object(part, capability, debug, lineinfo) for part in (ptx, *linked)]
    return _link(entry[1], objects, capability, max_registers, debug, lineinfo)


def _object(
    part: str | LinkableCode | ObjectCode, capability: tuple[int, int], debug: bool, lineinfo: bool
) -> ObjectCode:
    if isinstance(part, str):
        return ObjectCode.from_ptx(part.encode())
    if not isinstance(part, LinkableCode):
        return part
    data = part.data.encode() if isinstance(part.data, str) else bytes(part.data)
    if (kind := type(part).__name__) == "CUSource":
        options = ProgramOptions(
            name=part.name,
            arch=_architecture(capability),
            include_path=_header_folders(),
            relocatable_device_code=True,
            debug=debug or None,
            lineinfo=lineinfo or None,
        )
        return Program(data.decode(), "c++", options).compile("cubin")
    if kind not in _LOADERS:
        raise TypeError(f"it links {part.name}, and only CUDA source, PTX, cubins and object files can be linked here")
    return getattr(ObjectCode, _LOADERS[kind])(data)


def _header_folders() -> list[str]:
    """Where numba-cuda has NVRTC look, in its order. Its own call of NVRTC makes PTX, which needs a driver."""
    numba_cuda = Path(nvrtc.__file__).parent.parent
    _, major, _ = nvrtcVersion()
    runtime, cccl = (pathfinder.locate_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    folders = [
        numba_cuda / "include" / str(major),
        runtime.abs_path if runtime else cuda.config.CUDA_INCLUDE_PATH,
        cccl.abs_path if cccl else None,
        numba_cuda / "memory_management",
        *cuda.config.CUDA_NVRTC_EXTRA_SEARCH_PATHS.split(":"),
    ]
    return [str(folder) for folder in folders if folder]


def _link(
    entry: str,
    objects: list[ObjectCode],
    capability: tuple[int, int],
    max_registers: int | None = None,
    debug: bool = False,
    lineinfo: bool = False,
) -> bytes:
    options = LinkerOptions(
        arch=_architecture(capability), max_register_count=max_registers, debug=debug or None, lineinfo=lineinfo or None
    )
    try:
        cubin = Linker(*objects, options=options).link("cubin")
    except nvjitlink.nvJitLinkError as error:
        _check_linker_version(objects, error)
        raise
    return entry.encode() + b"\0" + bytes(cubin.code)


def _check_linker_version(objects: list[ObjectCode], error: Exception) -> None:
    """Explains a failed link if nvJitLink is older than the compiler of its input.

    The packages' metadata does not show this where one of the two comes from a toolkit, or where another package
    loaded its own nvJitLink first.
    """
    if "Unsupported .version" in str(error):  # of PTX, whose heading names the release that wrote it
        headings = (re.search(rb"release (\d+)\.(\d+)", bytes(part.code)) for part in objects)
        compiler = max(((int(found[1]), int(found[2])) for found in headings if found), default=(0, 0))
    elif "bad input" in str(error):  # a cubin, which NVRTC wrote
        _, major, minor = nvrtcVersion()
        compiler = major, minor
    else:
        return
    linker = nvjitlink.version()
    if linker < compiler:
        raise Error(
            f"nvJitLink {linker[0]}.{linker[1]} cannot link code from CUDA {compiler[0]}.{compiler[1]}. "
            f'Run: pip install "{linker_requirement(*compiler)}". If that is installed already, another package '
            "loaded an older nvJitLink first: check LD_LIBRARY_PATH, and that PyTorch is for the same major version"
        ) from error


def _architecture(capability: tuple[int, int]) -> str:
    return "sm_{}{}".format(*capability)


def _numba_type(kind: ParameterType) -> Any:
    if isinstance(kind, Pointer):
        return types.CPointer(from_dtype(kind.to))
    if isinstance(kind, ArrayType):
        return types.Array(from_dtype(kind.element), kind.ndim, kind.layout)
    return from_dtype(kind)


@cache
def _functions(library: Library) -> dict[str, Any]:
    return library.build(intrinsics)
