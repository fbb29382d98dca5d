"""Iterative solvers whose loop never leaves the GPU."""

from importlib import import_module
from types import ModuleType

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


def __getattr__(name: str) -> ModuleType:
    """`itersolve.torch` and `itersolve.jax` are imported at their first use, since each imports its framework."""
    if name not in ("torch", "jax"):
        raise AttributeError(f"module 'itersolve' has no attribute {name!r}")
    return import_module(f"itersolve.{name}")
