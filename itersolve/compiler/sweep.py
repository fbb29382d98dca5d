"""An update, in place, of rows that do not depend on each other: one colour of a Gauss-Seidel sweep."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.bindings import Component
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value
from itersolve.compiler.traced import Traced, lift
from itersolve.support.dtypes import HostArray


@dataclass(eq=False)
class Sweep(Component):
    """`z[rows] = weights * source[rows] − couplings @ z`. The couplings touch only rows that are already set."""

    rows: NDArray[np.uint32]
    weights: HostArray
    couplings: Matrix

    def __call__(self, source: Value, z: Value | None) -> Value:
        """The new `z`, in the old one's memory: nothing else may use that. The first sweep has none."""
        if isinstance(source, Traced):
            return source.derive(
                "sweep", (source.node, *([] if z is None else [lift(source.tape, z)])), source.node.kind, self
            )
        z = np.zeros_like(source) if z is None else np.asarray(z)
        z[self.rows] = self.weights * source[self.rows] - self.couplings @ z
        return z
