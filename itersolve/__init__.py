"""Iterative solvers whose loop never leaves the GPU."""

from itersolve import gallery, methods, preconditioners, scipy
from itersolve.comparison import compare
from itersolve.errors import ConvergenceWarning, Error
from itersolve.graph.graph import Graph
from itersolve.graph.operands import Param
from itersolve.io import read_matrix
from itersolve.loop.loop import Loop
from itersolve.machine import capabilities
from itersolve.one_off import solve, solve_many
from itersolve.operators.function import Operator
from itersolve.result import BatchResult, Result, Status
from itersolve.solver import Solver

__all__ = [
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
    "methods",
    "preconditioners",
    "read_matrix",
    "scipy",
    "solve",
    "solve_many",
]
