import inspect

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla

from itersolve import ConvergenceWarning, gallery
from itersolve import scipy as ours
from tests.judge import line

A = gallery.poisson2d(8)
B = np.random.default_rng(0).standard_normal(64)
each_function = pytest.mark.parametrize("name", ["bicgstab", "cg", "gmres", "minres"])


def relative_residual(matrix, x):
    return np.linalg.norm(B - matrix @ x) / np.linalg.norm(B)


def recorded(solve, b=B, matrix=A, **options):
    seen = []
    _, info = solve(matrix, b, callback=lambda value: seen.append(np.copy(value)), **options)
    return np.array(seen), info


@each_function
def test_the_signature_is_scipys(name):
    def parameters(module):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]

    assert parameters(ours) == parameters(spla)


@each_function
def test_a_column_gives_a_flat_solution(name):
    x, info = getattr(ours, name)(A, B[:, None])
    assert (x.shape, info) == ((64,), 0)
    assert 1e-8 < relative_residual(A, x) <= 1e-5


@pytest.mark.parametrize(
    ("name", "options"),
    [("cg", {}), ("bicgstab", {}), ("minres", {})]
    + [("gmres", {"restart": 3, "callback_type": kind}) for kind in ("x", "pr_norm", "legacy")],
)
def test_the_callback_sees_what_scipys_sees(name, options):
    (seen, info), (expected, expected_info) = (recorded(getattr(m, name), maxiter=5, **options) for m in (ours, spla))
    assert (seen.shape, info) == (expected.shape, expected_info)
    np.testing.assert_allclose(seen, expected, rtol=0, atol=1e-12)


@each_function
def test_only_the_true_residual_gives_info_zero(name):
    assert getattr(ours, name)(A, B, maxiter=0)[1] == 1
    assert getattr(ours, name)(A, B, rtol=1e-20)[1] > 0


def test_a_breakdown_gives_a_negative_info():
    assert ours.bicgstab(np.array([[0.0, 1], [-1, 0]]), np.array([1.0, 0]))[1] == -10
    assert ours.minres(A, B, M=spla.aslinearoperator(-np.eye(64)))[1] == -20


def test_cg_solves_a_negative_definite_system():
    x, info = ours.cg(-A, B)
    assert info == 0
    assert relative_residual(-A, x) <= 1e-5
    seen, info = recorded(ours.cg, matrix=-A, maxiter=3)
    assert len(seen) == info == 3


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("form", [lambda A: A.copy(), lambda A: A.toarray(), spla.aslinearoperator])
def test_shift_check_and_mb_take_each_form_of_matrix(form):
    given = form(A)
    x, info = ours.minres(given, B, shift=0.7, check=True)
    assert info == 0
    assert relative_residual(A - 0.7 * np.eye(64), x) <= 1e-5
    np.testing.assert_allclose(given @ B, A @ B)
    np.testing.assert_allclose(ours.cg(A, B, "Mb", M=given, maxiter=0)[0], A @ B)
    with pytest.raises(ValueError, match="A is not Hermitian"):
        ours.minres(form(gallery.convection_diffusion(8)), B, check=True)


def test_psolve_is_the_default_preconditioner():
    operator = spla.aslinearoperator(A)
    operator.psolve = spla.factorized(A.tocsc())
    assert ours.cg(operator, B, maxiter=1)[1] == 0


def test_show_prints_the_outcome(capsys):
    ours.minres(A, B, maxiter=2, show=True)
    assert "MAX_ITERATIONS after 2 iterations" in capsys.readouterr().out


@pytest.mark.parametrize("bad", [{"x0": "b"}, {"callback_type": "r"}, {"restart": 0}, {"callback": 1}, {"rtol": -1}])
def test_a_bad_argument_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        ours.gmres(A, B, **{"callback_type": "x"} | bad)


@pytest.mark.parametrize(("name", "options"), [("cg", {}), ("gmres", {"restart": 2, "callback_type": "x"})])
def test_device_vectors_stay_on_the_device(to_device, name, options):
    seen, small, b = [], gallery.poisson2d(3), B[:9]
    x, info = getattr(ours, name)(small, to_device(b), maxiter=3, callback=seen.append, **options)
    expected, expected_info = recorded(getattr(spla, name), b, small, maxiter=3, **options)
    assert info == expected_info
    np.testing.assert_allclose([v.copy_to_host() for v in (*seen, x)], [*expected, expected[-1]], rtol=0, atol=1e-12)


@pytest.mark.gpu
@each_function
def test_a_device_column_gives_a_flat_device_solution(name):
    from numba import cuda

    x, info = getattr(ours, name)(A, cuda.to_device(B.reshape(64, 1)), "Mb")
    assert (x.shape, info) == ((64,), 0)
    assert relative_residual(A, x.copy_to_host()) <= 1e-5


def test_a_and_b_alone_decide_the_precision():
    x, info = ours.cg(A.astype(np.float32), B.astype(np.float32), np.ones(64), M=spla.aslinearoperator(np.eye(64)))
    assert (x.dtype, info) == (np.float32, 0)


@pytest.mark.parametrize("form", [np.ravel, np.asarray, sp.csc_array, sp.csc_matrix], ids=lambda form: form.__name__)
@pytest.mark.parametrize("columns", [1, 3])
def test_spsolve_answers_as_scipys_does(uncompiled, form, columns):
    A = sp.csc_array(sp.eye_array(40, k=2) + sp.eye_array(40, k=-38) + 0.4 * sp.eye_array(40, k=3))
    b = form(np.random.default_rng(0).random((40, 1 if form is np.ravel else columns)))
    x, expected = ours.spsolve(A, b, "COLAMD"), spla.spsolve(A, b)
    assert (type(x), x.shape) == (type(expected), expected.shape)
    assert abs(x - expected).max() < 1e-11


def test_spsolve_keeps_single_precision_and_warns_on_failure(uncompiled):
    A = gallery.poisson2d(5, dtype=np.float32)
    assert ours.spsolve(A, np.ones(25, np.float32)).dtype == np.float32
    for b, which in ([1.0, 2.0], "the system"), ([[1.0, 1.0], [1.0, 2.0]], "column 1"):
        with pytest.warns(ConvergenceWarning, match=f"did not solve {which}.*singular"):
            assert np.isfinite(ours.spsolve(sp.csr_array(np.ones((2, 2))), b)).all()
    with pytest.raises(ValueError, match="permc_spec"):
        ours.spsolve(A, np.ones(25), 3)


@pytest.mark.filterwarnings("error::itersolve.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(2000,), (2000, 2)])
def test_spsolve_is_silent_where_only_rounding_is_left(shape):
    A, b = sp.csc_array(line(2000)), np.random.default_rng(0).random(shape)
    x = ours.spsolve(A, b)
    assert np.linalg.norm(b - A @ x) > 1e-12 * np.linalg.norm(b)
    np.testing.assert_allclose(x, spla.spsolve(A, b), rtol=1e-8)
