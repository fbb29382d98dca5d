"""Each preconditioner's adjoint: it is the conjugate transpose of the same map, and sets nothing up again."""

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.methods import Jacobi, dot, norm, where
from itersolve.preconditioners import AMG, ILU, SSOR, BlockJacobi, FieldSplit, Preconditioner, sweeps
from itersolve.preconditioners.amg import hierarchy, with_pyamg
from itersolve.preconditioners.lu import dense, superlu
from itersolve.solving.candidates import Candidate
from tests.devices import never_compiled, slow_but_for
from tests.judge import random_vector
from tests.preconditioners.test_fieldsplit import shuffled_system
from tests.solving.test_transposed import counted, lopsided, solved_by


def flow(side, dtype=np.float64):
    A = gallery.convection2d(side, peclet=100.0)
    return (A + sp.diags_array(0.2j * A.diagonal()) if np.dtype(dtype).kind == "c" else A).astype(dtype).tocsr()


class Handmade(Preconditioner):
    """It has every operation that a linear map can."""

    def setup(self, s):
        A = s.entries()
        P = sp.kron(sp.eye_array(A.shape[0] // 2), np.array([[1.0], [0.5]]))
        s.diagonal, s.slow, s.is_even = A.diagonal(), random_vector(A.shape[0], A.dtype), np.arange(A.shape[0]) % 2 == 0
        s.transfers = {"down": s.matrix(P.T), "up": s.matrix(P)}
        s.parts = [s.preconditioner("ssor"), s.preconditioner("lu", P.T @ A @ P)]

    def apply(self, s, r):
        z = where(s.is_even, r / s.diagonal, 0.0) + 0.5 * (s.parts[0] @ r)
        z = z + s.transfers["up"] @ (s.parts[1] @ (s.transfers["down"] @ (r - s.A @ z)))
        return z + -(s.slow * dot(s.slow, z) - dot(s.slow, r)) * 1e-3


def saddle(dtype):
    return sp.csr_array(shuffled_system(dtype, hermitian=False)[0])


def small(dtype):
    return lopsided(14, dtype)


def singular(dtype):
    """Its factors are damped, and so twice its size."""
    return sp.csr_array(sp.diags_array((np.arange(14) != 3).astype(dtype)) @ small(dtype))


def rescaled(dtype):
    scales = sp.diags_array(10 ** np.random.default_rng(0).uniform(-2, 2, 576))
    return sp.csr_array(flow(24, dtype) @ scales).astype(dtype)


CASES = {
    "jacobi": (small, lambda A: "jacobi"),
    "block jacobi": (small, lambda A: BlockJacobi(4)),
    "chebyshev": (small, lambda A: "chebyshev"),
    "ssor": (small, lambda A: SSOR(1.3)),
    "one sweep": (small, lambda A: sweeps.ForwardSweep(1.3)),
    "lu": (small, lambda A: "lu"),
    "dense lu": (lambda dtype: small(dtype).toarray()[::-1], lambda A: "lu"),
    "damped lu": (singular, lambda A: "lu"),
    "ilu": (small, lambda A: ILU(0.1)),
    "matrix": (small, lambda A: A.T / 400),
    "triangular split": (saddle, lambda A: FieldSplit(preconditioners=("ssor", None))),
    "diagonal split": (saddle, lambda A: FieldSplit(kind="diagonal")),
    "a user's": (small, lambda A: Handmade()),
    "pyamg": (lambda dtype: flow(6, dtype), lambda A: AMG(max_coarse=4)),
    "from pyamg": (
        lambda dtype: flow(6, dtype),
        lambda A: AMG.from_pyamg(pyamg.rootnode_solver(A, max_coarse=4, improve_candidates=None)),
    ),
    "amg": (lambda dtype: flow(24, dtype), lambda A: "amg"),
    "amg in blocks": (lambda dtype: flow(24, dtype), lambda A: AMG(blocksize=2)),
    "amg rescaled": (rescaled, lambda A: "amg"),
    "amg of another matrix": (lambda dtype: flow(24, dtype), lambda A: AMG(A + sp.eye_array(576))),
}


def check_is_adjoint(name, dtype, device):
    """From zero, one step of Jacobi's method gives `M b`. A failed solve returns that, if it was only cut short."""
    matrix, preconditioner = CASES[name]
    A = matrix(dtype)
    u, v = (random_vector(A.shape[0], dtype, seed) for seed in (1, 2))
    options = {"method": Jacobi(), "M": preconditioner(A), "maxiter": 1, "rtol": 0, "warn": False, "unroll": 1}
    with itersolve.Solver(A, device=device, **options) as solver:
        forward, backward = solver.solve(u).x, solver.solve(v, trans="H").x
        assert name != "amg rescaled" or solver._chain.latest.M.scales
    size = np.linalg.norm(forward) * np.linalg.norm(v)
    assert abs(np.vdot(v, forward) - np.vdot(backward, u)) < 1000 * np.finfo(dtype).eps * size
    assert abs(np.vdot(v, forward)) > 1e-4 * size


@never_compiled
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float64" if name == "amg in blocks" else "complex128") for name in CASES),
        *((name, "float32") for name in ("amg", "ssor", "lu", "a user's")),
    ],
)
def test_it_is_the_adjoint_of_the_same_map(where, name, dtype):
    check_is_adjoint(name, dtype, where)


@pytest.mark.parametrize("name", slow_but_for(["block jacobi", "lu", "dense lu", "pyamg"], "lu"))
def test_on_a_simulated_gpu(simulated, name):
    check_is_adjoint(name, "complex128", "cuda")


@pytest.mark.parametrize(
    "name",
    slow_but_for(["amg", "ssor", "lu", "dense lu", "ilu", "pyamg", "triangular split", "a user's"], "amg", "lu"),
)
@never_compiled
def test_nothing_is_set_up_twice(where, name, monkeypatch):
    steps = [(Candidate, "set_up"), (hierarchy, "aggregate"), (hierarchy, "product"), (with_pyamg, "coarsen")]
    steps += [(sweeps, "colours_of"), (superlu, "interruptibly"), (dense, "interruptibly"), (Handmade, "setup")]
    calls = [counted(monkeypatch, *step) for step in steps]
    matrix, preconditioner = CASES[name]
    A = matrix("float64")
    b = random_vector(A.shape[0])
    with itersolve.Solver(A, method="gmres", M=preconditioner(A), device=where) as solver:
        for _ in range(2):
            forward, before = solved_by(solver, A, b, "N", rtol=1e-4), list(map(len, calls))
            assert solved_by(solver, A, b, "T", rtol=1e-4).iterations <= forward.iterations + 2
            assert list(map(len, calls)) == before and sum(before[1:]) > 0
            solver.update(A := 2 * A)


@never_compiled
def test_one_that_is_not_linear_is_set_up_for_the_adjoint_and_shares_its_parts(where, monkeypatch):
    seen, colourings = [], counted(monkeypatch, sweeps, "colours_of")

    class Stretched(Preconditioner):
        def setup(self, s):
            seen.append(s.entries().toarray())
            s.inner = s.preconditioner("ssor")

        def apply(self, s, r):
            z = s.inner @ r
            return z * (norm(r) / norm(s.A @ z))

    A, b = small("complex128"), random_vector(14, "complex128")
    with itersolve.Solver(A, M=Stretched(), device=where) as solver:
        assert solved_by(solver, A, b, "H").iterations <= solved_by(solver, A, b, "N").iterations + 1
    np.testing.assert_array_equal(seen, [A.toarray(), A.toarray().conj().T])
    assert len(colourings) == 1
