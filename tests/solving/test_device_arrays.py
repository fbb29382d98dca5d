"""Vectors that are already on the GPU."""

import numpy as np
import pytest

import itersolve
from tests.judge import line, random_vector

pytestmark = pytest.mark.gpu
A, B = line(300, 4.0), random_vector(300)
X = np.linalg.solve(A.toarray(), B)


@pytest.fixture(params=["cupy", "torch", "numba", "jax"])
def library(request):
    """Functions that move a vector to the device and back."""
    module = pytest.importorskip("numba.cuda" if request.param == "numba" else request.param)
    if request.param == "jax":
        module.config.update("jax_enable_x64", True)
    return {
        "cupy": (lambda v: module.asarray(v), lambda v: v.get()),
        "torch": (lambda v: module.tensor(v, device="cuda"), lambda v: v.cpu().numpy()),
        "numba": (lambda v: module.to_device(v), lambda v: v.copy_to_host()),
        "jax": (lambda v: module.device_put(v), np.asarray),
    }[request.param]


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_x_comes_back_in_the_library_and_shape_of_b(library, device):
    up, down = library
    b, x0 = up(B[:, None]), up(np.ones(300))
    result = itersolve.solve(A, b, x0=x0, device=device)
    assert (type(result.x), tuple(result.x.shape)) == (type(b), (300, 1))
    assert result.device == ("cpu" if device == "cpu" else "cuda:0")
    np.testing.assert_allclose(down(result.x)[:, 0], X, atol=1e-7)
    np.testing.assert_array_equal(down(b)[:, 0], B)
    np.testing.assert_array_equal(down(x0), np.ones(300))


def test_strided_and_narrower_vectors(library):
    up, down = library
    with itersolve.Solver(A) as solver:
        expected = solver.solve(B.astype(np.float32)).x
        result = solver.solve(up(B.astype(np.float32).repeat(2))[::2])
        assert solver.solve(B.astype(np.float32), x0=result.x).iterations == 0
    np.testing.assert_array_equal(down(result.x), expected)


def test_nan_on_the_device_is_reported(library):
    up, down = library
    bad = up(np.where(np.arange(300) == 7, np.nan, B))
    for b, x0 in ((bad, None), (up(B), bad)):
        result = itersolve.solve(A, b, x0=x0, warn=False)
        assert result.status is itersolve.Status.NON_FINITE
        assert np.isfinite(down(result.x)).all()


def test_compare_takes_them_too(library):
    assert itersolve.compare(A, library[0](B), repeats=1).agree


def test_the_solve_waits_for_the_stream_that_makes_b():
    torch = pytest.importorskip("torch")
    with itersolve.Solver(A) as solver, torch.cuda.stream(torch.cuda.Stream()):
        source, b = torch.tensor(B, device="cuda"), torch.zeros(300, dtype=torch.float64, device="cuda")
        solver.solve(b)
        torch.cuda._sleep(400_000_000)
        b.copy_(source)
        np.testing.assert_allclose(solver.solve(b).x.cpu().numpy(), X, atol=1e-7)


def test_a_tensor_that_requires_gradients_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match=r"b requires gradients.*b\.detach\(\)"):
        itersolve.solve(A, torch.tensor(B, device="cuda", requires_grad=True))


def test_out_is_written_in_place(library):
    up, down = library
    with itersolve.Solver(A) as solver:
        x = up(np.zeros(300))
        if type(x).__module__.startswith("jax"):
            with pytest.raises(TypeError, match="cannot be written in place"):
                solver.solve(up(B), out=x)
        else:
            assert solver.solve(up(B), x0=x, out=x).x is x
            np.testing.assert_allclose(down(x), X, atol=1e-7)


def test_batches_and_dense_matrices(library):
    up, down = library
    result = itersolve.solve_many(up(np.array([A.toarray(), 2 * A.toarray()])), up(np.array([B, B])))
    np.testing.assert_allclose(down(result.x), [X, X / 2], atol=1e-7)


@pytest.mark.parametrize("kind", ["cupy csr", "cupy coo", "torch cuda", "torch cpu"])
def test_other_libraries_sparse_matrices(kind):
    if kind.startswith("cupy"):
        matrix = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(A).asformat(kind[5:])
    else:
        matrix = pytest.importorskip("torch").tensor(A.toarray(), device=kind[6:]).to_sparse_csr()
    with itersolve.Solver(matrix) as solver:
        np.testing.assert_allclose(solver.solve(B).x, X, atol=1e-7)
        solver.update(values=2 * (matrix.data if kind.startswith("cupy") else matrix.values()))
        np.testing.assert_allclose(solver.solve(B).x, X / 2, atol=1e-7)


def test_a_host_tensor_and_a_conjugated_view():
    torch = pytest.importorskip("torch")
    for device in ("cpu", "cuda"):
        x = itersolve.solve(A, torch.tensor(1j * B, device=device).conj()).x
        assert x.device.type == device
        np.testing.assert_allclose(x.cpu().numpy(), -1j * X, atol=1e-7)
