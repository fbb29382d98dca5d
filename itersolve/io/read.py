"""Tells a file's format from its content, and hands it to that format's reader."""

import os
import zipfile
from collections.abc import Iterator
from itertools import chain
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from itersolve.io.boeing import read_boeing, read_boeing_vectors
from itersolve.io.boeing_header import SIGNATURE, VECTOR_SIGNATURE
from itersolve.io.contents import Wanted
from itersolve.io.delimited import read_delimited
from itersolve.io.market import read_market
from itersolve.io.market_fast import read_regular_market
from itersolve.io.market_header import BANNER, NO_BANNER
from itersolve.io.matlab import is_matlab, read_matlab
from itersolve.io.numpy_files import read_npy, read_npz
from itersolve.io.petsc import petsc_index_bytes, read_petsc
from itersolve.io.precision import as_finite_floats
from itersolve.io.text import SAVE_FROM_OCTAVE, Block, read_blocks
from itersolve.io.unpack import first_bytes, open_unpacked
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TITLE_CHARACTERS = 1 << 14  # how far down a Harwell-Boeing header is looked for


def read_matrix(path: str | os.PathLike[str]) -> "csr_array | HostArray":
    """Reads Matrix Market, Harwell-Boeing, Rutherford-Boeing, MATLAB `.mat`, PETSc binary, `.npz` or `.npy`.

    The file may be compressed, or in an archive such as SuiteSparse's. A sparse file gives a canonical `csr_array`,
    and a dense one an ndarray, of any shape. A file that cannot be read with certainty raises ValueError with the
    file, the line and the cause.
    """
    with open_unpacked(path, Wanted.MATRIX) as content:
        matrix = _read(content, Wanted.MATRIX)
        if matrix.ndim != 2:
            raise ValueError(f"expected a matrix, but the array has shape {matrix.shape}")
        return matrix


def read_vector(path: str | os.PathLike[str], *, guess: bool = False) -> HostArray:
    """Reads one column or one row from any format of `read_matrix`, or from text or CSV, as a 1-D array.

    From a file that holds a whole system it takes the right-hand side, or the starting `guess`. Errors are those of
    `read_matrix`.
    """
    wanted = Wanted.GUESS if guess else Wanted.RIGHT_HAND_SIDE
    with open_unpacked(path, wanted) as content:
        vector = _read(content, wanted)
        if vector.ndim != 1 and not (vector.ndim == 2 and 1 in vector.shape):
            raise ValueError(f"expected one column or one row, but the shape is {vector.shape}")
        return np.ravel(vector if isinstance(vector, np.ndarray) else vector.toarray())


def _read(content: IO[bytes] | zipfile.ZipFile, wanted: Wanted) -> "csr_array | HostArray":
    if isinstance(content, zipfile.ZipFile):
        return read_npz(content)
    head = first_bytes(content)
    if head.startswith(MAGIC_PREFIX):
        return as_finite_floats(read_npy(content))
    if index_bytes := petsc_index_bytes(head):
        return read_petsc(content, index_bytes, wanted)
    if is_matlab(head):
        return read_matlab(content, head, wanted)
    if (matrix := read_regular_market(content)) is not None:
        return matrix
    return _read_text(read_blocks(content), wanted)


def _read_text(blocks: Iterator[Block], wanted: Wanted) -> "csr_array | HostArray":
    first = next(blocks)
    if BANNER.search(first.text):
        return read_market(first, blocks)
    for signature, read in (SIGNATURE, read_boeing), (VECTOR_SIGNATURE, read_boeing_vectors):
        if found := signature.search(first.text, 0, _TITLE_CHARACTERS):
            below_the_title = first.from_line(first.first_line + first.text.count("\n", 0, found.start()))
            return read(chain([below_the_title], blocks), wanted)
    if wanted is not Wanted.MATRIX:
        return read_delimited(chain([first], blocks))
    if first.text.startswith("# Created by Octave"):
        raise ValueError(f"a matrix in Octave's own text format is not read; {SAVE_FROM_OCTAVE}")
    raise ValueError(f"{NO_BANNER}, and no Harwell-Boeing, MATLAB, PETSc or NumPy header")
