"""Whole solves with multigrid on the CPU, beside PyAMG and, if petsc4py is installed, hypre's BoomerAMG."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from unittest import mock

import itersolve
from cases import RTOL
from itersolve import gallery
from sections.bench import Row, Table, host_copies, relative_residual
from sections.families import right_hand_side

SIDES = {"poisson2d": 512, "reservoir3d": 64, "convection2d": 512}
TINY_SIDE, MAXITER = 9, 200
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

    def cell(solve, may_miss):
        timing = bench.time(lambda A, b: solve(A, b, is_symmetric), copies)
        if (residual := relative_residual(A, b, timing.result, timing.scale)) <= 1.01 * RTOL:
            return timing.ms
        if not may_miss:
            raise AssertionError(f"the true residual is {residual:.2e} of ‖b‖")
        return f"{timing.ms}, and misses: {residual:.0e}"

    threaded = cell(_with_itersolve, may_miss=False)
    with mock.patch.dict(os.environ, NUMBA_NUM_THREADS="1"):
        alone = cell(_with_itersolve, may_miss=False)
    hypre = cell(_with_hypre, may_miss=True) if find_spec("petsc4py") else "needs petsc4py"
    return [threaded, alone, hypre, cell(_with_pyamg, may_miss=True)]


def _with_itersolve(A, b, is_symmetric):
    return itersolve.solve(A, b, M="amg", device="cpu").x


def _with_pyamg(A, b, is_symmetric):
    import pyamg

    levels = pyamg.smoothed_aggregation_solver(A, symmetry="hermitian" if is_symmetric else "nonsymmetric")
    return levels.solve(b, tol=RTOL, maxiter=MAXITER, accel="cg" if is_symmetric else "bicgstab")


def _with_hypre(A, b, is_symmetric):
    from petsc4py import PETSc

    for name, value in BOOMERAMG.items():
        PETSc.Options()[f"pc_hypre_boomeramg_{name}"] = value
    matrix, solver = PETSc.Mat().createAIJ(A.shape, csr=(A.indptr, A.indices, A.data)), PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg" if is_symmetric else "bcgs")
    solver.pc.setType("hypre")
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=RTOL, max_it=MAXITER)
    solver.setFromOptions()
    solver.solve(PETSc.Vec().createWithArray(b), x := matrix.createVecRight())
    return x.array
