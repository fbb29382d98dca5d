"""The null space of a singular matrix, and the projection that removes it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.primitives import Value, dot, zeros_like
from itersolve.operators.linear_operator import in_precision
from itersolve.sparse.inputs import checked_columns
from itersolve.support.checks import check_name

MOST_VECTORS = 64  # each is an argument and a sum in several kernels


class Nullspace:
    def __init__(self, given: Any, rows: int) -> None:
        self._rows, self._basis = rows, None
        self._in_precision: dict[np.dtype[Any], list[NDArray[Any]]] = {}
        if isinstance(given, str):
            check_name("nullspace", given, ("constant",))
            return
        vectors = checked_columns(given, "nullspace", rows)
        if not 1 <= vectors.shape[1] <= min(MOST_VECTORS, rows):
            raise ValueError(f"nullspace must have 1 to {min(MOST_VECTORS, rows)} vectors, not {vectors.shape[1]}")
        largest = abs(vectors).max(axis=0)
        self._basis, triangle = np.linalg.qr(vectors / np.where(largest > 0, largest, 1))
        if (dependent := np.flatnonzero(abs(triangle.diagonal()) < 1e-10)).size:
            raise ValueError(f"vector {dependent[0]} of nullspace is zero or a combination of those before it")

    @property
    def is_complex(self) -> bool:
        return self._basis is not None and bool(np.iscomplexobj(self._basis))

    def removed_from(self, vector: Value) -> Value:
        if self._basis is None:
            return vector - dot(zeros_like(vector).real + 1.0, vector) / np.array(float(max(self._rows, 1)))
        if vector.dtype not in self._in_precision:
            self._in_precision[vector.dtype] = [in_precision(column, vector.dtype) for column in self._basis.T]
        remainder = vector
        for direction in self._in_precision[vector.dtype]:
            remainder = remainder - dot(direction, vector) * direction
        return remainder
