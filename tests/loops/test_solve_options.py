"""What a solve in a Loop takes from its solver: the guess, the limits, the precision and the warnings."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp

pytest.importorskip("numba_cuda")

from itersolve import AccuracyWarning, Loop, Solver, Status
from tests.judge import line, random_vector
from tests.loops.test_solves import assert_solves, one_solve

A, B = line(6, 9.0), random_vector(6)


def test_the_solvers_own_guess_limit_and_silence_hold(card):
    guess = np.linalg.solve(A.toarray(), B)
    with Solver(A, method="cg", device="cuda", x0=guess, maxiter=1, warn=False) as solver, Loop() as loop:
        loop.solve(solver, B, out=np.zeros(6))
        assert loop.run(maxiter=1).solves == ((0, Status.CONVERGED),)
        guess *= 2
        assert loop.run(maxiter=1).solves == ((1, Status.MAX_ITERATIONS),)
        x, outcome = one_solve(solver, B, x0=0 * B)
        assert outcome.solves == ((1, Status.MAX_ITERATIONS),)
        np.testing.assert_array_equal(x, solver.solve(B, x0=0 * B).x)
        assert not one_solve(solver, 0 * B)[0].any()
        loop.solve(solver, B, out=guess)
        with pytest.raises(ValueError, match="out is the solver's own x0"):
            loop.run(maxiter=1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_inaccurate_x_gets_its_warning_though_later_ones_are_right(card, dtype):
    penalised = sp.csr_array(A + sp.diags_array([1e15, 0, 0, 0, 0, 0]), dtype=dtype)
    b, values = penalised @ np.ones(6, dtype), penalised.data.copy()
    with Solver(penalised, method="cg", M="jacobi", device="cuda") as solver, Loop() as loop:
        loop.solve(solver, b, out=np.zeros_like(b), values=values)
        loop.copy(values, A.data)
        loop.copy(b, B)
        with pytest.warns(AccuracyWarning, match=r"stage 1 \(solve\), in 1 of 3 solves: The residual meets"):
            assert loop.run(maxiter=3).iterations == 3
        assert loop.run(maxiter=1).solves[0].status is Status.CONVERGED


def test_another_precision_is_refused_only_while_a_loop_has_the_values(card):
    single = A.astype(np.float32)
    with Solver(single, method="cg", device="cuda") as solver:
        with Loop() as loop:
            loop.solve(solver, B.astype(np.float32), out=np.zeros(6, np.float32), values=2 * single.data)
            loop.run(maxiter=1)
            with pytest.raises(TypeError, match="use a Solver for each"):
                one_solve(solver, B)
        gc.collect()
        assert_solves(2 * A, B, one_solve(solver, B)[0])
