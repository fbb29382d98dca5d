"""Chooses the matrix or the vector among the variables of a MATLAB file."""

from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from itersolve.io.contents import Wanted, listing
from itersolve.io.limits import check_objects
from itersolve.io.matlab_variables import Variable, version_4_order, version_4_variables, version_5_variables
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The last four bytes of the header give the version, and the order of the bytes.
_VERSION = slice(124, 128)
_VERSION_5 = {b"\0\1IM": "<", b"\1\0MI": ">"}
_VERSION_7_3 = (b"\0\2IM", b"\2\0MI")
_USUAL_NAMES = {Wanted.MATRIX: "A", Wanted.RIGHT_HAND_SIDE: "b", Wanted.GUESS: "x0"}


def is_matlab(head: bytes) -> bool:
    titled = head.startswith((b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file"))
    return titled or head[_VERSION] in (*_VERSION_5, *_VERSION_7_3) or version_4_order(head) is not None


def read_matlab(stream: IO[bytes], head: bytes, wanted: Wanted) -> "csr_array | HostArray":
    variables: list[Variable] = []
    for variable in _variables(stream, head):
        variables.append(variable if _could_be(wanted, variable) else variable._replace(load=None))  # frees its bytes
        check_objects(len(variables), "variables")
    chosen = _choose(variables, wanted)
    assert chosen.load is not None
    try:
        return chosen.load()
    except ValueError as error:
        raise ValueError(f"variable {chosen.name}: {error}") from None


def _variables(stream: IO[bytes], head: bytes) -> Iterator[Variable]:
    if version_4_order(head):
        return version_4_variables(stream)
    if head[_VERSION] in _VERSION_7_3 or head.startswith(b"MATLAB 7.3"):
        raise ValueError(
            "it is a MATLAB file of version 7.3, which is HDF5 and is not read; "
            "load it in MATLAB, and save it again with save('A.mat', 'A', '-v7')"
        )
    if head[_VERSION] not in _VERSION_5:
        raise ValueError("the header of the MATLAB file is damaged or cut short; copy or download it again")
    return version_5_variables(stream, _VERSION_5[head[_VERSION]])


def _could_be(wanted: Wanted, variable: Variable) -> bool:
    if variable.load is None or len(variable.shape) != 2 or 0 in variable.shape:
        return False
    if wanted is Wanted.MATRIX:
        return min(variable.shape) > 1 or variable.kind == "sparse"
    return min(variable.shape) == 1


def _choose(variables: list[Variable], wanted: Wanted) -> Variable:
    usual = _USUAL_NAMES[wanted]
    # Beside A and b, the SuiteSparse collection's struct holds the places of zeros, coordinates and the like.
    in_collection = any(variable.name == "Problem.A" for variable in variables)
    candidates = [
        variable
        for variable in variables
        if variable.load
        and not (in_collection and variable.name.startswith("Problem.") and variable.name != f"Problem.{usual}")
    ]
    # A sparse vector does not rival a matrix, nor a scalar a vector.
    extent = min if wanted is Wanted.MATRIX else max
    candidates = [variable for variable in candidates if extent(variable.shape) > 1] or candidates
    if wanted is not Wanted.MATRIX:
        candidates = [variable for variable in candidates if variable.name == usual] or candidates
    if len(candidates) == 1:
        return candidates[0]
    advice = f"save the one you want in a file of its own, as with save('{usual}.mat', '{usual}')"
    if candidates:
        things = "matrices" if wanted is Wanted.MATRIX else "vectors"
        raise ValueError(f"it holds several {things} ({_described(candidates)}); {advice}")
    thing = "matrix" if wanted is Wanted.MATRIX else f"vector to serve as the {wanted.value}"
    if not variables:
        raise ValueError(f"it holds no {thing}, nor any other variable; {advice}")
    arrays_first = sorted(variables, key=lambda variable: variable.kind not in ("sparse", "dense"))
    raise ValueError(f"it holds no {thing}, only {_described(arrays_first)}; {advice}")


def _described(variables: list[Variable]) -> str:
    return listing([" ".join([f"{name}:", " x ".join(map(str, shape)), kind]) for name, kind, shape, _ in variables])
