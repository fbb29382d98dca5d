"""One sweep over the two fields, as traced arithmetic."""

from dataclasses import dataclass, replace
from typing import cast

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.primitives import Value, named
from itersolve.preconditioners.adjoints import Adjoints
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

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        leading, schur = adjoints.preconditioner(self.leading), adjoints.preconditioner(self.schur)
        if self.coupling is None:
            return replace(self, leading=leading, schur=schur)
        coupling = cast(StoredMatrix, adjoints.matrix(self.coupling))
        notes = self.description, self.may_be_stale
        return _LowerFieldSweep(self.first, self.second, leading, schur, coupling, self.sign, *notes)

    @property
    def is_costly(self) -> bool:
        return True


@dataclass(eq=False)
class _LowerFieldSweep(FieldSweep):
    """The inverse of `[[A00, 0], [coupling, sign S]]`."""

    coupling: StoredMatrix

    def __matmul__(self, vector: Value) -> Value:
        first = named("first_field", self.leading @ named("first_part", self.first.restriction @ vector))
        second = self.schur @ named("second_part", self.second.restriction @ vector - self.coupling @ first)
        second = named("second_field", (self.sign * second).astype(second.dtype))
        return self.first.extension @ first + self.second.extension @ second
