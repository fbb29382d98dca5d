"""itersolve.scipy's lsqr and lsmr, against SciPy's."""

import inspect

import numpy as np
import pytest
from scipy.sparse import linalg

import itersolve.scipy
from itersolve.solving import target
from tests.judge import norm, random_vector
from tests.least_squares.judge import error, random_matrix, shortest_solution

A, B = random_matrix(30, 12), random_vector(30)
pytestmark = pytest.mark.parametrize("name", ["lsqr", "lsmr"])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def ours(request, monkeypatch, name):
    if request.param == "cpu":
        request.getfixturevalue("uncompiled")
    else:
        monkeypatch.setattr(target, "ONE_OFF_CPU_WORK", -1)
    return getattr(itersolve.scipy, name)


def test_the_signature(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (itersolve.scipy, linalg))
    assert [(p.name, p.default, p.kind) for p in ours.values()] == [
        (p.name, p.default, p.kind) for p in theirs.values()
    ]


@pytest.mark.parametrize(
    ("b", "arguments", "istop"),
    [
        (A @ np.ones(12), (0, 1e-2, 1e-2), 1),
        (B, (0, 1e-2), 2),
        (B * (1 + 2j), (1.5, 1e-2), 2),
        (B, (0, 0, 0, 1.3), 3),
        (B, (1.5, 0, 0, 0, 3), 7),
    ],
)
def test_it_stops_where_scipy_does_and_returns_the_same(ours, name, b, arguments, istop):
    own, theirs = ours(A, b, *arguments), getattr(linalg, name)(A, b, *arguments)
    assert own[1] == theirs[1] == istop
    if name == "lsqr":  # with damping, SciPy's r1norm is only near that of its x
        theirs = (*theirs[:3], norm(b - A @ theirs[0]), *theirs[4:])
    for mine, expected in zip(own, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-7)


def test_what_is_damped_is_the_distance_from_the_guess(ours):
    x0 = random_vector(12)
    for b in (B, 0 * B):
        assert error(ours(A, b, 2.0, 1e-12, 1e-12, x0=x0)[0], x0 + shortest_solution(A, b - A @ x0, 2.0)) < 1e-9


@pytest.mark.parametrize(("b", "istop"), [(A @ np.ones(12), 4), (B, 5)])
def test_with_no_tolerance_it_goes_on_until_rounding(ours, b, istop):
    x, found, *_ = ours(A, b, 0, 0, 0, 0, 500)
    assert found == istop and error(x, shortest_solution(A, b)) < 1e-14


def test_an_exact_guess_and_zero(ours):
    assert (
        ours(A, 0 * B)[1:3] == ours(np.ones((2, 1)), [1, -1])[1:3] == ours(np.eye(2), [1, 2], x0=[1, 2])[1:3] == (0, 0)
    )


def test_no_iterations_do_not_make_the_guess_a_solution(ours, name):
    assert ours(A, B, **{"iter_lim" if name == "lsqr" else "maxiter": 0})[1:3] == (7, 0)


def test_a_batch_is_refused(ours):
    with pytest.raises(ValueError, match=r"A has shape \(2, 3, 3\): expected 2-D"):
        ours(np.ones((2, 3, 3)), np.ones((2, 3)))


def test_single_precision_is_solved_in_double_and_shown(ours, capsys):
    x = ours(np.float32(A), np.float32(B)[None], show=True)[0]
    assert (x.dtype, x.shape) == (np.float64, (12,))
    assert "istop 2 after" in capsys.readouterr().out


def test_the_variances(ours, name):
    if name == "lsqr":
        variances = ours(A, B, atol=1e-12, calc_var=True)[-1]
        assert norm(variances - np.diag(np.linalg.inv(A.T @ A))) < 1e-8
