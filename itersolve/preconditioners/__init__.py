"""The preconditioners, and the base class of your own. Pass one as `M=` to set its options."""

from itersolve.preconditioners.amg.preconditioner import AMG
from itersolve.preconditioners.block_jacobi import BlockJacobi
from itersolve.preconditioners.chebyshev import Chebyshev
from itersolve.preconditioners.fieldsplit.preconditioner import FieldSplit
from itersolve.preconditioners.jacobi import Jacobi
from itersolve.preconditioners.lu.preconditioner import ILU, LU
from itersolve.preconditioners.preconditioner import Preconditioner
from itersolve.preconditioners.state import PreconditionerState
from itersolve.preconditioners.sweeps import SSOR

__all__ = [
    "AMG",
    "ILU",
    "LU",
    "SSOR",
    "BlockJacobi",
    "Chebyshev",
    "FieldSplit",
    "Jacobi",
    "Preconditioner",
    "PreconditionerState",
]
