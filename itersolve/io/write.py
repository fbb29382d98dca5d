"""Writes vectors so that they read back to the same bits, and never leaves half a file."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from itersolve.io.precision import as_finite_floats
from itersolve.io.text import SINGLE_PRECISION_NOTE
from itersolve.support.dtypes import HostArray

VECTOR_SUFFIXES = (".mtx", ".npy", ".txt")
_LINES_AT_ONCE = 1 << 16


def check_writable(path: str | os.PathLike[str], suffixes: Collection[str] = VECTOR_SUFFIXES) -> None:
    """Raises ValueError now for a path that could not be written later. Creates nothing."""
    target = Path(os.path.realpath(path))
    if Path(path).suffix.lower() not in suffixes:
        cause = f"the name must end in one of {', '.join(suffixes)}"
    elif not target.parent.is_dir():
        cause = f"there is no folder {target.parent}"
    elif target.exists() and not target.is_file():
        cause = "it is a folder" if target.is_dir() else "it is not a regular file"
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        cause = f"the folder {target.parent} is read-only"
    elif target.exists() and not os.access(target, os.W_OK):
        cause = "the file is read-only"
    else:
        return
    raise ValueError(f"cannot write {os.fspath(path)}: {cause}")


def write_vector(path: str | os.PathLike[str], x: ArrayLike) -> None:
    """Writes a finite vector as `.mtx`, `.npy` or `.txt`, by the suffix. An existing file is replaced in one step."""
    check_writable(path)
    vector = np.asarray(x)
    try:
        if vector.ndim == 0 or vector.shape[1:] not in ((), (1,)):
            raise ValueError(f"expected a vector, but the shape is {vector.shape}")
        if vector.size == 0 and Path(path).suffix.lower() == ".txt":
            raise ValueError("the shape is (0,), and an empty text file is not read: use .mtx or .npy")
        vector = as_finite_floats(vector.ravel())
    except ValueError as error:
        raise ValueError(f"cannot write {os.fspath(path)}: {error}") from None
    write = {".mtx": _write_market, ".npy": _write_npy, ".txt": _write_text}[Path(path).suffix.lower()]
    with replacing(path) as file:
        write(file, vector)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is complete."""
    target = Path(os.path.realpath(path))
    # tempfile would make the result private to its owner, whatever the umask.
    draft = target.with_name(f".itersolve-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _write_npy(file: IO[bytes], x: HostArray) -> None:
    np.save(file, x, allow_pickle=False)


def _write_market(file: IO[bytes], x: HostArray) -> None:
    field = "complex" if x.dtype.kind == "c" else "real"
    file.write(f"%%MatrixMarket matrix array {field} general\n{_precision_note(x, '%')}{len(x)} 1\n".encode())
    _write_lines(file, x, "{0.real!r} {0.imag!r}".format if field == "complex" else repr)


def _write_text(file: IO[bytes], x: HostArray) -> None:
    # Two columns could be taken for an index and a value, so a complex number is one word.
    file.write(_precision_note(x, "#").encode())
    _write_lines(file, x, "{0.real!r}{0.imag:+}j".format if x.dtype.kind == "c" else repr)


def _precision_note(x: HostArray, comment_sign: str) -> str:
    return f"{comment_sign} {SINGLE_PRECISION_NOTE}\n" if x.real.dtype == np.float32 else ""


def _write_lines(file: IO[bytes], x: HostArray, emit: Callable[[complex], str]) -> None:
    for start in range(0, len(x), _LINES_AT_ONCE):
        file.write(("\n".join(map(emit, x[start : start + _LINES_AT_ONCE].tolist())) + "\n").encode())
