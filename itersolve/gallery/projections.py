"""Rectangular matrices, for least squares."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from itersolve.gallery.assembly import canonical
from itersolve.gallery.checks import check_addressable, checked_dtype, checked_size

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def tomography(m: int, *, angles: int | None = None, dtype: DTypeLike = np.float64) -> "csr_array":
    """Parallel-beam projections of an image of m × m pixels, from `angles` directions (m by default) in a half turn.

    A row is one bin of the detector at one angle, and bins are one pixel wide. Each pixel is shared between the two
    bins nearest to its centre. The detector spans the image's diagonal, so some rows are empty.
    """
    from scipy.sparse import csc_array

    m, dtype = checked_size(m, "m"), checked_dtype(dtype)
    angles = m if angles is None else checked_size(angles, "angles")
    check_addressable(entries := 2 * angles * m * m, f"m = {m} with {angles} angles")
    bins, turn = math.ceil(math.sqrt(2) * m) + 1, np.pi * np.arange(angles) / angles
    centres = np.arange(m) - (m - 1) / 2
    along_detector = centres[:, None, None] * np.sin(turn) + centres[:, None] * np.cos(turn) + (bins - 1) / 2
    below, share_above = np.divmod(along_detector, 1)
    index = np.int32 if entries < 2**31 else np.int64
    first_rows = (below + bins * np.arange(angles)).astype(index)
    rows, weights = np.stack([first_rows, first_rows + 1], -1), np.stack([1 - share_above, share_above], -1)
    starts = np.arange(0, entries + 1, 2 * angles, dtype=index)
    return canonical(csc_array((weights.ravel(), rows.ravel(), starts), (angles * bins, m * m)).tocsr(), dtype)
