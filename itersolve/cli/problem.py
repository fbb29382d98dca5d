"""Turns the command line's names for A, b and x0 into arrays."""

import enum
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from itersolve import gallery
from itersolve.io import read_matrix, read_vector
from itersolve.sparse.limits import check_entries
from itersolve.support.dtypes import HostArray

# Two letters at least, so that a Windows drive is not taken for a problem's name.
_SPECIFICATION = re.compile(r"(?P<name>\w{2,}):(?P<size>[^/\\]*)")
# For each sparse problem, its stored entries by its size. The random patterns have slightly fewer.
_ENTRIES: dict[str, Callable[[int], int]] = {
    **dict.fromkeys(("poisson2d", "anisotropic2d", "convection2d", "convection_diffusion"), lambda m: 5 * m**2 - 4 * m),
    **dict.fromkeys(("poisson3d", "reservoir3d", "heat3d"), lambda m: 7 * m**3 - 6 * m**2),
    "triangles2d": lambda m: 7 * m**2,
    "elasticity3d": lambda m: 9 * (3 * m - 2) * (3 * m + 1) ** 2,
    "network": lambda m: 11 * m**2,
}
_PROBLEMS = sorted([*_ENTRIES, "diagonally_dominant"])


class Precision(enum.StrEnum):
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"


def load_problem(
    matrix: str, rhs: Path | None, x0: Path | None, dtype: Precision | None
) -> tuple[Any, HostArray, HostArray | None]:
    A = _cast(_load_matrix(matrix, dtype), dtype, matrix)
    rows, columns = A.shape

    def load_vector(path: Path, length: int, unit: str, guess: bool = False) -> HostArray:
        vector: HostArray = _cast(read_vector(path, guess=guess), dtype, path)
        if len(vector) != length:
            raise ValueError(f"{path}: it holds {len(vector)} values, but the matrix has {length} {unit}")
        return vector

    b = load_vector(rhs, rows, "rows") if rhs else A @ np.ones(columns, A.dtype)
    return A, b, load_vector(x0, columns, "columns", guess=True) if x0 else None


def load_nullspace(given: str) -> str | HostArray:
    return given if given == "constant" else read_vector(Path(given))


def _load_matrix(matrix: str, dtype: Precision | None) -> Any:
    specification = _SPECIFICATION.fullmatch(matrix)
    if os.path.exists(matrix) or not (specification or matrix in _PROBLEMS):
        return read_matrix(matrix)
    name, _, size = matrix.partition(":")
    if name not in _PROBLEMS:
        raise ValueError(f"{matrix} is neither a file nor one of the problems {', '.join(_PROBLEMS)}")
    if not size.isdecimal() or int(size) == 0:
        raise ValueError(f"{matrix}: the size must be a whole number above 0, as in {name}:64")
    if name in _ENTRIES:
        check_entries(_ENTRIES[name](int(size)), matrix)  # before it fills the memory
    return getattr(gallery, name)(int(size), dtype=(dtype or Precision.FLOAT64).value)


def _cast(array: Any, dtype: Precision | None, source: str | Path) -> Any:
    if dtype is None:
        return array
    if array.dtype.kind == "c" and np.dtype(dtype.value).kind != "c":
        raise ValueError(f"{source}: the values are complex, and --dtype {dtype} would drop their imaginary parts")
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype.value, copy=False)
    except FloatingPointError:
        raise ValueError(f"{source}: a value is too large for --dtype {dtype}") from None
