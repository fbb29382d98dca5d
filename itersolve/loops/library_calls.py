"""What the functions of Python, NumPy and Numba do with the arrays that a kernel hands them.

A function that is not described here may write to all of them.
"""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from itersolve.loops import aliases
from itersolve.loops.aliases import PLAIN, Array, Constant, CudaName, Known, Member, Slice, Thing, Things, Tuple, only

_ALL = sys.maxsize
_READING_BUILTINS = (abs, all, any, bool, complex, divmod, float, int, len, max, min, pow, print, range, round, sum)
# As a method or as a function of NumPy's, these read that many arrays. A later argument may be `out`.
_INPUTS = {
    **dict.fromkeys(("sum", "prod", "mean", "std", "var", "min", "max", "amin", "amax", "argmin", "argmax"), 1),
    **dict.fromkeys(("all", "any", "cumsum", "cumprod", "nansum", "nanmin", "nanmax", "count_nonzero", "trace"), 1),
    **dict.fromkeys(("conj", "conjugate", "item", "copy", "astype", "flatten", "norm", "shape", "size", "ndim"), 1),
    **dict.fromkeys(("dot", "vdot", "searchsorted"), 2),
}
_VIEW_METHODS = ("ravel", "squeeze", "transpose", "view")
_CUDA_LOADS = ("ldca", "ldcg", "ldcs", "ldcv", "ldlu")
_CUDA_STORES = ("stcg", "stcs", "stwb", "stwt")


@dataclass(frozen=True)
class Effect:
    result: Things = frozenset([PLAIN])
    inputs: int = _ALL  # how many of the first arguments are only read, or are followed into the result
    writes_first: bool = False


UNREADABLE = Effect(inputs=0)


def effect_of(callee: Thing, args: Sequence[Things]) -> Effect | None:
    """None if nothing is known of the callee. The array of a method is not among `args`."""
    match callee:
        case Member(array, name):
            return _method(array, name, args)
        case CudaName(path) if path:
            return _cuda_function(path, args)
        case Known(function):
            return _structural_function(function, args) or _reading_function(function)
    return None


def _method(array: Array, name: str, args: Sequence[Things]) -> Effect | None:
    if name == "reshape":
        dimensions = max(map(_length_of_shape, args[0])) if len(args) == 1 else len(args)
        # One more, because its entries may be records.
        return Effect(only(Array(array.leaf, dimensions + 1)))
    if name in _VIEW_METHODS:
        return Effect(only(array))
    return Effect(inputs=_INPUTS[name] - 1) if name in _INPUTS else None


def _length_of_shape(shape: Thing) -> int:
    if isinstance(shape, Tuple):
        return len(shape.parts)
    return 1 if isinstance(shape, Constant) else aliases.MOST_DIMENSIONS


def _cuda_function(path: tuple[str, ...], args: Sequence[Things]) -> Effect | None:
    if "atomic" in path or path[-1] in _CUDA_STORES:
        return Effect(writes_first=True)
    if path[-1] in ("grid", "gridsize") and args:
        return Effect(frozenset(map(_grid_position, args[0])))
    return Effect() if path[-1] in _CUDA_LOADS else None


def _grid_position(dimensions: Thing) -> Thing:
    match dimensions:
        case Constant(2 | 3 as count):
            return Tuple((only(PLAIN),) * count)
    return PLAIN


def _structural_function(function: object, args: Sequence[Things]) -> Effect | None:
    """Those whose result holds their arguments."""
    if function is slice:
        return Effect(frozenset(map(_slice, itertools.product(*args))))
    if function is tuple and args and all(isinstance(thing, Tuple) for thing in args[0]):  # as in f(*some, more)
        return Effect(args[0])
    if function is zip:
        return _iterator_of(*map(aliases.elements, args))
    if function is enumerate and args:
        return _iterator_of(only(PLAIN), aliases.elements(args[0]))
    if _package(function) == "numba" and getattr(function, "__name__", None) == "literal_unroll" and args:
        return Effect(args[0])
    if isinstance(function, type) and issubclass(function, tuple):
        fields = getattr(function, "_fields", None)
        return Effect(only(Tuple(tuple(args), fields))) if fields and len(fields) == len(args) else None
    return None


def _slice(bounds: tuple[Thing, ...]) -> Slice:
    values = [bound.value for bound in bounds if isinstance(bound, Constant)]
    numbers = tuple(value for value in values if isinstance(value, int | None))
    return Slice(numbers if len(numbers) == len(bounds) else None)


def _iterator_of(*parts: Things) -> Effect:
    return Effect(only(Tuple((only(Tuple(parts)),))))


def _reading_function(function: object) -> Effect | None:
    if isinstance(function, np.ufunc):
        return Effect(inputs=function.nin)
    is_numpy_type = isinstance(function, type) and issubclass(function, np.generic)
    is_numba_type = _package(type(function)) == "numba" and hasattr(function, "cast_python_value")
    if is_numpy_type or is_numba_type or function in _READING_BUILTINS or _package(function) in ("math", "cmath"):
        return Effect()
    name = getattr(function, "__name__", "")
    return Effect(inputs=_INPUTS[name]) if _package(function) == "numpy" and name in _INPUTS else None


def _package(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]
