"""Finds the variables of a MATLAB file, and has SciPy decode one of them.

SciPy believes the sizes and types that a file states: it allocates for them, unpacks without limit, and can crash on a
wrong one. So the file's framing is checked here, and SciPy is given one array of numbers and nothing else.
"""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itersolve.io.limits import check_shape, check_unpacked_size
from itersolve.io.precision import as_finite_floats, check_sums
from itersolve.io.triplets import assembled, index_type
from itersolve.io.unpack import read_promised
from itersolve.sparse.limits import check_rows
from itersolve.sparse.structure import checked_sparse
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_HEADER_BYTES = 128
# The types of elements.
_INT8, _INT32, _UINT32, _ARRAY, _COMPRESSED = 1, 5, 6, 14, 15
_NUMBER_TYPES = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13)
# The classes of arrays.
_STRUCT, _SPARSE, _SINGLE, _OPAQUE = 2, 5, 7, 17
_NUMERIC = range(_SPARSE, 16)
_OTHER_CLASSES = {1: "cell", 2: "struct", 4: "text", 16: "function"}
_COMPLEX_FLAG = 0x800
_DEEPEST_STRUCT = 8

_V4_HEADER_BYTES = 20
_V4_NUMBER_BYTES = (8, 4, 4, 2, 2, 1)
_V4_TEXT, _V4_SPARSE = 1, 2

_CUT_SHORT = "the MATLAB file is cut short; copy or download it again"


class Variable(NamedTuple):
    name: str  # a struct's field has a point in it
    kind: str  # "sparse", "dense", or what it is instead
    shape: tuple[int, ...] = ()
    load: "Callable[[], csr_array | HostArray] | None" = None


class _Element(NamedTuple):
    type: int
    content: memoryview


def _damaged(cause: object) -> ValueError:
    return ValueError(f"the MATLAB file is damaged ({cause}); copy or save it again")


def _read_exactly(stream: IO[bytes], size: int) -> memoryview:
    if len(content := read_promised(stream, size)) < size:
        raise ValueError(_CUT_SHORT)
    return memoryview(content)


def _loaded(file: list[bytes | memoryview]) -> Any:
    """The variable x of a file that is made of these parts."""
    from scipy.io import loadmat

    try:
        with np.errstate(all="ignore"):
            return loadmat(io.BytesIO(b"".join(file)), spmatrix=False)["x"]
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise _damaged(error) from None


def version_5_variables(stream: IO[bytes], order: str) -> Iterator[Variable]:
    """Versions 6 and 7 have the same layout. `order` is that of the bytes, as `struct` spells it."""
    _read_exactly(stream, _HEADER_BYTES)
    unpacked = 0
    while tag := stream.read(8):
        if len(tag) < 8:
            raise ValueError(_CUT_SHORT)
        type, size = struct.unpack(f"{order}II", tag)
        if type not in (_ARRAY, _COMPRESSED) or size == 0:
            raise _damaged("a variable does not begin where the last one ends")
        content = _read_exactly(stream, size)
        if type == _COMPRESSED:
            content = _decompressed(content, order, unpacked)
            unpacked += len(content)
        yield from _variables_in(content, order)


def _decompressed(packed: memoryview, order: str, already_unpacked: int) -> memoryview:
    unpacker = zlib.decompressobj()
    try:
        tag = unpacker.decompress(packed, 8)
        type, size = struct.unpack(f"{order}II", tag)
        check_unpacked_size(already_unpacked + size)
        content = unpacker.decompress(unpacker.unconsumed_tail, size + 8)  # there may be padding
    except (zlib.error, struct.error) as error:
        raise _damaged(error) from None
    if type != _ARRAY or len(content) < size or not unpacker.eof:
        raise _damaged("a compressed variable does not have its stated size")
    return memoryview(content)[:size]


def _elements(content: memoryview, order: str) -> Iterator[_Element]:
    position = 0
    while position + 8 <= len(content):
        type, size = struct.unpack_from(f"{order}II", content, position)
        if type >> 16:  # up to four bytes share a word with their tag
            type, size, start, room = type & 0xFFFF, type >> 16, position + 4, 4
        else:
            start, room = position + 8, size + -size % 8
        if size > room or start + size > len(content):
            raise _damaged("a part of a variable is larger than the whole")
        yield _Element(type, content[start : start + size])
        position = start + room


def _take(elements: Iterator[_Element], count: int) -> list[_Element]:
    taken = [element for _, element in zip(range(count), elements, strict=False)]
    if len(taken) < count:
        raise _damaged("a variable lacks some of its parts")
    return taken


def _integers(element: _Element, order: str, fewest: int) -> list[int]:
    count, uneven = divmod(len(element.content), 4)
    if element.type not in (_INT32, _UINT32) or uneven or not fewest <= count <= 64:
        raise _damaged("the description of a variable cannot be read")
    return list(struct.unpack(f"{order}{count}I", element.content))


def _name(content: memoryview) -> str:
    return ascii(bytes(content[:64]).partition(b"\0")[0].decode("latin-1"))[1:-1]


def _variables_in(content: memoryview, order: str, field_name: str = "") -> Iterator[Variable]:
    """An array, or the fields of a struct."""
    elements = _elements(content, order)
    flags, sizes = _take(elements, 2)
    array_class = _integers(flags, order, 2)[0] & 0xFF
    if array_class == _OPAQUE:  # such as a table. Its name stands where others have their sizes
        yield Variable(field_name or _name(sizes.content), "object")
        return
    shape, own_name = tuple(_integers(sizes, order, 2)), _name(_take(elements, 1)[0].content)
    if not (name := field_name or own_name):  # MATLAB's own records for objects and functions
        return
    if array_class in _NUMERIC:
        kind, load = ("sparse", _load_sparse) if array_class == _SPARSE else ("dense", _load_dense)
        yield Variable(name, kind, shape, partial(load, flags, shape, elements, order))
    elif array_class == _STRUCT and shape == (1, 1) and name.count(".") < _DEEPEST_STRUCT:
        width, names = _take(elements, 2)
        step = _integers(width, order, 1)[0] or 1
        for start in range(0, len(names.content), step):
            if field := _take(elements, 1)[0].content:
                yield from _variables_in(field, order, f"{name}.{_name(names.content[start : start + step])}")
    else:
        yield Variable(name, _OTHER_CLASSES.get(array_class, "object"), shape)


def _loaded_array(flags: int, shape: tuple[int, ...], parts: list[_Element], order: str) -> Any:
    if any(part.type not in _NUMBER_TYPES for part in parts):
        raise _damaged("the numbers of a variable have an unknown type")
    description: list[tuple[int, bytes | memoryview]] = [
        (_UINT32, struct.pack(f"{order}II", flags, 0)),
        (_INT32, struct.pack(f"{order}II", *shape)),
        (_INT8, b"x"),
    ]
    body: list[bytes | memoryview] = []
    for type, content in [*description, *parts]:
        body += [struct.pack(f"{order}II", type, len(content)), content, bytes(-len(content) % 8)]
    header = b"MATLAB 5.0 MAT-file".ljust(_HEADER_BYTES - 4) + struct.pack(f"{order}HH", 0x100, 0x4D49)
    return _loaded([header, struct.pack(f"{order}II", _ARRAY, sum(map(len, body))), *body])


def _load_dense(description: _Element, shape: tuple[int, ...], elements: Iterator[_Element], order: str) -> HostArray:
    flags = _integers(description, order, 2)[0]
    # MATLAB stores whole numbers in a small type. Loaded together, both parts would be rounded by the real part's.
    parts = _take(elements, 2 if flags & _COMPLEX_FLAG else 1)
    real, *imaginary = (_loaded_array(flags & 0xFF, shape, [part], order) for part in parts)
    precision = np.float32 if flags & 0xFF == _SINGLE else np.float64
    with np.errstate(all="ignore"):
        values = np.ascontiguousarray(real, np.result_type(precision, np.complex64) if imaginary else precision)
        if imaginary:
            values.imag = imaginary[0]
    return as_finite_floats(values)


def _load_sparse(
    description: _Element, shape: tuple[int, ...], elements: Iterator[_Element], order: str
) -> "csr_array":
    flags = _integers(description, order, 2)[0]
    check_rows(max(shape), "by its header, the matrix")
    parts = _take(elements, 4 if flags & _COMPLEX_FLAG else 3)
    if parts[0].type not in (_INT32, _UINT32) or parts[1].type not in (_INT32, _UINT32):
        raise _damaged("the indices of a sparse matrix are not integers")
    check_shape((shape[0], shape[1]), len(parts[0].content) // 4)
    loaded = _loaded_array(flags, shape, parts, order)
    values = as_finite_floats(loaded.data)
    A = checked_sparse("csc", loaded.shape, values, {"indices": loaded.indices, "indptr": loaded.indptr}, "it").tocsr()
    A.sum_duplicates()
    check_sums(A.data)
    return A


def version_4_order(head: bytes) -> str | None:
    """The order of the bytes, if a variable of version 4 begins here. That version has no signature."""
    if len(head) >= _V4_HEADER_BYTES:
        for machine, order in enumerate("<>"):
            code, rows, columns, is_complex, name_bytes = struct.unpack_from(f"{order}5i", head)
            known = code // 100 == 10 * machine and code // 10 % 10 < len(_V4_NUMBER_BYTES) and code % 10 <= _V4_SPARSE
            if known and min(rows, columns) >= 0 and is_complex in (0, 1) and 1 < name_bytes <= 256:
                return order
    return None


def version_4_variables(stream: IO[bytes]) -> Iterator[Variable]:
    while head := stream.read(_V4_HEADER_BYTES):
        if (order := version_4_order(head)) is None:
            raise ValueError(_CUT_SHORT) if len(head) < _V4_HEADER_BYTES else _damaged("a variable has no header")
        code, rows, columns, is_complex, name_bytes = struct.unpack(f"{order}5i", head)
        name, storage = _name(_read_exactly(stream, name_bytes)), code % 10
        is_complex &= storage != _V4_SPARSE
        content = _read_exactly(stream, math.prod((rows, columns, 1 + is_complex, _V4_NUMBER_BYTES[code // 10 % 10])))
        # A sparse matrix is a table of rows, columns and values. SciPy would round its indices, so it is loaded as one.
        header = struct.pack(f"{order}5i", code - storage, rows, columns, is_complex, 2)
        as_dense: list[bytes | memoryview] = [header, b"x\0", content]
        if storage == _V4_TEXT:
            yield Variable(name, "text", (rows, columns))
        elif storage == _V4_SPARSE:
            table = _loaded(as_dense)
            shape = _shape_below(table)
            yield Variable(name, "sparse", shape, partial(_sparse_of_table, table[:-1], shape))
        else:
            yield Variable(name, "dense", (rows, columns), partial(_load_dense_version_4, as_dense))


def _load_dense_version_4(file: list[bytes | memoryview]) -> HostArray:
    return as_finite_floats(np.ascontiguousarray(_loaded(file)))


def _shape_below(table: HostArray) -> tuple[int, int]:
    if len(table) == 0 or table.shape[1] not in (3, 4):
        raise _damaged("a sparse matrix is not a table of three or four columns")
    if not all(size >= 0 and float(size).is_integer() for size in table[-1, :2]):
        raise _damaged("the size of a sparse matrix is not two whole numbers")
    return int(table[-1, 0]), int(table[-1, 1])


def _sparse_of_table(table: HostArray, shape: tuple[int, int]) -> "csr_array":
    check_rows(max(shape), "by its header, the matrix")
    check_shape(shape, len(table))
    for axis, indices, size in zip(("row", "column"), table.T, shape, strict=False):
        if not (valid := (indices >= 1) & (indices <= size) & (indices == np.floor(indices))).all():
            raise ValueError(f"{axis} index {indices[valid.argmin()]:g} is out of range for {size} {axis}s")
    rows, columns = table[:, :2].T.astype(index_type(shape)) - 1
    parts = np.ascontiguousarray(table[:, 2:], np.float64)
    values = parts.view(np.complex128) if parts.shape[1] == 2 else parts
    return assembled((rows, columns, as_finite_floats(values.ravel())), shape)
