"""What a user's preconditioner works on: the matrix, what it keeps, and the means to put its data on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from itersolve.compiler.bindings import Space
from itersolve.compiler.matrix import Matrix
from itersolve.operators.given import is_opaque, linear_operator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.names import checked_preconditioner
from itersolve.preconditioners.preconditioner import IDENTITY, Preconditioner, SetUpPreconditioner
from itersolve.sparse.raw import raw_matrix
from itersolve.sparse.rectangular import import_any_shape
from itersolve.sparse.storage import stored_matrix
from itersolve.support.dtypes import DType


class _Part(NamedTuple):
    """One call of `s.preconditioner`."""

    given: object  # None unless it is for A: only then can an update tell that it is the same
    placed: Preconditioner
    ready: SetUpPreconditioner


class PreconditionerState:
    """The `s` of a preconditioner. Whatever `setup` assigns to it, `apply` can read. Each set-up has a new one."""

    A: Matrix
    """The operator, for products."""
    _operator: LinearOperator
    _dtype: DType
    _needs_definite: bool
    _spaces: dict[int, Space]
    _parts: list[_Part]
    _old_parts: list[_Part]
    _reuse: Callable[[SetUpPreconditioner], SetUpPreconditioner] | None
    _is_finished: bool

    def __init__(
        self,
        A: LinearOperator,
        dtype: DType,
        needs_definite: bool,
        old: PreconditionerState | None,
        reuse: Callable[[SetUpPreconditioner], SetUpPreconditioner] | None = None,
    ) -> None:
        """The parts of the old one that are for its `A` are refreshed, or else given to `reuse`."""
        vars(self).update(A=A.stored(dtype), _operator=A, _dtype=dtype, _needs_definite=needs_definite, _reuse=reuse)
        vars(self).update(
            _spaces={A.rows: A.space}, _parts=[], _old_parts=old._parts if old else [], _is_finished=False
        )

    def entries(self) -> Any:
        """A copy of `A` as a SciPy CSR array, on the host."""
        from scipy.sparse import csr_array

        self._check_is_setting_up("s.entries()")
        return csr_array(self._operator.entries("s.entries()", "use only s.A @ v").on_host, copy=True)

    def matrix(self, matrix: object) -> Matrix:
        """A copy of a sparse or dense matrix, of any shape, that `apply` can multiply by."""
        self._check_is_setting_up("s.matrix()")
        own = import_any_shape(matrix, "the matrix of s.matrix()", self._operator.queue)
        return stored_matrix(own, "B", self._dtype, *map(self._space, own.shape))

    def preconditioner(self, M: object, matrix: object = None) -> SetUpPreconditioner:
        """Sets up anything that `M=` takes, for `A` or for another square matrix. `apply` uses the result with `@`."""
        self._check_is_setting_up("s.preconditioner()")
        if (checked := checked_preconditioner(M, automatic=True)) is None:
            return IDENTITY
        if any(map(is_opaque, checked._operators())):
            raise TypeError(
                "s.preconditioner() cannot take a Python matvec: use a matrix, or an Operator's row function"
            )
        A, old = self._operator, self._same_as_before(M) if matrix is None else None
        if matrix is not None:
            raw = raw_matrix(matrix, "the matrix of s.preconditioner()")
            A = linear_operator(raw, "B", self._space(raw.shape[0]), A.queue)
        if old is not None and self._reuse is not None:
            self._parts.append(old._replace(ready=self._reuse(old.ready)))
            return self._parts[-1].ready
        used = placed = checked._placed_beside(A) if old is None else old.placed
        # Only where that changes no sign, since the author's arithmetic may allow for it.
        if self._needs_definite and A.has_positive_diagonal and not isinstance(definite := placed._as_definite(A), str):
            used = definite
        ready = used._set_up(A, self._dtype) if old is None else used._refreshed(old.ready, A, self._dtype)
        self._parts.append(_Part(M if matrix is None else None, placed, ready))
        return ready

    def __setattr__(self, name: str, value: object) -> None:
        if name == "A" or name.startswith("_") or hasattr(type(self), name):
            raise AttributeError(f"s.{name} belongs to the solver: choose another name")
        self._check_is_setting_up(f"assigning to s.{name}")
        vars(self)[name] = value

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"s.{name} is read before it is set: give it a value in setup()")

    def _finish(self) -> None:
        """Takes copies of the vectors, since the CPU would see later changes to them and a GPU would not."""
        own = vars(self)
        own |= {name: value.copy() for name, value in own.items() if isinstance(value, np.ndarray) and value.ndim <= 1}
        own |= {"_is_finished": True, "_old_parts": [], "_reuse": None}

    def _same_as_before(self, M: object) -> _Part | None:
        if len(self._parts) >= len(self._old_parts):
            return None
        old = self._old_parts[len(self._parts)]
        is_same = old.given == M if isinstance(old.given, str) and isinstance(M, str) else old.given is M
        return old if is_same and isinstance(M, str | Preconditioner) else None  # a matrix may have changed in place

    def _space(self, size: int) -> Space:
        """The author knows only lengths, so all vectors of one length can be combined."""
        return self._spaces.setdefault(size, Space(size))

    def _check_is_setting_up(self, action: str) -> None:
        if self._is_finished:
            raise TypeError(f"{action} is for setup(): apply() only computes, and carries nothing to its next call")
