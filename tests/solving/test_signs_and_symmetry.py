"""Negative definite systems, preconditioners that only seem symmetric, and null spaces of one side only."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sl

import itersolve
from itersolve import gallery
from tests.devices import wide
from tests.judge import norm, random_vector, solved
from tests.solving.test_ladder import free_grid

GRID, X = gallery.poisson2d(7), random_vector(49)


@pytest.mark.parametrize("form_of_M", [sp.csr_array, sl.aslinearoperator], ids=["M", "operator M"])
@pytest.mark.parametrize("form_of_A", [sp.csr_array, sl.aslinearoperator], ids=["A", "operator A"])
def test_scipys_cg_takes_a_negative_system_with_its_own_preconditioner(uncompiled, form_of_A, form_of_M):
    M = form_of_M(sp.diags_array(-1 / GRID.diagonal()))
    x, info = itersolve.scipy.cg(form_of_A(-GRID), -GRID @ X, M=M, rtol=1e-10)
    assert info == 0 and norm(x - X) < 1e-7


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("is_matvec", [False, True])
def test_the_automatic_choice_probes_an_operator_for_symmetry(uncompiled, is_symmetric, is_matvec):
    solve = sl.splu(GRID.tocsc()).solve if is_symmetric else sl.spilu(GRID.tocsc(), drop_tol=0.02).solve
    M = itersolve.Operator.from_matvec(lambda x, out: solve(x), 49) if is_matvec else sl.LinearOperator((49, 49), solve)
    assert solved(GRID, GRID @ X, M=M).method == ("cg" if is_symmetric else "bicgstab")


@wide
@pytest.mark.parametrize("nullspace", ["constant", [np.ones(49)]], ids=["named", "given"])
def test_b_keeps_what_is_not_a_null_vector_of_the_adjoint(where, nullspace):
    A = sp.csr_array(sp.diags_array(1.1 ** np.arange(49)) @ free_grid(7))
    result = solved(A, A @ X, nullspace=nullspace, device=where)
    assert result.inconsistency == 0
    np.testing.assert_allclose(result.x, X - X.mean(), atol=1e-5)


@wide
def test_but_loses_what_is_even_without_symmetry(where):
    rotation = sp.eye_array(49, k=1) + sp.eye_array(49, k=-48) - sp.eye_array(49)
    A = sp.csr_array(free_grid(7) - rotation)
    result = itersolve.solve(A, A @ X + 1, nullspace="constant", device=where)
    assert result.converged and result.inconsistency == pytest.approx(7)
