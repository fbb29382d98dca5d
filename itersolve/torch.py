"""A solve that PyTorch can differentiate and compile."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.libraries import check_readable
from itersolve.gradients.system import (
    FORWARD,
    Arrays,
    MatrixSystem,
    SolverSystem,
    System,
    count_columns,
    refuse_values,
)
from itersolve.gradients.torch_autograd import Solve
from itersolve.gradients.torch_ops import can_be_compiled, compiled_call, numpy_type, solve_op, torch_type
from itersolve.gradients.torch_sparse import parts_of
from itersolve.solving.solver import Solver

__all__ = ["solve"]


def solve(A: Any, b: Any, *, values: Any = None, x0: Any = None, **keywords: Any) -> Tensor:
    """Solves `A x = b`, and returns `x`. It is differentiable in `b` and in the matrix's values, to second order.

    Args:
        A: A sparse CSR, CSC or COO tensor, or a dense one; a `Solver`, which keeps its set-up; or anything else that
            `itersolve.solve` takes, which is then a constant.
        b: A vector, a tensor in an Operator's shape, or `k` columns of shape `(n, k)`.
        values: With a `Solver`, the matrix's values for this solve, as in `Solver.update`.
        x0: The starting guess, in the shape of `b`. No derivative depends on it.
        keywords: Those of `itersolve.solve`. With a `Solver`: `rtol`, `atol`, `maxiter` and `warn`.
    """
    b, x0, values = _as_tensor(b, "b"), _as_tensor(x0, "x0"), _as_tensor(values, "values")
    if not isinstance(A, Solver):
        refuse_values(values)
    if not (torch.compiler.is_compiling() and can_be_compiled(A, keywords)):
        x: Tensor = _solve_eagerly(A, b, x0, values, keywords)
        return x
    values = values if isinstance(A, Solver) else _as_tensor(A, "A")
    number, format, shape, dtype = compiled_call(A, b, values, keywords)

    def solve_rows(b: Tensor, x0: Tensor | None) -> Any:
        return solve_op(number, format, FORWARD, b, x0, values, None, None, None)[0]

    return _in_rows(solve_rows, shape, dtype, b, x0)


@torch.compiler.disable
def _solve_eagerly(A: Any, b: Tensor, x0: Tensor | None, values: Tensor | None, keywords: dict[str, Any]) -> Tensor:
    if get_proxy_mode() is not None:  # the trace would take x for a constant
        raise TypeError("torch.func.linearize and make_fx cannot trace a solve: use torch.func.jvp, or torch.compile")
    system: System
    outer = inner = None
    if isinstance(A, Solver):
        system = SolverSystem(A, None if values is None else (tuple(values.shape), numpy_type(values.dtype)), keywords)
    elif isinstance(A, Tensor):
        format, values, outer, inner = parts_of(A)
        values = _as_tensor(values, "A")
        system = MatrixSystem.of_arrays(format, tuple(A.shape), numpy_type(values.dtype), keywords)
    else:
        system = MatrixSystem.of_constant(A, keywords)
    if system.operator is not None and torch.is_grad_enabled():
        for arg in system.operator._args:  # one on the device may have come to require gradients since it was given
            if isinstance(arg, DeviceArray):
                check_readable(arg.array, arg.name)

    def solve_rows(b: Tensor, x0: Tensor | None) -> Any:
        return Solve.apply(system, system.format, FORWARD, *Arrays(b, x0, values, outer, inner), None)[0]

    return _in_rows(solve_rows, system.shape, torch_type(system.solution_type(numpy_type(b.dtype))), b, x0)


def _in_rows(
    solve_rows: Callable[[Tensor, Tensor | None], Tensor],
    shape: tuple[int, ...],
    dtype: torch.dtype,
    b: Tensor,
    x0: Tensor | None,
) -> Tensor:
    """Solves with `b` as a flat vector or as rows, in the solution's type, and gives `x` the shape of `b`."""
    columns = count_columns(shape, tuple(b.shape), None if x0 is None else tuple(x0.shape))

    def as_rows(vectors: Tensor) -> Tensor:
        return (vectors.reshape(prod(shape)) if columns is None else vectors.T).to(dtype)

    x = solve_rows(as_rows(b), None if x0 is None else as_rows(x0.detach()))
    return x.reshape(b.shape) if columns is None else x.T


def _as_tensor(given: Any, name: str) -> Any:
    """In single precision at least. None stays as it is."""
    if given is None and name != "b":
        return None
    tensor = given if isinstance(given, Tensor) else torch.as_tensor(np.array(given))
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, not one in {tensor.layout}")
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)) if is_inexact else tensor
