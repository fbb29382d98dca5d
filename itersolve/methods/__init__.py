"""The iterative methods, and what a method of your own is written with. Pass one as `method=` to set its options."""

from itersolve.compiler.primitives import dot, maximum, minimum, norm, sqrt, where, zeros_like
from itersolve.methods.bicgstab import BiCGSTAB
from itersolve.methods.cg import CG
from itersolve.methods.chebyshev import Chebyshev
from itersolve.methods.gmres import FGMRES, GMRES
from itersolve.methods.jacobi import Jacobi
from itersolve.methods.method import Method, MethodState
from itersolve.methods.minres import MINRES
from itersolve.methods.pipelined_cg import PipelinedCG
from itersolve.methods.sor import SOR, GaussSeidel

__all__ = [
    "CG",
    "FGMRES",
    "GMRES",
    "MINRES",
    "SOR",
    "BiCGSTAB",
    "Chebyshev",
    "GaussSeidel",
    "Jacobi",
    "Method",
    "MethodState",
    "PipelinedCG",
    "dot",
    "maximum",
    "minimum",
    "norm",
    "sqrt",
    "where",
    "zeros_like",
]
