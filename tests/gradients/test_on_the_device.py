"""Device data stays there. The simulated GPU runs what lies under the frameworks, on buffers like XLA's."""

from types import SimpleNamespace

import numpy as np
import pytest

import itersolve
from itersolve import Solver
from itersolve.gradients.entries import write_coordinates
from itersolve.gradients.system import Arrays, MatrixSystem, SolverSystem, ticket_for, view
from tests.gradients.systems import assert_close, exact, matrix
from tests.judge import line, random_vector
from tests.matrices import shuffled
from tests.solving.test_stays_on_device import BYTES_FOR_BLOCKS, Traffic

A = shuffled(matrix("nonsymmetric", 3))


@pytest.fixture
def buffer(to_device):
    """Returns an array as a callback gets it, and a function that reads it."""
    pytest.importorskip("jax")
    from itersolve.gradients.jax_buffers import DeviceBuffer

    def make(array):
        on_device = to_device(np.ascontiguousarray(array))
        interface = {name: on_device.__cuda_array_interface__[name] for name in ("shape", "typestr", "data")}
        xla = SimpleNamespace(shape=array.shape, dtype=array.dtype, __cuda_array_interface__=interface | {"version": 2})
        given = DeviceBuffer(xla, stream=0)
        given.read = on_device.copy_to_host
        return given

    return make


@pytest.mark.parametrize(("form", "shape"), [("matrix", (3,)), ("values", (2, 3)), ("the solver's own", (3,))])
def test_a_forward_and_an_adjoint_solve_on_buffers(card, buffer, form, shape):
    (b, weights), options = np.random.default_rng(0).normal(size=(2, *shape)), {"method": "bicgstab", "mode": "plain"}
    with Solver(A if form == "the solver's own" else 3 * A, device="cuda", **options) as solver:
        if form == "matrix":
            system = MatrixSystem.of_arrays("coo", A.shape, A.dtype, options)
            arrays = tuple(map(buffer, (A.data, *A.coords)))
        elif form == "values":
            system, arrays = SolverSystem(solver, (A.data.shape, A.dtype), {}), (buffer(A.data),)
        else:
            system, arrays = SolverSystem(solver, None, {}), ()
        x, kept = system.forward(Arrays(buffer(b), None, *arrays), buffer(0 * b))
        solver.update(2 * A)
        adjoint = system.derivative(ticket_for(kept), "T", Arrays(buffer(weights), None, *arrays), buffer(0 * b))
        expected = exact(A, b.T, weights.T)
        assert_close(x.read().T, expected[0])
        assert_close(adjoint.read().T, expected[2])
        assert_close(solver.solve(b.T).x, expected[0] / 2)


@pytest.mark.parametrize(("device", "is_out_on_device"), [("cuda", True), ("cuda", False), ("cpu", True)])
def test_the_coordinates_of_values(card, buffer, device, is_out_on_device):
    empty = np.zeros((2, A.nnz), np.int32)
    out = buffer(empty) if is_out_on_device else empty
    with Solver(A, method="bicgstab", mode="plain", device=device) as solver:
        write_coordinates(solver, view(out, "out"))
    np.testing.assert_array_equal(out.read() if is_out_on_device else out, A.coords)


@pytest.mark.gpu
def test_a_solver_that_was_lent_is_recorded_with_its_own_matrix(torch):
    A = line(500, 4.0)
    b, x = torch.ones(500, dtype=torch.float64, device="cuda"), torch.zeros(500, dtype=torch.float64, device="cuda")
    solver, graph = Solver(A, method="cg", M="jacobi", device="cuda"), torch.cuda.CUDAGraph()
    halved = itersolve.torch.solve(solver, b, values=2 * A.data)
    with torch.cuda.graph(graph):
        recorded = solver.record(b, out=x)
    graph.replay()
    assert recorded.result().converged
    assert_close(x.cpu().numpy(), 2 * halved.cpu().numpy(), 1e-6)


@pytest.mark.parametrize("place", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("columns", [(), (3,)])
@pytest.mark.parametrize("form", ["matrix", "solver"])
@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_the_bytes_that_cross_to_the_host_do_not_grow(framework, monkeypatch, form, columns):
    """The library's own copies are counted. PyTorch refuses to be read by NumPy, and JAX is told to."""
    traffic, crossed = Traffic(monkeypatch), []
    for rows in (40_000, 160_000):
        A = line(rows, 9.0)
        A.data += 0.1 * random_vector(A.nnz)
        b = random_vector(rows * max(columns, default=1)).reshape(rows, *columns)
        solver = Solver(2 * A, device="cuda")

        def solve(values, b, A=A, solver=solver):
            if form == "solver":
                return framework.solve(solver, b, values=values)
            return framework.solve(framework.sparse(A, values), b)

        traffic.total = 0
        x, pull_back = framework.vjp(framework.prepared(solve), A.data, b)
        of_values, of_b = pull_back(b)
        crossed.append(traffic.total)
        assert_close(A @ x, b, 1e-5)
        assert_close(A.T @ of_b, b, 1e-5)
        assert_close(of_values, -(of_b[A.tocoo().row] * x[A.indices]).reshape(A.nnz, -1).sum(axis=1))
    assert 0 < crossed[1] < crossed[0] + BYTES_FOR_BLOCKS
