"""The null space of a singular matrix, and the projection that removes it."""

from dataclasses import dataclass

import numpy as np

from itersolve.compiler.bindings import Component, Space
from itersolve.compiler.constant import Constant
from itersolve.compiler.primitives import Value, dot, zeros_like
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.sparse.inputs import checked_columns
from itersolve.sparse.probes import is_left_null_vector
from itersolve.support.checks import check_name
from itersolve.support.dtypes import DType, HostArray, in_precision, widest

MOST_VECTORS = 64  # each is an argument and a sum in several kernels


@dataclass(eq=False)
class Projection(Component):
    """Takes out orthonormal directions, which it has in two precisions. With none, it takes out the mean."""

    narrow: tuple[Constant, ...]
    wide: tuple[Constant, ...]
    rows: HostArray

    def removed_from(self, vector: Value) -> Value:
        if not self.wide:
            return vector - dot(zeros_like(vector).real + 1.0, vector) / self.rows
        remainder = vector
        for constant in self.wide if vector.dtype == widest(vector.dtype) else self.narrow:
            direction = constant.beside(vector)
            remainder = remainder - dot(direction, vector) * direction
        return remainder


class Nullspace:
    def __init__(self, given: object, rows: int, total: int | None = None) -> None:
        """`total` counts the rows of all ranks."""
        self._basis = None
        self._projections: dict[DType, Projection] = {}
        if isinstance(given, str):
            check_name("nullspace", given, ("constant",))
            return
        vectors = checked_columns(given, "nullspace", rows)
        if not 1 <= vectors.shape[1] <= (most := min(MOST_VECTORS, total or rows)):
            raise ValueError(f"nullspace must have 1 to {most} vectors, not {vectors.shape[1]}")
        self._basis, triangle = self._orthonormalised(vectors)
        if (dependent := np.flatnonzero(abs(triangle.diagonal()) < 1e-10)).size:
            raise ValueError(f"vector {dependent[0]} of nullspace is zero or a combination of those before it")

    def _orthonormalised(self, vectors: HostArray) -> tuple[HostArray, HostArray]:
        largest = abs(vectors).max(axis=0)
        return np.linalg.qr(vectors / np.where(largest > 0, largest, 1))

    @property
    def is_complex(self) -> bool:
        return self._basis is not None and bool(np.iscomplexobj(self._basis))

    def is_that_of_the_adjoint(self, A: LinearOperator) -> bool:
        """Only then is it what a solvable `b` lacks. An operator is taken to have it."""
        if not isinstance(A, MatrixOperator) or A.hermitian:
            return True
        return is_left_null_vector(A.matrix, self._any_vector(A.rows))

    def _any_vector(self, rows: int) -> HostArray:
        if self._basis is None:
            return np.ones(rows)
        return np.asarray(self._basis @ np.random.default_rng(0).uniform(1, 2, self._basis.shape[1]))

    def projection(self, space: Space, dtype: DType) -> Projection:
        """The same object each time, so that an update uploads nothing again."""
        if dtype not in self._projections:
            columns = () if self._basis is None else self._basis.T
            narrow = tuple(Constant(in_precision(column, dtype), space) for column in columns)
            wide = (
                narrow
                if dtype == widest(dtype)
                else tuple(Constant(in_precision(c, widest(dtype)), space) for c in columns)
            )
            self._projections[dtype] = Projection(narrow, wide, np.array(float(max(space.total, 1))))
        return self._projections[dtype]
