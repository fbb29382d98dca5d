"""Past a limit comes a quick refusal, and below it no index wraps."""

import gzip
import io
import mmap
import subprocess
import sys
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.backends.cuda.writer import BATCH
from itersolve.compiler.bindings import Size, Space
from itersolve.sparse import limits
from itersolve.sparse.formats.block_diagonal import BlockDiagonalMatrix
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.dense import DenseMatrix
from itersolve.sparse.formats.diagonals import MOST_UNROLLED, DiagonalMatrix
from itersolve.sparse.formats.long_rows import SplitMatrix
from itersolve.sparse.limits import MAX_ENTRIES, MAX_ROWS
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.dtypes import INDEX
from tests.judge import line, random_vector
from tests.plans import imported, stored
from tests.sparse.test_storage import arrow, product_and_residual, queue_on

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps and lazy memory")
BANNER = b"%%MatrixMarket matrix coordinate real general\n"

# Once its imports are done, the process may take 512 MiB more, and 20 s of processor time.
CAPPED = """
import resource, sys
import numpy as np, scipy.sparse as sp
import itersolve.solving.solver
from itersolve import Loop, Operator, Solver
from itersolve.cli import main

def run(*arguments):
    assert main(["solve", *arguments]) == 2

def stated(rows, entries):
    A = sp.coo_array((rows, rows))
    A.data, A.coords = np.broadcast_to(1.0, entries), (np.broadcast_to(0, entries),) * 2
    return A

held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + (512 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(resource.getrusage(resource.RUSAGE_SELF).ru_utime) + 20,) * 2)
for statement in sys.argv[1:]:
    try:
        exec(statement)
    except ValueError as error:
        print(error, file=sys.stderr)
"""


def check_refusals(folder, causes):
    process = subprocess.run(
        [sys.executable, "-c", f"import os, itersolve; os.chdir({str(folder)!r})\n{CAPPED}", *causes],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    for message, cause in zip(process.stderr.splitlines(), causes.values(), strict=True):
        assert cause in message


@on_linux
def test_sizes_past_the_limits_are_refused_under_a_cap(tmp_path):
    rows, entries = "rows; the limit is 2,147,483,647", "stored entries; the limit is 4,294,901,760"
    (tmp_path / "rows").write_bytes(BANNER + b"2147483648 2147483648 1\n1 1 1\n")
    (tmp_path / "entries").write_bytes(BANNER + b"9 9 4294901761\n1 1 1\n")
    (tmp_path / "hollow").write_bytes(BANNER + b"2000000000 2000000000 1\n1 1 1\n")
    causes = {
        "Solver(stated(2**31, 1))": rows,
        "Solver(np.broadcast_to(np.int8(1), (2**31, 2**31)))": rows,
        "Solver(stated(9, 2**32 - 2**16 + 1))": entries,
        "Solver(stated(9, 2**40))": entries,
        "Solver(np.eye(9), M=stated(9, 2**32))": entries,
        "Operator(lambda i, j, u: 0, (2**16, 2**15))": "between 0 and 2,147,483,647",
        "Solver(np.eye(9), unroll=4097)": "unroll must be between 1 and 4,096",
        "Loop(unroll=10**12)": "unroll must be between 1 and 4,096",
        "run('rows')": rows,
        "run('entries')": entries,
        "run('hollow')": "claims 2000000000 rows but holds only 1",
        "run('poisson2d:30000')": entries,
        "run('poisson3d:900')": entries,
        "run('convection_diffusion:30000')": entries,
    }
    check_refusals(tmp_path, causes)


@on_linux
def test_files_that_unpack_without_end_are_refused_under_a_cap(tmp_path):
    def write(name, head, repeated):
        """Gzip members may follow each other, so 1 GiB are quick to write."""
        (tmp_path / name).write_bytes(gzip.compress(head) + gzip.compress(repeated * (2**20 // len(repeated))) * 1024)

    npy, member = io.BytesIO(), tarfile.TarInfo("a.mtx")
    np.lib.format.write_array_header_1_0(npy, {"descr": "<f8", "fortran_order": False, "shape": (2**16, 2**16)})
    member.size = 17 << 30
    write("npy", npy.getvalue(), b"\0")
    write("tar", member.tobuf(tarfile.GNU_FORMAT), b"\0")
    write("entries", BANNER + b"9 9 9\n", b"1 1 1\n")
    write("line", BANNER, b"1")
    write("blank", BANNER, b"\n")
    write("comments", BANNER + b"9 9 9\n", b"% and so on\n")
    causes = {
        "run('npy')": "unpacks to more than the limit of 16 GiB",
        "run('tar')": "unpacks to more than the limit of 16 GiB",
        "run('entries')": "says 9 entries, but the file holds more than",
        "run('line')": "longer than the limit of 64 MiB",
        "run('blank')": "blank lines and comments go on for more than the limit of 16 MiB",
        "run('comments')": "blank lines and comments go on",
        "run('poisson2d:2', '--rhs', 'blank')": "blank lines and comments go on",
    }
    check_refusals(tmp_path, causes)


def test_a_pattern_cannot_grow_past_the_limit(monkeypatch):
    A, b = line(6, 4.0), np.ones(6)
    monkeypatch.setattr(limits, "MAX_ENTRIES", A.nnz)
    with itersolve.Solver(A, method="cg", device="cpu") as solver:
        dense = A.toarray() + np.eye(6)[::-1] / 2
        for too_many, count in [(sp.csr_array(dense), 20), (dense, 36)]:
            with pytest.raises(ValueError, match=f"A has {count} stored entries; the limit is 16"):
                solver.update(too_many)
        np.testing.assert_allclose(A @ solver.solve(b).x, b)


def after_zeros(count, tail):
    """Only the pages that are written take memory."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    try:
        array = np.frombuffer(mmap.mmap(-1, (count + len(tail)) * tail.itemsize, flags), tail.dtype)
    except OSError:
        pytest.skip("the system does not lend that much address space")
    array[count:] = tail
    return array


def check_product_from_entry(first, kind, A, device):
    """The matrix's entries lie so far along its arrays, as the last rows of a huge matrix would."""
    x, rows = random_vector(A.shape[0], A.dtype), Space(A.shape[0])
    arrays = after_zeros(first, A.data), after_zeros(first, A.indices.astype(INDEX)), A.indptr.astype(INDEX) + first
    with queue_on(device) as queue:
        values, columns, starts = (queue.take(array, array.dtype, borrow=True) for array in arrays)
        far = SparseMatrix(replace(imported(A, queue).pattern, starts=starts, columns=columns), values)
        y, r = product_and_residual(kind.of(far, "A", rows, rows), 2 * (A @ x), x, queue)
    np.testing.assert_allclose([y, r], [A @ x] * 2, atol=1e-3)


@on_linux
@pytest.mark.parametrize(("kind", "A"), [(CsrMatrix, line(50)), (SplitMatrix, arrow(300))], ids=["csr", "long rows"])
def test_entries_past_two_to_the_31_on_the_cpu(kind, A):
    for first in 2**31 - A.nnz // 2, MAX_ENTRIES - A.nnz:
        check_product_from_entry(first, kind, A, "cpu")


@on_linux
@pytest.mark.gpu
def test_entries_past_two_to_the_31_on_the_gpu():
    A = arrow(300).astype(np.float32)
    try:
        check_product_from_entry(2**31 - A.nnz // 2, CsrMatrix, A, "cuda")
    except MemoryError:
        pytest.skip("needs 16 GiB on the GPU")


def test_a_gpus_threads_have_room_to_step_past_the_last_entry():
    assert MAX_ENTRIES + 32 * (BATCH + 1) < 2**32


class RowAt:
    """Works out a format's index expressions for one row, in the integer types that kernels use."""

    lanes = 1

    def __init__(self, i):
        self.names = {"i": np.uint32(i), "uint32": lambda v: np.asarray(v).astype(np.uint32), "int64": np.int64}
        self.terms = []

    def size(self, name, value):
        self.names[name := f"{name}_{len(self.names)}"] = np.uint32(value)
        return name

    def array(self, name, values):
        self.names[name] = (
            type("Positions", (), {"__getitem__": lambda _, at: int(at)})() if name == "values" else values
        )
        return name

    def local(self, name, expression):
        self.names[name] = self._value(expression)
        return name

    def add_terms(self, terms):
        self.terms += [(self._value(value), int(self._value(column))) for value, column in terms]

    def add_entries(self, first, end, value, column):
        for k in self._value(first), self._value(end) - 1:
            self.add_terms([(value.format(k=f"uint32({k})"), column.format(k=f"uint32({k})"))])

    def _value(self, expression):
        with np.errstate(over="ignore"):
            return eval(expression, self.names)


@pytest.mark.parametrize("width", [3, 200])
@pytest.mark.parametrize("i", [0, 2**30, MAX_ROWS - 1])
def test_diagonals_index_rightly_at_the_row_limit(width, i):
    matrix = stored(line(70))
    assert isinstance(matrix, DiagonalMatrix)
    offsets = np.array([MAX_ROWS - 1, *range(width - 1)], np.uint32)
    unrolled = tuple(Size(offset) or None for offset in offsets) if width <= MOST_UNROLLED else ()
    matrix = replace(
        matrix, offsets=offsets, unrolled=unrolled, width=Size(width), length=Size(MAX_ROWS), is_coded=Size(0)
    )
    matrix.write_row(row := RowAt(i))
    expected = [((i // 32 * width + k) * 32 + i % 32, (i + int(offsets[k])) % MAX_ROWS) for k in (0, width - 1)]
    assert [row.terms[0], row.terms[-1]] == expected


def test_dense_rows_index_rightly_at_the_row_limit():
    matrix = stored(np.eye(2))
    assert isinstance(matrix, DenseMatrix)
    matrix.width = Size(MAX_ROWS)
    matrix.write_row(row := RowAt(MAX_ROWS - 1))
    assert row.terms[-1] == (MAX_ROWS**2 - 1, MAX_ROWS - 1)


def test_block_jacobi_indexes_rightly_at_the_row_limit():
    """Its values may be more than the limit on entries, since it stores no index."""
    rows, size = Space(MAX_ROWS), 1024
    matrix = BlockDiagonalMatrix("M", rows, rows, np.dtype(float), np.empty(0), Size(size), Size(MAX_ROWS))
    matrix.write_row(row := RowAt(i := MAX_ROWS - 1))
    assert row.terms == [(i * size, i - i % size), (i * size + i % size, i)]


def test_an_operators_arg_with_an_extent_past_32_bits_is_refused():
    with pytest.raises(ValueError, match=r"each extent of args\[0\] must be between 0 and 4,294,967,295"):
        itersolve.Operator(lambda i, u, table: u[i], 4, args=(np.empty((2**32, 0)),))
