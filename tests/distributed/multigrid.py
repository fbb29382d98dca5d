"""Scenarios for the hierarchy across ranks."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.distributed import hierarchy
from itersolve.gpu.memory import on_host
from itersolve.methods import GMRES
from itersolve.preconditioners import AMG
from tests import judge
from tests.distributed.common import check, distributed, serial_iterations
from tests.judge import line, random_vector
from tests.preconditioners.test_multigrid import KINDS, cycle_of, scales


def tiny(**where):
    """For the simulator."""
    hierarchy.MOST_ROWS_INVERTED, hierarchy.FEW_ENTRIES, hierarchy.SHARE_REPLICATED = 4, 12, 0
    whole, b = line(16, 2.1) + sp.eye_array(16, k=1) / 9, random_vector(16)
    A, own = distributed(whole, uneven=True)
    check(A, whole, b, itersolve.solve(A, b[own], method="jacobi", M="amg", rtol=0.1, unroll=1, **where), 0.1)


def several_levels(**where):
    """With uneven shares, none on one rank, and without symmetry."""
    hierarchy.FEW_ENTRIES, hierarchy.SHARE_REPLICATED = 2000, 0
    for whole in (gallery.poisson2d(110), gallery.convection2d(90), -gallery.poisson2d(40)):
        (A, own), b = distributed(whole, uneven=True), random_vector(whole.shape[0])
        with itersolve.Solver(A, M="amg", **where) as solver:
            check(A, whole, b, result := solver.solve(b[own]))
            assert "1 shared out" not in solver.explain() or whole.shape[0] < 2000
        assert result.iterations <= 1.3 * serial_iterations(whole, b, M="amg", device="cpu") + 1
    whole, modes = gallery.elasticity3d(9), gallery.elasticity3d_modes(9)
    (A, own), b = distributed(whole, uneven=True, node=3), random_vector(whole.shape[0])
    check(A, whole, b, result := itersolve.solve(A, b[own], M=AMG(near_nullspace=modes[own], blocksize=3), **where))
    assert result.iterations < 30


def each_kind_of_matrix(**where):
    """Multigrid keeps to the serial bounds, with two levels shared out."""
    hierarchy.FEW_ENTRIES, hierarchy.SHARE_REPLICATED = 2000, 0
    for kind, (make, most) in KINDS.items():
        A, own = distributed(whole := sp.csr_array(make()), uneven=True)
        b = whole @ random_vector(whole.shape[0], whole.dtype)
        result = itersolve.solve(A, b[own], M="amg", **where)
        assert judge.check(replace(result, x=A.gather_vector(result.x)), whole, b).converged, kind
        assert result.iterations <= most, kind


def rescaling(**where):
    """The diagonal does not give these scales, so the sweeps must cross the ranks. A refresh keeps them."""
    inner, b = gallery.triangles2d(40), random_vector(1600)
    for whole in (sp.csr_array(scales(1600, seed) @ inner @ scales(1600)) for seed in (0, 1)):
        A, own = distributed(whole, uneven=True)
        with itersolve.Solver(whole, M="amg", device="cpu") as serial, itersolve.Solver(A, M="amg", **where) as solver:
            most = 1.3 * serial.solve(b).iterations
            for factor in (1, 2):
                check(A, factor * whole, b, result := solver.solve(b[own]))
                assert result.iterations <= most
                for ours, expected in zip(cycle_of(solver).kept.scaling, cycle_of(serial).kept.scaling, strict=True):
                    np.testing.assert_allclose(on_host(ours), expected[own], rtol=1e-10)
                solver.update(values=2 * whole[own].data)


def a_small_matrix_is_inverted(**where):
    grid, b = gallery.poisson2d(22), random_vector(484)
    for whole in (scales(484) @ grid @ scales(484), grid @ scales(484), grid - 1.3 * sp.eye_array(484)):
        A, own = distributed(whole, uneven=True)
        check(A, whole, b, result := itersolve.solve(A, b[own], M="amg", **where))
        assert result.iterations <= 4


def rows_that_no_scales_balance(**where):
    whole, b = sp.csr_array(gallery.poisson2d(30) - 0.5 * sp.eye_array(900)), random_vector(900)
    A, own = distributed(whole, uneven=True)
    with itersolve.Solver(A, method=GMRES(200), M="amg", **where) as solver:
        check(A, whole, b, solver.solve(b[own]))
        assert cycle_of(solver).kept.scaling is None
