"""Each storage format against SciPy."""

from contextlib import closing

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.backends.cpu import queue as cpu_queue
from itersolve.backends.kernel import SetUpKernel
from itersolve.compiler.bindings import Space
from itersolve.compiler.matrix import TILE
from itersolve.compiler.nodes import Kind
from itersolve.compiler.state import LaunchOrder, Program, Variables
from itersolve.gpu.kernels import kernel_code
from itersolve.solving.target import choose_target
from itersolve.sparse import distinct_rows
from itersolve.sparse.formats import long_rows
from itersolve.support.handles import Cancellation
from tests.backends.test_cubins import stage_source
from tests.devices import wide
from tests.judge import exact_residual, line, random_vector, solved
from tests.plans import plan_and_bindings, stored

DTYPES = ("float32", "float64", "complex64", "complex128")
DOUBLE = np.dtype(np.float64)


def varied(A, seed=0):
    """With no two rows alike, and as symmetric as it was."""
    scale = sp.diags_array(np.random.default_rng(seed).uniform(1, 2, A.shape[0]))
    return sp.csr_array(scale @ A @ scale).sorted_indices()


def ring(n):
    return sp.csr_array(line(n, 3.0) - sp.eye_array(n, k=n - 1) - sp.eye_array(n, k=1 - n))


def band(n, reach):
    offsets = np.arange(-reach, reach + 1)
    return sp.diags_array(list(np.where(offsets, -1.0, 2.5 * reach)), offsets=offsets, shape=(n, n), format="csr")


def arrow(n, at=5):
    spokes = sp.coo_array((np.random.default_rng(0).uniform(-1, 1, n), (np.full(n, at), np.arange(n))), (n, n))
    return sp.csr_array(line(n, 4.0) + (spokes + spokes.T) / np.sqrt(n))


def with_empty_rows(A):
    return sp.csr_array(sp.diags_array(1.0 * (np.arange(A.shape[0]) % 23 > 0)) @ A).sorted_indices()


def scattered(n):
    part = sp.random_array((n, n), density=2 / n, rng=np.random.default_rng(0))
    return sp.csr_array(part + part.T + 9 * sp.eye_array(n))


FORMATS = {
    "table": (gallery.poisson2d(9), "a table of 9 distinct rows on 5 diagonals"),
    "diagonals": (varied(gallery.poisson2d(9)), "as 5 diagonals"),
    "ring": (ring(70), "a table of 1 distinct row on 3 diagonals"),
    "torus": (sp.csr_array(sp.kronsum(ring(9), ring(9))), "a table of 3 distinct rows on 7 diagonals"),
    "two unknowns": (sp.kron(line(40, 3.0), [[2.0, 1], [1, 3]], "csr"), "a table of 6 distinct rows on 7 diagonals"),
    "wide table": (band(90, 9), "a table of 19 distinct rows on 19 diagonals"),
    "wide diagonals": (varied(band(90, 9)), "as 19 diagonals"),
    "empty rows": (with_empty_rows(line(70)), "a table of 2 distinct rows"),
    "long rows": (arrow(300), "CSR with 1 long row in 3 pieces"),
    "long and empty rows": (with_empty_rows(arrow(300)), "CSR with 1 long row"),
    "csr": (scattered(70), "in CSR, "),
    "dense": (line(70).toarray(), "dense"),
}
NEW_KERNELS = ("table", "wide diagonals", "long rows")


def plan_of_products(matrix, dtype):
    def multiply(state):
        s = Variables(state)
        s.y, s.r = matrix @ s.x, matrix.residual(s.b, s.x)

    kinds = {"x": Kind(dtype, matrix.columns)} | dict.fromkeys("byr", Kind(dtype, matrix.rows))
    return plan_and_bindings(Program(dtype, {"multiply": multiply}, kinds, ("y", "r"), {}))


def queue_on(device):
    return closing(choose_target(device, "plain", "auto").new_queue())


def product_and_residual(matrix, b, x, queue):
    target = choose_target("cpu" if queue.gpu is None else "cuda", "plain", "auto")
    engine = target.engine(*plan_of_products(matrix, x.dtype), LaunchOrder((), "multiply", ()), queue)
    y, r = np.empty_like(b), np.empty_like(b)
    with engine.active():
        engine.reset({})
        engine.start("multiply", inputs={"x": x, "b": b})
        engine.complete(Cancellation())
        engine.read("y", y)
        engine.read("r", r)
    engine.close()
    return y, r


def agrees_with_scipy(A, dtype, device, stored_as=""):
    x = random_vector(A.shape[1], dtype)
    b, eps = (A @ x).astype(dtype), np.finfo(dtype).eps
    with queue_on(device) as queue:
        matrix = stored(A, dtype, queue)
        assert stored_as in str(matrix)
        y, r = product_and_residual(matrix, b, x, queue)
    assert (abs(y - b) <= 20 * eps * (abs(A) @ abs(x))).all()
    # The residual is all rounding, which only sums in twice the precision can find.
    expected = b - A.astype(np.clongdouble) @ x.astype(np.clongdouble)
    assert (abs(r - expected) <= eps / 100 * (abs(A) @ abs(x))).all()


@pytest.mark.parametrize("name", FORMATS)
def test_products(where, name):
    A, words = FORMATS[name]
    agrees_with_scipy(A, DOUBLE, where, stored_as=words)


@pytest.mark.parametrize("name", FORMATS)
def test_products_on_the_card(card, name):
    A, words = FORMATS[name]
    agrees_with_scipy(A, DOUBLE, "cuda", stored_as=words)


@pytest.mark.parametrize("name", NEW_KERNELS)
@pytest.mark.parametrize(("given", "dtype"), [("f4", "f4"), ("c8", "c8"), ("c16", "c16"), ("f8", "c16")])
@wide
def test_other_types(where, name, given, dtype):
    A = FORMATS[name][0] * (1 + 0.3j if given[0] == "c" else 1)
    agrees_with_scipy(A.astype(given), dtype, where)


@pytest.mark.parametrize("name", NEW_KERNELS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_kernels_compile(cubin, name, dtype):
    plan, bindings = plan_of_products(stored(FORMATS[name][0].astype(dtype), dtype), np.dtype(dtype))
    for stage in plan.stages:
        assert cubin(kernel_code(stage_source(plan, stage, bindings), (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("name", "method", "M"),
    [
        ("torus", "cg", "chebyshev"),
        ("diagonals", "minres", "ssor"),
        ("two unknowns", "bicgstab", "block_jacobi"),
        ("wide table", "gmres", "jacobi"),
        ("long rows", "bicgstab", "jacobi"),
        ("long rows", "cg", "ssor"),
    ],
)
def test_solves(where, name, method, M):
    A, words = FORMATS[name]
    solved(A, random_vector(A.shape[0]), method=method, M=M, device=where)
    with itersolve.Solver(A, method=method, M=M, device=where) as solver:
        assert words in solver.explain()


def test_diagonals_in_a_stage_whose_rows_are_shared(card):
    spaces = {70: Space(70)}
    diagonals, dense = (stored(FORMATS[name][0], spaces=spaces) for name in ("ring", "dense"))

    class Sum:
        rows, columns, residual = dense.rows, dense.columns, diagonals.residual

        def __matmul__(self, x):
            return diagonals @ x + dense @ x

    x = random_vector(70)
    with queue_on("cuda") as queue:
        y, r = product_and_residual(Sum(), x, x, queue)
    np.testing.assert_allclose([y, r], [Sum() @ x, x - diagonals @ x], atol=1e-14)


def test_a_row_so_long_that_its_pieces_are_cut_again(where):
    A, x = arrow(200_000), random_vector(200_000)
    with queue_on(where) as queue:
        plan, bindings = plan_of_products(matrix := stored(A, DOUBLE, queue), DOUBLE)
        assert max(stage.row_lengths(bindings)[1] for stage in plan.stages) == long_rows.PIECE
        y, r = product_and_residual(matrix, b := A @ x, x, queue)
    np.testing.assert_allclose(y, b, atol=1e-12)
    assert abs(r[5]) == pytest.approx(exact_residual(A[[5]], b[[5]], x), rel=1e-9, abs=0)


def test_long_rows_of_a_matrix_that_is_not_square(where):
    A = arrow(300)[:200]
    agrees_with_scipy(A, DOUBLE, where, stored_as="1 long row")


def entries_of(matrix, A):
    """What the tiles of diagonals hold for each entry of A."""
    values, codes, offsets, is_coded, width = matrix.tiles
    rows, columns = A.tocoo().coords
    places = codes[rows].astype(int) if is_coded else rows
    diagonals = ((columns - rows)[:, None] % A.shape[0] == offsets).argmax(axis=1)
    return values.reshape(-1, width, TILE)[places // TILE, diagonals, places % TILE]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("changed", [1, 255, 256])
def test_rows_that_differ_by_one_bit_stay_apart(monkeypatch, dtype, changed):
    monkeypatch.setattr(cpu_queue, "CHUNK_ITEMS", 1000)
    A = ring(3001).astype(dtype)
    lowest = A.data.view(f"u{np.finfo(dtype).bits // 8}").reshape(3001, -1)[:, -1]
    lowest[7 : 7 + 11 * changed : 11] += np.arange(1, changed + 1, dtype=np.uint32)
    matrix = stored(A, dtype)
    assert (f"table of {changed + 1} " if changed < 256 else "as 3 diagonals") in str(matrix)
    assert entries_of(matrix, A).tobytes() == A.data.tobytes()


@pytest.mark.parametrize("unknowns", [2, 3, 9])
def test_rows_that_repeat_with_a_period(monkeypatch, unknowns):
    monkeypatch.setattr(cpu_queue, "CHUNK_ITEMS", 500)
    A = sp.kron(gallery.poisson2d(25), sp.diags_array(np.arange(1.0, unknowns + 1)), "csr")
    matrix = stored(A)
    assert f"a table of {9 * unknowns} distinct rows on 5 diagonals" in str(matrix)
    np.testing.assert_array_equal(entries_of(matrix, A), A.data)


def test_a_hash_is_not_trusted(monkeypatch):
    for name in ("hash_rows", "assign_codes"):
        kernel = SetUpKernel((real := getattr(distinct_rows, name)).function)
        kernel.text = real.text.replace("return total | 1", "return 1")
        monkeypatch.setattr(distinct_rows, name, kernel)
    A = FORMATS["table"][0]
    matrix = stored(A)
    assert "as 5 diagonals" in str(matrix)
    np.testing.assert_array_equal(entries_of(matrix, A), A.data)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(("strays", "words"), [(1, "on 4 diagonals"), (9, "in CSR")])
def test_a_few_entries_off_the_diagonals(where, monkeypatch, index, strays, words):
    monkeypatch.setattr(cpu_queue, "CHUNK_ITEMS", 1000)
    rows = 4001 + np.arange(strays)
    A = sp.csr_array(line(5000) + sp.coo_array((np.ones(strays), (rows, 3 * rows - 9000)), (5000, 5000)))
    A.indices, A.indptr = A.indices.astype(index), A.indptr.astype(index)
    agrees_with_scipy(A, DOUBLE, where, stored_as=words)


@pytest.mark.parametrize("A", [line(63), sp.csr_array((70, 70)), line(70)[:69], band(2000, 128)])
def test_what_stays_in_csr(A):
    assert "in CSR, " in str(stored(A))


class Reads:
    """Runs a row's source in Python, and notes the entries that it reads of each array."""

    lanes = 1

    def __init__(self, matrix, rows):
        self.seen = {}
        for i in rows:
            self._names = {"i": i, "uint32": lambda k: int(k) % 2**32, "int64": int}
            matrix.write_row(self)

    def array(self, name, values):
        seen = self.seen.setdefault(id(values), set())

        class Watched:
            def __getitem__(self, k):
                seen.add(k)
                return values[k].item()

        return self.size(name, Watched())

    def size(self, name, value):
        self._names[name := f"{name}{len(self._names)}"] = value
        return name

    def local(self, name, expression):
        return self.size(name, eval(expression, self._names))

    def add_terms(self, terms):
        for value, column in terms:
            eval(f"{value}, {column}", self._names)

    def add_entries(self, first, end, value, column):
        entries = range(*eval(f"{first}, {end}", self._names))
        self.add_terms([(value.format(k=k), column.format(k=k)) for k in entries])


@pytest.mark.parametrize("name", FORMATS)
def test_parts_hold_what_their_rows_read(name):
    plan, bindings = plan_of_products(stored(FORMATS[name][0]), DOUBLE)
    for matrix in {bindings[matrix] for stage in plan.stages for matrix in stage.matrices}:
        n = matrix.shape[0]
        bounds = np.array([0, 0, 1, n // 2, n // 2, n - 1, n, n])
        parts = list(matrix.parts(bounds))
        read = {key for key, entries in Reads(matrix, range(n)).seen.items() if entries}
        assert {id(array) for array, _, _ in parts} == read
        for number, rows in enumerate(map(range, bounds[:-1].tolist(), bounds[1:].tolist())):
            seen = Reads(matrix, rows).seen
            for array, lo, hi in parts:
                assert lo.dtype == hi.dtype == np.int64
                assert 0 <= lo[number] <= hi[number] <= (len(array) if rows else 0)
                assert seen.get(id(array), set()) <= set(range(lo[number], hi[number]))


@pytest.mark.parametrize(("name", "words"), [("memplus", "long rows"), ("rajat01", "long rows"), ("gr_30_30", "table")])
def test_real_matrices(where, data, name, words):
    A = sp.csr_array(itersolve.read_matrix(data(f"matrices/{name}.mtx.gz")), dtype=float)
    agrees_with_scipy(A, DOUBLE, where, stored_as=words)
