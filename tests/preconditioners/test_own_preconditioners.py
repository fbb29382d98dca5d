"""A user's own preconditioner: its arithmetic, nesting either way with the library's, updates and mistakes."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery, preconditioners
from itersolve.methods import dot
from itersolve.preconditioners import AMG, FieldSplit, Preconditioner
from tests.devices import never_compiled
from tests.judge import check, line, random_vector, solved

N = 24
A, B = sp.csr_array(line(N) + sp.diags_array(np.linspace(0, 1, N))), random_vector(N)
PAIRS = sp.csr_array(sp.kron(sp.eye_array(N // 2), np.ones((2, 1))))


class TwoLevel(Preconditioner):
    definite = True

    def setup(self, s):
        entries = s.entries()
        s.weights = 1 / entries.diagonal()
        s.P, s.R = s.matrix(PAIRS), s.matrix(PAIRS.T.toarray())
        s.coarse = s.preconditioner("jacobi", PAIRS.T @ entries @ PAIRS)

    def apply(self, s, r):
        return s.weights * r + s.P @ (s.coarse @ (s.R @ r))


class Descent(Preconditioner):
    """Two steps of least residual, so it is not linear."""

    def apply(self, s, r):
        z = 0 * r
        for _ in range(2):
            q = s.A @ r
            size = dot(q, r) / dot(q, q)
            z, r = z + size * r, r - size * q
        return z


@dataclass
class Written(Preconditioner):
    """From two functions."""

    function: object
    prepare: object = id

    def setup(self, s):
        self.prepare(s)

    def apply(self, s, r):
        return self.function(s, r)


def two_level_matrix(matrix):
    return (
        sp.diags_array(1 / matrix.diagonal())
        + PAIRS @ sp.diags_array(1 / (PAIRS.T @ matrix @ PAIRS).diagonal()) @ PAIRS.T
    )


def test_ours_are_preconditioners_too():
    names = set(preconditioners.__all__) - {"PreconditionerState"}
    assert all(isinstance(getattr(preconditioners, name)(), Preconditioner) for name in names)


@never_compiled
@pytest.mark.parametrize(("method", "dtype"), [("auto", "float64"), ("chebyshev", "complex64")])
def test_it_takes_the_steps_of_the_matrix_that_it_stands_for(where, method, dtype):
    matrix, b = A.astype(dtype), random_vector(N, dtype)
    own, given = (
        solved(matrix, b, method=method, M=M, history=True, device=where)
        for M in (TwoLevel(), two_level_matrix(A).astype(dtype))
    )
    assert (own.method, own.preconditioner, own.x.dtype) == (method.replace("auto", "cg"), "twolevel", dtype)
    np.testing.assert_allclose(own.history[:8], given.history[:8], rtol=1e4 * np.finfo(dtype).eps)


@never_compiled
def test_without_a_promise_auto_is_flexible_and_a_named_method_is_trusted(where):
    result = solved(A, B, M=Descent(), device=where)
    assert result.method == "fgmres" and result.iterations < N
    assert solved(A, B, method="cg", M=Written(lambda s, r: r), device=where).method == "cg"


@never_compiled
def test_what_it_reads_is_never_stale(where):
    weights, factor = np.ones(N), 0.0
    M = Written(lambda s, r: r + factor * weights * r)
    for factor, weights in ((0.0, np.ones(N)), (1.0, A.diagonal() ** 2), (1.0, 1 / A.diagonal())):
        own, given = (
            itersolve.solve(A, B, method="cg", M=each, maxiter=4, warn=False, device=where)
            for each in (M, sp.diags_array(1 + factor * weights))
        )
        np.testing.assert_allclose(own.x, given.x, rtol=1e-12)


@never_compiled
def test_an_update_sets_it_up_again_unless_it_is_kept_or_fails(where):
    other = sp.csr_array(A + sp.diags_array(np.linspace(9, 0, N) ** 2))

    def assert_is_for(matrix, made_for):
        expected = itersolve.solve(matrix, B, M=two_level_matrix(made_for), maxiter=4, warn=False, device=where)
        np.testing.assert_allclose(solver.solve(B).x, expected.x, rtol=1e-10)

    with itersolve.Solver(A, method="cg", M=TwoLevel(), maxiter=4, warn=False, device=where) as solver:
        engine = solver._chain.latest.engine
        solver.update(other, M="keep")
        assert_is_for(other, made_for=A)
        solver.update(other)
        assert_is_for(other, made_for=other)
        with pytest.raises(ValueError, match="divides by the diagonal"):
            solver.update(line(N, 1.0))
        assert_is_for(other, made_for=other)
        assert solver._chain.latest.engine is engine or where == "cpu"


class Multigrid(Preconditioner):
    definite = True

    def setup(self, s):
        s.cycle = s.preconditioner("amg")

    def apply(self, s, r):
        return s.cycle @ r


@never_compiled
def test_multigrid_inside_it_is_refreshed(where):
    matrix, b = gallery.poisson2d(24), random_vector(576)
    with itersolve.Solver(matrix, M=Multigrid(), device=where) as solver:
        assert abs(solver.solve(b).iterations - solved(matrix, b, M="amg", device=where).iterations) <= 1
        assert "multigrid (levels of 576 → " in solver.explain()
        solver.update(3 * matrix)
        assert solver._chain.latest.M.may_be_stale
        assert check(solver.solve(b), 3 * matrix, b).converged


def test_one_object_serves_both_fields_of_a_split_though_their_sizes_are_equal(card):
    class Deflated(Preconditioner):
        definite = True

        def setup(self, s):
            s.weights = 1 / s.entries().diagonal()
            s.ones = np.ones(s.weights.size)

        def apply(self, s, r):
            return s.weights * r + (0.01 * dot(s.ones, r)) * s.ones

    matrix, b, fields = sp.csr_array(line(6, 4.0) + sp.diags_array(np.arange(6.0))), B[:6], ([0, 2, 4], [5, 3, 1])
    result = solved(matrix, b, M=FieldSplit(fields, [Deflated()] * 2), rtol=1e-2, device="cuda", unroll=1)
    assert result.method == "cg"


@never_compiled
def test_a_split_with_a_part_that_varies_gets_a_flexible_method(where):
    M = FieldSplit((range(0, N, 2), range(1, N, 2)), (Descent(), None))
    assert solved(A, B, M=M, device=where).method == "fgmres"


def keeps(name, make):
    return lambda s: setattr(s, name, make(s))


@pytest.mark.parametrize(
    ("M", "error", "words"),
    [
        (Preconditioner(), TypeError, r"Preconditioner has no apply\(self, s, r\)"),
        (TwoLevel, TypeError, r"not a class: write TwoLevel\(\)"),
        (type("Vague", (Descent,), {"definite": "yes"})(), TypeError, "Vague.definite must be True or False"),
        (Written(lambda s, r: None), TypeError, r"Written.apply\(\) must return a vector of length 24.*returned None"),
        (Written(lambda s, r: dot(r, r)), TypeError, "returned a scalar"),
        (Written(lambda s, r: B), TypeError, "not computed from r"),
        (Written(lambda s, r: s.R @ r, keeps("R", lambda s: s.matrix(PAIRS.T))), TypeError, "a vector of length 12"),
        (Written(lambda s, r: s.P @ r, keeps("P", lambda s: s.matrix(PAIRS))), ValueError, "multiplies a vector of"),
        (Written(lambda s, r: r if dot(r, r) > 1 else -r), TypeError, r"where\(condition, a, b\)"),
        (Written(lambda s, r: 1j * r), TypeError, "complex vector in a real system"),
        (Written(lambda s, r: A @ r), TypeError, r"must come from s.matrix\(\)"),
        (Written(lambda s, r: s.matrix(A) @ r), TypeError, r"s.matrix\(\) is for setup"),
        (Written(lambda s, r: setattr(s, "last", r)), TypeError, "assigning to s.last is for setup"),
        (Written(lambda s, r: s.weights * r), AttributeError, "s.weights is read before it is set"),
        (Written(lambda s, r: AMG().apply(s, r)), TypeError, r"use s.preconditioner\(it\) @ r"),
        (Written(None, keeps("matrix", id)), AttributeError, "s.matrix belongs to the solver"),
        (Written(None, lambda s: s.matrix(B)), ValueError, r"must have rows and columns, but has shape \(24,\)"),
        (Written(None, lambda s: s.matrix(PAIRS * np.nan)), ValueError, "is NaN"),
        (Written(None, lambda s: s.preconditioner("amg", PAIRS)), ValueError, "must be a square matrix"),
        (Written(None, lambda s: s.preconditioner(sp.linalg.aslinearoperator(A))), TypeError, "Python matvec"),
    ],
)
def test_mistakes(M, error, words):
    with pytest.raises(error, match=words):
        itersolve.Solver(A, M=M, device="cpu")


def test_a_subclass_of_ours_cannot_have_an_apply_that_nothing_calls():
    with pytest.raises(TypeError, match="derive it from Preconditioner"):
        type("Smoothed", (AMG,), {"apply": lambda self, s, r: r})


def test_it_may_have_a_name_of_its_own(uncompiled):
    M = Descent()
    M._name = "mine"
    assert solved(A, B, M=M, device="cpu").preconditioner == "descent"
