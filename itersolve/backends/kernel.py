"""Set-up kernels: plain Python, written once for both devices, outside the tracer.

A kernel is a function of `first, end, step` and then of arrays and integers. It does the items in
`range(first, end, step)`, and many calls run at once, in any order. On a GPU the threads of a warp take turns at
consecutive items, and on the CPU a thread takes a run of them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from types import FunctionType

from itersolve.backends import primitives
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import BYTE, INDEX, INT, DType, real_part, single

Types = tuple[DType | None, ...]  # of the arrays' entries, with None for an integer
Argument = int | Array


class SetUpKernel:
    """A decorator. The function may use `primitives`, integer constants, and other functions that keep to this."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.name = function, function.__name__
        self.has_barriers = "barrier" in function.__code__.co_names

    @cached_property
    def text(self) -> str:
        """Source that stands alone. So it is its own key in the kernel cache."""
        definitions: dict[str, str] = {}
        _collect(self.function, definitions)
        return "\n".join(definitions.values())

    def usual_types(self, values: DType) -> Types:
        """For a matrix of that type."""
        known = {"int": None, "Bytes": BYTE, "Indices": INDEX, "Words": INT, "Values": values}
        known["Reals"], known["Singles"] = real_part(values), single(values)
        names = list(inspect.get_annotations(self.function).values())[3:-1]
        return tuple(known[name] for name in names)


def _collect(function: Callable[..., object], definitions: dict[str, str]) -> None:
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if name in definitions or hasattr(primitives, name):
            continue
        if isinstance(value, FunctionType):
            _collect(value, definitions)
        elif isinstance(value, int):
            definitions[name] = f"{name} = {value}"
    source = inspect.getsource(function).removeprefix("@SetUpKernel\n")
    definitions[function.__name__] = f"@jit\n{source}"


def types_of(arguments: tuple[Argument, ...]) -> Types:
    return tuple([None if isinstance(argument, int) else argument.dtype for argument in arguments])
