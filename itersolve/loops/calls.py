"""A call of a user's kernel, a fill or a copy: described first, and made a launch once its values are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from itersolve.errors import Error
from itersolve.gpu.device import Device
from itersolve.gpu.elementwise import elementwise_shape
from itersolve.gpu.kernel_writer import KernelWriter
from itersolve.gpu.kernels import Kernel, load_kernel, load_wrapper
from itersolve.gpu.launch import ONE, Dimensions, Launch
from itersolve.gpu.signatures import View
from itersolve.gpu.stream import Stream
from itersolve.loops.operands import Leaf, Operand, Param, as_operand, describe, leaves
from itersolve.loops.placeholders import PlaceholderValues, as_dimensions, convert
from itersolve.support.checks import check_integer
from itersolve.support.tables import printable

Placed = Mapping[Leaf, View | np.generic]  # each operand as the device sees it


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    label: str  # for errors
    operation: str  # "kernel", "fill", "copy" or "solve"
    args: tuple[Operand, ...]
    kernel: Any = None
    grid: object = None
    block: object = None
    shared_bytes: int = 0

    @property
    def is_one_thread(self) -> bool:
        return bool(self.grid == ONE and self.block == ONE)

    @property
    def is_debug(self) -> bool:
        return bool(getattr(self.kernel, "targetoptions", {}).get("debug"))

    def shape(self, bindings: PlaceholderValues) -> tuple[Dimensions, Dimensions] | None:
        """The grid and block of a user's kernel."""
        if self.kernel is None:
            return None
        return bindings.dimensions(self.grid, "grid", self.label), bindings.dimensions(self.block, "block", self.label)

    def check(self, placed: Placed) -> None:
        """Refuses a fill or a copy that its operands do not allow."""
        if self.kernel is not None:
            return
        (target_leaf, source_leaf) = leaves(self.args)
        target, source = placed[target_leaf], placed[source_leaf]
        if not isinstance(target, View):
            raise TypeError(f"{self.label} writes to an array, but {target_leaf} is {describe(target)}")
        if isinstance(source, View) == (self.operation == "fill"):
            needed = "a scalar" if self.operation == "fill" else "an array"
            raise TypeError(f"{self.label} takes {needed}, but {source_leaf} is {describe(source)}")
        if not isinstance(source, View):
            if convert(source, target.dtype) is None:
                raise ValueError(f"{self.label}: {source_leaf} is {source}, which {describe(target)} cannot hold")
        elif source.shape != target.shape:
            raise ValueError(f"{self.label}: {target_leaf} has shape {target.shape}, and {source_leaf} {source.shape}")
        elif source != target and source.overlaps(target):
            raise ValueError(
                f"{self.label}: its source and target overlap, and threads would race. Copy by way of a third array"
            )
        elif not np.can_cast(source.dtype, target.dtype, "same_kind"):
            raise TypeError(f"{self.label}: {source_leaf} holds {source.dtype}, which does not fit in {target.dtype}")


def kernel_call(
    role: str, kernel: object, grid: object, block: object, args: object, shared_bytes: object, name: object
) -> Call:
    """`role` says which one this is, as in "stage 2"."""
    refuse_mlir_kernel(role, kernel)
    if not (hasattr(kernel, "py_func") and hasattr(kernel, "forall")):
        raise TypeError(f"{role} must be a function decorated with numba.cuda.jit, not {kernel!r}")
    name = checked_name(name, kernel.py_func.__name__)
    label = f"{role} ({name})"
    if not isinstance(args, tuple | list):
        raise TypeError(f"args of {label} must be a tuple, not {type(args).__name__}: write args=(x,)")
    code = kernel.py_func.__code__
    names = code.co_varnames[: code.co_argcount]
    if len(args) != len(names):
        raise TypeError(f"{label} takes {len(names)} arguments ({', '.join(names)}), but args has {len(args)}")
    operands = tuple(as_operand(arg, f"argument {n} of {label}") for n, arg in zip(names, args, strict=True))
    grid, block = (_dimensions(given, what, label) for given, what in ((grid, "grid"), (block, "block")))
    shared_bytes = check_integer(f"shared_bytes of {label}", shared_bytes, 0)
    return Call(name, label, "kernel", operands, kernel, grid, block, shared_bytes)


def refuse_mlir_kernel(role: str, kernel: object) -> None:
    """numba-cuda-mlir's kernels have the attributes of numba-cuda's, but numba-cuda cannot compile what they call."""
    if any(kind.__module__.partition(".")[0] == "numba_cuda_mlir" for kind in type(kernel).__mro__):
        raise TypeError(
            f"{role} was decorated by numba-cuda-mlir, and itersolve compiles with numba-cuda: "
            "write `from numba import cuda` in place of `from numba_cuda_mlir import cuda`"
        )


def elementwise_call(role: str, operation: str, target: object, source: object, name: object) -> Call:
    name = checked_name(name, operation)
    label = f"{role} ({name})"
    if isinstance(target, tuple) or isinstance(source, tuple):
        raise TypeError(f"{label} takes arrays and scalars, not tuples")
    second = "the value" if operation == "fill" else "the source"
    return Call(
        name,
        label,
        operation,
        (as_operand(target, f"the target of {label}"), as_operand(source, f"{second} of {label}")),
    )


def checked_name(name: object, default: str) -> str:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    return printable(name or default)  # errors show it


def _dimensions(given: object, role: str, label: str) -> object:
    parts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if callable(given) or any(isinstance(part, Param) for part in parts):
        return parts if isinstance(given, list) else given
    return as_dimensions(given, role, f"the {role} of {label}")


class Wrapper(KernelWriter):
    """Writes a kernel that makes a call."""

    def write_call(self, call: Call, emit: Callable[[Leaf], str], go_on_after_error: bool = False) -> None:
        def text(operand: Operand) -> str:
            if not isinstance(operand, tuple):
                return emit(operand)
            parts = f"({''.join(text(part) + ', ' for part in operand)})"
            if not hasattr(operand, "_fields"):
                return parts
            self._classes.append(type(operand))
            return f"Tuple{len(self._classes) - 1}{parts}"

        args = text(call.args)
        self.lines.append(f"call_regardless(kernel, {args})" if go_on_after_error else f"{call.operation}{args}")

    def launch(self, device: Device, call: Call, placed: Placed, shape: tuple[Dimensions, Dimensions] | None) -> Launch:
        if shape is None:
            target = placed[next(leaves(call.args))]
            kernel, shape = load_kernel(device, self.source(call.operation)), elementwise_shape(device, target.size)
        else:
            kernel = self._compile(device, call, placed)
        launch = Launch(call.label, kernel, *shape, self._arguments, call.shared_bytes)
        launch.check_fit()
        launch.name = call.name
        return launch

    def _compile(self, device: Device, call: Call, placed: Placed) -> Kernel:
        try:
            return load_wrapper(device, self.source(call.kernel.py_func.__name__), call.kernel)
        except (Error, MemoryError):
            raise
        except Exception as error:
            names = [str(leaf).removesuffix(f" of {call.label}") for leaf in leaves(call.args)]
            given = "; ".join(
                f"{n}: {describe(placed[leaf])}" for n, leaf in zip(names, leaves(call.args), strict=True)
            )
            raise TypeError(f"{call.label} does not compile with {given or 'no arguments'}.\n{error}") from error


def clear_exception(launch: Launch, stream: Stream) -> None:
    if launch.kernel.error_texts is not None:
        stream.zero(launch.kernel.error_address, 4)


def raise_exception(launch: Launch, label: str, stream: Stream) -> None:
    """Raises what a kernel compiled with debug=True raised, if anything."""
    if launch.kernel.error_texts is not None:
        code = np.zeros(1, np.int32)
        stream.copy(code.ctypes.data, launch.kernel.error_address, 4)
        stream.wait(f"checking {label}")
        if code[0]:
            clear_exception(launch, stream)
            raise Error(f"{label} raised {launch.kernel.error_texts(int(code[0]))}")
