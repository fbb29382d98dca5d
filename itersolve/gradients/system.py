"""One call of a differentiable solve, on plain arrays: its forward solve, and the solves for its derivatives.

A framework carries only arrays from a forward pass to a backward pass. So a forward solve gives out a *ticket*: the
number of what its derivatives can use again, which is a set-up or the matrix that a solver had. The framework's module
keeps that alive for as long as it can tell that the ticket is.
"""

import inspect
import itertools
import math
import weakref
from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array
from itersolve.gpu.transfer import from_host
from itersolve.gradients.lending import (
    Lent,
    check_values,
    lend,
    operator_and_types,
    relative_limits,
    rtol_within_reach,
    with_value_order,
)
from itersolve.operators.function import Operator
from itersolve.operators.given import Given, as_given_operator, shape_of_x
from itersolve.operators.matrix_free import MatrixFreeOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.names import checked_preconditioner
from itersolve.solving.request import checked_limits
from itersolve.solving.solver import Solver
from itersolve.solving.target import where_the_data_is
from itersolve.sparse.inputs import not_square
from itersolve.sparse.limits import check_entries
from itersolve.sparse.raw import RawMatrix
from itersolve.support.dtypes import DType, HostArray, working_dtype

T = TypeVar("T")
FORWARD = "forward"  # in place of a derivative's `trans`

_KEYWORDS_OF_A_SOLVE = ("rtol", "atol", "maxiter", "warn")
_KEYWORDS_OF_A_SOLVER = tuple(
    name for name in inspect.signature(Solver).parameters if name not in ("A", "stream") and name[0] != "_"
)
_numbers = itertools.count(1)
_by_ticket = weakref.WeakValueDictionary[int, Any]()
_tickets = weakref.WeakKeyDictionary[object, int]()


class Arrays(NamedTuple, Generic[T]):
    """What a solve reads. `b` is a vector or has one in each row, and has the type of the solution. So has `x0`."""

    b: T
    x0: T | None = None
    values: T | None = None
    outer: T | None = None  # a sparse matrix's starts, or its rows
    inner: T | None = None


def view(array: Any, name: str) -> Vector:
    return DeviceArray(array, name) if is_device_array(array) else np.asarray(array)


def fill(target: Vector, entries: HostArray) -> None:
    if isinstance(target, DeviceArray):
        from_host(target, entries)
    else:
        target[...] = entries


def ticket_for(kept: object) -> int:
    _by_ticket[ticket := _tickets.setdefault(kept, next(_numbers))] = kept
    return ticket


def named_by(ticket: int) -> Any:
    """None if it is gone."""
    return _by_ticket.get(ticket)


def count_columns(shape: tuple[int, ...], b: tuple[int, ...], x0: tuple[int, ...] | None) -> int | None:
    """Checks the shapes of `b` and `x0` against that of one solution. None if `b` is one vector."""
    rows = math.prod(shape)
    if x0 is not None and x0 != b:
        raise ValueError(f"x0 has shape {x0}, and b has shape {b}")
    if b == shape or b == (rows,):
        return None
    if len(b) != 2 or b[0] != rows:
        raise ValueError(
            f"b has shape {b}, but A has {rows} rows: it needs shape {shape}, or ({rows}, k) for k columns. "
            "To solve for each row of an array, use vmap"
        )
    return b[1]


class System(ABC):
    shape: tuple[int, ...]  # of x
    format = "none"  # of the values: "dense", "csr", "csc", "coo", or "solver" for those on a Solver's sparse pattern
    operator: Operator | None = None  # if it has no entries
    most_kept = 1  # where a framework cannot tell which tickets are alive
    _types: list[DType]

    def solution_type(self, b: DType) -> DType:
        return working_dtype(*self._types, b)

    @abstractmethod
    def forward(self, arrays: Arrays[Any], out: Any = None) -> tuple[Any, object]:
        """Returns `x`, which is `out` or a new array in the library of `b`, and what the ticket is to stand for."""

    @abstractmethod
    def derivative(self, ticket: int, trans: str, arrays: Arrays[Any], out: Any = None) -> Any:
        """Solves with the matrix of the forward solve that gave out the ticket."""


class MatrixSystem(System):
    """Each forward solve sets its matrix up. So does a derivative, if that set-up is gone."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, keywords: dict[str, Any]) -> None:
        _check_keywords(keywords, _KEYWORDS_OF_A_SOLVER, "")
        checked_limits(*map(keywords.get, ("rtol", "atol", "maxiter")))
        M, nullspace = checked_preconditioner(keywords.get("M"), automatic=False), keywords.get("nullspace")
        self.shape, self._keywords = shape, keywords
        self._types = [working_dtype(dtype), *(() if M is None else M._dtypes())]
        if nullspace is not None and Nullspace(nullspace, math.prod(shape)).is_complex:
            self._types.append(np.dtype(np.complex64))
        self._operators = [] if M is None else list(M._operators())
        self._constant: Given | None = None
        self._may_be_padded = False

    @classmethod
    def of_arrays(
        cls, format: str, shape: tuple[int, ...], dtype: DType, keywords: dict[str, Any], may_be_padded: bool = False
    ) -> "MatrixSystem":
        """The matrix comes with each solve, as the framework's arrays."""
        if len(shape) != 2:
            raise ValueError(f"A must be a square matrix, but has shape {shape}. For a batch of matrices, use vmap")
        if shape[0] != shape[1]:
            raise not_square("A", f"must be a square matrix, but has shape {shape}")
        system = cls(shape[:1], dtype, keywords)
        system.format, system._may_be_padded = format, may_be_padded
        return system

    @classmethod
    def of_constant(cls, A: object, keywords: dict[str, Any]) -> "MatrixSystem":
        """An operator, or another library's matrix, in which nothing is differentiated."""
        given = as_given_operator(A, "A")
        system = cls(shape_of_x(given), given.dtype, keywords)
        system._constant, system.operator = given, given if isinstance(given, Operator) else None
        return system

    def forward(self, arrays: Arrays[Any], out: Any = None) -> tuple[Any, object]:
        solver = self._set_up(arrays)
        return _solve(solver, FORWARD, arrays, out, {}), solver

    def derivative(self, ticket: int, trans: str, arrays: Arrays[Any], out: Any = None) -> Any:
        solver = named_by(ticket) or self._set_up(arrays)
        return lend(solver, None, arrays.b, lambda: _solve(solver, trans, arrays, out, {}), is_derivative=True)[0]

    def _set_up(self, arrays: Arrays[Any]) -> Solver:
        A = self._constant
        if A is None and self.format == "dense":
            A = as_given_operator(arrays.values, "A")
        elif A is None:
            A = self._sparse_matrix(arrays)
        keywords = dict(self._keywords)
        if keywords.get("device", "auto") == "auto":  # in a framework, work on host data stays on the host
            device = where_the_data_is([A, *self._operators], [view(arrays.b, "b")], expects_b=True)
            keywords["device"] = "cpu" if device == "auto" else device
        return Solver(A, **keywords, _expecting=() if len(arrays.b.shape) > 1 else (arrays.b,))

    def _sparse_matrix(self, arrays: Arrays[Any]) -> RawMatrix:
        rows = self.shape[0]
        values, outer, inner = (view(array, "A") for array in (arrays.values, arrays.outer, arrays.inner))
        A = RawMatrix("A", self.format, (rows, rows), values, (outer, inner), values.shape, self._may_be_padded)
        check_entries(A.stored_values, "A")
        if (outer.shape, inner.shape) != (values.shape if self.format == "coo" else (rows + 1,), values.shape):
            A.refuse_as_malformed()
        return A


class SolverSystem(System):
    """The solver keeps its own matrix: values count for one solve and its derivatives."""

    most_kept = 8

    def __init__(self, solver: Solver, values: tuple[tuple[int, ...], DType] | None, keywords: dict[str, Any]) -> None:
        """`values` is their shape and type."""
        _check_keywords(keywords, _KEYWORDS_OF_A_SOLVE, " with a Solver, which has the others already")
        checked_limits(*map(keywords.get, ("rtol", "atol", "maxiter")))
        A, self._types = operator_and_types(solver)
        self.solver, self._keywords, self.shape = solver, keywords, A.shape
        self.operator = A.operator if isinstance(A, MatrixFreeOperator) else None
        if values is not None:
            check_values(solver, *values)
            self.format = "dense" if with_value_order(solver, lambda order: order.pattern.is_dense) else "solver"

    def forward(self, arrays: Arrays[Any], out: Any = None) -> tuple[Any, object]:
        def solve() -> Any:
            return _solve(self.solver, FORWARD, arrays, out, self._keywords)

        x, matrix = lend(self.solver, arrays.values, arrays.b, solve, is_derivative=False)
        return x, matrix if arrays.values is None else Lent(matrix)

    def derivative(self, ticket: int, trans: str, arrays: Arrays[Any], out: Any = None) -> Any:
        def solve() -> Any:
            return _solve(self.solver, trans, arrays, out, relative_limits(self._keywords))

        matrix, lent = (named_by(ticket), None) if arrays.values is None else (arrays.values, named_by(ticket))
        if matrix is None:
            raise ValueError(
                "the solver has been updated since this forward pass, and the matrix that it had then is gone: "
                "give each solve its values=, which are kept for the backward pass"
            )
        return lend(self.solver, matrix, arrays.b, solve, is_derivative=True, lent=lent)[0]


def refuse_values(values: object) -> None:
    if values is not None:
        raise TypeError("values= goes with a Solver, which knows their pattern: pass itersolve.Solver(A) in place of A")


def _check_keywords(keywords: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for name in keywords:
        if name not in known:
            names = ", ".join(dict.fromkeys(("x0", *known)))
            raise TypeError(f"a differentiable solve does not take {name}={where}: its keywords are {names}")


def _solve(solver: Solver, trans: str, arrays: Arrays[Any], out: Any, keywords: dict[str, Any]) -> Any:
    b, x0 = arrays.b, arrays.x0
    keywords = keywords | {"trans": "N" if trans == FORWARD else trans}
    if keywords.get("rtol") is None:
        keywords["rtol"] = rtol_within_reach(solver, b)
    if len(b.shape) == 1:
        return solver.solve(b, x0, out=out, **keywords).x
    if out is None:
        return solver.solve_many(b, x0=x0, **keywords).x
    # Only the solve for columns takes an `out`.
    solver.solve(b.T, None if x0 is None else x0.T, out=out.T, **keywords)
    return out
