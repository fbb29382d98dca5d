"""Where a solution goes: a new array in the library of `b`, or the caller's own."""

from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array, why_not_writeable
from itersolve.gpu.libraries import check_readable, in_library_of, is_lazy_view, library_of
from itersolve.gpu.values import view_of
from itersolve.solving import columns
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.request import Precision
from itersolve.sparse.inputs import checked_array, checked_vector

Views = tuple[Vector, Vector | None, Vector, Precision]  # of b and x0, and of where the solution goes


class Vectors:
    """Checks a solve's vectors. A time loop gives the same device arrays at every step, so it remembers the last."""

    def __init__(self) -> None:
        self._last: tuple[Any, Any, Any, Precision] | None = None

    def checked(self, chain: FallbackChain, b: Any, x0: Any, out: Any) -> Views:
        if (last := self._last) is not None and all(map(_is_still, last[:3], (b, x0, out))):
            return last
        known = None if x0 is None else checked_vector(x0, "x0", chain.A.shape)
        views = _with_solution(chain, checked_vector(b, "b", chain.A.shape), known, b, out, out is x0)
        is_on_device = all(isinstance(view, DeviceArray) for view in views[:3] if view is not None)
        self._last = views if out is not None and is_on_device else None
        return views


def expected_vectors(right_hand_sides: tuple[Any, ...], x0: Any, shape: tuple[int, ...]) -> tuple[list[Vector], int]:
    """Views of those that a solver is made for, with its guess, and the number of systems. It may be one of columns."""
    if right_hand_sides and columns.has_columns(right_hand_sides[0], shape):
        B = columns.checked_columns_of(right_hand_sides[0], shape)
        return [B] if x0 is None else [B, columns.guesses_as_rows(x0, B)], B.shape[1]
    vectors = [checked_vector(b, "b", shape) for b in right_hand_sides]
    return vectors if x0 is None else [*vectors, checked_vector(x0, "x0", shape)], 1


def checked_rows(chain: FallbackChain, B: Any, x0: Any) -> Views:
    """For `solve_many`."""
    shape, rows = chain.A.shape, checked_array(B, "B")
    columns.check_shape_of_rows(rows, shape)
    guesses = None if x0 is None else checked_vector(x0, "x0", shape, batch=True)
    if guesses is not None and guesses.shape[0] != rows.shape[0]:
        raise ValueError(f"x0 has {guesses.shape[0]} guesses, but B has {rows.shape[0]} right-hand sides")
    return _with_solution(chain, rows, guesses, B)


def columns_as_rows(chain: FallbackChain, B: Any, x0: Any, out: Any) -> Views:
    """For `solve` with several right-hand sides."""
    given = columns.checked_columns_of(B, chain.A.shape)
    _, guesses, x, precision = _with_solution(
        chain, given, None if x0 is None else columns.guesses_as_rows(x0, given), B, out
    )
    return columns.transposed(given), guesses, columns.transposed(x), precision


def _with_solution(
    chain: FallbackChain, b: Vector, x0: Vector | None, given: Any, out: Any = None, is_in_place: bool = False
) -> Views:
    """`given` is the caller's own `b`."""
    precision = chain.precision([b] if x0 is None else [b, x0], given if out is None else out)
    dtype = precision.returned
    x = new_solution(b, dtype) if out is None else _checked_out(out, b, dtype, x0 if is_in_place else None)
    if (gpu := chain.target.gpu) is not None:
        for vector in (b, x0, x):
            if isinstance(vector, DeviceArray):
                vector.check_on(gpu.index)
    return b, x0, x, precision


def new_solution(b: Vector, dtype: np.dtype[Any]) -> Vector:
    return b.new_like(dtype) if isinstance(b, DeviceArray) else np.empty(b.shape, dtype)


def _is_still(view: DeviceArray | None, given: Any) -> bool:
    return given is None if view is None else view.is_still(given)


def as_given(x: Vector, b: Any) -> Any:
    """The solution as an array of the library that `b` came from."""
    return x.array if isinstance(x, DeviceArray) else in_library_of(b, x)


def _checked_out(out: Any, b: Vector, dtype: np.dtype[Any], known: Vector | None) -> Vector:
    """`known` is a view of `out` that has been made already."""
    check_readable(out, "out")
    library = library_of(out)
    if library == "jaxlib" or is_lazy_view(out):
        raise TypeError("out cannot be written in place: it is a JAX array, or a conjugated or negated view")
    if is_device_array(out):
        view: Vector = DeviceArray(out, "out") if known is None else known
    elif isinstance(out, np.ndarray) or library == "torch":
        view = np.asarray(out)
    else:
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    check_out(view, b, dtype)
    return view


def check_out(view: Vector, b: Vector, dtype: np.dtype[Any]) -> None:
    if view.shape != b.shape:
        raise ValueError(f"out has shape {view.shape}, but b has shape {b.shape}")
    if view.dtype != dtype:
        raise TypeError(f"out holds {view.dtype}, but the solution is {dtype}")
    written, read = view_of(view), view_of(b)
    repeats = any(stride == 0 and extent > 1 for stride, extent in zip(written.strides, written.shape, strict=True))
    if repeats or why_not_writeable(view):
        raise ValueError("out is read-only, or a broadcast view")
    if written.overlaps(read):
        raise ValueError("out shares memory with b, which a solve never modifies")
