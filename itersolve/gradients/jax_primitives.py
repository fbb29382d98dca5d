"""The solve as a primitive of JAX, with its rules for derivatives, `vmap` and compilation.

`custom_linear_solve` would not do: it solves for a tangent just as for `b`, with the same `x0` and `atol`, and it hands
nothing from a forward solve to the adjoint one.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from itersolve.gpu.arrays import is_device_array
from itersolve.gpu.libraries import in_library_of
from itersolve.gpu.transfer import as_host
from itersolve.gradients.entries import COORDINATE, write_coordinates
from itersolve.gradients.jax_buffers import call_on_buffers, wait_for_callbacks
from itersolve.gradients.lending import wait_before_other_calls
from itersolve.gradients.system import FORWARD, Arrays, SolverSystem, System, fill, ticket_for, view
from itersolve.support.dtypes import HostArray

_TICKET = jax.ShapeDtypeStruct((1,), np.int32)
_TRANSPOSED = {"N": "T", "T": "N"}

# Its operands are the leaves of `Arrays` and of a ticket. A forward solve takes no ticket, and returns one after x.
solve_p = Primitive("itersolve_solve")
solve_p.multiple_results = True
# Its operand is a ticket, which only tells the device.
coordinates_p = Primitive("itersolve_coordinates")


class Call:
    """A call of `solve` in the user's code. It lives as long as JAX has a trace or a compiled function with it.

    Nothing tells when JAX is done with a ticket, so the latest few of those that a derivative may ask for are kept.
    """

    def __init__(self, system: System) -> None:
        self.system, self._kept = system, deque[object](maxlen=system.most_kept)

    def __call__(self, arrays: Arrays[Any], out: Any, has_derivatives: bool) -> tuple[Any, HostArray]:
        """The forward solve. JAX's caches hold a callable parameter weakly, and any other for good."""
        x, kept = self.system.forward(arrays, out)
        if has_derivatives and kept not in list(self._kept):
            self._kept.append(kept)
        return x, np.array([ticket_for(kept)], _TICKET.dtype)

    def derivative(self, ticket: Any, trans: str, arrays: Arrays[Any], out: Any = None) -> Any:
        return self.system.derivative(as_host(view(ticket, "the ticket")).item(), trans, arrays, out)

    def __repr__(self) -> str:
        return type(self.system).__name__


def bind_forward(call: Call, arrays: Arrays[jax.Array]) -> jax.Array:
    x: jax.Array = _bind(call, FORWARD, arrays, None, has_derivatives=False)[0]
    return x


def _bind(call: Call, trans: str, arrays: Arrays[Any], ticket: Any, has_derivatives: bool = True) -> Any:
    leaves, tree = jax.tree.flatten((arrays, ticket))
    return solve_p.bind(*leaves, call=call, trans=trans, tree=tree, has_derivatives=has_derivatives)


@solve_p.def_abstract_eval
def _result_types(b: Any, *others: Any, trans: str, **params: Any) -> list[Any]:
    return [b, jax.core.ShapedArray(_TICKET.shape, _TICKET.dtype)] if trans == FORWARD else [b]


@solve_p.def_impl
def _solve_now(*leaves: Any, call: Call, trans: str, tree: Any, has_derivatives: bool) -> list[Any]:
    """Outside `jit` there is nothing to compile, and errors reach the caller as they are."""
    # Before the solver is taken: a compiled solve that makes one of these arrays may still need it.
    arrays, ticket = tree.unflatten(jax.block_until_ready([jnp.asarray(leaf) for leaf in leaves]))
    if trans == FORWARD:
        x, ticket = call(arrays, None, has_derivatives)
        return [x, jax.device_put(ticket, arrays.b.device)]
    b, is_finite = _finite_rows(arrays.b)
    return [_or_nan(call.derivative(ticket, trans, arrays._replace(b=b)), is_finite)]


def _solve_compiled(*leaves: Any, call: Call, trans: str, tree: Any, has_derivatives: bool) -> list[Any]:
    if isinstance(call.system, SolverSystem):
        wait_before_other_calls(call.system.solver, wait_for_callbacks)
    arrays, ticket = tree.unflatten(leaves)
    like_b = jax.ShapeDtypeStruct(arrays.b.shape, arrays.b.dtype)

    def forward(outputs: Any, arrays: Arrays[Any]) -> None:
        _, ticket = call(arrays, outputs[0], has_derivatives)
        fill(view(outputs[1], "the ticket"), ticket)

    def derivative(out: Any, ticket: Any, arrays: Arrays[Any]) -> None:
        call.derivative(ticket, trans, arrays, out)

    if trans == FORWARD:
        return list(call_on_buffers(forward, (like_b, _TICKET), arrays))
    b, is_finite = _finite_rows(arrays.b)
    return [_or_nan(call_on_buffers(derivative, like_b, ticket, arrays._replace(b=b)), is_finite)]


@jax.jit
def _finite_rows(b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A solve returns a finite x whatever its b, which would hide a NaN in a cotangent. So the NaN goes round it."""
    is_finite = jnp.isfinite(b).all(axis=-1, keepdims=True)
    return jnp.where(is_finite, b, 0), is_finite


@jax.jit
def _or_nan(x: jax.Array, is_finite: jax.Array) -> jax.Array:
    return jnp.where(is_finite, x, jnp.nan)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call, trans: str, tree: Any, **_: Any) -> Any:
    """`A x = b` gives `A dx = db − dA x`."""
    (arrays, ticket), (changes, _) = tree.unflatten(primals), tree.unflatten(tangents)
    results = _bind(call, trans, arrays, ticket)
    x, zeros = results[0], [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if trans == FORWARD:
        trans, ticket, arrays = "N", results[1], arrays._replace(x0=None)
    right = None if isinstance(changes.b, ad.Zero) else changes.b
    if not (changes.values is None or isinstance(changes.values, ad.Zero)):
        # The checkpoint keeps only x for the backward pass, in place of several arrays as large as the matrix.
        product = jax.checkpoint(partial(_product, call, trans), prevent_cse=False)
        change = product(changes.values, x, ticket, arrays.outer, arrays.inner)
        right = -change if right is None else right - change
    if right is None:
        return results, zeros
    return results, [*_bind(call, trans, arrays._replace(b=right), ticket), *zeros[1:]]


def _product(call: Call, trans: str, values: Any, x: Any, ticket: Any, outer: Any, inner: Any) -> Any:
    """Of `x` with the matrix that has these values, or with its transpose."""
    size, format, values = x.shape[-1], call.system.format, values.astype(x.dtype)
    if format == "dense":
        matrix = values.reshape(size, size)
        return jnp.matmul(x, matrix.T if trans == "N" else matrix, precision="highest")
    if format == "solver":
        rows, columns = coordinates_p.bind(ticket, call=call, count=values.size)
    elif format == "csr":  # padding after the last row gets the one past it
        rows, columns = jnp.zeros_like(inner, COORDINATE).at[outer[1:]].add(1, mode="drop").cumsum(), inner
    else:
        rows, columns = outer, inner
    is_entry = (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size)
    rows, columns = (jnp.where(is_entry, indices.astype(COORDINATE), size) for indices in (rows, columns))
    targets, sources = (rows, columns) if trans == "N" else (columns, rows)
    terms = values.reshape(*[1] * (x.ndim - 1), values.size) * x.at[..., sources].get(mode="fill", fill_value=0)
    return jnp.zeros_like(x).at[..., targets].add(terms, mode="drop")


def _transpose(cotangents: Sequence[Any], b: Any, *others: Any, call: Call, trans: str, tree: Any, **_: Any) -> Any:
    """`b` is the one operand in which a solve is linear."""
    if any(map(ad.is_undefined_primal, others)):
        raise TypeError("a solve is not linear in the matrix's values, so it has no transpose in them")
    if isinstance(cotangents[0], ad.Zero):
        return [None] * (1 + len(others))
    arrays, ticket = tree.unflatten([cotangents[0], *others])
    if trans == FORWARD:  # as under `linear_transpose`, where no forward solve has run
        arrays = arrays._replace(x0=None)
        trans, ticket = "N", _bind(call, FORWARD, arrays._replace(b=jnp.zeros_like(arrays.b)), None)[1]
    return [*_bind(call, _TRANSPOSED[trans], arrays, ticket), *[None] * len(others)]


def _batch(leaves: Sequence[Any], axes: Sequence[int | None], *, tree: Any, **params: Any) -> Any:
    """Right-hand sides for one matrix are solved together, and different matrices one after another."""
    mapped = {k: jnp.moveaxis(leaves[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    vectors = range(1 if tree.unflatten(leaves)[0].x0 is None else 2)

    def solve_with(replaced: dict[int, Any]) -> Any:
        return solve_p.bind(*(replaced.get(k, leaf) for k, leaf in enumerate(leaves)), tree=tree, **params)

    if max(mapped) not in vectors:
        results = jax.lax.map(solve_with, mapped)
        return results, [0] * len(results)
    shape = next(iter(mapped.values())).shape
    rows = prod(shape[:-1]), shape[-1]
    x, *ticket = solve_with({k: jnp.broadcast_to(mapped.get(k, leaves[k]), shape).reshape(rows) for k in vectors})
    return [x.reshape(shape), *ticket], [0] + [None] * len(ticket)


ad.primitive_jvps[solve_p], ad.primitive_transposes[solve_p] = _jvp, _transpose
batching.primitive_batchers[solve_p] = _batch
mlir.register_lowering(solve_p, mlir.lower_fun(_solve_compiled, multiple_results=True))


def _write_coordinates(call: Call, out: Any) -> None:
    assert isinstance(call.system, SolverSystem)
    write_coordinates(call.system.solver, view(out, "the coordinates"))


@coordinates_p.def_abstract_eval
def _coordinates_type(ticket: Any, *, call: Call, count: int) -> Any:
    return jax.core.ShapedArray((2, count), COORDINATE)


@coordinates_p.def_impl
def _coordinates_now(ticket: Any, *, call: Call, count: int) -> Any:
    if is_device_array(ticket):
        _write_coordinates(call, on_device := jnp.empty((2, count), COORDINATE, device=ticket.device))
        return on_device
    _write_coordinates(call, on_host := np.empty((2, count), COORDINATE))
    return in_library_of(ticket, on_host)


def _coordinates_compiled(ticket: Any, *, call: Call, count: int) -> Any:
    """They come at run time: as constants they would be compiled into the function, which takes long."""
    return call_on_buffers(partial(_write_coordinates, call), jax.ShapeDtypeStruct((2, count), COORDINATE))


def _batch_coordinates(tickets: Sequence[Any], axes: object, **params: Any) -> Any:
    return coordinates_p.bind(tickets[0].sum(), **params), None


batching.primitive_batchers[coordinates_p] = _batch_coordinates
mlir.register_lowering(coordinates_p, mlir.lower_fun(_coordinates_compiled, multiple_results=False))
