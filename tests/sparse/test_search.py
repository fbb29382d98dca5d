"""A set-up kernel finds an entry's row from wherever it starts."""

import numpy as np
import pytest

from itersolve.sparse.search import row_of

LENGTHS = [[3], [5] * 40, [0, 0, 7, 0, 0], [90] + [1] * 30, [1] * 30 + [90], [2, 0, 0, 0] * 9 + [0, 40, 1, 0]]


@pytest.mark.parametrize("lengths", LENGTHS)
def test_every_entry_from_every_row(lengths):
    starts, rows = np.cumsum([0, *lengths[:-1]]).astype(np.uint32), len(lengths)
    for near in range(rows):
        assert [row_of(starts, rows, k, near) for k in range(sum(lengths))] == np.repeat(range(rows), lengths).tolist()
