"""Hands a generated system to other processes."""

import numpy as np
from scipy.sparse import csr_array

_PARTS = ("data", "indices", "indptr", "b")


def save(folder, case):
    A, b = case.generate()
    A.sum_duplicates()
    # Every library gets the same arrays, with the 32-bit indices that all of them are fastest on.
    arrays = A.data, A.indices.astype(np.int32, copy=False), A.indptr.astype(np.int32, copy=False), b
    for part, array in zip(_PARTS, arrays, strict=True):
        np.save(folder / f"{case.problem}.{part}.npy", array)


def load(folder, case):
    *arrays, b = (np.load(folder / f"{case.problem}.{part}.npy") for part in _PARTS)
    return csr_array(tuple(arrays), shape=(len(b), len(b))), b
