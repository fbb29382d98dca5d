"""A matrix on the device never visits the host: the bytes that cross do not grow with its size."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import itersolve
from itersolve.gpu.stream import Stream
from tests.judge import norm, random_vector, true_residual
from tests.matrices import CASES, STORAGES, on_device, scaled, values_of

RTOL = 1e-3
# On a real card the two sizes may get different numbers of blocks, and some words are read for each block.
BYTES_FOR_BLOCKS = 16_000


class Traffic:
    """Counts what the library copies to the host. Kernels write only a solve's scalars there themselves."""

    def __init__(self, monkeypatch):
        self.total, download = 0, Stream.download

        def counted(stream, array, source):
            self.total += array.nbytes
            download(stream, array, source)

        monkeypatch.setattr(Stream, "download", counted)

    def growth(self, is_real, storage, work):
        """In bytes, beyond what the blocks explain. Even one byte for each row of a sparse matrix would show."""
        if is_real:
            sizes = (500, 1500) if storage == "dense" else (40_000, 160_000)
        else:
            sizes = {"dense": (8, 16), "long rows": (260, 300)}.get(storage, (64, 96))
        crossed = []
        for rows in sizes:
            self.total = 0
            work(STORAGES[storage][0](rows), random_vector(rows))
            crossed.append(self.total)
        assert crossed[0] > 0, "the counter has missed the set-up's reports"
        return crossed[1] - crossed[0] - BYTES_FOR_BLOCKS * is_real


@pytest.fixture
def traffic(monkeypatch):
    return Traffic(monkeypatch)


class Arrays:
    """Of the card's own kind."""

    def __init__(self, to_device):
        self.array, self.matrix = to_device, partial(on_device, to_device=to_device)

    def to_host(self, x):
        return x.copy_to_host()


def assert_solves(library, A, b, x):
    assert true_residual(A, b, library.to_host(x)) <= RTOL * norm(b)


def life_of_a_solver(library, storage, M, A, b):
    with itersolve.Solver(library.matrix(A), M=M, rtol=RTOL) as solver:
        assert_solves(library, A, b, solver.solve(library.array(b)).x)
        solver.update(library.matrix(scaled(A, 2)))
        assert_solves(library, 2 * A.copy(), b, solver.solve(library.array(b)).x)
        solver.update(values=library.array(4 * values_of(A)))
        assert_solves(library, 4 * A.copy(), b, solver.solve(library.array(b)).x)
        assert STORAGES[storage][1] in solver.explain()


def one_off_solves(library, A, b):
    x, info = itersolve.scipy.cg(library.matrix(A), library.array(b), rtol=RTOL)
    assert info == 0
    assert_solves(library, A, b, x)
    assert_solves(library, A, b, itersolve.solve(library.matrix(A), library.array(b), rtol=RTOL).x)


@pytest.mark.parametrize(
    ("storage", "M"),
    [
        *CASES,
        pytest.param("dense", "block_jacobi", marks=pytest.mark.slow),
        pytest.param("csr", "chebyshev", marks=pytest.mark.slow),
    ],
)
def test_set_up_update_and_solve(card, to_device, traffic, storage, M):
    assert traffic.growth(card, storage, partial(life_of_a_solver, Arrays(to_device), storage, M)) <= 0


@pytest.mark.gpu
@pytest.mark.parametrize("make", [itersolve.gallery.triangles2d, itersolve.gallery.convection2d])
def test_multigrids_levels(traffic, make):
    library, crossed = Cupy(), []
    for side in (200, 400):
        traffic.total, A = 0, make(side)
        with itersolve.Solver(library.matrix(A), M="amg", rtol=RTOL) as solver:
            solver.update(values=library.array(2 * A.data))
            assert_solves(library, 2 * A, b := random_vector(A.shape[0]), solver.solve(library.array(b)).x)
        crossed.append(traffic.total)
    assert 0 < crossed[1] < crossed[0] + BYTES_FOR_BLOCKS


def test_solve_and_scipys_cg(cooperative, to_device, traffic):
    assert traffic.growth(cooperative, "csr", partial(one_off_solves, Arrays(to_device))) <= 0


@pytest.mark.parametrize("what", ["matrix", "x"])
def test_the_counter_sees_what_does_cross(card, to_device, traffic, what):
    def work(A, b):
        if what == "matrix":
            itersolve.Solver(on_device(A, to_device), device="cpu").close()
        else:
            itersolve.solve(on_device(A, to_device), b, rtol=RTOL)

    assert traffic.growth(card, "csr", work) > 0


class Library:
    def matrix(self, A):
        return self.array(A) if isinstance(A, np.ndarray) else getattr(self, A.format)(A)


class Cupy(Library):
    def __init__(self):
        self.array, self.sparse = pytest.importorskip("cupy").asarray, pytest.importorskip("cupyx.scipy.sparse")

    def coo(self, A):
        return self.sparse.coo_matrix((self.array(A.data), (self.array(A.row), self.array(A.col))), shape=A.shape)

    def csr(self, A):
        return self.sparse.csr_matrix(tuple(map(self.array, (A.data, A.indices, A.indptr))), shape=A.shape)

    def to_host(self, x):
        return x.get()


class Torch(Library):
    def __init__(self, place):
        self.torch = pytest.importorskip("torch")
        self.array = partial(self.torch.tensor, device=place)

    def coo(self, A):
        indices = self.array(np.stack(A.coords)).long()
        return self.torch.sparse_coo_tensor(indices, self.array(A.data), A.shape, device=indices.device)

    def csr(self, A):
        indices = self.array(A.indptr).long(), self.array(A.indices).long()
        return self.torch.sparse_csr_tensor(*indices, self.array(A.data), A.shape, device=indices[0].device)

    def to_host(self, x):
        return x.cpu().numpy()


class Jax(Library):
    def __init__(self):
        self.jax, self.sparse = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.sparse")
        self.array = self.jax.numpy.asarray

    def coo(self, A):
        return self.sparse.BCOO((self.array(A.data), self.array(np.stack(A.coords, axis=1))), shape=A.shape)

    def csr(self, A):
        return self.sparse.BCSR(tuple(map(self.array, (A.data, A.indices, A.indptr))), shape=A.shape)

    def to_host(self, x):
        with self.jax.transfer_guard_device_to_host("allow"):
            return np.asarray(x)


@contextmanager
def library_named(name, place):
    """CuPy and PyTorch refuse to be read by NumPy. JAX would copy silently, so it is told not to."""
    if name != "jax":
        yield Cupy() if name == "cupy" else Torch(place)
        return
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True), jax.default_device(jax.devices(place)[0]), jax.transfer_guard_device_to_host("disallow"):
        yield Jax()


@pytest.mark.gpu
@pytest.mark.parametrize("storage", ["table", "csr", "unsorted coo", "dense"])
@pytest.mark.parametrize("name", ["cupy", "torch", "jax"])
def test_other_libraries_matrices(traffic, name, storage):
    with library_named(name, "cuda") as library:
        assert traffic.growth(True, storage, partial(life_of_a_solver, library, storage, "jacobi")) <= 0
        if storage == "csr":
            assert traffic.growth(True, storage, partial(one_off_solves, library)) <= 0


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
@pytest.mark.parametrize("storage", ["csr", "unsorted coo", "dense"])
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_the_same_calls_take_their_matrices_on_the_host(name, storage):
    A, b = STORAGES[storage][0](70), random_vector(70)
    with library_named(name, "cpu") as library:
        life_of_a_solver(library, storage, "jacobi", A, b)
        one_off_solves(library, A, b)
