"""The example programs, against independent answers: on a GPU, in Numba's simulator, and through the compiler."""

import functools
import math
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from numba import cuda
from scipy import ndimage, optimize, sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.linalg import spsolve

import itersolve
from itersolve import Loop, Param, gallery
from itersolve.gpu import kernels as loading
from solvers import copy_reduce_callback, dense_jacobi, kmeans, laplace, nonlinear_heat, pagerank, region_growing

MODES = ("plain", "explicit", "captured", "conditional", "tail")
IN_SIMULATOR = (dense_jacobi, laplace, pagerank, kmeans, region_growing, nonlinear_heat)
PROGRAMS = [program.__file__ for program in (copy_reduce_callback, *IN_SIMULATOR)]


def in_new_process(**environment):
    """Runs a test with variables that Numba and the driver read only once."""

    def decorate(test):
        @functools.wraps(test)
        def run():
            program = f"from tests import test_solvers; test_solvers.{test.__name__}.__wrapped__()"
            command, variables = [sys.executable, "-c", program], os.environ | environment
            done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0, done.stderr

        return run

    return decorate


in_simulator = in_new_process(NUMBA_ENABLE_CUDASIM="1")


def check_jacobi(n, dominance, tol, mode="auto"):
    random = np.random.default_rng(0)
    A = gallery.diagonally_dominant(n, dominance=dominance) * random.uniform(1, 2, (n, 1))  # no longer symmetric
    b = A @ random.uniform(1, 2, n)
    x = dense_jacobi.solve_jacobi(A, b, tol=tol, mode=mode)
    np.testing.assert_allclose(x, np.linalg.solve(A, b), rtol=0, atol=10 * tol)


def check_laplace(rows, columns, tol, error):
    def second_difference(n):
        return sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))

    start = np.random.default_rng(0).random((rows, columns))
    expected = start.copy()
    expected[1:-1, 1:-1] = 0
    from_edges = expected[:-2, 1:-1] + expected[2:, 1:-1] + expected[1:-1, :-2] + expected[1:-1, 2:]
    A = sparse.kronsum(second_difference(columns - 2), second_difference(rows - 2), format="csc")
    expected[1:-1, 1:-1] = spsolve(A, from_edges.ravel()).reshape(from_edges.shape)
    np.testing.assert_allclose(laplace.solve_laplace(start, tol=tol), expected, rtol=0, atol=error)


def check_pagerank(pages, damping, tol):
    random = np.random.default_rng(0)
    sources = np.flatnonzero(np.arange(pages) % 4 != 1).repeat(3)  # every fourth page dangles
    targets = (sources + random.integers(-20, 21, sources.size)) % pages  # nearby, so that the direct solve is quick
    links = sparse.csr_array((random.uniform(1, 3, sources.size), (sources, targets)), shape=(pages, pages))
    moves = links.tocoo(copy=True)
    moves.data /= links.sum(axis=1)[moves.row]
    # Dangling pages and random jumps add the same to every page, so they change only the scale.
    expected = spsolve((sparse.eye_array(pages) - damping * moves.T).tocsc(), np.ones(pages))
    rank = pagerank.pagerank(links, damping=damping, tol=tol)
    assert abs(rank - expected / expected.sum()).sum() <= tol * damping / (1 - damping)


def check_kmeans(count, clusters, axes):
    random = np.random.default_rng(0)
    points = random.choice(random.uniform(-9, 9, (clusters, axes)), count) + random.standard_normal((count, axes))
    start = np.vstack([points[: clusters - 1], np.full(axes, 1e3)])  # the last is too far away to win a point
    with pytest.warns(UserWarning, match="clusters is empty"):
        expected_centres, expected_labels = kmeans2(points, start.copy(), iter=30, minit="matrix")
    centres, labels = kmeans.kmeans(points, start, maxiter=30)
    np.testing.assert_array_equal(labels, expected_labels)
    np.testing.assert_allclose(centres, expected_centres, rtol=0, atol=1e-10)


def check_region(shape):
    volume, seed = np.random.default_rng(1).random(shape), tuple(extent // 2 for extent in shape)
    volume[seed] = 0.5
    allowed = (volume >= 0.3) & (volume <= 0.75)
    components, _ = ndimage.label(allowed)
    region = components == components[seed]
    assert volume.size / 8 < region.sum() < allowed.sum()
    steps = region_growing.grow_region(volume, seed, 0.3, 0.75)
    np.testing.assert_array_equal(steps >= 0, region)
    np.testing.assert_array_equal(region & (steps <= 2), ndimage.binary_dilation(steps == 0, None, 2, allowed))


def check_nonlinear_heat(side, time_step, steps, **options):
    """Against Newton's method on the fluxes, with no matrix."""

    def defect(u, before):
        padded, divergence = np.pad(u, 1), 0
        for other in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
            divergence += (1 + 10 * ((u + other) / 2) ** 2) * (other - u) * (side + 1) ** 2
        return u - before - time_step * divergence

    expected = start = nonlinear_heat.hot_spot(side)
    for _ in range(steps):
        expected = optimize.newton_krylov(functools.partial(defect, before=expected), expected, f_tol=1e-11)
    u, outcome = nonlinear_heat.simulate_nonlinear_heat(start, time_step, steps, **options)
    np.testing.assert_allclose(u, expected, rtol=0, atol=1e-7)
    assert abs(u - start).max() > 0.01 and outcome.iterations > 2 * steps
    return outcome


def check_sums(length, build):
    batches = np.random.default_rng(0).random((2, length))
    sums = copy_reduce_callback.sum_batches(batches, build)
    np.testing.assert_allclose(sums, [math.fsum(batch) for batch in batches], rtol=1e-13)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_dense_jacobi(mode):
    check_jacobi(700, dominance=1.05, tol=1e-11, mode=mode)


@pytest.mark.gpu
def test_dense_jacobi_agrees_across_the_modes_and_reports_divergence():
    params = dense_jacobi.jacobi_params(gallery.diagonally_dominant(300, dominance=1.1), np.ones(300), 1e-12)
    with dense_jacobi.jacobi_loop() as loop:
        comparison = itersolve.compare(loop, params, maxiter=1000, repeats=1)
    assert comparison.agree
    assert [(row.mode, row.result.stopped) for row in comparison.rows] == [(mode, True) for mode in MODES]
    with pytest.raises(RuntimeError, match="the last step was inf"):
        dense_jacobi.solve_jacobi([[1, 3], [3, 1]], [1, 2])


@pytest.mark.gpu
def test_laplace():
    check_laplace(150, 203, tol=1e-12, error=1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize(("M", "mode"), [("amg", "auto"), ("jacobi", "tail")])
def test_nonlinear_heat_is_one_launch(M, mode):
    assert check_nonlinear_heat(48, 2e-4, 5, M=M, mode=mode).launches == 1


@pytest.mark.gpu
def test_pagerank():
    check_pagerank(50_001, damping=0.85, tol=1e-11)


@pytest.mark.gpu
def test_kmeans():
    check_kmeans(140_001, clusters=6, axes=3)


@pytest.mark.gpu
def test_region_growing():
    check_region((61, 83, 101))


@pytest.mark.gpu
@pytest.mark.parametrize("build", [copy_reduce_callback.node_by_node, copy_reduce_callback.by_capture])
def test_copy_reduce_callback(build):
    check_sums(1_000_003, build)


@pytest.mark.slow
@in_simulator
def test_dense_jacobi_in_the_simulator():
    check_jacobi(3, dominance=10, tol=1e-6)
    with pytest.raises(RuntimeError, match="after 1 iterations: the last step was inf"):
        dense_jacobi.solve_jacobi(np.eye(2), [1, np.nan])


@pytest.mark.slow
@in_simulator
def test_laplace_in_the_simulator():
    check_laplace(5, 6, tol=1e-4, error=1e-4)


@pytest.mark.slow
@in_simulator
def test_pagerank_in_the_simulator():
    check_pagerank(6, damping=0.6, tol=1e-4)
    np.testing.assert_allclose(pagerank.pagerank(np.roll(np.eye(3), 1, axis=0)), 1 / 3)  # none dangles


@pytest.mark.slow
@in_simulator
def test_kmeans_in_the_simulator():
    check_kmeans(13, clusters=4, axes=2)


@pytest.mark.slow
@in_simulator
def test_region_growing_in_the_simulator():
    check_region((3, 4, 5))


@pytest.mark.slow
@in_simulator
def test_nonlinear_heat_in_the_simulator():
    check_nonlinear_heat(4, 1e-3, 2)


def shifted(i, u, shifts):
    return (2 + shifts[i]) * u[i]


@cuda.jit
def shift_and_spoil(shifts, b, iteration):
    shifts[cuda.grid(1)] += 1
    if iteration[0] == 2:
        b[0] = np.nan


@pytest.mark.slow
@in_simulator
def test_solves_in_the_simulator():
    shifts, b, x, y = map(cuda.to_device, (np.zeros(2), np.ones(2), np.zeros(2), np.zeros(2)))
    solver = itersolve.Solver(itersolve.Operator(shifted, 2, args=(shifts,), hermitian=True))
    with solver, Loop() as loop:
        loop.add(shift_and_spoil, 1, 2, args=(shifts, b, loop.iteration))
        loop.swap(x, y)
        loop.solve(solver, b, out=x, rtol=Param("rtol"))
        with pytest.warns(itersolve.ConvergenceWarning, match=r"stage 2 \(solve\) failed in iteration 3"):
            outcome = loop.run({"rtol": 1e-12}, maxiter=5)
    assert (outcome.iterations, outcome.mode, outcome.solves) == (2, "plain", ((2, itersolve.Status.NON_FINITE),))
    np.testing.assert_allclose(y.copy_to_host(), 1 / 4)
    with itersolve.Solver(np.eye(2), M="lu") as solver, Loop() as loop:
        loop.solve(solver, np.ones(2), out=x, values=np.eye(2))
        with pytest.raises(ValueError, match="cannot refresh lu inside a graph"):
            loop.run(maxiter=1)


@pytest.mark.slow
@in_simulator
def test_each_main_runs_in_the_simulator():
    for program in IN_SIMULATOR:
        program.main()
    with pytest.raises(SystemExit, match="needs a real GPU, but NUMBA_ENABLE_CUDASIM is set"):
        copy_reduce_callback.main()


@in_new_process(NUMBA_ENABLE_CUDASIM="0", CUDA_VISIBLE_DEVICES="")
def test_without_a_gpu_each_program_says_why_in_one_line():
    reason = itersolve.capabilities().no_gpu_reason
    for path in PROGRAMS:
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(path), run_name="__main__")
        assert ended.value.code.endswith(reason) and "\n" not in ended.value.code


@cuda.jit
def advance(x, x_new, iteration):
    x_new[cuda.grid(1)] = 2 * x[cuda.grid(1)] + iteration[0]


@cuda.jit
def stop_after(last, iteration, stop):
    if iteration[0] + 1 == last:
        stop[0] = 1


@in_simulator
def test_a_loop_in_the_simulator_means_the_python_loop():
    def counting(**options):
        loop = Loop(**options)
        loop.add(advance, 2, 1, args=(Param("x"), Param("x_new"), loop.iteration))
        loop.add(stop_after, 1, 1, args=(Param("last"), loop.iteration, loop.stop))
        loop.swap(Param("x"), Param("x_new"))
        return loop

    def params(last, place=np.array, length=2):
        return {"x": place(np.arange(1, length + 1)), "x_new": place(np.zeros(length, int)), "last": last}

    loop = counting()
    for place, fetch in ((np.array, np.array), (cuda.to_device, lambda array: array.copy_to_host())):
        for last, maxiter in ((3, None), (4, None), (9, 5)):
            given, x, x_new = params(last, place), np.array([1, 2]), np.zeros(2, int)
            outcome = loop.run(given, maxiter=maxiter)
            for iteration in range(maxiter or last):
                x, x_new = 2 * x + iteration, x
            assert (outcome.iterations, outcome.stopped, outcome.mode) == (maxiter or last, maxiter is None, "plain")
            np.testing.assert_array_equal([fetch(given["x"]), fetch(given["x_new"])], [x, x_new])

    assert [(stage.name, stage.count) for stage in loop.profile(params(3))] == [("advance", 3), ("stop_after", 3)]
    with pytest.raises(itersolve.Error, match=r"stage 1 \(advance\) raised IndexError"):
        loop.run(params(3, length=1))
    for mode in MODES[1:]:
        with pytest.raises(ValueError, match=f"mode '{mode}' cannot run in Numba's simulator"):
            counting(mode=mode).run(params(3))


@pytest.fixture
def compiled(simulated, cubin, monkeypatch):
    """The simulated GPU, with users' kernels also compiled for a real one. Its value gathers their cubins by name."""
    cubins = {}

    def compile_both(source, kernel, *others):
        cubins[kernel.py_func.__name__] = cubin(REAL_COMPILER(source, kernel, *others)[0])
        return simulated.wrapper_code(source, kernel, *others)

    monkeypatch.setattr(loading, "wrapper_code", compile_both)
    monkeypatch.setattr(cuda, "to_device", simulated.to_device)
    monkeypatch.setattr(cuda, "device_array", lambda length: simulated.to_device(np.full(length, np.nan)))
    monkeypatch.setattr(cuda, "pinned_array", np.zeros)
    return cubins


REAL_COMPILER = loading.wrapper_code


def assert_cubins(compiled, names):
    assert set(compiled) == set(names.split())
    assert all(code.startswith(b"\x7fELF") for code in compiled.values())


@pytest.mark.parametrize(
    ("solve", "args", "names"),
    [
        (dense_jacobi.solve_jacobi, (np.eye(2), np.ones(2)), "sweep change check"),
        (laplace.solve_laplace, (np.eye(4),), "relax check"),
        (pagerank.pagerank, (np.eye(3, k=1),), "collect spread check"),
        (kmeans.kmeans, (np.eye(3), np.eye(2, 3)), "assign tally recentre check"),
    ],
)
def test_kernels_compile_and_running_out_of_iterations_is_an_error(compiled, solve, args, names):
    with pytest.raises(RuntimeError, match="not converged after 0 iterations"):
        solve(*args, maxiter=0)
    assert_cubins(compiled, names)


def test_region_growing_compiles_and_no_steps_leave_the_seed_alone(compiled):
    steps = region_growing.grow_region(np.ones((2, 3, 4)), (1, 0, 2), 0, 1, max_steps=0)
    assert np.argwhere(steps >= 0).tolist() == [[1, 0, 2]]
    assert_cubins(compiled, "grow check")


def test_nonlinear_heat_compiles(compiled):
    solver = itersolve.Solver(nonlinear_heat.linear_step(3, 0.1), method="cg")
    with solver, nonlinear_heat.heat_loop(solver, 3, 0.1) as loop:
        loop.run(nonlinear_heat.first_state(np.eye(3)) | {"steps": 1, "tol": 0.1}, maxiter=0)
    assert_cubins(compiled, "assemble watch advance")


def test_the_graph_built_node_by_node_compiles_and_sums(compiled, monkeypatch):
    monkeypatch.setattr(copy_reduce_callback, "MOST_BLOCKS", 2)
    check_sums(600, copy_reduce_callback.node_by_node)
    assert_cubins(compiled, "sum_blocks add_up")


@pytest.mark.parametrize(
    ("solve", "words"),
    [
        (lambda: dense_jacobi.solve_jacobi(np.eye(2), np.ones(3)), "must be n × n"),
        (lambda: dense_jacobi.solve_jacobi(1 - np.eye(2), np.ones(2)), "without zeros"),
        (lambda: laplace.solve_laplace(np.zeros((2, 5))), "at least 3 × 3"),
        (lambda: laplace.solve_laplace(np.full((3, 3), np.nan)), "finite"),
        (lambda: nonlinear_heat.simulate_nonlinear_heat(np.ones((2, 3)), 0.1, 1), "square"),
        (lambda: nonlinear_heat.simulate_nonlinear_heat(np.eye(2), 0.0, 1), "positive"),
        (lambda: pagerank.pagerank(np.ones((2, 3))), "square"),
        (lambda: pagerank.pagerank(-np.eye(2)), "negative"),
        (lambda: pagerank.pagerank(np.eye(2), damping=1), "damping"),
        (lambda: kmeans.kmeans(np.eye(3), np.eye(2)), "must be n × d"),
        (lambda: kmeans.kmeans([[np.nan]], [[0]]), "finite"),
        (lambda: region_growing.grow_region(np.eye(2), (0, 0, 0), 0, 1), "must be 3-D"),
        (lambda: region_growing.grow_region(np.zeros((1, 1, 1)), (0, 0, 0), 1, 2), "seed's value"),
        (lambda: copy_reduce_callback.sum_batches(np.ones(3)), "2-D array"),
    ],
)
def test_bad_input_is_refused_before_a_kernel_sees_it(solve, words):
    with pytest.raises(ValueError, match=words):
        solve()
