"""A solve with new values and its gradient, beside one update and solve. JAX's own CG and lineax do the same job."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import itersolve
from cases import RTOL
from sections.bench import SCALES, Row, Table, check_solution, relative_residual, upload

PEER_ITERATIONS = 8000  # about twice what they need at a million rows


def forward_and_backward(bench):
    rows = []
    for family in map(bench.family, ("poisson2d", "convection2d")):
        ways = [("PyTorch", "torch", _with_torch), ("JAX, jitted", "jax", _with_jax)]
        if family.problem == "poisson2d":
            ways.append(("JAX's own `cg`", "jax", partial(_with_a_peer, solve=_jaxs_cg)))
            ways.append(("lineax's CG", "lineax", partial(_with_a_peer, solve=_lineaxs_cg)))
        for name, package, way in ways:
            measure, is_ours = partial(_beside_an_update, package=package, way=way), way in (_with_torch, _with_jax)
            rows.append(Row(f"{family.problem}, {name}", measure, family, needs_gpu=False, fills_cache=is_ours))
    title = "## A solve with new values and the gradients in them and in b, ms. Only itersolve has multigrid"
    return [Table(title, ["problem, library", "update and solve", "forward and backward", "ratio", "residual"], rows)]


def _beside_an_update(bench, A, b, package, way):
    if find_spec(package) is None:
        return [f"needs {package}", "", "", ""]
    device, weights = bench.gpu or "cpu", np.random.default_rng(2).standard_normal(len(b))
    place = upload if bench.gpu else np.array
    with itersolve.Solver(A, M="amg", rtol=RTOL, device=device) as solver:

        def update_and_solve(values, b):
            solver.update(values=values)
            return solver.solve(b)

        plain = bench.time(update_and_solve, [(place(scale * A.data), place(b)) for scale in SCALES])
        check_solution(A, b, plain.result.x, plain.scale)
        timing, (x, of_values, of_b) = way(bench, device, solver, A, b, weights)
    residual = max(relative_residual(A, b, x, timing.scale), relative_residual(A.T, weights, of_b, timing.scale))
    if not residual <= 10 * RTOL:  # the peers stop by their recurrence
        raise AssertionError(f"the true residual is {residual:.2e} of the right-hand side")
    np.testing.assert_allclose(of_values, -np.repeat(of_b, np.diff(A.indptr)) * x[A.indices], rtol=1e-12)
    return [plain.ms, timing.ms, f"{timing.seconds / plain.seconds:,.2f}", f"{residual:.1e}"]


def _with_torch(bench, device, solver, A, b, weights):
    import torch

    tensor = partial(torch.tensor, device=device)
    weights = tensor(weights)

    def both_passes(values, b):
        x = itersolve.torch.solve(solver, b, values=values)
        return x, *torch.autograd.grad(x @ weights, (values, b))

    copies = [(tensor(scale * A.data, requires_grad=True), tensor(b, requires_grad=True)) for scale in SCALES]
    timing = bench.time(both_passes, copies)
    return timing, [each.numpy(force=True) for each in timing.result]


def _ours(solver, A, b):
    return itersolve.jax.solve(solver, b, values=A.data)


def _with_jax(bench, device, solver, A, b, weights, solve=_ours):
    with _jax_on(device) as jax:
        from jax.experimental.sparse import BCSR

        @jax.jit
        def both_passes(values, b, weights, indices):
            x, pull_back = jax.vjp(lambda v, b: solve(solver, BCSR((v, *indices), shape=A.shape), b), values, b)
            return x, *pull_back(weights)

        copies = [jax.device_put((scale * A.data, b, weights, (A.indices, A.indptr))) for scale in SCALES]
        timing = bench.time(lambda *copy: jax.block_until_ready(both_passes(*copy)), copies)
        return timing, list(map(np.asarray, timing.result))


def _with_a_peer(bench, *arguments, solve):
    """It takes a second or more, so one call is timed."""
    return _with_jax(replace(bench, brief=True), *arguments, solve=solve)


@contextmanager
def _jax_on(device):
    if device != "cpu":
        import_module("entrants.with_jax")  # for the settings that make JAX's own loops fastest there
    import jax

    with jax.enable_x64(True), jax.default_device(jax.devices(device)[0]):
        yield jax


def _jaxs_cg(solver, A, b):
    from jax.scipy.sparse.linalg import cg

    return cg(lambda v: A @ v, b, tol=RTOL, maxiter=PEER_ITERATIONS)[0]


def _lineaxs_cg(solver, A, b):
    """Its relative tolerance is for each entry. Both right-hand sides have a norm of about √n, so `atol` stands in."""
    import jax
    import lineax

    like_b = jax.ShapeDtypeStruct(b.shape, b.dtype)
    operator = lineax.FunctionLinearOperator(lambda v: A @ v, like_b, lineax.positive_semidefinite_tag)
    tolerances = {"rtol": 0.0, "atol": RTOL * len(b) ** 0.5, "norm": lineax.internal.two_norm}
    method = lineax.CG(**tolerances, max_steps=PEER_ITERATIONS, stabilise_every=None)
    return lineax.linear_solve(operator, b, method, throw=False).value
