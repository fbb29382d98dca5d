"""Right-hand sides as the columns of an array, for `solve`. `solve_many`, and the batch beneath both, take rows."""

import math
from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.sparse.inputs import check_shape, checked_array


def has_columns(b: Any, shape: tuple[int, ...]) -> bool:
    """Whether `b` has two axes, and is not one vector for an `x` of that shape."""
    given = np.asarray(b, object).shape if isinstance(b, list | tuple) else getattr(b, "shape", ())
    return len(given) == 2 and tuple(given) not in (shape, (math.prod(shape), 1))


def checked_columns_of(B: object, shape: tuple[int, ...]) -> Vector:
    view, rows = checked_array(B, "b"), math.prod(shape)
    if view.shape[0] != rows:
        raise ValueError(
            f"b has shape {view.shape}, but A has {rows:,} rows: it needs shape {shape}. {_which_takes_what(rows)}"
        )
    return view


def check_shape_of_rows(B: Vector, shape: tuple[int, ...]) -> None:
    try:
        check_shape(B, "B", shape, batch=True)
    except ValueError as error:
        raise ValueError(f"{error}. {_which_takes_what(math.prod(shape))}") from None


def _which_takes_what(rows: int) -> str:
    return f"solve takes k right-hand sides as columns, of shape ({rows}, k), and solve_many as rows, (k, {rows})"


def transposed(view: Vector) -> Vector:
    return view.transposed() if isinstance(view, DeviceArray) else view.T


def guesses_as_rows(x0: object, B: Vector) -> Vector:
    """One vector is the guess for every column."""
    view, (rows, count) = checked_array(x0, "x0"), B.shape
    if view.shape == B.shape:
        return transposed(view)
    if view.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"x0 has shape {view.shape}, but b has shape {B.shape}: it needs that, or shape ({rows},)")
    return view.repeated(count) if isinstance(view, DeviceArray) else np.broadcast_to(view.reshape(rows), (count, rows))
