"""Compiles generated source with Numba, to LLVM's intermediate form."""

import inspect
from functools import cache
from math import nan, sqrt
from types import SimpleNamespace
from typing import Any

import numba
from numba import types

from itersolve.backends.cpu.diagonals import block_on_stack, multiply_diagonals
from itersolve.backends.cpu.intrinsics import exact_product, jit, loose_add, pointer, select
from itersolve.compiler.arithmetic import arithmetic
from itersolve.errors import Error

_WORDS = types.CPointer(types.int64)


@jit
def combine_all(basis: Any, n: int, first: int, end: int, spare: int, coefficients: Any, count: int) -> None:
    for i in range(first, end):
        basis[spare * n + i] = 0
    for k in range(count):
        coefficient = coefficients[k]
        for i in range(first, end):
            basis[spare * n + i] += coefficient * basis[k * n + i]


@jit
def combine(basis: Any, n: int, i: int, coefficients: Any, count: int) -> Any:
    total = 0.0
    for k in range(count):
        total += coefficients[k] * basis[k * n + i]
    return total


@jit
def dots_with(
    partials: Any, place: int, basis: Any, n: int, first: int, end: int, vector: Any, count: int, zero: Any
) -> None:
    for k in range(count):
        total = zero
        for i in range(first, end):
            total = loose_add(total, (zero + basis[k * n + i]).conjugate() * vector[i])
        partials[place + k] = total


@jit
def value_or_nan(function: Any, args: Any) -> Any:
    try:
        return function(*args)
    except Exception:
        return nan


@cache
def _functions() -> dict[str, Any]:
    target = SimpleNamespace(
        jit=jit, select=select, exact_product=exact_product, sqrt=sqrt, as_array=numba.carray, value_or_nan=value_or_nan
    )
    own = {"pointer": pointer, "loose_add": loose_add, "dots_with": dots_with}
    own |= {"combine": combine, "combine_all": combine_all}
    return arithmetic(target) | own | {"block_on_stack": block_on_stack, "multiply_diagonals": multiply_diagonals}


def compile_source(function: str, text: str, callee: Any = None) -> Any:
    """A C function of tables of words, and of words where it says `int`. It may call a user's function as `kernel`."""
    if numba.config.DISABLE_JIT:
        raise Error("the solver's kernels must be compiled, but NUMBA_DISABLE_JIT is set: unset it")
    namespace = {"__name__": "itersolve_kernels", **_functions()}
    if callee is not None:
        namespace["kernel"] = numba.njit(callee, error_model="numpy", forceinline=True)
    exec(compile(text, f"<stage {function}>", "exec"), namespace)
    parameters = inspect.signature(namespace[function], eval_str=True).parameters.values()
    signature = types.void(*(types.int64 if parameter.annotation is int else _WORDS for parameter in parameters))
    return numba.cfunc(signature, error_model="numpy", _nrt=callee is not None)(namespace[function])
