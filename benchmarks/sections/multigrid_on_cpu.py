"""Whole solves with multigrid on the CPU, beside PyAMG and, if petsc4py is installed, hypre's BoomerAMG."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from unittest import mock

import numpy as np

import itersolve
from cases import RTOL
from itersolve import gallery
from sections.bench import Row, Table, check_solution, host_copies, relative_residual
from sections.families import right_hand_side

SIDES = {"poisson2d": 512, "reservoir3d": 64, "convection2d": 512}
TINY_SIDE, MAXITER = 9, 100
BOOMERAMG = {"strong_threshold": 0.5, "coarsen_type": "HMIS", "interp_type": "ext+i", "P_max": 4}


@dataclass(frozen=True)
class Smaller:
    name: str
    side: int

    @property
    def problem(self):
        return f"{self.name}-{self.side}"

    def generate(self):
        A = getattr(gallery, self.name)(self.side)
        return A, right_hand_side(A.shape[0])


def whole_solves(bench):
    families = [Smaller(name, TINY_SIDE if bench.tiny else side) for name, side in SIDES.items()]
    rows = [Row(family.problem, _compared, family, needs_gpu=False, fills_cache=False) for family in families]
    columns = ["problem", "itersolve", "on one thread", "hypre, one process", "PyAMG"]
    return [Table("## The whole solve with multigrid on the CPU, ms", columns, rows)]


def _compared(bench, A, b):
    is_symmetric, copies = abs(A - A.T).max() <= 1e-14 * abs(A).max(), host_copies(A, b)

    def time_of(solve):
        timing = bench.time(lambda A, b: solve(A, b, is_symmetric), copies)
        check_solution(A, b, timing.result, timing.scale)
        return timing.ms

    def time_of_peer(solve):
        """A peer that fails takes long over it, so it is called only once."""
        if relative_residual(A, b, solve(A, b, is_symmetric)) <= 1.01 * RTOL:
            return time_of(solve)
        return f"not in {MAXITER} iterations"

    threaded = time_of(_with_itersolve)
    with mock.patch.dict(os.environ, NUMBA_NUM_THREADS="1"):
        alone = time_of(_with_itersolve)
    hypre = time_of_peer(solve_with_hypre) if find_spec("petsc4py") else "needs petsc4py"
    return [threaded, alone, hypre, time_of_peer(_with_pyamg)]


def _with_itersolve(A, b, is_symmetric):
    return itersolve.solve(A, b, M="amg", device="cpu").x


def _with_pyamg(A, b, is_symmetric):
    import pyamg

    levels = pyamg.smoothed_aggregation_solver(A, symmetry="hermitian" if is_symmetric else "nonsymmetric")
    return levels.solve(b, tol=RTOL, maxiter=MAXITER, accel="cg" if is_symmetric else "bicgstab")


def solve_with_hypre(A, b, is_symmetric, comm=None):
    """With a communicator, `A` and `b` are this rank's rows."""
    from petsc4py import PETSc

    for name, value in BOOMERAMG.items():
        PETSc.Options()[f"pc_hypre_boomeramg_{name}"] = value
    matrix = PETSc.Mat().createAIJ((A.shape, A.shape), csr=(A.indptr, A.indices, A.data), comm=comm)
    solver = PETSc.KSP().create(comm)
    solver.setOperators(matrix)
    solver.setType("cg" if is_symmetric else "bcgs")
    (preconditioner := solver.pc).setType("hypre")
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=RTOL, max_it=MAXITER)
    solver.setFromOptions()
    x = np.zeros_like(b)
    given, found = (PETSc.Vec().createWithArray(array, comm=comm) for array in (b, x))
    solver.solve(given, found)
    # PETSc's copy of the communicator goes with its last object. Left to Python's collection, that can happen on one
    # rank only, and the next call then never returns.
    for each in (preconditioner, solver, matrix, given, found):
        each.destroy()
    return x
