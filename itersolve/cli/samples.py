"""Matrices that between them reach the usual kernels. Only their patterns and the kinds of their values matter."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve import gallery

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROW_LENGTHS = (3, 7, 15, 31, 63, 127, 255)  # on a GPU, each doubling may double the threads that share a row
_MOST_ROWS_FACTORED = 5000
_IN_A_SADDLE_POINT = "scattered entries"


class Pattern(NamedTuple):
    name: str
    make: Callable[[], "csr_array"]  # symmetric, and with a full diagonal
    is_dense: bool = False


def patterns(on_gpu: bool) -> list[Pattern]:
    """Large ones come first. They reach the CPU's threads, and the kernels for a GPU that has none to spare."""
    common = [
        Pattern("5-point stencil, large", partial(gallery.poisson2d, 400 if on_gpu else 200)),
        Pattern("3-point stencil", partial(_box_stencil, 1000, 1)),
        Pattern("7-point stencil", partial(gallery.poisson3d, 10)),
        Pattern("9-point stencil", partial(_box_stencil, 32, 2)),
        Pattern("27-point stencil", partial(_box_stencil, 10, 3)),
        Pattern("a few long rows", partial(_arrow, 2000)),
        Pattern("dense", partial(_scattered, 300, 255), is_dense=True),
    ]
    if not on_gpu:
        return [*common, Pattern("scattered entries", partial(_scattered, 2000, 7))]
    return [
        Pattern("27-point stencil, large", partial(_box_stencil, 52, 3)),
        Pattern("scattered entries, large", partial(_scattered, 160_000, 7)),
        *common,
        *(Pattern(f"27-point stencil, side {side}", partial(_box_stencil, side, 3)) for side in (16, 24)),
        Pattern("5-point stencil", partial(gallery.poisson2d, 32)),
        *(
            Pattern(f"scattered entries, {length} per row", partial(_scattered, 2000, length))
            for length in _ROW_LENGTHS
        ),
    ]


class Sample(NamedTuple):
    A: "csr_array | NDArray[np.inexact]"
    rtol: float | None = None
    maxiter: int = 20
    M: str | None = None  # a rung of the automatic choice, which a sample this easy would never reach


def definite_sample(pattern: Pattern, dtype: str) -> Sample:
    """Every method and preconditioner accepts it. Its coefficients are constant, as those of many stencils are."""
    links = _links(pattern)
    return Sample(_matrix(pattern, -links, np.full(links.shape[0], links.sum(axis=1).max() + 1), dtype))


def least_squares_samples(pattern: Pattern, dtype: str) -> Iterator["csr_array | NDArray[np.inexact]"]:
    """Tall ones: with columns of about one size, and with columns that get scaled."""
    A = definite_sample(pattern, dtype).A[:, :-1]
    sizes = np.geomspace(1, 1e3, A.shape[1]).astype(dtype)
    yield A
    yield A * sizes if isinstance(A, np.ndarray) else A.multiply(sizes).tocsr()


def other_samples(pattern: Pattern, dtype: str) -> Iterator[Sample]:
    """They lead `method="auto"` to its other candidates, and through their fall-backs."""
    from scipy.sparse import triu

    links = _links(pattern)
    rows = links.shape[0]
    varying = np.random.default_rng(0).uniform(1, 2, rows)
    dominant = varying * (links.sum(axis=1) + 1)
    yield Sample(_matrix(pattern, links, varying / 100, dtype))  # indefinite, though its diagonal does not show it
    yield Sample(_matrix(pattern, links, dominant * (-1) ** np.arange(rows), dtype))  # plainly indefinite
    # Nonsymmetric. No method reaches a tolerance of zero, so each stagnates and gives way to the next.
    yield Sample(_matrix(pattern, links - triu(links) / 2, dominant, dtype), rtol=0.0, maxiter=1000)


def samples_of_rungs(pattern: Pattern, dtype: str) -> Iterator[Sample]:
    """For what `M="auto"` may move on to."""
    from scipy.sparse import block_array, eye_array, triu

    links = _links(pattern)
    rows, degrees = links.shape[0], links.sum(axis=1)
    definite = definite_sample(pattern, dtype).A
    yield Sample(_matrix(pattern, -links, (degrees + 1) * np.where(np.arange(rows), 1, 1e20), dtype))  # a penalty row
    if rows <= _MOST_ROWS_FACTORED:
        yield Sample(definite, M="lu")
    if not pattern.is_dense:
        yield Sample(definite, M="amg")
        yield Sample(_matrix(pattern, triu(links) / 2 - links, np.full(rows, degrees.max()), dtype), M="amg")
    if pattern.name.startswith(_IN_A_SADDLE_POINT) and rows <= _MOST_ROWS_FACTORED:
        constraints = eye_array(rows // 2, rows, dtype=dtype) - eye_array(rows // 2, rows, k=1, dtype=dtype)
        yield Sample(block_array([[definite, constraints.T], [constraints, None]], format="csr"), M="fieldsplit")


def _links(pattern: Pattern) -> "csr_array":
    """Ones, in the pattern's places off the diagonal."""
    from scipy.sparse import csr_array, triu

    upper = triu(pattern.make(), 1).astype(bool).astype(float)
    return csr_array(upper + upper.T)


def _matrix(
    pattern: Pattern, off_diagonal: "csr_array", diagonal: NDArray[np.float64], dtype: str
) -> "csr_array | NDArray[np.inexact]":
    from scipy.sparse import csr_array, diags_array

    A = csr_array(off_diagonal + diags_array(diagonal), dtype=dtype)
    return A.toarray() if pattern.is_dense else A


def _box_stencil(side: int, axes: int) -> "csr_array":
    from scipy.sparse import diags_array, kron

    line = diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side), format="csr")
    return reduce(partial(kron, format="csr"), [line] * axes)


def _scattered(rows: int, row_length: int) -> "csr_array":
    """A band, renumbered at random so that its entries lie on no few diagonals."""
    from scipy.sparse import diags_array

    offsets = list(range(-(row_length // 2), row_length // 2 + 1))
    band = diags_array([1.0] * len(offsets), offsets=offsets, shape=(rows, rows), format="csr")
    order = np.random.default_rng(0).permutation(rows)
    return band[order][:, order]


def _arrow(rows: int) -> "csr_array":
    A = _scattered(rows, 5).tolil()
    A[0, :] = A[:, 0] = 1
    return A.tocsr()
