"""Tells a file's format from its content, and hands it to that format's reader."""

import os
import zipfile
from itertools import chain
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from itersolve.io.boeing import read_boeing
from itersolve.io.boeing_header import SIGNATURE
from itersolve.io.contents import Wanted
from itersolve.io.delimited import read_delimited
from itersolve.io.market import read_market
from itersolve.io.market_header import BANNER
from itersolve.io.numpy_files import read_npy, read_npz
from itersolve.io.precision import as_finite_floats
from itersolve.io.text import read_blocks
from itersolve.io.unpack import first_bytes, open_unpacked
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def read_matrix(path: str | os.PathLike[str]) -> "csr_array | HostArray":
    """Reads Matrix Market (plain, compressed, or a SuiteSparse archive), SciPy's `.npz` or NumPy's `.npy`.

    A sparse file gives a canonical `csr_array`, and a dense one an ndarray. A file that cannot be read with
    certainty raises ValueError with the file, the line and the cause.
    """
    with open_unpacked(path, Wanted.MATRIX) as content:
        matrix = _read(content, Wanted.MATRIX)
        if matrix.ndim != 2:
            raise ValueError(f"expected a matrix, but the array has shape {matrix.shape}")
        return matrix


def read_vector(path: str | os.PathLike[str], *, guess: bool = False) -> HostArray:
    """Reads one column or one row from Matrix Market, `.npy`, text or CSV, as a 1-D array.

    From a SuiteSparse archive it takes the right-hand side, NAME_b.mtx. Errors are those of `read_matrix`.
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
    if first_bytes(content).startswith(MAGIC_PREFIX):
        return as_finite_floats(read_npy(content))
    blocks = read_blocks(content)
    first = next(blocks)
    if not BANNER.search(first.text):
        if signature := SIGNATURE.search(first.text):
            below_the_title = first.from_line(first.first_line + first.text.count("\n", 0, signature.start()))
            return read_boeing(chain([below_the_title], blocks), wanted)
        if wanted is not Wanted.MATRIX:
            return read_delimited(chain([first], blocks))
    return read_market(first, blocks)
