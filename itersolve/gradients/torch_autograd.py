"""The derivatives of a solve in PyTorch. They are made of solves and of tensor operations, so they have their own."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.functional import pad

from itersolve.gradients.system import FORWARD, Arrays, System, ticket_for
from itersolve.gradients.torch_ops import coordinates_op, run, solve_op

_B, _X0, _VALUES = 3, 4, 5  # among the operands, which are those of `solve_op`
_ROWS_AT_A_TIME = 8  # of right-hand sides, each of which takes temporary arrays as large as the matrix


def _save(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> list[Tensor | None]:
    ctx.system, ctx.format, trans, _, _, values, outer, inner, ticket = inputs
    ctx.trans = "N" if trans == FORWARD else trans
    saved = [output[0], values, outer, inner, output[1] if trans == FORWARD else ticket]
    # Only the values' gradient needs x. Without it, the caller may change x in place.
    ctx.save_for_backward(saved[0] if values is not None and values.requires_grad else None, *saved[1:])
    return saved


def _backward(solve: Callable[..., Any], ctx: Any, of_x: Tensor, of_ticket: object) -> tuple[Tensor | None, ...]:
    """With `Aᴴ λ` equal to the gradient of `x`, that of `b` is `λ`, and that of `A` is `−λ xᴴ` on its pattern."""
    x, values, outer, inner, ticket = ctx.saved_tensors
    trans = "H" if ctx.trans == "N" else "N"
    adjoint = solve(ctx.system, ctx.format, trans, of_x, None, values, outer, inner, ticket)[0]
    gradients: list[Tensor | None] = [None] * 9
    gradients[_B] = adjoint
    if ctx.needs_input_grad[_VALUES]:
        left, right = (adjoint, x) if ctx.trans == "N" else (x, adjoint)
        entries = _outer_product(-_as_rows(left), _as_rows(right).conj(), _coordinates(ctx, values, outer, inner, x))
        gradients[_VALUES] = (entries if values.is_complex() else entries.real).reshape(values.shape).to(values)
    return tuple(gradients)


def _as_rows(vectors: Tensor) -> Tensor:
    return vectors if vectors.ndim == 2 else vectors[None]


def _coordinates(ctx: Any, values: Tensor, outer: Any, inner: Any, x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The row and the column of each value, or None for a dense matrix. Padding has the index after the last."""
    if ctx.format == "dense":
        return None
    if ctx.format == "solver":
        number = ticket_for(ctx.system) if isinstance(ctx.system, System) else ctx.system
        rows, columns = coordinates_op(number, values.numel(), x.device).unbind()
        return rows, columns
    outer, inner = outer.to(x.device), inner.to(x.device)
    if ctx.format != "coo":
        outer = torch.repeat_interleave(outer.diff(), output_size=values.numel())
    return (inner, outer) if ctx.format == "csc" else (outer, inner)


def _outer_product(left: Tensor, right: Tensor, coordinates: tuple[Tensor, Tensor] | None) -> Tensor:
    """The sum, over the rows of the two, of `left[i] * right[j]` at each `(i, j)`."""
    if coordinates is None:
        return left.T @ right
    rows, columns = coordinates
    left, right = pad(left, (0, 1)), pad(right, (0, 1))
    if len(left) == 1:
        return left[0].index_select(0, rows) * right[0].index_select(0, columns)
    total = left.new_zeros(())
    for lefts, rights in zip(left.split(_ROWS_AT_A_TIME), right.split(_ROWS_AT_A_TIME), strict=True):
        total = total + (lefts.index_select(1, rows) * rights.index_select(1, columns)).sum(0)
    return total


def _product(values: Tensor, x: Tensor, trans: str, coordinates: tuple[Tensor, Tensor] | None) -> Tensor:
    """Of `x` with the matrix that has these values, or with its adjoint."""
    size, values = x.shape[-1], (values if trans == "N" else values.conj()).to(x)
    if coordinates is None:
        matrix = values.reshape(size, size)
        return x @ (matrix.T if trans == "N" else matrix)
    targets, sources = coordinates if trans == "N" else coordinates[::-1]
    padded = pad(x, (0, 1))
    terms = values.reshape(-1) * padded.index_select(-1, sources)
    return torch.zeros_like(padded).index_add(-1, targets, terms)[..., :size]


class Solve(torch.autograd.Function):
    """`solve_op` with forward mode and `torch.func` too, which `torch.compile` does not take. It holds its system."""

    @staticmethod
    def forward(system: System, format: str, trans: str, *tensors: Any) -> Any:
        if trans != FORWARD:  # as an operator, it can take batched cotangents, and a tracer sees it
            return solve_op(ticket_for(system), format, trans, *tensors)
        with torch.enable_grad():  # so that a matvec whose product requires gradients is refused, and not cut off
            return run(system, trans, Arrays(*tensors[:-1]), None)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_forward(*_save(ctx, inputs, output))

    @staticmethod
    @torch.compiler.disable  # a compiled training step calls it, and PyTorch would trace it there
    def backward(ctx: Any, *gradients: Any) -> Any:
        return _backward(Solve.apply, ctx, *gradients)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """`A x = b` gives `A dx = db − dA x`."""
        x, values, outer, inner, ticket = ctx.saved_tensors
        right, change = tangents[_B], tangents[_VALUES]
        # PyTorch turns forward mode off here, so one `jacfwd` around another would take the tangent for a constant.
        with forward_ad._set_fwd_grad_enabled(True):
            if values is not None:
                x, values = forward_ad.unpack_dual(x).primal, forward_ad.unpack_dual(values).primal
            if change is not None:
                right = right - _product(change, x, ctx.trans, _coordinates(ctx, values, outer, inner, x))
            return Solve.apply(ctx.system, ctx.format, ctx.trans, right, None, values, outer, inner, ticket)[0], None

    @staticmethod
    def vmap(info: Any, axes: Any, *operands: Any) -> Any:
        """Right-hand sides for one matrix are solved together, and different matrices one after another."""
        mapped = {k: operands[k].movedim(axis, 0) for k, axis in enumerate(axes) if axis is not None}

        def solve_with(replaced: dict[int, Tensor]) -> Any:
            return Solve.apply(*(replaced.get(k, operand) for k, operand in enumerate(operands)))

        if max(mapped) > _X0:
            results = [solve_with({k: each[i] for k, each in mapped.items()}) for i in range(info.batch_size)]
            return tuple(map(torch.stack, zip(*results, strict=True))), (0, 0)
        shape = next(iter(mapped.values())).shape
        vectors = {k: mapped.get(k, operands[k]) for k in (_B, _X0) if operands[k] is not None}
        x, ticket = solve_with({k: v.expand(shape).reshape(prod(shape[:-1]), shape[-1]) for k, v in vectors.items()})
        return (x.reshape(shape), ticket), (0, None)


solve_op.register_autograd(partial(_backward, solve_op), setup_context=_save)
