"""Scenarios in which all goes well."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.backends.cpu.processors import thread_limit
from itersolve.distributed import hierarchy
from itersolve.methods import GMRES
from itersolve.mpi import DistributedMatrix
from itersolve.preconditioners import AMG, BlockJacobi
from itersolve.solving import escalation, prices
from itersolve.support.processors import allowed_cpus
from solvers import conduction
from solvers.cgs import CGS
from tests.distributed.common import RANK, SIZE, WORLD, check, distributed, serial_iterations, shares
from tests.judge import line, random_vector
from tests.plans import plans_in_place_of_engines
from tests.solving.test_ladder import free_grid

FAMILIES = {"poisson3d": 30, "reservoir3d": 30, "triangles2d": 160, "elasticity3d": 14}


def families(**where):
    for name, size in FAMILIES.items():
        whole = getattr(gallery, name)(size)
        A, b = DistributedMatrix.scatter(whole if RANK == 0 else None), random_vector(whole.shape[0])
        own = A.scatter_vector(b if RANK == 0 else None)
        serial = ours = "amg"
        if name == "elasticity3d":
            points = gallery.elasticity3d_nodes(size)
            serial, ours = (
                AMG(coordinates=points),
                AMG(coordinates=points[A.local_rows.start // 3 : A.local_rows.stop // 3]),
            )
        for M, serial_M, share in (("jacobi", "jacobi", 0.03), (ours, serial, 0.3)):
            check(A, whole, b, result := itersolve.solve(A, own, method="cg", M=M, **where))
            expected = serial_iterations(whole, b, method="cg", M=serial_M, device="cpu")
            assert result.iterations == pytest.approx(expected, rel=share), (name, M)
        np.testing.assert_array_equal(itersolve.solve(A, own, method="cg", M=ours, **where).x, result.x)


def every_method(**where):
    """On uneven shares, with diagonals and with scattered entries."""
    order = np.random.default_rng(0).permutation(18)
    banded, b = line(18, 9.0), random_vector(18)
    scattered = sp.csr_array(banded[order][:, order])
    skewed = scattered + 1j * sp.eye_array(18, k=7)
    cases = [
        (banded, "cg", "jacobi"),
        (scattered, "pipelined_cg", None),
        (scattered, "minres", "chebyshev"),
        (scattered, "chebyshev", "jacobi"),
        (scattered, "jacobi", None),
        (skewed, "bicgstab", BlockJacobi(3)),
        (skewed, GMRES(4), "chebyshev"),
        (skewed, "fgmres", "amg"),
        (skewed, CGS(), "jacobi"),
    ]
    for whole, method, M in cases:
        A, own = distributed(whole, uneven=True)
        result = itersolve.solve(A, b[own], method=method, M=M, rtol=1e-4, history=True, **where)
        check(A, whole, b, result, 1e-4)
        assert result.iterations < 12


def fields_that_mirror_each_other(**where):
    """Each rank has one. From the same start vector on all, Lanczos would find only the eigenvalues of their mean."""
    whole = sp.csr_array(sp.kron(sp.eye_array(SIZE), line(4, 21.0)) + sp.kron(line(SIZE, 0.0), 9 * sp.eye_array(4)))
    (A, own), b = distributed(whole), random_vector(4 * SIZE)
    check(A, whole, b, result := itersolve.solve(A, b[own], method="chebyshev", M="jacobi", rtol=1e-3, **where), 1e-3)
    assert result.iterations == serial_iterations(whole, b, method="chebyshev", M="jacobi", rtol=1e-3, device="cpu")


def vectors_in_either_orientation(**where):
    """The first rank has no rows. The second has as many as there are vectors, so its part is square."""
    own = slice(*([0, 0, 2] + [6] * SIZE)[RANK : RANK + 2])
    vectors = np.array([[1.0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
    whole, x = sp.csr_array(3 * np.eye(6) - vectors.T @ vectors), np.array([1.0, 2, -3, 4, -5, 1])
    A, b = DistributedMatrix(whole[own]), whole @ x
    for given in (list(vectors[:, own]), vectors[:, own], vectors.T[own]):
        for options in ({}, {"M": AMG(near_nullspace=given)}):
            result = itersolve.solve(A, b[own], nullspace=given, maxiter=9, **options, **where)
            np.testing.assert_allclose(A.gather_vector(result.x), x, atol=1e-7)


def tiny(**where):
    """For the simulator, and for ranks that take turns on one card: few steps of each kind of stage."""
    whole, b = line(7, 99.0) + sp.eye_array(7, k=5), random_vector(7)
    A, own = distributed(whole, uneven=True)
    for method in ("jacobi", GMRES(2)):
        with itersolve.Solver(A, method=method, rtol=1e-3, unroll=2, **where) as solver:
            check(A, whole, b, solver.solve(b[own]), 1e-3)
    with itersolve.Solver(A, method="jacobi", rtol=0.1, **where) as solver:
        assert "step 1" in str(solver.profile(b[own]))
        assert "sums over the ranks" in solver.explain()


def agreeing_with_the_cpu(**where):
    """From data on the device, and with two distributed levels of multigrid."""
    import cupy
    import cupyx.scipy.sparse

    hierarchy.FEW_ENTRIES = 2000
    elasticity, modes = gallery.elasticity3d(7), gallery.elasticity3d_modes(7)
    cases = [(gallery.heat3d(20), "jacobi"), (gallery.poisson2d(90), "amg"), (gallery.convection2d(60), "amg")]
    for whole, M in [*cases, (elasticity, "modes")]:
        own, b = shares(whole.shape[0], uneven=True, node=3 if M == "modes" else 1), random_vector(whole.shape[0])
        M = AMG(near_nullspace=modes[own], blocksize=3) if M == "modes" else M
        A = DistributedMatrix(cupyx.scipy.sparse.csr_matrix(rows := sp.csr_matrix(whole[own])))
        with itersolve.Solver(A, M=M, rtol=1e-6, unroll=4, **where) as solver:
            check(A, whole, b, result := solver.solve(cupy.asarray(b[own])), 1e-6)
            solver.update(values=cupy.asarray(2 * rows.data))
            check(A, 2 * whole, b, solver.solve(cupy.asarray(b[own]), rtol=1e-2), 1e-2)
        assert isinstance(result.x, cupy.ndarray)
        assert result.mode == where["mode"]
        expected = serial_iterations(
            whole, b, M=AMG(near_nullspace=modes, blocksize=3) if isinstance(M, AMG) else M, rtol=1e-6
        )
        assert result.iterations == pytest.approx(expected, rel=0.3, abs=2)


def connecting_by_one_call_at_a_time(**where):
    """On simulated GPUs. With real NCCL, calls that are queued together hang only now and then."""
    from tests.distributed.simulated_nccl import Library

    Library.waiting_at_each_call.clear()
    itersolve.Solver(distributed(line(7))[0], method="cg", **where).close()
    assert len(Library.waiting_at_each_call) > 2
    assert not any(Library.waiting_at_each_call)


def updates(**where):
    whole, b = gallery.poisson2d(40), random_vector(1600)
    A, own = distributed(whole, uneven=True)
    linked = sp.csr_array(whole + sp.coo_array(([-1.0, -1, 1, 1], ([0, 1599, 0, 1599], [1599, 0, 0, 1599]))))
    for M in ("jacobi", "amg"):
        with itersolve.Solver(A, M=M, **where) as solver:
            first = solver.solve(b[own]).iterations
            for policy, scale in (("refresh", 2), ("keep", 2.1), ("rebuild", 5)):
                solver.update(values=scale * whole[own].data, M=policy)
                check(A, scale * whole, b, result := solver.solve(b[own]))
                assert result.iterations <= first + 2
            for new in (3 * whole, linked, whole):
                solver.update(distributed(new, uneven=True)[0])
                check(A, new, b, solver.solve(b[own]))
            with pytest.raises(ValueError, match="on rank 0: values has shape" if SIZE > 1 else "values has shape"):
                solver.update(values=whole[own].data[RANK == 0 :])
            check(A, whole, b, result := solver.solve(b[own]))
            assert solver.solve(b[own], result.x, out=result.x).iterations == 0


def null_spaces(**where):
    whole, x = free_grid(30), random_vector(900)
    (A, own), b = distributed(whole, uneven=True), whole @ x
    for nullspace, M in (("constant", "amg"), (np.full(900, 3.0)[own], "jacobi")):
        result = itersolve.solve(A, b[own] + 1, nullspace=nullspace, M=M, **where)
        assert result.inconsistency == pytest.approx(30)
        np.testing.assert_allclose(A.gather_vector(result.x), x - x.mean(), atol=1e-5)
    walk = sp.diags_array(1 / whole.diagonal()) @ whole  # its adjoint has another null space
    result = itersolve.solve(distributed(walk)[0], (walk @ x)[shares(900)], nullspace="constant", **where)
    assert result.converged
    assert result.inconsistency == 0


def the_automatic_choice(**where):
    whole, b = gallery.poisson2d(60), random_vector(3600)
    A, own = distributed(whole, uneven=True)
    one_sided = sp.csr_array(whole + sp.coo_array(([1e-3], ([0], [3599])), whole.shape))
    assert itersolve.solve(distributed(one_sided)[0], b[shares(3600)], M="jacobi", **where).method == "bicgstab"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prices, "of_multigrid", lambda *given: escalation.Price(1e-4 * (1 + RANK), 1e-5, 1e-5, 100))
        check(A, whole, b, result := itersolve.solve(A, b[own], **where))
    assert [(each.method, each.preconditioner) for each in result.attempts] == [("cg", "jacobi"), ("cg", "amg")]


def formats_and_columns(**where):
    whole, B = line(12, 4.0), random_vector(24).reshape(12, 2)
    rows, own = sp.csr_array(whole)[shares(12, uneven=True)], shares(12, uneven=True)
    entries = rows.tocoo()
    twice = sp.coo_array(
        (np.tile(entries.data / 2, 2), [np.tile(c, 2).astype(np.int64) for c in entries.coords]), rows.shape
    )
    for given in (twice, rows.tocsc(), rows.toarray(), rows.astype(np.float32 if RANK else int)):
        A = DistributedMatrix(given)
        assert (A.shape, A.local_rows) == ((12, 12), range(own.start, own.stop))
        check(A, whole, B[:, 0], itersolve.solve(A, B[own, 0], **where))
    with itersolve.Solver(DistributedMatrix(by_columns := rows.tocsc()), **where) as solver:
        solver.update(values=by_columns.data * (1 + own.start + by_columns.indices))
        check(A, sp.diags_array(np.arange(1.0, 13)) @ whole, B[:, 0], solver.solve(B[own, 0]))
    with pytest.raises(ValueError, match="values= needs rows that were given in CSR"):
        itersolve.Solver(DistributedMatrix(rows.toarray()), **where).update(values=rows.toarray())
    np.testing.assert_array_equal(A.scatter_vector(B if RANK == 0 else None), B[own])
    result = itersolve.solve(A, B[own], **where)
    np.testing.assert_allclose(whole @ A.gather_vector(result.x), B, atol=1e-7)
    np.testing.assert_array_equal(itersolve.solve_many(A, B[own].T, **where).x.T, result.x)
    assert (A.gather_vector(result.x, root=SIZE - 1) is None) == (RANK < SIZE - 1)


def halves_of_the_world(**where):
    half = WORLD.Split(RANK % 2)
    whole = line(10, 3.0 + RANK % 2)
    A = DistributedMatrix.scatter(whole if half.rank == half.size - 1 else None, half, root=half.size - 1)
    x = A.gather_vector(itersolve.solve(A, np.ones(len(A.local_rows)), **where).x)
    np.testing.assert_allclose(whole @ x, 1, atol=1e-7)
    half.Free()
    assert not A._ranks._comm


def fair_threads(**where):
    distributed(line(4))
    assert thread_limit() <= max(1, len(allowed_cpus()) // SIZE)


def memory_in_proportion(**where):
    """NumPy allocates every array, so tracemalloc sees them. One global vector on each rank would be enough to fail."""

    def peak_of_all(ranks):
        """The largest rank's, times their number. The others wait."""
        comm, peak = WORLD.Split(takes_part := RANK in range(ranks)), 0
        if takes_part:
            rows = whole[whole.shape[0] * RANK // ranks : whole.shape[0] * (RANK + 1) // ranks]
            tracemalloc.start()
            assert itersolve.solve(DistributedMatrix(rows, comm), np.ones(rows.shape[0]), M="amg", **where).converged
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return ranks * max(WORLD.allgather(peak))

    whole = gallery.poisson2d(700)
    _, _, one, two, three, every = map(peak_of_all, (1, SIZE, 1, 2, 3, SIZE))  # the first two load the kernels
    assert max(three, every) < 1.1 * two
    assert two < 1.35 * one  # only a rank with ghosts needs a second copy of its rows, parted from theirs


def cubins(**where):
    from itersolve.backends.cuda.across_ranks.writer import WriterAcrossRanks, pack_source
    from itersolve.backends.cuda.shape import Shape
    from itersolve.gpu import compiler, kernels

    compiler.stand_in_for_device((9, 0))
    with pytest.MonkeyPatch.context() as patch:
        plans = plans_in_place_of_engines(patch)
        itersolve.Solver(distributed(1j * line(9))[0], method="gmres", **where)
    ((plan, _),), sources = plans, [pack_source(np.dtype(complex))]
    for stage in plan.sections["step"][1:] + plan.sections["check"][:1]:
        sources.append(WriterAcrossRanks(plan, stage, Shape(256, 8, 2 if stage.products else 1)).kernel_source())
    for source in sources:
        assert b"\x7fELF" in kernels.kernel_code(source, (9, 0))


def the_example(**where):
    """With k = 1 + x and T = sin πx sin πy sin πz, the error falls fourfold as the cells halve."""

    def source(points):
        sines = np.sin(np.pi * points)
        slope = np.pi * np.cos(np.pi * points[0]) * sines[1] * sines[2]
        return 3 * np.pi**2 * (1 + points[0]) * sines.prod(axis=0) - slope

    errors = []
    for n in (10, 20):
        result = conduction.solve_conduction(n, lambda points: 1 + points[0], source, device=where["device"])
        exact = np.sin(np.pi * conduction.centres(n, conduction.own_cells(n, WORLD))).prod(axis=0)
        assert (result.converged, result.method) == (True, "cg")
        errors.append(max(WORLD.allgather(abs(result.x - exact).max())))
    assert errors[1] < 0.003
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)
