"""One sweep over the two fields, as traced arithmetic."""

from dataclasses import dataclass

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.primitives import Value, named
from itersolve.preconditioners.fieldsplit.fields import Field
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.support.dtypes import HostArray


@dataclass(eq=False)
class FieldSweep(SetUpPreconditioner):
    """The inverse of `[[A00, A01], [0, sign S]]`, or with no coupling of `[[A00, 0], [0, S]]`."""

    first: Field
    second: Field
    leading: SetUpPreconditioner
    schur: SetUpPreconditioner
    coupling: StoredMatrix | None
    sign: HostArray  # an array, so that the other sign compiles nothing
    description: Untraced[str] = ""
    may_be_stale: Untraced[bool] = False

    def __matmul__(self, vector: Value) -> Value:
        second = self.schur @ named("second_part", self.second.restriction @ vector)
        rest = self.first.restriction @ vector
        if self.coupling is not None:
            second = named("second_field", (self.sign * second).astype(second.dtype))
            rest = rest - self.coupling @ second
        first = self.leading @ named("first_part", rest)
        return self.first.extension @ named("first_field", first) + self.second.extension @ second

    @property
    def is_costly(self) -> bool:
        return True
