"""PETSc's binary files: matrices, vectors and index sets, one after another, with the most significant byte first."""

from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from itersolve.io.contents import Wanted, listing
from itersolve.io.limits import check_objects, check_shape
from itersolve.io.petsc_scalars import SCALAR_BYTES, scalar_type
from itersolve.io.precision import as_finite_floats, check_sums
from itersolve.io.triplets import index_type
from itersolve.io.unpack import check_promised_size, read_promised
from itersolve.sparse.limits import check_entries, check_rows
from itersolve.sparse.structure import checked_sparse
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The number that each object begins with.
_VEC, _MAT, _INDEX_SET = 1211214, 1211216, 1211218
_CLASSES = range(1211211, 1211240)
_DENSE = -1  # in place of the number of entries


class _Object(NamedTuple):
    kind: int
    shape: tuple[int, ...]
    sparse: bool
    scalars: int
    start: int  # of what follows its header
    scalars_start: int


class _Misfit(ValueError):
    """The file is not a row of whole objects, if its scalars have the size that was tried."""

    def __init__(self, cause: str, position: int) -> None:
        super().__init__(cause)
        self.position = position


class _File:
    """Reads no further than the headers call for."""

    def __init__(self, stream: IO[bytes], index_bytes: int) -> None:
        self.content = bytearray()
        self.index_bytes = index_bytes
        self._stream = stream

    def reaches(self, end: int) -> bool:
        if end > len(self.content):
            check_promised_size(self._stream, end)
            self.content += read_promised(self._stream, end - len(self.content))
        return end <= len(self.content)

    def integers(self, start: int, count: int) -> HostArray:
        end = start + count * self.index_bytes
        if not self.reaches(end):
            raise _Misfit("the file ends within the header of a PETSc object; it may be cut short", start)
        return np.frombuffer(self.content[start:end], f">i{self.index_bytes}")


def petsc_index_bytes(head: bytes) -> int | None:
    """4 or 8, as PETSc was built. None for any other kind of file."""
    return next((size for size in (4, 8) if len(head) >= size and int.from_bytes(head[:size]) in _CLASSES), None)


def read_petsc(stream: IO[bytes], index_bytes: int, wanted: Wanted) -> "csr_array | HostArray":
    file = _File(stream, index_bytes)
    objects, scalar_bytes = _layout(file)
    chosen = _choose([each for each in objects if each.kind != _INDEX_SET], wanted)
    view = memoryview(file.content)

    def scalars(of: _Object) -> memoryview:
        return view[of.scalars_start : of.scalars_start + of.scalars * scalar_bytes]

    dtype = scalar_type(scalar_bytes, [scalars(each) for each in objects], chosen.sparse)
    values = as_finite_floats(np.frombuffer(scalars(chosen), dtype))
    return _sparse(file, chosen, values) if chosen.sparse else values.reshape(chosen.shape)  # a dense one is by rows


def _layout(file: _File) -> tuple[list[_Object], int]:
    """Nothing states the size of a scalar. It is the one with which each object ends where the next begins."""
    misfits = []
    for scalar_bytes in SCALAR_BYTES:
        try:
            return _objects(file, scalar_bytes), scalar_bytes
        except _Misfit as misfit:
            misfits.append(misfit)
    raise max(misfits, key=lambda misfit: misfit.position)


def _objects(file: _File, scalar_bytes: int) -> list[_Object]:
    objects: list[_Object] = []
    position = 0
    while file.reaches(position + 1):
        found = _object_at(file, position)
        end = found.scalars_start + found.scalars * scalar_bytes
        next_begins = file.reaches(end) and (not file.reaches(end + 1) or _has_class(file, end))
        if not next_begins:
            raise _Misfit(
                f"the header calls for {_described(found)} with {found.scalars} values, but the bytes that follow do "
                "not fit that in single, double or complex precision; the file may be cut short",
                position,
            )
        objects.append(found)
        check_objects(len(objects), "objects")
        position = end
    return objects


def _has_class(file: _File, position: int) -> bool:
    return file.reaches(position + file.index_bytes) and int(file.integers(position, 1)[0]) in _CLASSES


def _object_at(file: _File, position: int) -> _Object:
    kind = int(file.integers(position, 1)[0])
    if kind not in (_VEC, _MAT, _INDEX_SET):
        raise _Misfit(
            f"it holds a PETSc object of class {kind}, which is not a Mat, a Vec or an IS; "
            "write the matrix or vector to a file of its own",
            position,
        )
    _, *sizes = file.integers(position, 4 if kind == _MAT else 2).tolist()
    start, shape = position + (1 + len(sizes)) * file.index_bytes, tuple(sizes[:2])
    if min(shape) < 0 or sizes[-1] < _DENSE:
        raise _Misfit(f"the header of a PETSc object is damaged: its sizes are {sizes}", position)
    check_rows(shape[0], "by its header, the PETSc object")
    if kind == _VEC:
        return _Object(kind, shape, False, shape[0], start, start)
    if kind == _INDEX_SET:
        return _Object(kind, shape, False, 0, start, start + shape[0] * file.index_bytes)
    rows, columns, entries = sizes
    if entries == _DENSE:
        check_shape((rows, columns), rows * columns)
        return _Object(kind, shape, False, rows * columns, start, start)
    check_entries(entries, "by its header, the matrix")
    check_shape((rows, columns), entries)
    return _Object(kind, shape, True, entries, start, start + (rows + entries) * file.index_bytes)


def _described(found: _Object) -> str:
    name = {_MAT: "a Mat", _VEC: "a Vec", _INDEX_SET: "an IS"}[found.kind]
    return f"{name} of {' x '.join(map(str, found.shape))}"


def _choose(objects: list[_Object], wanted: Wanted) -> _Object:
    kinds = [each.kind for each in objects]
    if wanted is not Wanted.MATRIX and kinds in ([_MAT, _VEC], [_MAT, _VEC, _VEC]):
        # PETSc's examples keep a system so: the matrix, the right-hand side, and perhaps a guess.
        candidates = objects[1:2] if wanted is Wanted.RIGHT_HAND_SIDE else objects[2:]
    elif wanted is Wanted.MATRIX:
        candidates = [each for each in objects if each.kind == _MAT]
    else:
        candidates = [each for each in objects if each.kind == _VEC] or [each for each in objects if 1 in each.shape]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        things, call = ("matrices", "MatView") if wanted is Wanted.MATRIX else ("vectors", "VecView")
        found = listing(list(map(_described, candidates)))
        raise ValueError(f"it holds several {things} ({found}); write the one you want to its own file with {call}")
    raise ValueError(f"it holds no {wanted.value}, only {listing(list(map(_described, objects))) or 'index sets'}")


def _sparse(file: _File, matrix: _Object, values: HostArray) -> "csr_array":
    rows, columns = matrix.shape
    lengths = file.integers(matrix.start, rows)
    if (wrong := (lengths < 0) | (lengths > len(values))).any():
        raise ValueError(f"row {wrong.argmax()} claims {lengths[wrong.argmax()]} of the {len(values)} entries")
    pointers = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    if pointers[-1] != len(values):
        raise ValueError(f"the header says {len(values)} entries, but the rows' lengths add up to {pointers[-1]}")
    indices = file.integers(matrix.start + rows * file.index_bytes, len(values)).astype(f"i{file.index_bytes}")
    A = checked_sparse("csr", (rows, columns), values, {"indices": indices, "indptr": pointers}, "the matrix")
    narrow = index_type((max(rows, columns), len(values)))
    A.indices, A.indptr = A.indices.astype(narrow, copy=False), A.indptr.astype(narrow, copy=False)
    A.sum_duplicates()
    check_sums(A.data)
    return A
