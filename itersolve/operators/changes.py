"""Checks an update, and makes the system that it leads to."""

import copy
from typing import Any

import numpy as np

from itersolve.operators.function import MatrixFreeOperator, as_linear_operator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.sparse.foreign import on_host
from itersolve.sparse.inputs import working_dtype
from itersolve.sparse.pattern import Pattern


def check_fits(dtype: np.dtype[Any], name: str, stored: np.dtype[Any]) -> None:
    if dtype.kind == "c" and stored.kind != "c":
        raise TypeError(f"{name} is complex, and the solver's matrix is {stored}: make a new Solver")


def promoted(A: Any, dtype: np.dtype[Any]) -> Any:
    """A matrix in a type that holds that one too. SciPy's own astype would reorder its entries."""
    host = on_host(A, "A")
    if isinstance(host, np.ndarray):
        return A if host.dtype == (wide := working_dtype(host.dtype, dtype)) else host.astype(wide)
    if getattr(host, "format", None) not in ("csr", "csc", "coo", "bsr") or host.dtype == working_dtype(
        host.dtype, dtype
    ):
        return A
    host = copy.copy(host)
    host.data = host.data.astype(working_dtype(host.dtype, dtype))
    return host


def changed_operator(
    old: LinearOperator, pattern: Pattern | None, A: Any, args: Any
) -> tuple[LinearOperator, Pattern | None]:
    """The solver keeps its type, so a new matrix is rounded to it."""
    if args is not None:
        if not isinstance(old, MatrixFreeOperator):
            raise ValueError("args= updates an Operator, and the solver has a matrix: use A or values=")
        return MatrixFreeOperator(old.operator._with_args(args), old._told_hermitian), None
    if A is None:
        return old, pattern
    new = as_linear_operator(A, "A", old._told_hermitian)
    if (new.has_entries, new.is_opaque) != (old.has_entries, old.is_opaque):
        raise TypeError("a matrix, a row function and a matvec cannot take each other's place: make a new Solver")
    if new.shape != old.shape:
        raise ValueError(f"the new A is for x of shape {new.shape}, and the solver for {old.shape}")
    check_fits(new.dtype, "the new A", old.dtype)
    if pattern is None:
        return new, None
    pattern, matrix = pattern.holding(new.matrix.astype(old.dtype, copy=False))
    return old.with_matrix(matrix), pattern
