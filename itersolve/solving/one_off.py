"""solve() and solve_many(): a Solver that is used once."""

from typing import Any

import numpy as np

from itersolve.gpu.libraries import check_readable
from itersolve.operators.function import Operator
from itersolve.operators.given import as_given_operator, shape_of_x
from itersolve.result import BatchResult, Result
from itersolve.solving.columns import check_shape_of_rows
from itersolve.solving.solver import Solver
from itersolve.sparse.inputs import checked_array


def solve(
    A: Any,
    b: Any,
    *,
    method: Any = "auto",
    M: Any = "auto",
    x0: Any = None,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    hermitian: bool | None = None,
    nullspace: Any = None,
    device: str = "auto",
    mode: str = "auto",
    unroll: int | str = "auto",
    history: bool = False,
    progress: bool = False,
    warn: bool = True,
    stream: Any = None,
) -> Result:
    """Solves `A x = b`. Converged means `‖b − A x‖₂ ≤ max(rtol ‖b‖₂, atol)`, recomputed from the `x` returned.

    Args:
        A: A square SciPy, CuPy or PyTorch sparse matrix, a dense array, an `Operator` or a `LinearOperator`.
        b: A vector on the host or on a GPU. `result.x` comes back in the same library, device and shape.
            Columns, of shape `(n, k)`, give a `BatchResult`.
        method: "auto", a name such as "cg", or an object from `itersolve.methods`.
        M: "auto", None, a name such as "amg", an object from `itersolve.preconditioners`, or a matrix that
            approximates the inverse of `A`. With a named method, "auto" is None.
        x0: The starting guess; zeros by default.
        rtol: 1e-8 by default, and 1e-5 in single precision.
        atol: The absolute tolerance.
        maxiter: The most iterations; `max(1000, 10 n)` by default.
        hermitian: Whether `A` is Hermitian. By default it is tested, where that matters.
        nullspace: "constant" or vectors that a singular `A` maps to zero. They are projected out of `b` and `x`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        mode: How the loop is driven. `capabilities()` lists the modes that can run here.
        unroll: The iterations in one graph.
        history: Whether to keep the residual estimate of each iteration.
        progress: Whether to show a progress bar on standard error, if that is a terminal or a notebook.
        warn: Whether a failed solve gives a `ConvergenceWarning`.
        stream: A CuPy, PyTorch, Numba or `cuda.core` stream, or a handle. The solve follows what is queued on it.
    """
    options = {name: value for name, value in locals().items() if name not in ("A", "b")}
    with Solver(A, **options, _expecting=(b,), _once=True) as solver:
        return solver.solve(b)


def solve_many(A: Any, B: Any, *, values: Any = None, x0: Any = None, **options: Any) -> BatchResult:
    """Solves many systems, each with its own verdict. Their right-hand sides are the rows of `B`.

    Args:
        A: One matrix or operator for all, or a dense array of shape `(k, n, n)`.
        B: The right-hand sides, of shape `(k, n)`.
        values: Each system's values for the pattern of `A`, of shape `(k, nnz)`, in the order of `A.data`.
        x0: The starting guesses, in the shape of `B`.
        options: The keywords of `solve`.
    """
    if hasattr(A, "_solver_class"):  # it is distributed, and checks the rest on all ranks together
        with Solver(A, **options) as solver:
            return solver.solve_many(B, values=values, x0=x0)
    check_readable(A, "A")
    is_dense = not (hasattr(A, "nnz") or hasattr(A, "nse") or isinstance(A, Operator))
    if is_dense and len(getattr(A, "shape", None) or np.shape(A)) == 3:
        if values is not None:
            raise ValueError("A holds a matrix for each system, so there can be no values=")
        values = A if hasattr(A, "shape") else np.asarray(A)
        A = values[0] if values.shape[0] else np.eye(values.shape[1])
    if values is not None:
        options["_batch_dtype"] = checked_array(values, "values").dtype
    rows = checked_array(B, "B")
    check_shape_of_rows(rows, shape_of_x(given := as_given_operator(A, "A")))
    with Solver(given, **options, _expecting=(B[0],) if rows.shape[0] else ()) as solver:
        return solver.solve_many(B, values=values, x0=x0)
