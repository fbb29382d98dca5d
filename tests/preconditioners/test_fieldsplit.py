"""The field split: its blocks against NumPy's, the iterations that theory gives, updates, and refusals."""

import runpy
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners import AMG, FieldSplit
from itersolve.preconditioners.fieldsplit.saddle_point import is_saddle_point
from itersolve.sparse.matrix import SparseMatrix
from tests.devices import never_compiled, slow_but_for
from tests.judge import check, line, norm, random_vector, solved, true_residual
from tests.matrices import on_device
from tests.solving.test_stays_on_device import BYTES_FOR_BLOCKS, Traffic


def stokes(cells, viscosity=1.0, pinned=True):
    """On a staggered grid. The velocities come first."""
    difference, eye = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(cells - 1, cells)), sp.eye_array(cells)
    gradient = sp.vstack([sp.kron(difference, eye), sp.kron(eye, difference)], "csr")[:, int(pinned) :]
    laplacian = sp.block_diag([sp.kronsum(line(cells), line(cells - 1)), sp.kronsum(line(cells - 1), line(cells))])
    return sp.block_array([[viscosity * laplacian, gradient], [gradient.T, None]], format="csr")


def shuffled_system(dtype, trailing=0.0, hermitian=True):
    """With fields of 9 and 4 unknowns in no order. Returns it dense, with the fields and its four blocks."""
    leading, upper, lower, last = (
        random_vector(height * width, dtype, seed).reshape(height, width)
        for seed, (height, width) in enumerate([(9, 9), (9, 4), (4, 9), (4, 4)])
    )
    upper[::2, ::2] = 0
    if hermitian:
        leading, lower, last = leading + leading.conj().T, upper.conj().T, last + last.conj().T
    blocks = leading + 16 * np.eye(9), upper, lower, -trailing * (last + 9 * np.eye(4))
    order, A = np.random.default_rng(0).permutation(13), np.zeros((13, 13), dtype)
    A[np.ix_(order, order)] = np.block([[*blocks[:2]], [*blocks[2:]]])
    return A, (order[:9], order[9:]), blocks


def operator_of(A):
    return MatrixOperator(SparseMatrix.from_host(A, "A"))


@pytest.mark.parametrize("kind", ["diagonal", "triangular"])
@pytest.mark.parametrize(
    ("dtype", "storage", "trailing"),
    slow_but_for(
        [
            ("float64", sp.csr_array, 0.0),
            ("float64", np.array, 0.1),
            ("float64", sp.csr_array, -1.0),
            ("float32", sp.csr_array, 0.1),
            ("complex128", sp.csr_array, 0.1),
            ("complex64", np.array, 0.0),
        ],
        ("float64", sp.csr_array, 0.0),
        ("float64", np.array, 0.1),
        ("float64", sp.csr_array, -1.0),
    ),
)
def test_it_inverts_the_block_matrix_that_is_documented(dtype, storage, trailing, kind):
    A, fields, (leading, upper, lower, last) = shuffled_system(dtype, trailing, hermitian=False)
    schur = last - np.diag(np.diag(lower @ np.diag(1 / np.diag(leading)) @ upper))
    sign = -1 if np.sign(np.diag(schur).real).sum() < 0 else 1
    coupling, corner = (upper, schur) if kind == "triangular" else (0 * upper, sign * schur)
    r, order = random_vector(13, dtype), np.concatenate(fields)
    expected = np.linalg.solve(np.block([[leading, coupling], [0 * lower, corner]]), r[order])
    z = FieldSplit(fields, kind=kind)._set_up(operator_of(storage(A)), np.dtype(dtype)) @ r
    assert z.dtype == dtype
    assert norm(z[order] - expected) <= 1e3 * np.finfo(dtype).eps * norm(expected)


@never_compiled
@pytest.mark.parametrize(("method", "iterations"), [("auto", 3), ("gmres", 2)])
def test_exact_parts_leave_three_eigenvalues_or_one_whatever_the_signs(where, method, iterations):
    A, fields, (leading, upper, lower, _) = shuffled_system("float64")
    schur, b = lower @ np.linalg.solve(leading, upper), random_vector(13)
    for sign, given in ((1, schur), (1, -schur), (-1, schur)):
        M = FieldSplit(fields, (np.linalg.inv(sign * leading), None), schur=given)
        result = solved(sp.csr_array(sign * A), b, method=method, M=M, device=where)
        assert (result.method, result.iterations) == (method.replace("auto", "minres"), iterations)
        assert result.preconditioner == "fieldsplit"


@pytest.mark.parametrize("method", slow_but_for(["auto", "fgmres"], "auto"))
def test_stokes_needs_no_help_on_any_mesh_and_repeats(where, method):
    counts = []
    for cells in (24, 72):
        A = stokes(cells, viscosity=1e-3 * cells)
        b = A @ random_vector(A.shape[0])
        counts.append((result := solved(A, b, method=method, M="fieldsplit", device=where)).iterations)
    assert counts[1] <= 1.3 * counts[0] <= 130
    np.testing.assert_array_equal(solved(A, b, method=method, M="fieldsplit", device=where).x, result.x)


@never_compiled
def test_interleaved_unknowns_and_a_free_pressure(where):
    A = stokes(7, pinned=False)
    is_pressure, order = A.diagonal() == 0, np.random.default_rng(0).permutation(A.shape[0])
    A, constant = A[order][:, order], 1.0 * is_pressure[order]
    b = A @ random_vector(A.shape[0])
    assert solved(A, b, M="fieldsplit", device=where).iterations <= 25
    result = itersolve.solve(A, b + constant, M="fieldsplit", nullspace=constant, device=where)
    assert result.converged and result.iterations <= 25
    assert true_residual(A, b, result.x) <= 1e-7 * norm(b)


@pytest.mark.slow
def test_taylor_hood_elements(where, data):
    pytest.importorskip("skfem")
    oseen = runpy.run_path(str(data("problems/fields.py")))["oseen"]
    coarse, fine = (solved(*oseen(m)[:2], M="fieldsplit", device=where).iterations for m in (32, 64))
    assert fine <= min(170, 1.3 * coarse)
    assert solved(*oseen(32, re=10)[:2], M="fieldsplit", device=where).iterations <= 120


def test_a_refresh_keeps_the_engine_and_follows_the_values(where):
    A = stokes(24)
    b = A @ random_vector(A.shape[0])
    with itersolve.Solver(A, M="fieldsplit", device=where) as solver:
        fresh, engine = solver.solve(b).iterations, solver._chain.latest.engine
        assert "(diagonal, with amg (levels of 1,104 → " in solver.explain()
        assert "jacobi on the Schur complement of 575 rows)" in solver.explain()
        solver.update(values=(A := stokes(24, viscosity=30.0)).data)
        assert solver._chain.latest.engine is engine and solver._chain.latest.M.may_be_stale
        result = check(solver.solve(b), A, b)
        assert result.converged and result.iterations <= 1.3 * fresh


@never_compiled
def test_an_update_may_change_the_pattern_the_sign_and_the_symmetry(where):
    A, fields, _ = shuffled_system("float64")
    others = shuffled_system("float64", 0.1)[0], -A, shuffled_system("float64", 0.1, hermitian=False)[0]
    b, M = random_vector(13), FieldSplit(fields, ("jacobi", "jacobi"))
    with itersolve.Solver(sp.csr_array(A), M=M, device=where) as solver:
        for other in map(sp.csr_array, others):
            solver.update(other)
            # The solver keeps its first pattern's zeros, so a GPU sums a row in another order.
            updated, fresh = solver.solve(b), solved(other, b, M=M, device=where)
            assert updated.attempts == fresh.attempts
            np.testing.assert_allclose(updated.x, fresh.x, rtol=0, atol=1e-11 * abs(fresh.x).max())


@never_compiled
def test_fields_that_do_not_couple_and_one_split_inside_another(where):
    A = sp.block_diag([stokes(3), line(5)], format="csr")
    M = FieldSplit((range(20), range(20, 25)), ("fieldsplit", "auto"), kind="triangular")
    assert solved(A, random_vector(25), method="gmres", M=M, device=where).iterations <= 9


@pytest.mark.parametrize("finds_fields", slow_but_for([True, False], False))
def test_a_matrix_on_the_device_stays_there(card, to_device, monkeypatch, finds_fields):
    traffic, crossed = Traffic(monkeypatch), []
    for cells in (100, 200) if card else (3, 4):
        A, traffic.total = stokes(cells), 0
        fields = [to_device(np.flatnonzero(side)) for side in (A.diagonal() != 0, A.diagonal() == 0)]
        M = FieldSplit(None if finds_fields else fields, ("amg" if card else "jacobi", None))
        b = A @ random_vector(A.shape[0])
        result = itersolve.solve(on_device(A, to_device), to_device(b), method="bicgstab", M=M, rtol=0.05)
        crossed.append(traffic.total)
        assert true_residual(A, b, result.x.copy_to_host()) <= 0.05 * norm(b)
    assert 0 < crossed[1] <= crossed[0] + BYTES_FOR_BLOCKS * card


@pytest.mark.parametrize("mode", slow_but_for(["persistent", "explicit"], "persistent"))
def test_an_update_on_a_gpu_gives_what_the_cpu_does(cooperative, uncompiled, mode):
    A, b = stokes(3), random_vector(20)
    options = {"method": "fgmres", "M": FieldSplit(None, ("jacobi", None)), "maxiter": 3, "warn": False}
    with itersolve.Solver(A, device="cuda", mode=mode, **options) as solver:
        engine = solver._chain.latest.engine
        solver.update(values=(A := -stokes(3, viscosity=5.0)).data)
        np.testing.assert_allclose(solver.solve(b).x, itersolve.solve(A, b, device="cpu", **options).x, rtol=1e-10)
        assert solver._chain.latest.engine is engine or mode == "persistent"


def with_diagonal(A, *entries):
    A = A.copy()
    for row, value in entries:
        A[row, row] = value
    return A


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_saddle_points_are_recognised(storage):
    A = stokes(3).toarray()
    uncoupled = A.copy()
    uncoupled[-1] = np.eye(20)[-2]
    mostly_zeros = with_diagonal(np.ones((5, 5)), (0, 0), (1, 0), (2, 0))
    for matrix in (A, -A, with_diagonal(A, (19, 1))):
        assert is_saddle_point(operator_of(storage(matrix)))
    for matrix in (A[:12, :12], -A[:12, :12], with_diagonal(A, (3, -1)), uncoupled, mostly_zeros):
        assert not is_saddle_point(operator_of(storage(matrix)))


FIRST, SECOND = np.arange(12), np.arange(12, 20)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (partial(FieldSplit, kind="lower"), ValueError, "unknown kind 'lower'"),
        (partial(FieldSplit, FIRST), TypeError, "fields must be a pair of index arrays"),
        (partial(FieldSplit, [FIRST] * 3), ValueError, "but it has 3"),
        (partial(FieldSplit, (FIRST, [])), ValueError, r"fields\[1\] is empty"),
        (partial(FieldSplit, (FIRST < 3, SECOND)), TypeError, "flatnonzero"),
        (partial(FieldSplit, (FIRST, 1.0 * SECOND)), TypeError, "array of indices, not float64"),
        (partial(FieldSplit, (FIRST, SECOND[1:])), ValueError, "12 and 7 indices, but A has 20 rows"),
        (partial(FieldSplit, (FIRST, SECOND + 1)), ValueError, r"fields\[1\]\[7\] is 20, but the rows"),
        (partial(FieldSplit, (FIRST - 1, SECOND)), ValueError, r"fields\[0\]\[0\] is -1"),
        (partial(FieldSplit, (FIRST, SECOND - 2)), ValueError, "row 10 twice"),
        (partial(FieldSplit, None, "amg"), TypeError, "preconditioners must be a pair"),
        (partial(FieldSplit, None, ("amg", "mass")), ValueError, "unknown M 'mass'"),
        (partial(FieldSplit, None, (AMG(blocksize=5), None)), ValueError, "(?s)not divide.*leading block, of 12 rows"),
        (partial(FieldSplit, None, (None, np.eye(3))), ValueError, "(?s)M has shape.*Schur complement, of 8 rows"),
        (partial(FieldSplit, schur=np.eye(20)), ValueError, "second field has 8 unknowns"),
        (partial(FieldSplit, schur=np.triu(np.ones((8, 8)))), ValueError, "schur is not Hermitian"),
        (partial(FieldSplit, kind="triangular"), ValueError, 'triangular field split is not: kind="diagonal"'),
    ],
)
def test_bad_arguments(make, error, words):
    with pytest.raises(error, match=words):
        itersolve.Solver(stokes(3), method="minres", M=make(), device="cpu")


def test_matrices_without_fields():
    for A, words in ((line(4), "which has none: give"), (np.eye(4)[::-1], "has nothing else")):
        with pytest.raises(ValueError, match=words):
            itersolve.Solver(A, M="fieldsplit", device="cpu")
    with pytest.raises(ValueError, match="FieldSplit needs the entries of A"):
        itersolve.Solver(sp.linalg.aslinearoperator(line(4)), M="fieldsplit", device="cpu")
