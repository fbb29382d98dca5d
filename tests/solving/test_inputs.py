"""What is accepted, what is refused and in which words, and that nothing given is changed."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import methods
from itersolve.gpu import device
from itersolve.preconditioners import AMG
from itersolve.solving.target import Target
from tests.devices import wide_on_the_cpu
from tests.judge import line, random_vector, solved

A, B = line(6, 4.0), np.arange(6.0)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"A": sp.csr_array((6, 5))}, ValueError, r"square.*\(6, 5\)"),
        ({"A": np.ones(6)}, ValueError, r"square.*\(6,\)"),
        ({"A": [[1, 2], [3]]}, ValueError, "A must be a sparse matrix, a 2-D array or an operator"),
        ({"A": "matrix.mtx"}, TypeError, "A must be .* not str"),
        ({"A": np.full((6, 6), "1")}, TypeError, "A must hold numbers"),
        ({"A": changed(A, (2, 3), np.nan)}, ValueError, r"A\[2, 3\] is NaN"),
        ({"A": changed(A.toarray(), (4, 0), np.inf)}, ValueError, r"A\[4, 0\] is infinite"),
        ({"A": sp.csr_array((A.data, changed(A.indices, 3, 6), A.indptr), (6, 6))}, ValueError, "A.*ind"),
        ({"b": np.ones(5)}, ValueError, r"b has shape \(5,\), but A has 6 rows"),
        ({"b": np.ones((2, 6))}, ValueError, r"b has shape \(2, 6\)"),
        ({"b": None}, TypeError, "b must be a vector, not NoneType"),
        ({"b": sp.csr_array(B[:, None])}, TypeError, "b must be a vector, not csr_array"),
        ({"b": changed(B, 4, np.nan)}, ValueError, r"b\[4\] is NaN"),
        ({"b": np.ma.masked_greater(B, 3)}, ValueError, "b has masked entries"),
        ({"x0": np.ones(7)}, ValueError, r"x0 has shape \(7,\)"),
        ({"x0": changed(B, 0, -np.inf)}, ValueError, r"x0\[0\] is infinite"),
        ({"method": "qmr"}, ValueError, "unknown method 'qmr'.*'jacobi'.*'cg'.*'bicgstab'"),
        ({"method": methods.CG}, TypeError, "method must be"),
        ({"M": "icc"}, ValueError, "unknown M 'icc'.*'jacobi'"),
        ({"A": changed(A, (3, 3), 0), "method": "jacobi"}, ValueError, "diagonal.*zero.*row 3"),
        ({"A": changed(A, (3, 3), 0), "method": "cg", "M": "jacobi"}, ValueError, "diagonal.*zero.*row 3"),
        ({"M": np.eye(5)}, ValueError, r"M has shape \(5, 5\), but A has shape \(6, 6\)"),
        ({"M": changed(np.eye(6), (1, 1), np.nan)}, ValueError, r"M\[1, 1\] is NaN"),
        ({"M": methods.Jacobi()}, TypeError, "M is the method Jacobi"),
        ({"method": "cg", "M": np.tri(6)}, ValueError, "cg needs a Hermitian positive definite.*M is not Hermitian"),
        ({"method": "minres", "M": -np.eye(6)}, ValueError, "diagonal of the matrix M is not positive"),
        ({"A": -A, "method": "minres", "M": "ssor"}, ValueError, "minres needs.*ssor is not"),
        ({"A": changed(A, (2, 2), -4), "method": "minres", "M": "amg"}, ValueError, "minres needs.*multigrid is not"),
        ({"method": "cg", "M": AMG(sp.tril(A))}, ValueError, "AMG's matrix is not Hermitian"),
        ({"method": "sor", "M": "jacobi"}, ValueError, "sor cannot use the preconditioner jacobi"),
        ({"A": sp.tril(A), "method": "chebyshev"}, ValueError, "only for a Hermitian matrix.*bounds"),
        ({"A": line(6, 1.0), "method": "chebyshev"}, ValueError, "Chebyshev needs a positive definite matrix"),
        ({"A": changed(A, (3, 3), 0), "method": "sor"}, ValueError, "diagonal.*zero.*row 3"),
        ({"A": np.ones((6, 6)), "method": "gmres", "M": "block_jacobi"}, ValueError, "rows 0 to 3 is singular"),
        ({"A": np.eye(513) + 1, "b": np.ones(513), "method": "sor"}, ValueError, "513 such groups; the limit is 512"),
        ({"M": AMG(line(5))}, ValueError, "AMG's matrix has 5 rows, but A has 6"),
        ({"M": AMG(blocksize=4)}, ValueError, "blocksize 4 does not divide the 6 rows"),
        ({"M": AMG(near_nullspace=np.ones(7))}, ValueError, "near_nullspace have 7 entries"),
        ({"nullspace": "ones"}, ValueError, "unknown nullspace 'ones'.*'constant'"),
        ({"nullspace": np.ones(5)}, ValueError, r"nullspace has shape \(5,\)"),
        ({"nullspace": [B, 2 * B]}, ValueError, "vector 1 of nullspace is zero or a combination"),
        ({"rtol": -1}, ValueError, "rtol must be at least 0"),
        ({"rtol": np.nan}, ValueError, "rtol must be"),
        ({"atol": "0"}, TypeError, "atol must be a real number"),
        ({"maxiter": -1}, ValueError, "maxiter must be at least 0"),
        ({"maxiter": 1.5}, TypeError, "maxiter must be an integer"),
        ({"unroll": 0}, ValueError, "unroll must be between 1 and"),
        ({"history": "yes"}, TypeError, "history must be True or False"),
        ({"hermitian": "auto"}, TypeError, "hermitian must be True or False"),
        ({"mode": "graph"}, ValueError, "unknown mode 'graph'.*'captured'"),
        ({"mode": "captured"}, ValueError, "mode 'captured' cannot run on the CPU: it needs a GPU"),
        ({"device": "gpu"}, ValueError, "device must be 'auto', 'cpu', 'cuda'"),
        ({"device": 0}, TypeError, "device must be"),
    ],
)
def test_bad_input_is_refused_before_any_work(monkeypatch, given, error, words):
    monkeypatch.delattr(Target, "engine")
    with pytest.raises(error, match=words):
        itersolve.solve(**{"A": A, "b": B, "device": "cpu"} | given)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: methods.Jacobi(omega=0), ValueError, "omega must be greater than 0"),
        (lambda: methods.SOR(omega=2), ValueError, "omega must be greater than 0 and less than 2"),
        (lambda: methods.GMRES(restart=0), ValueError, "restart must be between 1 and"),
        (lambda: methods.Chebyshev((2, 1)), ValueError, r"\(smallest, largest\) eigenvalue, but 2.0 > 1.0"),
        (lambda: methods.Chebyshev(3), TypeError, "bounds must be"),
        (lambda: AMG(max_coarse=3000), ValueError, "max_coarse must be between 1 and 2,000"),
        (lambda: itersolve.solve(A, B, M=AMG(near_nullspace=np.zeros((0, 6)))), ValueError, "has no vectors"),
        (lambda: AMG(max_corse=9), TypeError, "no option 'max_corse'.*max_coarse"),
        (lambda: AMG(presmoother="gauss_seidel"), ValueError, "takes no presmoother"),
        (lambda: AMG.from_pyamg(A), TypeError, "takes a PyAMG MultilevelSolver"),
    ],
)
def test_a_bad_option_is_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_an_absent_gpu_says_what_to_install(monkeypatch):
    monkeypatch.setattr(device, "version_of", lambda package: None)
    monkeypatch.setattr(device, "why_no_gpu", device.why_no_gpu.__wrapped__)
    with pytest.raises(ValueError, match=r'numba-cuda is not installed.*pip install "\.\[cu13\]"'):
        device.get_device._make(0)


def test_a_gpu_that_does_not_exist_is_refused(card):
    with pytest.raises(ValueError, match="there is no device cuda:99"):
        itersolve.solve(A, B, device="cuda:99")


def test_a_closed_solver_says_so(where):
    with itersolve.Solver(A, device=where) as solver:
        pass
    solver.close()
    for use in (lambda: solver.solve(B), solver.explain):
        with pytest.raises(ValueError, match="Solver is closed"):
            use()


def unsorted_with_duplicates():
    rows = np.repeat(np.arange(6), np.diff(A.indptr))
    order = np.lexsort((-A.indices, rows)).repeat(2)
    return sp.csr_array((A.data[order] / 2, A.indices[order], 2 * A.indptr), (6, 6))


FORMS = {
    **{name: A.asformat(name) for name in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")},
    "matrix class": sp.csr_matrix(A),
    "unsorted with duplicates": unsorted_with_duplicates(),
    "coo with duplicates": unsorted_with_duplicates().tocoo(),
    "int64 indices": sp.csr_array((A.data, A.indices.astype(np.int64), A.indptr.astype(np.int64)), (6, 6)),
    "integers": A.astype(np.int8),
    "list": A.toarray().tolist(),
    "fortran order": np.asfortranarray(A.toarray()),
    "strided": A.toarray().repeat(2, axis=1)[:, ::2],
    "big-endian": A.toarray().astype(">f8"),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_storage_gives_the_same_answer_and_is_not_modified(form):
    given = copy.deepcopy(FORMS[form]), B.copy(), np.ones(6)
    before = pickle.dumps(given)
    result = itersolve.solve(given[0], given[1], x0=given[2], device="cpu")
    np.testing.assert_allclose(result.x, np.linalg.solve(A.toarray(), B), rtol=1e-7)
    assert pickle.dumps(given) == before


@pytest.mark.parametrize("form", ["unsorted with duplicates", "int64 indices", "bsr", "integers", "fortran order"])
@pytest.mark.parametrize("M", ["ssor", "block_jacobi", "chebyshev", AMG(max_coarse=2)])
@wide_on_the_cpu
def test_any_storage_suits_any_preconditioner(where, form, M):
    given = copy.deepcopy(FORMS[form])
    before = pickle.dumps(given)
    result = itersolve.solve(given, B, M=M, device=where)
    np.testing.assert_allclose(A @ result.x, B, atol=1e-6)
    assert pickle.dumps(given) == before


def test_duplicates_of_narrow_integers_do_not_wrap():
    doubled = sp.coo_array((np.array([100, 100], np.int8), ([0, 0], [0, 0])), (1, 1))
    assert itersolve.solve(doubled, [400], device="cpu").x[0] == pytest.approx(2)


@pytest.mark.parametrize(
    "b", [B[:, None], B.repeat(3)[::3], B[::-1], np.broadcast_to(1.0, 6), B.astype(">f8"), [1] * 6]
)
def test_any_layout_of_b(where, b):
    solved(A, b, x0=b, device=where)


@pytest.mark.parametrize(
    ("matrix", "vector", "expected"),
    [("f4", "f4", "f4"), ("f4", "f8", "f8"), ("f8", "f4", "f8"), ("i4", "i8", "f8"), ("f8", "c8", "c16")],
)
def test_types_are_promoted_together(where, matrix, vector, expected):
    b = (5 * random_vector(6, vector if vector[0] == "c" else "f8")).astype(vector)
    assert solved(A.astype(matrix), b, device=where).x.dtype == expected
    with itersolve.Solver(A.astype(matrix), device=where) as solver:
        assert solver.solve(b).x.dtype == expected


def test_a_solver_keeps_its_own_copy_of_the_matrix(where):
    for given in (A.copy(), A.toarray()):
        with itersolve.Solver(given, device=where) as solver:
            given *= 2
            np.testing.assert_allclose(A @ solver.solve(B).x, B, atol=1e-6)
