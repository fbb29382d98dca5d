"""A right x, or a warning: badly scaled rows and ill-conditioning."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, spsolve

import itersolve
from itersolve import AccuracyWarning, gallery
from tests.devices import never_compiled, slow_but_for
from tests.judge import check, line, norm, random_vector

pytestmark = pytest.mark.filterwarnings("error::itersolve.AccuracyWarning")


def with_penalty(penalty, A=None):
    """The first rows are held at their values by a huge diagonal, and so dominate b."""
    A = gallery.poisson2d(7) if A is None else A
    is_held, x = np.arange(A.shape[0]) < 7, 2 + random_vector(A.shape[0])
    A = sp.csr_array(A + sp.diags_array(penalty * is_held))
    return A, A @ x, x


def islands(side, contrast):
    """A potential held along two edges, across patches that conduct far better than what lies between them."""
    is_island = np.kron(np.random.default_rng(0).random((side // 4,) * 2) < 0.4, np.ones((4, 4))).ravel()
    k, links, row = (
        np.where(is_island, contrast, 1.0),
        sp.coo_array(sp.triu(gallery.poisson2d(side), 1)),
        np.arange(side**2) // side,
    )
    links.data = np.minimum(k[links.row], k[links.col])
    A = sp.diags_array((links + links.T).sum(1) + k * (row % (side - 1) == 0)) - links - links.T
    return sp.csr_array(A), k * (row == 0)


def error_of(x, exact):
    return norm(x - exact) / norm(exact)


@never_compiled
@pytest.mark.parametrize("penalty", [1e10, 1e30])
@pytest.mark.parametrize(
    ("kind", "M"), [("definite", "auto"), ("definite", None), ("negative", "jacobi"), ("flow", "block_jacobi")]
)
def test_the_automatic_method_solves_the_small_rows_too(where, kind, penalty, M):
    A, b, x = with_penalty(penalty, gallery.convection_diffusion(7) if kind == "flow" else None)
    A, b = (-A, -b) if kind == "negative" else (A, b)
    result = check(itersolve.solve(A, b, M=M, device=where), A, b)
    assert result.converged and error_of(result.x, x) < 1e-6


@never_compiled
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_and_rows_of_every_size(where, dtype):
    sizes = 10.0 ** np.random.default_rng(0).uniform(-12, 12, 49)
    A, x = sp.csr_array(sp.diags_array(sizes) @ gallery.poisson2d(7), dtype=dtype), random_vector(49, dtype)
    result = check(itersolve.solve(A, A @ x, device=where), A, A @ x)
    assert result.converged and error_of(result.x, x) < np.finfo(dtype).eps ** 0.3


def test_a_named_method_keeps_its_rule_and_warns(where):
    A, b, x = with_penalty(1e20)
    with pytest.warns(AccuracyWarning, match='rows of A differ greatly in size.*method="auto"') as caught:
        result = itersolve.solve(A, b, method="cg", M="jacobi", device=where)
    assert (result.converged, result.iterations, caught[0].filename) == (True, 1, __file__)
    assert error_of(result.x, x) > 0.1 and (result.error_estimate or 1.0) > 0.1
    assert not issubclass(AccuracyWarning, itersolve.ConvergenceWarning)


@pytest.mark.parametrize("rtol", [5e-3, 1e-2, 5e-2])
def test_a_loose_tolerance_does_not_hide_them(rtol):
    A, b, x = with_penalty(1e20)
    assert error_of(itersolve.solve(A, b, rtol=rtol, device="cpu").x, x) < 5 * rtol


def test_it_can_be_silenced_and_the_drop_ins_are_silent():
    A, b, _ = with_penalty(1e20)
    assert itersolve.solve(A, b, method="cg", M="jacobi", warn=False, device="cpu").converged
    assert itersolve.scipy.cg(A, b, M="jacobi")[1] == 0


@pytest.mark.parametrize("maxiter", [1, 2, 6])
def test_an_x_that_has_passed_is_not_lost_when_the_iterations_run_out(maxiter):
    A, b, _ = with_penalty(1e20)
    with pytest.warns(AccuracyWarning):
        result = check(itersolve.solve(A, b, maxiter=maxiter, device="cpu"), A, b)
    assert (result.converged, result.iterations, result.attempts[-1].status) == (True, maxiter, result.status)


def test_a_batch_solves_them_too_or_warns_once(where):
    (A, b, x), (plain, other, _) = with_penalty(1e20), with_penalty(0.0)
    options = {"values": [plain.data, A.data, A.data], "device": where}
    result = itersolve.solve_many(A, [other, b, 2 * b], **options)
    assert result.converged.all() and max(map(error_of, result.x, (x, x, 2 * x))) < 1e-6
    with pytest.warns(AccuracyWarning, match="2 of 3 systems.*number 1") as caught:
        itersolve.solve_many(A, [other, b, 2 * b], method="cg", M="jacobi", **options)
    assert len(caught) == 1


def test_a_batch_in_blocks_does_the_same(card):
    A = sp.csr_array(line(4, 3.0) + sp.diags_array([1e20, 0, 0, 0]))
    result = itersolve.solve_many(A, [A @ np.ones(4), np.eye(4)[3]], device="cuda")
    np.testing.assert_allclose(result.x[0], 1, rtol=1e-6)


@pytest.mark.parametrize("M", slow_but_for([None, "jacobi", "amg", "lu"], "jacobi"))
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_cgs_estimate_is_near_the_error_at_any_scale(where, M, scale):
    A, x = gallery.anisotropic2d(40), scale * random_vector(1600)
    result = itersolve.solve(A, A @ x, method="cg", M=M, device=where)
    assert error_of(result.x, x) / 10 - 1e-12 < result.error_estimate < 300 * error_of(result.x, x) + 1e-12


def test_there_is_no_estimate_without_a_step_of_cg():
    A, b = gallery.poisson2d(7), np.ones(49)
    assert itersolve.solve(A, b, method="bicgstab", M="jacobi", device="cpu").error_estimate is None
    assert itersolve.solve(A, b, x0=spsolve(A, b), device="cpu").error_estimate is None
    assert itersolve.solve(A, 0 * b, device="cpu").error_estimate is None


def test_cg_warns_of_ill_conditioning_and_the_automatic_choice_mends_it(where):
    A, b = islands(40, 1e6)
    x, hidden = spsolve(A, b), aslinearoperator(A)  # so that no row's size can give it away
    with pytest.warns(AccuracyWarning, match="ill-conditioned"):
        plain = itersolve.solve(hidden, b, method="cg", M=sp.diags_array(1 / A.diagonal()), device=where)
    assert plain.converged and error_of(plain.x, x) > 1e-4
    scaling = sp.diags_array(A.diagonal() ** -0.5)
    even, y = scaling @ A @ scaling, random_vector(1600)
    assert error_of(itersolve.solve(even, even @ y, M="jacobi", device=where).x, y) > 1e-2
    assert error_of(itersolve.solve(even, even @ y, device=where).x, y) < 1e-3


@pytest.mark.parametrize("rtol", [0.3, 1e-2, 1e-4])
def test_a_loose_tolerance_is_taken_as_meant(rtol):
    A = gallery.poisson2d(60)
    b = A @ (1 + random_vector(3600))
    with warnings.catch_warnings(action="error"):
        automatic, named = (itersolve.solve(A, b, rtol=rtol, **m) for m in ({}, {"method": "cg", "M": "jacobi"}))
    assert automatic.iterations == named.iterations
