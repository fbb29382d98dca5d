"""Operators without a stored matrix."""

from __future__ import annotations

import copy
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.libraries import library_of
from itersolve.gpu.transfer import as_host
from itersolve.gpu.values import Value, as_value
from itersolve.operators.frozen import frozen, restored, snapshot_of
from itersolve.operators.matvec import Matvec
from itersolve.sparse.inputs import checked_vector, not_square
from itersolve.sparse.limits import MAX_ROWS
from itersolve.support.checks import check_flag, check_integer
from itersolve.support.dtypes import HostArray, working_dtype

Shape = SupportsIndex | Sequence[SupportsIndex]
_ROW_FUNCTIONS = ("_function", "_adjoint_function")


class Operator:
    """`A`, or a preconditioner, as a function that gives one entry of `A u`. It is fused into the method's kernels.

    Args:
        function: `function(i, u, *args)`, with one index for each dimension. Plain Python that Numba can compile.
        shape: Of `u`, and so of `x`: one to three dimensions.
        args: Scalars and arrays. Device arrays are held by reference, and host arrays are copied.
        hermitian: Whether it is. method="auto" and CG's preconditioners go by this.
        diagonal: One number, or one for each entry. Jacobi scaling needs it.
        adjoint: The same kind of function for `Aᴴ`, with the same `args`. `lstsq` and transposed solves need it.
        out_shape: Of `A u`, and so of `b`, if that is not `shape`. `function` takes its indices.
    """

    _matvec: Callable[[Any, Any], None]  # always leaves the product in its second argument
    _adjoint_matvec: Callable[[Any, Any], None] | None = None
    _may_lack_adjoint = False  # every LinearOperator has an rmatvec, and only calling it tells whether it works

    def __init__(
        self,
        function: Callable[..., object],
        shape: Shape,
        dtype: DTypeLike = np.float64,
        args: tuple[object, ...] = (),
        hermitian: bool = False,
        diagonal: object = None,
        *,
        adjoint: Callable[..., object] | None = None,
        out_shape: Shape | None = None,
    ) -> None:
        self._describe(shape, out_shape, dtype, hermitian, diagonal)
        self._function: FunctionType | None = _row_function(function)
        self._adjoint_function = None if adjoint is None else _row_function(adjoint)
        self._args = self._checked_args(args)

    @classmethod
    def from_matvec(
        cls,
        f: Callable[[Any, Any], object],
        shape: Shape,
        dtype: DTypeLike = np.float64,
        *,
        hermitian: bool = False,
        diagonal: object = None,
        adjoint: Callable[[Any, Any], object] | None = None,
        out_shape: Shape | None = None,
    ) -> Operator:
        """`f(x, out)` writes `A x` into `out`, or returns it. Both are in the library of `b`. The mode is `plain`.

        `adjoint` does the same for `Aᴴ`. `shape` is that of `x`, and `out_shape` that of `A x`, if it is another.
        """
        if not callable(f):
            raise TypeError(f"from_matvec takes a function f(x, out), not {type(f).__name__}")
        if not (adjoint is None or callable(adjoint)):
            raise TypeError(f"adjoint must be a function g(y, out), not {type(adjoint).__name__}")
        operator = cls.__new__(cls)
        operator._describe(shape, out_shape, dtype, hermitian, diagonal)
        operator._function, operator._args, operator._matvec = None, (), Matvec(f)
        operator._adjoint_function = None
        operator._adjoint_matvec = None if adjoint is None else Matvec(adjoint)
        return operator

    @property
    def _adjoint(self) -> Operator | None:
        """`Aᴴ`, if it is known. It shares the `args`."""
        if self._hermitian:
            return self
        if self._adjoint_function is None and self._adjoint_matvec is None:
            return None
        adjoint = copy.copy(self)
        adjoint.shape, adjoint.out_shape, adjoint._may_lack_adjoint = self.out_shape, self.shape, False
        adjoint._function, adjoint._adjoint_function = self._adjoint_function, self._function
        adjoint._diagonal = None if self._diagonal is None else self._diagonal.conj()
        if self._adjoint_matvec is not None:
            adjoint._matvec, adjoint._adjoint_matvec = self._adjoint_matvec, self._matvec
        if self._may_lack_adjoint:
            library = sys.modules["cupy"] if self._library == "cupy" else np
            try:
                adjoint._matvec(library.zeros(self.out_shape, self.dtype), library.zeros(self.shape, self.dtype))
            except NotImplementedError:
                return None
            self._may_lack_adjoint = False
        return adjoint

    def __copy__(self) -> Operator:
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, object]) -> Operator:
        """Device arrays are held by reference, so the copy refers to the same ones."""
        memo[id(self)] = duplicate = copy.copy(self)
        vars(duplicate).update(copy.deepcopy({k: v for k, v in vars(self).items() if k != "_args"}, memo))
        duplicate._args = tuple(arg if isinstance(arg, DeviceArray) else arg.copy() for arg in self._args)
        return duplicate

    def __getstate__(self) -> dict[str, object]:
        """A row function goes by value: found by name, it would read the globals of the process that loads it."""
        for arg in self._args:
            if isinstance(arg, DeviceArray):
                raise TypeError(
                    f"an Operator cannot be pickled while its {arg.name} is a device array, which it holds by "
                    "reference: give it a host array, or make the Operator in the process that uses it"
                )
        return vars(self) | {name: snapshot_of(f) for name in _ROW_FUNCTIONS if (f := getattr(self, name))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.out_shape, self._adjoint_function = state["shape"], None  # a pickle of an earlier release has neither
        vars(self).update(state | {name: restored(state[name]) for name in _ROW_FUNCTIONS if state.get(name)})

    def _describe(
        self, shape: object, out_shape: object, dtype: DTypeLike, hermitian: object, diagonal: object
    ) -> None:
        self.shape = _checked_shape(shape, "shape", "x")
        self.out_shape = self.shape if out_shape is None else _checked_shape(out_shape, "out_shape", "A x")
        if np.dtype(dtype).kind not in "biufc" or np.finfo(working_dtype(np.dtype(dtype))).bits > 64:
            raise TypeError(
                f"dtype must be a real or complex type of single or double precision, not {np.dtype(dtype)}"
            )
        self.dtype, self._hermitian = working_dtype(np.dtype(dtype)), check_flag("hermitian", hermitian)
        if self.out_shape != self.shape and (self._hermitian or diagonal is not None):
            raise ValueError(
                f"hermitian=True and diagonal= are for a square Operator, and this one maps shape {self.shape} to "
                f"{self.out_shape}"
            )
        self._library: str | None = None  # of the arrays that a matvec takes, if it is not that of b
        self._diagonal: HostArray | None = None
        if diagonal is not None:
            given = np.full(self.shape, diagonal) if np.isscalar(diagonal) else diagonal
            entries = checked_vector(given, "diagonal", self.shape)
            self._diagonal = as_host(entries).flatten()

    def _checked_args(self, args: object) -> tuple[HostArray | DeviceArray, ...]:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple, not {type(args).__name__}: write args=(value,)")
        for function, shape in ((self._function, self.out_shape), (self._adjoint_function, self.shape)):
            if function is not None:
                _check_parameters(function, len(shape), len(args))
        values = [as_value(arg, f"args[{number}]") for number, arg in enumerate(args)]
        for number, value in enumerate(values):
            check_integer(f"each extent of args[{number}]", max(value.shape, default=0), 0, 2**32 - 1)
            if isinstance(value, DeviceArray) and value.view.layout != "C":
                raise ValueError(f"{value.name} is held by reference, so it must be C-contiguous")
        return tuple(map(_held, args, values))

    def _with_args(self, args: object) -> Operator:
        """Each keeps its type, so that nothing is compiled."""
        if self._function is None:
            raise ValueError("args= updates an Operator made from a row function, and this one is a matvec")
        changed = copy.copy(self)
        if len(new := self._checked_args(args)) != len(self._args):
            raise ValueError(f"the Operator has {len(self._args)} args, and {len(new)} are given")
        kept = []
        for number, (old, value) in enumerate(zip(self._args, new, strict=True)):
            if not value.shape and isinstance(value, np.ndarray) and np.can_cast(value.dtype, old.dtype, "same_kind"):
                value = value.astype(old.dtype)
            if (value.dtype, len(value.shape)) != (old.dtype, len(old.shape)):
                was, now = (f"{len(v.shape)}-D {v.dtype}" for v in (old, value))
                raise TypeError(f"args[{number}] was {was}, and cannot become {now}")
            kept.append(value)
        changed._args = tuple(kept)
        return changed


def _checked_shape(shape: object, name: str, of: str) -> tuple[int, ...]:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"{name} is that of {of}, with one to three dimensions, not {shape!r}")
    checked = tuple(check_integer(f"each of {name}", extent, 0) for extent in extents)
    check_integer(f"the size of {name}", math.prod(checked), 0, MAX_ROWS)
    return checked


def _row_function(function: object) -> FunctionType:
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function):
        raise TypeError(f"an Operator takes a plain function, not {function!r}: see also Operator.from_matvec")
    return frozen(function)


def _check_parameters(function: FunctionType, indices: int, args: int) -> None:
    try:
        inspect.signature(function).bind(*range(indices + 1 + args))
    except TypeError:
        needs = f"{indices} indices, u and {args} args"
        raise TypeError(f"{function.__name__}{inspect.signature(function)} must take {needs}") from None


def _held(given: object, value: Value) -> HostArray | DeviceArray:
    """A device array is not copied, nor is one of Numba's simulator, which is in host memory."""
    is_on_device = isinstance(value, DeviceArray) or library_of(given) == "numba"
    return value if is_on_device and not isinstance(value, np.generic) else np.array(value, order="C")


def as_operator(given: Any, name: str, *, any_shape: bool = False) -> Operator | None:
    """SciPy's and CuPy's LinearOperator too."""
    if isinstance(given, Operator):
        if not any_shape and given.out_shape != given.shape:
            raise not_square(name, f"must be square, but maps shape {given.shape} to {given.out_shape}")
        return given
    if not (hasattr(given, "matvec") and hasattr(given, "shape")):
        return None
    if len(given.shape) != 2:
        raise ValueError(f"{name} must have rows and columns, but has shape {tuple(given.shape)}")
    rows, columns = given.shape
    if not any_shape and rows != columns:
        raise not_square(name, f"must be square, but has shape {tuple(given.shape)}")

    apply = partial(_apply_linear_operator, given)
    operator = Operator.from_matvec(apply, columns, getattr(given, "dtype", None) or np.float64, out_shape=rows)
    operator._matvec = apply  # it is known to write to out, so nothing has to find that out
    operator._library = "cupy" if any(k.__module__.startswith("cupyx") for k in type(given).__mro__) else "numpy"
    if hasattr(given, "rmatvec"):
        operator._adjoint_matvec, operator._may_lack_adjoint = partial(_apply_adjoint, given), True
    return operator


def _apply_linear_operator(linear_operator: Any, x: Any, out: Any) -> None:
    out[...] = linear_operator.matvec(x).reshape(-1)


def _apply_adjoint(linear_operator: Any, y: Any, out: Any) -> None:
    out[...] = linear_operator.rmatvec(y).reshape(-1)
