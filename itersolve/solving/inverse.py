"""A solver as `A⁻¹`, in the `LinearOperator` of SciPy or of CuPy."""

from __future__ import annotations

import importlib
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from itersolve.operators.function import Operator
from itersolve.operators.given import Given, device_arrays
from itersolve.support.dtypes import DType

if TYPE_CHECKING:
    from itersolve.solving.solver import Solver


def is_cupys(given: Given) -> bool:
    takes_cupys = isinstance(given, Operator) and given._library == "cupy"
    return takes_cupys or any(array.library == "cupy" for array in device_arrays(given))


def inverse_operator(solver: Solver, shape: tuple[int, ...], dtype: DType, for_cupy: bool) -> Any:
    """`shape` is that of the solver's `x`. The caller sees no `Result`, so a failure always warns."""
    arrays = importlib.import_module("cupy" if for_cupy else "numpy")
    linalg = importlib.import_module("cupyx.scipy.sparse.linalg" if for_cupy else "scipy.sparse.linalg")
    rows = prod(shape)

    def of_vector(trans: str, vector: Any) -> Any:
        b = arrays.asarray(vector).reshape(shape)
        x0 = None if solver._x0 is None else arrays.zeros_like(b)  # that is a guess for another right-hand side
        return solver.solve(b, x0, trans=trans, warn=True).x.reshape(rows)

    def of_columns(trans: str, columns: Any) -> Any:
        B = arrays.asarray(columns.toarray() if hasattr(columns, "toarray") else columns).T
        return solver.solve_many(B.reshape(len(B), *shape), trans=trans, warn=True).x.reshape(len(B), rows).T

    return linalg.LinearOperator(
        (rows, rows),
        matvec=partial(of_vector, "N"),
        rmatvec=partial(of_vector, "H"),
        matmat=partial(of_columns, "N"),
        rmatmat=partial(of_columns, "H"),
        dtype=dtype,
    )
