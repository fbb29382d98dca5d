"""`read_matrix` beside `scipy.io.mmread`, on large Matrix Market files."""

import gzip
import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from scipy import sparse

import itersolve
from sections.bench import Row, Table, milliseconds

ENTRIES, TINY_ENTRIES, REPEATS = 2_000_000, 20_000, 5
FILES = {
    "real": {},
    "complex": {"field": "complex"},
    "symmetric": {"symmetry": "symmetric"},
    "pattern": {"field": "pattern"},
    "gzipped": {"gzipped": True},
    "real, by columns": {"order": "columns"},
    "real, in random order": {"order": "random"},
    "dense": {"dense": True},
}


def beside_scipy(bench):
    rows = [Row(name, partial(_ratio, **kind), needs_gpu=False, fills_cache=False) for name, kind in FILES.items()]
    columns = ["file", "MB", "`read_matrix`", "`mmread`", "ratio", "`mmread`, then CSR", "ratio"]
    return [Table("## Reading Matrix Market files, ms", columns, rows)]


def _write(path, entries, field="real", symmetry="general", gzipped=False, order="rows", dense=False):
    """About 9 entries per row in random places. SciPy lists a CSR matrix by rows, and SuiteSparse by columns."""
    n, random = entries // 9, np.random.default_rng(0)
    if dense:
        A = random.standard_normal((int(entries**0.5),) * 2)
    else:
        half = sparse.coo_array((random.standard_normal(4 * n), random.integers(n, size=(2, 4 * n))), (n, n))
        A = (half + half.T + 40 * sparse.eye_array(n)).asformat("csc" if order == "columns" else "csr").tocoo()
        A = A * np.exp(1j) if field == "complex" else A
    if order == "random":
        places = random.permutation(A.nnz)
        A = sparse.coo_array((A.data[places], (A.row[places], A.col[places])), A.shape)
    scipy.io.mmwrite(path, A, field=field, symmetry=symmetry)
    if not gzipped:
        return path
    with open(path, "rb") as plain, gzip.open(f"{path}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    return Path(f"{path}.gz")


def _ratio(bench, **kind):
    with tempfile.TemporaryDirectory() as folder:
        path = _write(Path(folder) / "a.mtx", TINY_ENTRIES if bench.tiny else ENTRIES, **kind)
        megabytes = path.stat().st_size / 1e6
        samples = [_time_each(path) for _ in range(1 if bench.brief else REPEATS)]
    ours, parsed, converted = map(statistics.median, zip(*samples, strict=True))
    cells = [[milliseconds(seconds), f"{ours / seconds:.2f}"] for seconds in (parsed, converted)]
    return [f"{megabytes:.0f}", milliseconds(ours), *cells[0], *cells[1]]


def _time_each(path):
    """In turn, so that other work on the machine slows both alike. `mmread` gives COO, and `read_matrix` CSR."""
    started = time.perf_counter()
    A = itersolve.read_matrix(path)
    ours = time.perf_counter()
    expected = scipy.io.mmread(path, spmatrix=False)
    parsed = time.perf_counter()
    expected = expected.tocsr() if sparse.issparse(expected) else expected
    converted = time.perf_counter()
    if (expected != A).sum():
        raise AssertionError("the two readers disagree")
    return ours - started, parsed - ours, converted - ours
