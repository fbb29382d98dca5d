"""A solve that JAX can differentiate, compile and map."""

from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import sparse

from itersolve.gradients.jax_closures import refuse_captured_tracers
from itersolve.gradients.jax_primitives import Call, bind_forward
from itersolve.gradients.system import Arrays, MatrixSystem, SolverSystem, System, count_columns, refuse_values
from itersolve.solving.solver import Solver

__all__ = ["solve"]


def solve(A: Any, b: Any, *, values: Any = None, x0: Any = None, **keywords: Any) -> jax.Array:
    """Solves `A x = b`, and returns `x`. It is differentiable in `b` and in the matrix's values, to any order.

    Args:
        A: A `BCSR`, a `BCOO` or a dense array; a `Solver`, which keeps its set-up; or anything else that
            `itersolve.solve` takes, which is then a constant.
        b: A vector, an array in an Operator's shape, or `k` columns of shape `(n, k)`.
        values: With a `Solver`, the matrix's values for this solve, as in `Solver.update`.
        x0: The starting guess, in the shape of `b`. No derivative depends on it.
        keywords: Those of `itersolve.solve`. With a `Solver`: `rtol`, `atol`, `maxiter` and `warn`.
    """
    b, x0 = _as_array(b, "b"), None if x0 is None else jax.lax.stop_gradient(_as_array(x0, "x0"))
    system, matrix = _system(A, values, keywords)
    if system.operator is not None:
        refuse_captured_tracers(system.operator)
    columns = count_columns(system.shape, b.shape, None if x0 is None else x0.shape)
    dtype = jax.dtypes.canonicalize_dtype(system.solution_type(b.dtype))

    def in_rows(vectors: jax.Array) -> jax.Array:
        return (vectors.reshape(prod(system.shape)) if columns is None else vectors.T).astype(dtype)

    x = bind_forward(Call(system), Arrays(in_rows(b), None if x0 is None else in_rows(x0), *matrix))
    return x.reshape(b.shape) if columns is None else x.T


def _system(A: Any, values: Any, keywords: dict[str, Any]) -> tuple[System, tuple[jax.Array, ...]]:
    """Also returns the matrix's arrays, in the order of `Arrays`."""
    if isinstance(A, Solver):
        if values is None:
            return SolverSystem(A, None, keywords), ()
        values = _as_array(values, "values")
        return SolverSystem(A, (values.shape, values.dtype), keywords), (values,)
    refuse_values(values)
    if isinstance(A, jax.Array):
        A = _as_array(A, "A")
        return MatrixSystem.of_arrays("dense", A.shape, A.dtype, keywords), (A,)
    if not isinstance(A, sparse.JAXSparse):
        return MatrixSystem.of_constant(A, keywords), ()
    if not isinstance(A, sparse.BCSR | sparse.BCOO):
        raise TypeError(f"A is JAX's {type(A).__name__}: pass a BCSR or a BCOO")
    if A.ndim != 2 or A.n_batch or A.n_dense:
        raise TypeError("A must have two dimensions, both sparse: use vmap, or update_layout(n_batch=0, n_dense=0)")
    format, indices = ("csr", (A.indptr, A.indices)) if isinstance(A, sparse.BCSR) else ("coo", tuple(A.indices.T))
    values = _as_array(A.data, "A")
    system = MatrixSystem.of_arrays(format, A.shape, values.dtype, keywords, may_be_padded=True)
    return system, (values, *map(jnp.asarray, indices))


def _as_array(given: Any, name: str) -> jax.Array:
    """In single precision at least."""
    if isinstance(given, sparse.JAXSparse):
        raise TypeError(f"{name} must be a dense array, not a sparse {type(given).__name__}")
    array = jnp.asarray(given)
    is_inexact = jnp.issubdtype(array.dtype, jnp.inexact)
    return array.astype(jnp.promote_types(array.dtype, "float32")) if is_inexact else array
