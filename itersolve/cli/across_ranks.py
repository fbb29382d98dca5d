"""`solve --mpi`: the first rank reads, writes and prints, and all of them solve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import itersolve
from itersolve.errors import Error
from itersolve.mpi import DistributedMatrix
from itersolve.result import Result
from itersolve.support import ranks as mpi_ranks


def world() -> mpi_ranks.Ranks:
    try:
        return mpi_ranks.ranks_of(None)
    except ImportError as error:
        raise Error(str(error)) from error


@contextmanager
def on_all_ranks() -> Iterator[bool]:
    """Gives whether this rank is the first. What fails on one rank raises on all."""
    with (ranks := world()).together():
        yield ranks.rank == 0


def solve_scattered(arguments: dict[str, Any]) -> Result:
    """The first rank has the arguments, and gets the whole of x."""
    ranks = world()
    A = DistributedMatrix.scatter(arguments.get("A"))
    vectors = [name for name, value in arguments.items() if name != "A" and isinstance(value, np.ndarray)]
    options = {name: value for name, value in arguments.items() if name not in ("A", *vectors)}
    vectors, options = ranks.gathered((vectors, options))[0]
    options |= {name: A.scatter_vector(arguments.get(name)) for name in vectors}
    result = itersolve.solve(A, **options)
    x = A.gather_vector(result.x, root=0)
    return result if x is None else replace(result, x=x)
