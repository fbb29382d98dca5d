"""A solve in a Loop means what the Python loop round `Solver.solve` means."""

import signal
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
import scipy.sparse as sp

pytest.importorskip("numba_cuda")

import itersolve
from itersolve import ConvergenceWarning, Loop, Operator, Param, Solver, Status, gallery
from itersolve.backends.cuda.persistent import engine, grid
from itersolve.gpu import kernels as loading
from itersolve.modes import nested
from itersolve.preconditioners import Chebyshev
from tests import user_kernels as kernels
from tests.interrupts import interrupt, places_in
from tests.judge import line, norm, random_vector, true_residual
from tests.loops.time_steps import TimeSteps, assert_equal_to, chain
from tests.matrices import scaled, shuffled, system, values_of

MODES = ("plain", "explicit", "captured", "conditional", "tail")
PAIRS = [(mode, kind) for mode in MODES for kind in ("captured", "persistent") if (mode, kind) != ("tail", "captured")]
each_pair = pytest.mark.parametrize(("mode", "kind"), PAIRS)
each_kind = pytest.mark.parametrize("kind", ["captured", "persistent"])


def assert_solves(A, b, x, rtol=1e-8):
    x = x if isinstance(x, np.ndarray) else x.copy_to_host()
    assert true_residual(A, b, x) <= 1.001 * rtol * norm(b)


def one_solve(solver, b, **given):
    """Returns x and the outcome."""
    with Loop() as loop:
        loop.solve(solver, b, out=(x := np.full_like(b, np.nan)), **given)
        return x, loop.run(maxiter=1)


@each_pair
def test_arrays_and_iterations_are_those_of_the_python_loop(cooperative, to_device, mode, kind):
    steps, lasts = chain(cooperative, to_device, mode=kind), (1, 2, 33, 1000) if cooperative else (1, 3)
    with steps.solver() as solver, steps.loop(solver, mode=mode) as loop:
        for last, expected in steps.in_python(lasts).items():
            outcome = loop.run(params := steps.params(last))
            assert (outcome.iterations, outcome.stopped, outcome.mode) == (last, True, mode)
            assert_equal_to(expected, params, outcome)
            assert (outcome.launches == 1) == (mode in ("conditional", "tail")) or last <= 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: gallery.poisson2d(200) + 4 * sp.eye_array(200**2), {"M": "amg"}),
        (lambda: gallery.poisson2d(200) + 4 * sp.eye_array(200**2), {"method": "auto", "M": "auto"}),
        (lambda: gallery.convection_diffusion(100) + 4 * sp.eye_array(100**2), {"method": "gmres", "M": "amg"}),
        (lambda: line(5000, 9.0).astype(np.float32), {"method": "bicgstab", "M": "block_jacobi"}),
    ],
)
def test_so_they_are_with_other_methods_and_multigrid(make, options):
    from numba import cuda

    steps = TimeSteps(sp.csr_array(make()), cuda.to_device, **options)
    expected = steps.in_python([33])[33]
    for mode in MODES[:4]:
        with steps.solver() as solver, steps.loop(solver, mode=mode) as loop:
            outcome = loop.run(params := steps.params(33))
            assert_equal_to(expected, params, outcome)


@each_pair
def test_a_solve_that_fails_ends_the_loop_there(cooperative, to_device, mode, kind):
    steps, step = chain(cooperative, to_device, mode=kind), 17 if cooperative else 2
    with steps.solver() as solver, steps.loop(solver, fails_at=step - 1, mode=mode, unroll=3) as loop:
        words = rf"stage 2 \(solve\) failed in iteration {step}, and the loop ended there: cg ended with NON_FINITE"
        with pytest.warns(ConvergenceWarning, match=words) as caught:
            outcome = loop.run(params := steps.params(100))
        u, _, iterations = steps.in_python([step - 1])[step - 1]
        assert (outcome.iterations, outcome.stopped, caught[0].filename) == (step - 1, False, __file__)
        assert outcome.solves == ((iterations, Status.NON_FINITE),) and "failed solve" in repr(outcome)
        assert params["done"].copy_to_host() == step - 1
        np.testing.assert_array_equal(params["u_new"].copy_to_host(), u)  # the swap before the solve has happened
        assert np.isfinite(params["u"].copy_to_host()).all()
        assert loop.run(steps.params(1)).stopped


@pytest.mark.parametrize(
    ("storage", "M"),
    [
        *((storage, "jacobi") for storage in ("table", "csr", "dense", "unsorted coo")),
        pytest.param("long rows", "jacobi", marks=pytest.mark.slow),
        ("csr", "block_jacobi"),
        ("csr", "amg"),
        ("diagonals", Chebyshev(2, (0.5, 1.5))),
    ],
)
def test_new_values_reach_every_storage_and_preconditioner(card, storage, M):
    A, b = system(storage)
    new = scaled(A, 1000.0)  # an old polynomial would diverge, and an old inverse take other steps
    with Solver(A, method="cg", M=M, device="cuda", rtol=1e-3) as solver:
        x, outcome = one_solve(solver, b, values=values_of(new))
        assert_solves(new, b, x, 1e-3)
        result = solver.solve(b)  # which has the values too, as after update()
        assert_solves(new, b, result.x, 1e-3)
        assert outcome.solves[0].iterations == result.iterations


def test_repeated_values_of_another_type_are_summed_as_update_sums_them(card):
    A, b = shuffled(line(6, 9.0).astype(np.float32)), random_vector(6, np.float32)
    values = A.data.astype(float) * 1.1
    with Solver(A, method="cg", device="cuda") as solver:
        x, _ = one_solve(solver, b, values=values)
        solver.update(values=values)
        np.testing.assert_array_equal(x, solver.solve(b).x)


def test_a_solve_that_comes_last_ends_the_iteration_after_the_swaps_that_follow_it(card):
    A, b = line(4, 9.0), random_vector(4)
    with Solver(A, method="cg", device="cuda") as solver, Loop() as loop:
        loop.solve(solver, u := b.copy(), out=(u_new := np.zeros(4)))
        loop.swap(u, u_new)
        assert loop.run(maxiter=3).iterations == 3
    assert_solves(A, u_new, u)
    np.testing.assert_allclose(A @ (A @ u_new), b, rtol=1e-6)


@each_kind
def test_several_solves_share_their_solvers_values(cooperative, kind):
    A, b, (first, second, third) = line(3, 9.0), random_vector(3), np.zeros((3, 3))
    values, other = A.data.copy(), line(3, 5.0)
    with (
        Solver(A, method="cg", mode=kind, device="cuda") as solver,
        Solver(other, mode=kind, device="cuda") as second_solver,
        Loop() as loop,
    ):
        loop.solve(solver, b, out=first)
        loop.add(kernels.add_into, 2, 4, args=(values, A.data.copy()))
        loop.solve(solver, b, out=second, values=values)
        loop.solve(second_solver, second, out=third, name="other")
        assert [stage.status for stage in loop.run(maxiter=2).solves] == [Status.CONVERGED] * 3
        assert_solves(2 * A, b, first)
        assert_solves(3 * A, b, second)
        assert_solves(other, second, third)
        assert loop.run(maxiter=0).solves == ((0, None),) * 3
        counts = [(stage.name, stage.count) for stage in loop.profile(maxiter=1)][:4]
        assert counts == [("solve", 1), ("add_into", 1), ("solve", 1), ("other", 1)]
        assert 'label="other"' in loop.to_dot()


def test_an_update_takes_effect_at_the_next_run_and_closing_is_reported(card):
    A, b, x = line(4, 9.0), random_vector(4), np.zeros(4)
    with Solver(A, method="cg", M="jacobi", device="cuda") as solver, Loop() as loop:
        loop.solve(solver, b, out=x)
        for factor in (1, 2, 3):
            solver.update(values=factor * A.data)
            loop.run(maxiter=1)
            assert_solves(factor * A, b, x)
        one_solve(solver, b, values=4 * A.data)
        loop.run(maxiter=1)
        assert_solves(4 * A, b, x)
        solver.update(5 * A)
        loop.run(maxiter=1)
        assert_solves(5 * A, b, x)
        solver.close()
        with pytest.raises(ValueError, match=r"stage 1 \(solve\): this Solver is closed"):
            loop.run(maxiter=1)


def test_rtol_may_be_a_number_a_param_or_an_array(card, to_device):
    A, b, x = line(12, 9.0), random_vector(12), np.zeros(12)
    with Solver(A, method="cg", device="cuda", rtol=1e-5) as solver, Loop() as loop:
        loop.solve(solver, b, out=x, rtol=Param("rtol"))
        for rtol in (1e-1, 1e-2):
            expected = ((solver.solve(b, rtol=rtol).iterations, Status.CONVERGED),)
            assert loop.run({"rtol": rtol}, maxiter=1).solves == expected
        for rtol in (1e-2, to_device(np.full(1, 1e-2, np.float32))):
            assert one_solve(solver, b, rtol=rtol)[1].solves == expected
        assert one_solve(solver, b)[1].solves[0].iterations == solver.solve(b).iterations > expected[0][0]
        with pytest.raises(ValueError, match="rtol must be at least 0"):
            loop.run({"rtol": -1.0}, maxiter=1)


def shifted(i, u, shifts):
    return (shifts[i] + 2) * u[i] - u[u.size - 1 - i] / 2


@each_kind
def test_kernels_may_change_an_operators_args(cooperative, to_device, kind):
    shifts, b, x = to_device(np.ones(4)), random_vector(4), np.zeros(4)
    with Solver(Operator(shifted, 4, args=(shifts,), hermitian=True), mode=kind) as solver, Loop() as loop:
        loop.add(kernels.add, 1, 4, args=(shifts, 1.0))
        loop.solve(solver, b, out=x)
        loop.run(maxiter=2)
        assert_solves(5 * np.eye(4) - np.eye(4)[::-1] / 2, b, x)
        loop.swap(shifts, to_device(np.ones(4)))
        with pytest.raises(ValueError, match="among the args of a solver's Operator"):
            loop.run(maxiter=1)


def test_a_mode_or_a_driver_that_cannot_hold_a_while_node_says_why(simulated):
    A, b, x = line(3, 9.0), random_vector(3), np.zeros(3)

    def run(mode, action=lambda loop: loop.run(maxiter=1)):
        with Solver(A, method="cg", device="cuda") as solver, Loop(mode) as loop:
            loop.solve(solver, b, out=x)
            return action(loop)

    with pytest.raises(ValueError, match=r"mode 'tail' cannot.*stage 1 \(solve\).*launched from the device"):
        run("tail")
    comparison = run("auto", lambda loop: itersolve.compare(loop, maxiter=1, repeats=1))
    assert comparison.agree and [row.mode for row in comparison.rows] == list(MODES[:4])
    simulated.version = 12020
    itersolve.gpu.device.driver_version.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(itersolve.gpu.device, "package_generation", lambda: 12)
        with pytest.raises(ValueError, match=r"mode 'captured' cannot.*WHILE nodes need a driver for CUDA 12\.4"):
            run("captured")
        with pytest.raises(ValueError, match=r"profile\(\) times the stages inside a graph"):
            run("auto", lambda loop: loop.profile(maxiter=1))
        assert run("auto").mode == "plain"
    assert_solves(A, b, x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"M": "ssor"}, "cannot refresh ssor inside a graph, because its set-up needs the host"),
        ({"M": "lu"}, "cannot refresh lu"),
        ({"M": "chebyshev"}, "no bounds="),
        ({"method": "gauss_seidel"}, "cannot refresh gauss_seidel"),
        ({"method": "chebyshev"}, "estimates eigenvalues on the host"),
        ({"M": Operator.from_matvec(lambda x, out: x, 4)}, "Python matvec"),
        ({"device": "cpu"}, "the solver is on the CPU"),
    ],
)
def test_what_needs_the_host_is_refused_in_words(simulated, options, words):
    with Solver(A := line(4, 9.0), **{"device": "cuda"} | options) as solver, pytest.raises(ValueError, match=words):
        one_solve(solver, np.ones(4), values=A.data)


def test_without_values_any_preconditioner_will_do(card):
    with Solver(A := line(4, 9.0), M="lu", device="cuda") as solver:
        assert_solves(A, np.ones(4), one_solve(solver, np.ones(4))[0])


SAME = np.ones(4)


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"solver": line(4)}, TypeError, "takes a Solver"),
        ({"b": np.ones(5)}, ValueError, r"stage 1 \(solve\): b has shape \(5,\)"),
        ({"b": 1.0}, TypeError, "b must be an array"),
        ({"b": (SAME, SAME)}, TypeError, "must be an array"),
        ({"out": None}, TypeError, "out of stage 1"),
        ({"out": np.ones(4, np.float32)}, TypeError, "out holds float32"),
        ({"out": np.broadcast_to(SAME, 4)}, ValueError, "read-only"),
        ({"b": SAME, "out": SAME}, ValueError, "out shares memory with b"),
        ({"x0": np.ones(3)}, ValueError, "x0 has shape"),
        ({"values": np.ones(3)}, ValueError, "values has shape"),
        ({"values": np.ones(10, complex)}, TypeError, "values is complex"),
        ({"rtol": np.ones(2)}, ValueError, "rtol must be a number, or an array of one"),
    ],
)
def test_bad_operands(simulated, given, error, words):
    with Solver(line(4, 9.0), device="cuda") as solver, Loop() as loop, pytest.raises(error, match=words):
        loop.solve(**{"solver": solver, "b": np.ones(4), "out": np.zeros(4)} | given)
        loop.run(maxiter=1)


def endless(rows, kind, mode, to_device):
    """Jacobi's method with a tiny step, on a system that it would take days to solve."""
    method, counts = itersolve.methods.Jacobi(1e-12), to_device(np.zeros(1))
    solver, loop = Solver(line(rows, 9.0), method=method, mode=kind, maxiter=10**15, device="cuda"), Loop(mode)
    loop.solve(solver, to_device(np.ones(rows)), out=to_device(np.zeros(rows)), rtol=Param("rtol"))
    loop.add(kernels.add, 1, 1, args=(counts, 1.0))
    return solver, loop, counts


@each_pair
def test_cancelling_ends_a_solve_that_would_not_end(cooperative, to_device, monkeypatch, mode, kind):
    if not cooperative:
        for module in (nested, engine):
            monkeypatch.setattr(module, "GRACE_NANOSECONDS", 1_000_000)
    solver, loop, counts = endless(20_000 if cooperative else 2, kind, mode, to_device)
    with solver, loop:
        handle = loop.submit({"rtol": 1e-8}, maxiter=10)
        time.sleep(0.1)
        assert handle.cancel() and counts.copy_to_host() == 0
        with pytest.raises(CancelledError):
            handle.result()
        assert loop.run({"rtol": 2.0}, maxiter=2).solves == ((0, Status.CONVERGED),)


@pytest.mark.gpu
@each_pair
@pytest.mark.parametrize("rtol", [1e-8, 2.0], ids=["in a long solve", "among short ones"])
def test_ctrl_c_ends_it(mode, kind, rtol):
    from numba import cuda

    solver, loop, _ = endless(20_000, kind, mode, cuda.to_device)
    with solver, loop:
        loop.run({"rtol": 2.0}, maxiter=1)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            loop.run({"rtol": rtol}, maxiter=10**15)
        assert loop.run({"rtol": 2.0}, maxiter=3).iterations == 3


def test_a_solver_is_refused_while_a_loop_is_changing_its_values(simulated):
    A, b = line(2, 9.0), np.ones(2)
    with Solver(A, method="cg", device="cuda") as solver, Loop() as loop:
        loop.solve(solver, b, out=np.zeros(2), values=A.data)
        handle = loop.submit(maxiter=10**9)
        for use in (lambda: solver.solve(b), lambda: solver.update(A), lambda: one_solve(solver, b)):
            with pytest.raises(ValueError, match="a Loop that is running"):
                use()
        handle.cancel()
        assert solver.solve(b).converged


def test_a_grid_of_blocks_runs_as_a_node(simulated, monkeypatch):
    simulated.attributes["COOPERATIVE_LAUNCH"] = 1
    monkeypatch.setattr(grid, "ONE_BLOCK_WORK", 0)
    monkeypatch.setattr(grid, "BUSY_THREADS", 4)
    with Solver(A := line(12, 9.0), method="cg", mode="persistent", device="cuda", rtol=1e-2) as solver:
        assert "3 × 4 threads" in solver.explain()
        assert_solves(A, b := random_vector(12), one_solve(solver, b)[0], 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["plain", "conditional"])
def test_ctrl_c_at_any_place_leaves_the_loop_and_the_solver_usable(simulated, mode):
    steps = chain(False, simulated.to_device)
    expected = steps.in_python([1])[1]
    with steps.solver() as solver, steps.loop(solver, mode=mode) as loop:
        params = steps.params(1)

        def run():
            for name, array in steps.params(1).items():
                if name != "last":
                    params[name].entries[...] = array.entries
            return loop.run(params)

        run()
        for place in places_in(run, ("loops/runner", "loops/solves", "modes/", "solving/embedded/")):
            interrupt(run, place)
            assert solver.solve(np.zeros(2)).converged, place
            assert_equal_to(expected, params, run())


REAL_COMPILER = loading.kernel_code


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_the_kernels_round_a_solve_compile(simulated, cubin, monkeypatch, dtype):
    compiled = set()

    def compile_both(source, capability):
        if source.function in ("begin_solve_stage", "end_solve_stage", "clear_kernel"):
            assert cubin(REAL_COMPILER(source, capability)).startswith(b"\x7fELF")
            compiled.add(source.text)
        return simulated.kernel_code(source, capability)

    monkeypatch.setattr(loading, "kernel_code", compile_both)
    A = shuffled(line(6, 9.0).astype(dtype)) if dtype is np.complex64 else line(6, 9.0)
    x, strided = simulated.to_device(np.zeros(6, dtype)), simulated.to_device(np.ones(12, np.float32))[::2]
    given = {"values": simulated.to_device(A.data), "rtol": simulated.to_device(np.array(0.5, np.float32))}
    with Solver(A, method="cg", M="block_jacobi", device="cuda") as solver, Loop() as loop, itersolve.Graph() as graph:
        loop.swap(x, other := simulated.to_device(np.zeros(6, dtype)))
        loop.solve(solver, strided, out=x, x0=other, **given)
        loop.run(maxiter=0)
        graph.solve(solver, strided, out=x, **given | {"rtol": 0.5})
        graph.instantiate().close()
    assert len(compiled) == 5
