"""PyTorch's and JAX's arrays, on the host and on a GPU: the verdict is about what the caller gets and sees."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import itersolve
from itersolve import ConvergenceWarning, Operator, Status, gallery
from tests.judge import line, norm, random_vector, true_residual

A = gallery.poisson2d(40)
N = A.shape[0]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax(place):
    """In its default single precision, and with its arrays in that place."""
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False), jax.default_device(jax.devices(place)[0]):
        yield jax


def test_the_verdict_is_on_the_x_that_jax_can_hold(jax, where):
    b = jax.numpy.ones(N)
    with pytest.warns(ConvergenceWarning, match=r"STAGNATED.*float32.*jax_enable_x64"):
        result = itersolve.solve(A, b, device=where)
    assert result.x.dtype == np.float32
    assert result.residual == pytest.approx(true_residual(A, np.ones(N), np.asarray(result.x)))
    assert result.residual < 1e-4 * norm(b)  # and it is as good as the type allows
    result = itersolve.solve(A, b, rtol=1e-4, device=where)
    assert result.converged
    assert result.residual == pytest.approx(true_residual(A, np.ones(N), np.asarray(result.x)))


def test_so_is_that_of_a_batch_and_of_scipys_functions(jax):
    B = np.array([A @ np.ones(N), np.ones(N)])  # single precision holds the first solution exactly
    with pytest.warns(ConvergenceWarning, match=r"1 of 2 systems.*jax_enable_x64"):
        batch = itersolve.solve_many(A, jax.numpy.asarray(B))
    assert batch.converged.tolist() == [True, False]
    assert batch.residual[1] == pytest.approx(true_residual(A, B[1], np.asarray(batch.x[1])))
    seen = []
    assert itersolve.scipy.cg(A, jax.numpy.ones(N), rtol=1e-8, callback=seen.append)[1] > 0
    assert {x.dtype for x in seen} == {np.dtype(np.float32)}
    assert itersolve.scipy.cg(A, jax.numpy.ones(N), rtol=1e-4)[1] == 0


def test_a_solution_too_large_for_single_precision_is_not_returned(jax):
    result = itersolve.solve(1e-60 * A, jax.numpy.ones(N), warn=False)
    assert result.status is Status.NON_FINITE
    assert np.isfinite(result.x).all()


def test_a_submitted_solve_keeps_the_precision_of_its_callers_thread(jax):
    with jax.enable_x64(True), itersolve.Solver(A) as solver:
        result = solver.submit(jax.numpy.ones(N)).result()
    assert result.converged
    assert true_residual(A, np.ones(N), np.asarray(result.x)) <= 1e-8 * np.sqrt(N)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
def test_jaxs_sparse_matrices(jax, kind, padding):
    from jax.experimental import sparse

    dense, b = line(9, 4.0).toarray(), random_vector(9)
    with jax.enable_x64(True):
        matrix = getattr(sparse, kind).fromdense(dense, nse=25 + padding)
        with itersolve.Solver(matrix) as solver:
            np.testing.assert_allclose(dense @ solver.solve(b).x, b, atol=1e-7)
            solver.update(values=(2 * matrix.data).at[25:].set(7.0))  # JAX ignores the values of padding too
            np.testing.assert_allclose(2 * dense @ solver.solve(b).x, b, atol=1e-7)
        assert itersolve.solve_many(matrix, [b, b]).converged.all()
        with pytest.raises(TypeError, match="two dimensions, both sparse"):
            itersolve.solve(sparse.BCOO.fromdense(dense, n_batch=1), b)
        with pytest.raises(TypeError, match="b must be a vector, not a sparse BCOO"):
            itersolve.solve(dense, sparse.BCOO.fromdense(b))


def test_a_tracer_or_a_deleted_array_is_refused_by_name(jax):
    from jax.experimental import sparse

    small, ones = line(4, 4.0).toarray(), np.ones(4)
    for name, given, call in [
        ("b", ones, lambda b: itersolve.solve(small, b)),
        ("x0", ones, lambda x0: itersolve.solve(small, ones, x0=x0)),
        ("A", small, lambda A: itersolve.solve(A, ones)),
        ("A", sparse.BCOO.fromdense(small), lambda A: itersolve.solve(A, ones)),
        ("B", ones[None], lambda B: itersolve.solve_many(small, B)),
        ("b", ones, lambda b: itersolve.scipy.cg(small, b)),
        (r"args\[0\]", ones, lambda k: Operator(scaled, 4, args=(k,))),
    ]:
        with pytest.raises(TypeError, match=f"{name} is a JAX tracer.*outside jit"):
            jax.jit(call)(given)
    (b := jax.numpy.ones(4)).delete()
    with pytest.raises(ValueError, match="b has been deleted"):
        itersolve.solve(small, b)


def test_a_sharded_array_is_refused_by_name():
    pytest.importorskip("jax")
    program = """
import jax, numpy as np, itersolve
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.sharding.PartitionSpec("rows"))
itersolve.solve(np.eye(4), jax.device_put(np.ones(4), sharding))
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    run = subprocess.run([sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True)
    assert "ValueError: b is sharded over 2 devices" in run.stderr


def test_autograd_notices_that_out_was_written(torch, place):
    x, b = (torch.full((N,), value, dtype=torch.float64, device=place) for value in (2.0, 1.0))
    weights = torch.ones_like(x, requires_grad=True)
    with itersolve.Solver(A, device=place) as solver:
        for _ in range(2):  # the second solve remembers its arrays
            of_x, of_b = (weights * x).sum(), (weights * b).sum()
            solver.solve(b, out=x)
            of_b.backward()
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                of_x.backward()
        with torch.inference_mode():
            assert solver.solve(b, out=torch.empty_like(b)).converged


def test_tensors_without_plain_entries_are_refused_by_name(torch, place):
    small, b = line(4, 4.0) * (1 + 0j), torch.ones(4, dtype=torch.complex128, device=place)
    with itersolve.Solver(small, device=place) as solver:
        with pytest.raises(TypeError, match=r"out cannot be written in place.*conjugated"):
            solver.solve(b, out=torch.empty_like(b).conj())
        with pytest.raises(TypeError, match=r"b is a meta tensor, or is traced by torch.func"):
            torch.vmap(lambda b: solver.solve(b).x)(b[None])
        with pytest.raises(TypeError, match="b is a meta tensor"):
            solver.solve(b.to("meta"))
        with pytest.raises(ValueError, match="b is a masked tensor"), pytest.warns(UserWarning, match="prototype"):
            solver.solve(torch.masked.masked_tensor(b.real, b.real > 0))


def scaled(i, u, k):
    return k[i] * u[i]


def reuse_freed_memory(torch):
    gc.collect()
    return [torch.full((64,), 7.0, dtype=torch.float64, device="cuda") for _ in range(50)]


@pytest.mark.gpu
def test_an_operator_keeps_the_storage_that_it_was_given(torch):
    k = torch.full((64,), 2.0, dtype=torch.float64, device="cuda")
    with itersolve.Solver(Operator(scaled, 64, args=(k,), hermitian=True)) as solver:
        k.data = torch.full_like(k, 4.0)
        others = reuse_freed_memory(torch)
        np.testing.assert_allclose(solver.solve(np.ones(64)).x, 1 / 2)
        solver.update(args=(k,))
        np.testing.assert_allclose(solver.solve(np.ones(64)).x, 1 / 4)
        k.resize_(1 << 20)
        with pytest.raises(ValueError, match=r"storage of args\[0\] has been resized"):
            solver.solve(np.ones(64))
    assert all((other == 7).all() for other in others)


@pytest.mark.gpu
def test_an_operator_follows_a_negated_view(torch):
    z = torch.full((64,), -2j, dtype=torch.complex128, device="cuda")
    with itersolve.Solver(Operator(scaled, 64, args=(z.conj().imag,), hermitian=True)) as solver:
        z *= 2
        np.testing.assert_allclose(solver.solve(np.ones(64)).x, 1 / 4)


@pytest.fixture(params=["Loop", "Graph"])
def run_adding(request):
    """Returns a function that adds a source to a target once, each time that it is called."""
    from numba import cuda

    @cuda.jit
    def add(target, source):
        target[cuda.grid(1)] += source[cuda.grid(1)]

    def make(target, source):
        if request.param == "Graph":
            (graph := itersolve.Graph()).kernel(add, 1, 64, (target, source))
            return graph.instantiate().launch
        (loop := itersolve.Loop()).add(add, 1, 64, (target, source))
        return lambda: loop.run(maxiter=1)

    return make


@pytest.mark.gpu
def test_loops_and_graphs_keep_storage_and_bump_only_what_they_write(torch, run_adding):
    target, source = (torch.ones(64, dtype=torch.float64, device="cuda") for _ in range(2))
    run = run_adding(target, source)
    source.data = torch.zeros_like(source)
    others, versions = reuse_freed_memory(torch), (target._version, source._version)
    run()
    assert (target == 2).all()
    assert (target._version, source._version) == (versions[0] + 1, versions[1])
    assert all((other == 7).all() for other in others)


@pytest.mark.gpu
def test_loops_and_graphs_read_lazy_views_and_jax_arrays_but_do_not_write_them(torch, run_adding):
    jnp = pytest.importorskip("jax.numpy")
    target, source = (torch.full((64,), 1j, dtype=torch.complex64, device="cuda") for _ in range(2))
    run_adding(target, source.conj())()
    run_adding(target, jnp.ones(64, jnp.complex64))()
    assert (target == 1).all()
    with pytest.raises(ValueError, match=r"argument target of .* is a conjugated or negated view, and .* writes to it"):
        run_adding(target.conj(), source)()
    with pytest.raises(ValueError, match=r"argument target of .* is read-only, like every JAX array"):
        run_adding(jnp.ones(64, jnp.complex64), source)()
