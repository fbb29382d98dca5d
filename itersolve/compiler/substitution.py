"""Forward substitution: one stage whose rows depend on each other, however many levels they have.

The CPU goes through the rows in order. On a GPU the warps take rows in order, and each waits for just the entries that
its row needs. An entry is its own flag: the vector starts as infinities, and no result is stored as one.
"""

from dataclasses import dataclass

import numpy as np

from itersolve.compiler.bindings import Component
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.compiler.traced import Traced
from itersolve.support.dtypes import widest


@dataclass(eq=False)
class Substitution(Component):
    """`z = rhs − couplings @ z`, in double precision, for strictly lower triangular couplings.

    A GPU works on some thousands of consecutive rows at a time, so it is fastest with the rows in order of level.
    """

    couplings: Matrix

    def __call__(self, rhs: Value) -> Value:
        rhs = named("rhs", rhs.astype(widest(np.result_type(rhs.dtype, self.couplings.dtype))))
        if isinstance(rhs, Traced):
            unknowns = rhs.derive("infinities", (rhs.node,), rhs.node.kind, self)
            named("unknowns", unknowns)
            return named("substituted", rhs.derive("substitution", (rhs.node, unknowns.node), rhs.node.kind, self))
        z = rhs
        for _ in range(len(rhs)):  # each pass settles one more level
            z, before = rhs - self.couplings @ z, z
            if np.array_equal(z, before, equal_nan=True):
                break
        return z
