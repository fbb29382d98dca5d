"""What the methods plan to."""

import numpy as np
import pytest

import itersolve
from itersolve import gallery, methods
from itersolve.compiler.plan_cache import planned
from itersolve.compiler.reference import Reference
from itersolve.methods.restart_loop import RestartLoop
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners import AMG, Jacobi
from itersolve.preconditioners.preconditioner import IDENTITY
from itersolve.support import cache
from tests.judge import random_vector
from tests.plans import imported

A = gallery.poisson2d(12)
N = A.shape[0]


def restart_loop(method, scaled):
    operator = MatrixOperator(imported(A))
    return RestartLoop.of(method, operator, Jacobi()._set_up(operator, A.dtype) if scaled else IDENTITY, A.dtype)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    ("method", "stages"),
    [
        (methods.Jacobi(), 1),
        (methods.CG(), 2),
        (methods.CG(textbook=True), 3),
        (methods.PipelinedCG(), 1),
        (methods.BiCGSTAB(), 5),
        (methods.Chebyshev((1, 2)), 1),
        (methods.MINRES(), 3),
        (methods.GMRES(), 4),
        (methods.FGMRES(), 4),
    ],
)
def test_stages_an_iteration(method, stages, scaled):
    plan, _ = planned(restart_loop(method, scaled))
    assert len(plan.sections["step"]) == stages


def test_cg_without_a_preconditioner_shares_z_with_r_and_sums_it_once():
    plan, bindings = planned(restart_loop(methods.CG(), scaled=False))
    assert [buffer.name for buffer in plan.buffers] == ["b", "solution", "best", "r", "x", "p", "q"]
    assert all(buffer.copies == 1 for buffer in plan.buffers)
    assert [len(stage.sums) for stage in plan.sections["step"]] == [2, 1]
    matrix = N + 32 * 5 * 8 + 5 * 4  # a code a row, one tile of distinct rows, and the offsets
    assert sum(stage.bytes_moved(bindings) for stage in plan.sections["step"]) == matrix + 10 * 8 * N


def test_jacobi_keeps_two_copies_of_the_vector_that_it_both_gathers_and_writes():
    plan, _ = planned(restart_loop(methods.Jacobi(), scaled=True))
    assert [buffer.name for buffer in plan.buffers if buffer.copies == 2] == ["z"]


@pytest.mark.parametrize(
    "method",
    [methods.Jacobi(0.9), methods.CG(), methods.BiCGSTAB(), methods.MINRES(), methods.GMRES(6), methods.Chebyshev()],
)
def test_the_compiled_method_follows_the_numpy_reference(where, method):
    b = random_vector(N)
    reference = Reference(restart_loop(method, scaled=True).program(), {"b": b, "maxiter": 15, "pause_at": 99})
    reference.run()
    result = itersolve.solve(
        A, b, method=method, M="jacobi", rtol=0, maxiter=15, history=True, warn=False, device=where
    )
    np.testing.assert_allclose(result.x, reference.variables["solution"], rtol=1e-8)
    np.testing.assert_allclose(result.history, reference.logs["history"][:15], rtol=1e-8)


def test_explain_gives_stages_bytes_memory_and_source_in_the_methods_own_names(where):
    with itersolve.Solver(A, method="cg", M="jacobi", device=where) as solver:
        text = solver.explain()
    assert f"an iteration: 2 stages, {N + 32 * 5 * 8 + 5 * 4 + 11 * 8 * N:,} bytes" in text
    assert f"{8 * 8 * N:,} bytes of vectors" in text
    assert "step 1: 144 rows" in text
    assert "new_p = z_i + (beta * p_i)" in text
    assert "rho / curvature" in text


def test_the_kernels_of_gmres_do_not_depend_on_the_restart_length(where):
    itersolve.Solver(A, method=methods.GMRES(5), device=where)
    before = cache.totals.compilations
    sources = [
        itersolve.Solver(A, method=methods.GMRES(m), device=where).explain().partition("\n# ")[2] for m in (5, 60)
    ]
    assert sources[0] == sources[1] != ""
    assert cache.totals.compilations == before


def test_the_levels_of_multigrid_share_their_kernels():
    def count(side):
        text = itersolve.Solver(gallery.poisson2d(side), method="cg", M=AMG(max_coarse=9), device="cpu").explain()
        return text.count(" rows, "), text.count("\ndef ")

    (few_stages, few_kernels), (many_stages, many_kernels) = count(40), count(360)
    assert many_stages >= few_stages + 20
    assert many_kernels <= few_kernels + 2


def test_chebyshevs_kernels_do_not_depend_on_its_bounds():
    solvers = [itersolve.Solver(A, method=methods.Chebyshev((low, 8)), device="cpu") for low in (0.1, 0.3)]
    first, second = (solver.explain().partition("\n# ")[2] for solver in solvers)
    assert first == second != ""
