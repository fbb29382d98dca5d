"""A malformed matrix of any library is refused at every way in, before a routine that trusts its indices reads it."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
import itersolve.scipy
from itersolve.preconditioners import AMG
from itersolve.sparse.importing import checked_matrix
from tests.judge import line

A, B = line(6, 4.0), np.ones(6)
FAULTS = {
    "column index 1000000000 is out of range": ("indices", 3, 10**9),
    "column index -1 is negative": ("indices", 3, -1),
    "indptr starts at 1": ("indptr", 0, 1),
    "indptr decreases": ("indptr", 2, 10**9),
    "indptr ends at 15": ("indptr", 6, 15),  # SciPy's constructor would drop the last entry without a word
    "indptr ends at 17": ("indptr", 6, 17),
}


def with_arrays(matrix, arrays):
    """No constructor sees them, as when a program writes to them later."""
    for name, array in arrays.items():
        setattr(matrix, name, array)
    return matrix


def from_scipy(arrays):
    return with_arrays(A.copy(), arrays)


def cupy_stand_in(arrays, to_device, format="csr"):
    """It has no routines, so calling one fails the test."""
    parts = {name: to_device(array) for name, array in arrays.items()}
    kind = type(f"{format}_matrix", (), {"__module__": "cupyx.scipy.sparse", "format": format, "shape": A.shape})
    return with_arrays(kind(), parts | {"nnz": arrays["data"].size, "dtype": A.dtype})


def from_cupy(arrays):
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    return with_arrays(sparse.csr_matrix(sp.csr_matrix(A)), {name: cupy.asarray(a) for name, a in arrays.items()})


def from_torch(arrays, device):
    torch = pytest.importorskip("torch")
    parts = (torch.tensor(arrays[name], device=device) for name in ("indptr", "indices", "data"))
    return torch.sparse_csr_tensor(*parts, A.shape, device=device, check_invariants=False)


@pytest.fixture(
    params=[
        from_scipy,
        cupy_stand_in,
        pytest.param(from_cupy, marks=pytest.mark.gpu),
        pytest.param(lambda arrays: from_torch(arrays, "cpu"), id="torch on the host"),
        pytest.param(lambda arrays: from_torch(arrays, "cuda"), marks=pytest.mark.gpu, id="torch on the device"),
    ]
)
def build(request):
    """Makes A in one library, with the faults given."""
    make = request.param
    if make is cupy_stand_in:
        make = partial(make, to_device=request.getfixturevalue("simulated").to_device)

    def with_faults(*faults):
        arrays = {name: getattr(A, name).copy() for name in ("data", "indices", "indptr")}
        for name, position, value in faults:
            arrays[name][position] = value
        return make(arrays)

    return with_faults


def update(matrix):
    with itersolve.Solver(A, method="cg", device="cpu") as solver:
        try:
            solver.update(matrix)
        finally:
            np.testing.assert_allclose(A @ solver.solve(B).x, B)


WAYS_IN = {
    "solve": lambda matrix: itersolve.solve(matrix, B),
    "Solver": itersolve.Solver,
    "compare": lambda matrix: itersolve.compare(matrix, B),
    "update": update,
    "M": lambda matrix: itersolve.solve(A, B, M=matrix),
    "AMG": AMG,
    "solve_many": lambda matrix: itersolve.solve_many(matrix, [B]),
    "solve_many with values": lambda matrix: itersolve.solve_many(matrix, [B], values=[1j * A.data]),
    "scipy": lambda matrix: itersolve.scipy.cg(matrix, B),
    "scipy's M": lambda matrix: itersolve.scipy.bicgstab(A, B, M=matrix),
    "scipy's Mb": lambda matrix: itersolve.scipy.gmres(A, B, "Mb", M=matrix),
    "scipy's shift": lambda matrix: itersolve.scipy.minres(matrix, B, shift=1),
    "scipy's check": lambda matrix: itersolve.scipy.minres(matrix, B, check=True),
}


def test_every_fault_is_refused_at_every_way_in(build):
    assert (checked_matrix(build(), "A") != A).nnz == 0
    for cause, fault in FAULTS.items():
        for way_in in WAYS_IN.values():
            with pytest.raises(ValueError, match=f"is a malformed CSR matrix: {cause}"):
                way_in(build(fault))


@pytest.mark.parametrize(
    ("format", "names"), [("csc", ("indices", "indptr")), ("coo", ("row", "col")), ("dia", ("offsets",))]
)
def test_cupys_other_formats_are_checked(simulated, format, names):
    lower = sp.tril(A).asformat(format)
    arrays = {name: getattr(lower, name).copy() for name in ("data", *names)}
    assert (checked_matrix(cupy_stand_in(arrays, simulated.to_device, format), "A") != lower).nnz == 0
    arrays[names[0]][:2] = 6
    with pytest.raises(ValueError, match=f"malformed {format.upper()}"):
        checked_matrix(cupy_stand_in(arrays, simulated.to_device, format), "A")


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["csc", "coo", "dia"])
def test_cupys_other_formats_are_copied_rightly(format):
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    lower = sp.dia_matrix(sp.tril(A))
    if format == "dia":
        matrix = sparse.dia_matrix((cupy.asarray(lower.data), cupy.asarray(lower.offsets)), shape=A.shape)
    else:
        matrix = getattr(sparse, f"{format}_matrix")(lower.asformat(format))
    assert (checked_matrix(matrix, "A") != lower).nnz == 0


def test_m_is_checked_before_it_is_rounded_to_single_precision(build):
    for cause, fault in FAULTS.items():
        with pytest.raises(ValueError, match=f"M is a malformed CSR matrix: {cause}"):
            itersolve.scipy.cg(A.astype(np.float32), B.astype(np.float32), M=build(fault))


@pytest.mark.parametrize(("level", "part"), [(0, "A"), (0, "P"), (0, "R"), (1, "A")])
def test_every_matrix_of_a_hierarchy_is_checked(level, part):
    levels = [SimpleNamespace(A=A.copy(), P=A[:, :3], R=A[:3]), SimpleNamespace(A=A[:3, :3])]
    getattr(levels[level], part).indptr[1] = 10**9
    with pytest.raises(ValueError, match="malformed CSR"):
        AMG.from_pyamg(SimpleNamespace(levels=levels))
