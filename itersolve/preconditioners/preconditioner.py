"""What a preconditioner is: options now, and traced arithmetic once it has seen the matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from itersolve.compiler.bindings import Component, Untraced
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value
from itersolve.operators.given import Given
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Projection
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.support.dtypes import DType

if TYPE_CHECKING:
    from itersolve.preconditioners.state import PreconditionerState


class SetUpPreconditioner(Component, ABC):
    """An approximate inverse, applied as `M @ r` to a traced vector or to NumPy's."""

    is_identity: ClassVar[bool] = False
    description = ""
    may_be_stale = False  # it was refreshed, and a new one might be much better

    @abstractmethod
    def __matmul__(self, vector: Value) -> Value: ...

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        """`Mᴴ`, from the data of this one. Callers go through `adjoints.preconditioner`, which remembers it."""
        raise NotImplementedError

    @property
    def is_costly(self) -> bool:
        """Whether it takes many stages, so that a method should apply it in one place and never in vain."""
        return False

    @property
    def diagonal(self) -> Constant | None:
        """If that is all that it is. A method can then undo it, and need not store both `r` and `M r`."""
        return None


@dataclass(eq=False)
class _Identity(SetUpPreconditioner):
    is_identity = True

    def __matmul__(self, vector: Value) -> Value:
        return vector

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        return self


IDENTITY = _Identity()


@dataclass(eq=False)
class Product(SetUpPreconditioner):
    matrix: Matrix
    description: Untraced[str] = ""

    def __matmul__(self, vector: Value) -> Value:
        return self.matrix @ vector

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        return replace(self, matrix=adjoints.matrix(self.matrix))


@dataclass(eq=False)
class Projected(SetUpPreconditioner):
    """Keeps a null space out of another's result."""

    inner: SetUpPreconditioner
    projection: Projection

    def __matmul__(self, vector: Value) -> Value:
        return self.projection.removed_from(self.inner @ vector)

    @property
    def is_costly(self) -> bool:
        return self.inner.is_costly


class Preconditioner:
    """An approximate inverse of `A`. For one of your own, write `apply`, and usually `setup`.

    Keep what depends on the matrix on `s`, not on `self`: one object may serve several matrices at once.
    """

    definite: ClassVar[bool] = False
    """Promises that your `apply` is one fixed Hermitian positive definite map. Without it, `auto` takes FGMRES."""

    # Whether it can be set up from any values, or a batch of them, with no decision on the host.
    _takes_any_values: ClassVar[bool] = False
    _is_nearly_exact: ClassVar[bool] = False  # a factorisation, with which a few iterations should do

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if cls._is_built_in() and (cls.apply is not Preconditioner.apply or cls.setup is not Preconditioner.setup):
            raise TypeError(
                f"{cls.__name__} extends a built-in preconditioner, which would never call its setup() or apply(): "
                "derive it from Preconditioner, and get the other from s.preconditioner()"
            )

    def setup(self, s: PreconditionerState) -> None:
        """Runs on the host, and again at each `update`. It leaves on `s` whatever `apply` needs."""

    def apply(self, s: PreconditionerState, r: Value) -> Value:
        """Returns an approximate solution of `A z = r`. It is traced, like a method's `step`, not called each time."""
        raise TypeError(f"{type(self).__name__} has no apply(): inside your own, use s.preconditioner(it) @ r")

    # The rest is how the library's own work. A user's is wrapped in one of them.

    @classmethod
    def _is_built_in(cls) -> bool:
        return cls._set_up is not Preconditioner._set_up

    @cached_property  # which, unlike a property, lets a user's class have an attribute of this name
    def _name(self) -> str:
        return type(self).__name__.lower()

    @property
    def _proves_not_hermitian(self) -> bool:
        """By a test that only the automatic choice goes by: CG with such a one may still converge."""
        return False

    @property
    def _varies(self) -> bool:
        """Whether it may be other than one fixed linear map, so that it needs a flexible method."""
        return False

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        """Does the work that depends on the matrix, for vectors of the given type."""
        raise NotImplementedError

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        """For a matrix that has changed. It may reuse parts of the old one, which stays as it is."""
        return self._set_up(A, dtype)

    def _why_not_refreshed_in_a_graph(self, old: SetUpPreconditioner, A: LinearOperator) -> str | None:
        """None if `_refreshed` does without the host when the queue cannot wait."""
        return "its set-up needs the host"

    def _dtypes(self) -> tuple[DType, ...]:
        """Of its own data, which takes part in promotion."""
        return ()

    def _operators(self) -> list[Given]:
        """Those of its own, which have a say in the device and the mode."""
        return []

    def _placed_beside(self, A: LinearOperator) -> Preconditioner:
        """With its own data where `A` is. It refuses a matrix of the wrong size."""
        return self

    def _with_rounding(self) -> Preconditioner:
        """For a method that can bear its result being rounded to single precision, and so not quite linear."""
        return self

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        """A Hermitian positive definite form of itself, or the reason why it plainly has none."""
        if not A.has_positive_diagonal:
            return f"{self._name} is not, because the diagonal of {A.name} is not positive"
        return self
