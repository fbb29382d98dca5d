"""What `M=` takes, checked and made a preconditioner: a name, an object, or a matrix or an operator."""

from collections.abc import Callable

from itersolve.preconditioners.amg.preconditioner import AMG
from itersolve.preconditioners.block_jacobi import BlockJacobi
from itersolve.preconditioners.chebyshev import Chebyshev
from itersolve.preconditioners.fieldsplit.preconditioner import FieldSplit
from itersolve.preconditioners.given import GivenMatrix
from itersolve.preconditioners.jacobi import Jacobi
from itersolve.preconditioners.lu.preconditioner import ILU, LU
from itersolve.preconditioners.preconditioner import Preconditioner
from itersolve.preconditioners.sweeps import SSOR
from itersolve.support.checks import check_name

PRECONDITIONERS: dict[str, Callable[[], Preconditioner]] = {
    "jacobi": Jacobi,
    "block_jacobi": BlockJacobi,
    "ssor": SSOR,
    "chebyshev": Chebyshev,
    "amg": AMG,
    "fieldsplit": FieldSplit,
    "lu": LU,
    "ilu": ILU,
}


def checked_preconditioner(M: object, automatic: bool) -> Preconditioner | None:
    """`automatic` says whether "auto" means Jacobi scaling."""
    if M is None:
        return None
    if isinstance(M, Preconditioner):
        from itersolve.preconditioners.users import UsersPreconditioner  # whose parts come through this module

        return M if M._is_built_in() else UsersPreconditioner(M)
    if hasattr(type(M), "_own_preconditioner"):  # a Method, whose class is in the layer above this one
        raise TypeError(f"M is the method {type(M).__name__}: preconditioners are in itersolve.preconditioners")
    if not isinstance(M, str | type):
        return GivenMatrix(M)
    if (name := check_name("M", M, ("auto", *PRECONDITIONERS))) != "auto":
        return PRECONDITIONERS[name]()
    return Jacobi(_forgives_zeros=True) if automatic else None
