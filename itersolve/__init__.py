"""Iterative solvers whose loop never leaves the GPU."""

from itersolve import gallery, methods, preconditioners, scipy
from itersolve.comparison import compare
from itersolve.errors import AccuracyWarning, ConvergenceWarning, Error
from itersolve.io import read_matrix
from itersolve.loops.graph import Graph
from itersolve.loops.loop import Loop
from itersolve.loops.operands import Param
from itersolve.operators.function import Operator
from itersolve.result import BatchResult, Result, Status
from itersolve.solving.least_squares.lstsq import lstsq
from itersolve.solving.machine import capabilities
from itersolve.solving.one_off import solve, solve_many
from itersolve.solving.solver import Solver

__all__ = [
    "AccuracyWarning",
    "BatchResult",
    "ConvergenceWarning",
    "Error",
    "Graph",
    "Loop",
    "Operator",
    "Param",
    "Result",
    "Solver",
    "Status",
    "capabilities",
    "compare",
    "gallery",
    "lstsq",
    "methods",
    "preconditioners",
    "read_matrix",
    "scipy",
    "solve",
    "solve_many",
]
