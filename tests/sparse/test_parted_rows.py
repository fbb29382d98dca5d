"""A rank's rows are parted from its ghosts' columns, and joined again. Neither needs another rank."""

from types import SimpleNamespace

import numpy as np
import pytest

from itersolve.distributed.numbering import Numbering, Partition
from itersolve.distributed.parted import PartedRows
from itersolve.distributed.rows import LocalRows
from tests.sparse.test_products import with_blocks


def entries_of(matrix):
    return [matrix.blocks.queue.read(part).tolist() for part in matrix.blocks.parts], matrix.blocks.pattern.shape


@pytest.mark.parametrize(("height", "width", "dtype"), [(1, 1, float), (2, 3, complex)])
@pytest.mark.parametrize(("lower", "higher"), [(0, 0), (1, 0), (0, 2), (1, 2), (2, 3)])
def test_joining_undoes_parting(site, height, width, dtype, lower, higher):
    """So many fifths of the columns belong to lower ranks and to higher ones. They have more that are not used."""
    nodes = site.rows // 20 * 5
    before, after = nodes // 5 * lower, nodes // 5 * higher
    first, end = 2 * before + 1, 2 * before + 1 + nodes - before - after
    partition = Partition(SimpleNamespace(rank=1), np.array([0, first, end, end + 2 * after + 1]))
    columns = Numbering.with_ghosts_among(partition, 2 * np.arange(before) + 1, end + 2 * np.arange(after) + 1)
    blocks, theirs = with_blocks(site, nodes, height, width, dtype, 0)
    parted = PartedRows.of(whole := LocalRows(blocks, partition, columns))

    own = theirs[:, before * width : (nodes - after) * width]
    np.testing.assert_array_equal(site.queue.read(parted.own.values), own.data)
    assert entries_of(parted.joined()) == entries_of(whole)
    assert entries_of(parted.joined(everything := Numbering.of_all(partition))) == entries_of(
        whole.renumbered(everything)
    )
