"""Assembles the matrix and the vectors of a Harwell-Boeing or Rutherford-Boeing file."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from itersolve.io import limits
from itersolve.io.boeing_header import Header, RightHandSides, read_header, read_vector_header
from itersolve.io.contents import Wanted
from itersolve.io.fortran_formats import Format
from itersolve.io.fortran_numbers import Check, Line, content_lines, read_numbers
from itersolve.io.limits import check_shape
from itersolve.io.text import Block
from itersolve.io.triplets import Triplets, assembled, index_type
from itersolve.sparse.limits import check_entries
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def read_boeing(blocks: Iterable[Block], wanted: Wanted) -> "csr_array | HostArray":
    """`blocks` begins below the title. The whole file is checked, whichever part is wanted."""
    lines = content_lines(blocks)
    header = read_header(lines)
    check_shape((header.rows, header.columns), header.indices)
    pointers, indices = _read_structure(lines, header, header.columns, header.indices)
    matrix = _read_matrix(lines, header, pointers, indices)
    vectors = _read_vectors(lines, header, header.right_hand_sides, indices) if header.right_hand_sides else {}
    _check_end(lines)
    if wanted is Wanted.MATRIX:
        return matrix
    if wanted not in vectors and 1 not in matrix.shape:
        raise ValueError(f"it holds a {header.rows} x {header.shape[1]} matrix, but no {wanted.value}")
    return vectors.get(wanted, matrix)


def read_boeing_vectors(blocks: Iterable[Block], wanted: Wanted) -> "csr_array | HostArray":
    """One of Rutherford-Boeing's supplementary files. `blocks` begins below the title."""
    lines = content_lines(blocks)
    header, sides = read_vector_header(lines)
    if wanted is Wanted.MATRIX:
        raise ValueError("it is a Rutherford-Boeing file of vectors; the matrix is in a file of its own")
    vectors = _read_vectors(lines, header, sides, np.empty(0, int))
    _check_end(lines)
    return vectors[Wanted.RIGHT_HAND_SIDE]


def _check_end(lines: Iterator[Line]) -> None:
    """Notes may follow the numbers. Reading to the end also makes a compressed stream verify its checksum."""
    notes = 0
    for line in lines:
        notes += len(line.text)
        if not line.text.lstrip()[0].isalpha() or notes > limits.MAX_FILLER_CHARACTERS:
            raise ValueError(f"line {line.number}: the file goes on after all the numbers that its header calls for")


def _whole_numbers_up_to(largest: int, name: str, bound: str) -> Check:
    return lambda numbers: [
        (numbers != np.rint(numbers), f"{name} {{}} is not a whole number"),
        (numbers < 1, f"{name} {{}}, but indices start at 1"),
        (numbers > largest, f"{name} {{}}, but {bound}"),
    ]


def _integer_values(numbers: HostArray) -> list[tuple[HostArray, str]]:
    return [(numbers != np.rint(numbers), "the header says integer, but the value is {}")]


def _read_structure(lines: Iterator[Line], header: Header, columns: int, entries: int) -> tuple[HostArray, HostArray]:
    """The pointers and the row indices, counted from 0."""
    promise = f"the header says {entries} entries"
    check = _whole_numbers_up_to(entries + 1, "pointer", promise)
    pointers = read_numbers(lines, columns + 1, header.pointer_format, "pointers", check).astype(np.int64) - 1
    if pointers[0] != 0:
        raise ValueError(f"the first pointer is {pointers[0] + 1}, not 1")
    if (falls := pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"the pointers decrease after column {falls.argmax() + 1}")
    if pointers[-1] != entries:
        raise ValueError(f"{promise}, but the pointers of its {columns} columns cover {pointers[-1]}")
    check = _whole_numbers_up_to(header.rows, "row index", f"the matrix has {header.rows} rows")
    indices = read_numbers(lines, entries, header.index_format, "row indices", check)
    return pointers, indices.astype(index_type(header.shape)) - 1


def _read_values(lines: Iterator[Line], count: int, format: Format, field: str, name: str) -> HostArray:
    if field == "complex":
        return read_numbers(lines, 2 * count, format, f"real and imaginary parts of {name}").view(np.complex128)
    return read_numbers(lines, count, format, name, _integer_values if field == "integer" else None)


def _columns_of(pointers: HostArray, indices: HostArray) -> HostArray:
    return np.repeat(np.arange(len(pointers) - 1, dtype=indices.dtype), np.diff(pointers))


def _read_matrix(lines: Iterator[Line], header: Header, pointers: HostArray, indices: HostArray) -> "csr_array":
    count = _element_entries(header, pointers) if header.elemental else len(indices)
    if header.value_format is not None:
        values = _read_values(lines, count, header.value_format, header.field, "values")
    elif header.elemental:
        raise ValueError(f"it lists the variables of finite elements ({header.type}), but none of their values")
    else:
        values = np.ones(count)
    if header.elemental:
        triplets = _element_triplets(pointers, indices, values, header.symmetry)
    else:
        triplets = indices, _columns_of(pointers, indices), values
    if header.symmetry == "skew-symmetric" and (wrong := (triplets[0] == triplets[1]) & (values != 0)).any():
        raise ValueError(f"skew-symmetric, but row {triplets[0][wrong.argmax()] + 1} has a nonzero diagonal entry")
    general_type = f"{header.type[0]}U{header.type[2]}"
    return assembled(triplets, header.shape, header.symmetry, general_type, may_hold_both=not header.elemental)


def _element_entries(header: Header, pointers: HostArray) -> int:
    sizes = np.diff(pointers).tolist()
    count = sum(size * size if header.symmetry == "general" else size * (size + 1) // 2 for size in sizes)
    check_entries(count, "by its elements, the matrix")
    return int(count)


def _element_triplets(pointers: HostArray, variables: HostArray, values: HostArray, symmetry: str) -> Triplets:
    """Each element is a small dense matrix, listed by columns: all of it, or with a symmetry its lower triangle."""
    elements = _columns_of(pointers, variables)
    # Every place in `variables` heads one column of its element. The column's rows are a run of those places.
    first = pointers[elements] if symmetry == "general" else np.arange(len(variables))
    heights = pointers[elements + 1] - first
    places = np.arange(len(values)) + np.repeat(first - (np.cumsum(heights) - heights), heights)
    return variables[places], np.repeat(variables, heights), values


def _read_vectors(
    lines: Iterator[Line], header: Header, sides: RightHandSides, variables: HostArray
) -> "dict[Wanted, csr_array | HostArray]":
    field = "complex" if header.field == "complex" else "real"

    def values(count: int, name: str) -> HostArray:
        return _read_values(lines, count, sides.format, field, f"values of {name}")

    def in_full(length: int, name: str) -> HostArray:
        return values(length * sides.count, name).reshape((length, sides.count), order="F")

    vectors: dict[Wanted, csr_array | HostArray] = {}
    shape = header.rows, sides.count
    if not sides.like_the_matrix:
        vectors[Wanted.RIGHT_HAND_SIDE] = in_full(header.rows, "right-hand sides")
    elif header.elemental:
        loads = values(len(variables) * sides.count, "right-hand sides")
        check_shape(shape, len(loads))
        columns = np.arange(len(loads)) // max(len(variables), 1)
        vectors[Wanted.RIGHT_HAND_SIDE] = assembled((np.tile(variables, sides.count), columns, loads), shape)
    else:
        pointers, rows = _read_structure(lines, header, sides.count, sides.entries)
        check_shape(shape, len(rows))
        triplets = rows, _columns_of(pointers, rows), values(sides.entries, "right-hand sides")
        vectors[Wanted.RIGHT_HAND_SIDE] = assembled(triplets, shape)
    if sides.with_guesses:
        vectors[Wanted.GUESS] = in_full(header.shape[1], "guesses")
    if sides.with_solutions:
        in_full(header.shape[1], "solutions")
    return vectors
