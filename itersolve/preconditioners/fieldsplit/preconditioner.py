"""The `FieldSplit` that users see: its arguments, and the set-up of its two parts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from itersolve.gpu.arrays import Vector
from itersolve.operators.given import Given, linear_operator
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.preconditioners.amg.preconditioner import AMG
from itersolve.preconditioners.fieldsplit.blocks import Blocks, Splitter
from itersolve.preconditioners.fieldsplit.fields import Partition
from itersolve.preconditioners.fieldsplit.schur import with_positive_diagonal
from itersolve.preconditioners.fieldsplit.sweep import FieldSweep
from itersolve.preconditioners.jacobi import Jacobi
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.inputs import checked_array
from itersolve.sparse.raw import raw_matrix
from itersolve.sparse.storage import stored_matrix
from itersolve.support.checks import check_name
from itersolve.support.dtypes import DType

_BLOCK_NAMES = "the leading block", "the Schur complement"


class FieldSplit(Preconditioner):
    """For a system `[[A00, A01], [A10, A11]]` of two fields, such as velocity and pressure.

    Args:
        fields: Two arrays of indices, which between them have each row once. By default the second field is the rows
            whose diagonal entry is zero.
        preconditioners: A pair of what `M=` takes, for `A00` and for the matrix that stands for the Schur complement.
            None and "auto" are multigrid, or Jacobi where that matrix is diagonal.
        kind: "diagonal" is positive definite, for MINRES. "triangular" applies `A01` too, and takes fewer iterations.
            "auto" is diagonal for a method that needs a definite preconditioner, and otherwise triangular.
        schur: A matrix close to the Schur complement or to minus it, such as the pressure's mass matrix over the
            viscosity. By default, `A11 − diag(A10 diag(A00)⁻¹ A01)`.
    """

    def __init__(
        self, fields: Any = None, preconditioners: Any = None, *, kind: str = "auto", schur: object = None
    ) -> None:
        self._kind = check_name("kind", kind, ("auto", "diagonal", "triangular"))
        self._fields = None if fields is None else _checked_fields(fields)
        self._parts = [None, None] if preconditioners is None else _checked_parts(preconditioners)
        self._schur = None if schur is None else raw_matrix(schur, "schur")

    def _operators(self) -> list[Given]:
        own: list[Given] = [] if self._schur is None else [self._schur]
        return own + [operator for part in self._parts if part is not None for operator in part._operators()]

    def _placed_beside(self, A: LinearOperator) -> Preconditioner:
        matrix = A.entries("FieldSplit", "give a matrix, or write a Preconditioner of your own")
        if self._fields is None:
            partition = Partition.by_diagonal(matrix, A.space)
        else:
            partition = Partition.given(A.queue, A.space, self._fields)
        splitter = Splitter(partition, self._placed_schur(A, partition))
        blocks, parts = splitter.blocks(A), []
        defaults = AMG(), Jacobi(_forgives_zeros=True) if blocks.is_schur_diagonal else AMG()
        for number, part in enumerate(self._parts):
            with _about_part(number, blocks) as block:
                parts.append((defaults[number] if part is None else part)._placed_beside(block))
        return _PlacedFieldSplit(splitter, tuple(parts), self._kind)

    def _placed_schur(self, A: LinearOperator, partition: Partition) -> MatrixOperator | None:
        if self._schur is None:
            return None
        space = partition.second.space
        if self._schur.shape[0] != space.size:
            raise ValueError(f"schur has shape {self._schur.shape}, but the second field has {space.size:,} unknowns")
        given = linear_operator(self._schur, "schur", space, A.queue)
        assert isinstance(given, MatrixOperator)
        return given.with_matrix(with_positive_diagonal(given.matrix))

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return self._placed_beside(A)._set_up(A, dtype)


@dataclass(frozen=True)
class _PlacedFieldSplit(Preconditioner):
    """With its data on the solver's device. The fields are those of the first matrix, whatever updates follow."""

    splitter: Splitter
    parts: tuple[Preconditioner, ...]
    kind: str

    _name = "fieldsplit"

    @property
    def _varies(self) -> bool:
        return any(part._varies for part in self.parts)

    @property
    def _proves_not_hermitian(self) -> bool:
        return any(part._proves_not_hermitian for part in self.parts)

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return self._sweep(A, dtype, None)

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        assert isinstance(old, FieldSweep)
        return self._sweep(A, dtype, old)

    def _sweep(self, A: LinearOperator, dtype: DType, old: FieldSweep | None) -> FieldSweep:
        blocks, partition, parts, texts = self.splitter.blocks(A), self.splitter.partition, [], []
        for number, before in enumerate((None, None) if old is None else (old.leading, old.schur)):
            with _about_part(number, blocks) as block:
                own = self.parts[number]
                part = own._set_up(block, dtype) if before is None else own._refreshed(before, block, dtype)
            parts.append(part)
            details = f" ({part.description})" * bool(part.description)
            texts.append(f"{own._name}{details} on {_BLOCK_NAMES[number]} of {block.rows:,} rows")
        coupling = None if self.kind == "diagonal" else self._coupling(blocks, dtype, old.coupling if old else None)
        description = f"{'diagonal' if coupling is None else 'triangular'}, with {' and '.join(texts)}"
        fields, sign = (partition.first, partition.second), np.array(float(blocks.sign))
        may_be_stale = any(part.may_be_stale for part in parts)
        return FieldSweep(*fields, parts[0], parts[1], coupling, sign, description, may_be_stale)

    def _coupling(self, blocks: Blocks, dtype: DType, old: StoredMatrix | None) -> StoredMatrix:
        matrix = blocks.coupling()
        if old is not None and old.source.pattern is matrix.pattern:  # it keeps its format, and so the plan
            return old.with_values(matrix.astype(old.dtype))
        return stored_matrix(matrix, "A01", dtype, blocks.leading.space, blocks.schur.space)

    def _dtypes(self) -> tuple[DType, ...]:
        """`schur` is rounded to the precision of the solve, but a complex one makes the solve complex."""
        schur = self.splitter.given_schur
        own = (np.dtype(np.complex64),) * (schur is not None and schur.dtype.kind == "c")
        return (*own, *(dtype for part in self.parts for dtype in part._dtypes()))

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        if self.kind == "triangular":
            return 'a triangular field split is not: kind="diagonal" is'
        blocks, parts = self.splitter.blocks(A), []
        for part, block, name in zip(self.parts, (blocks.leading, blocks.schur), _BLOCK_NAMES, strict=True):
            if block is self.splitter.given_schur and not block.hermitian:
                return "FieldSplit's schur is not Hermitian"
            if isinstance(definite := part._as_definite(block), str):
                return f"on {name} of the field split, {definite}"
            parts.append(definite)
        return replace(self, parts=tuple(parts), kind="diagonal")

    def _with_rounding(self) -> Preconditioner:
        return replace(self, parts=tuple(part._with_rounding() for part in self.parts))


@contextmanager
def _about_part(number: int, blocks: Blocks) -> Iterator[MatrixOperator]:
    """Gives that part's matrix. A refusal may call it A, so a note says which one is meant."""
    block = (blocks.leading, blocks.schur)[number]
    try:
        yield block
    except ValueError as error:
        error.add_note(f"This is about FieldSplit's preconditioner for {_BLOCK_NAMES[number]}, of {block.rows:,} rows.")
        raise


def _checked_pair(name: str, given: Any, of: str) -> tuple[Any, Any]:
    if not isinstance(given, tuple | list):
        raise TypeError(f"{name} must be a pair of {of}, not {type(given).__name__}")
    if len(given) != 2:
        raise ValueError(f"{name} must be a pair of {of}, but it has {len(given):,}")
    return given[0], given[1]


def _checked_fields(fields: object) -> tuple[Vector, Vector]:
    def checked(field: object, name: str) -> Vector:
        indices = checked_array(field, name)
        if 0 in indices.shape:
            raise ValueError(f"{name} is empty: each field needs at least one row")
        if len(indices.shape) != 1 or indices.dtype.kind not in "iu":
            advice = ": np.flatnonzero gives those of a mask" * (indices.dtype.kind == "b")
            raise TypeError(f"{name} must be a 1-D array of indices, not {indices.dtype} {indices.shape}{advice}")
        return indices.copy() if isinstance(indices, np.ndarray) else indices

    first, second = _checked_pair("fields", fields, "index arrays")
    return checked(first, "fields[0]"), checked(second, "fields[1]")


def _checked_parts(preconditioners: object) -> list[Preconditioner | None]:
    from itersolve.preconditioners.names import checked_preconditioner  # which imports this module

    pair = _checked_pair("preconditioners", preconditioners, "what M= takes")
    return [checked_preconditioner(part, automatic=False) for part in pair]
