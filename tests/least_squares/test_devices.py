"""Least squares in every mode, from every library, and on real matrices."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Status
from itersolve.backends.cuda.persistent.engine import emit_persistent
from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.gpu.kernels import wrapper_code
from itersolve.solving.least_squares.run import CompiledLeastSquares
from solvers.tomography import projection_matrix
from tests.backends.test_cubins import H100
from tests.devices import never_compiled
from tests.interrupts import interrupt, places_in
from tests.judge import random_vector
from tests.least_squares.judge import attempt, check, error, random_matrix, shortest_solution, solved
from tests.least_squares.test_operators import smoothing
from tests.matrices import on_device
from tests.modes.test_modes import GRAPH_MODES, fingerprint
from tests.plans import plans_in_place_of_engines
from tests.solving.test_stays_on_device import BYTES_FOR_BLOCKS, Traffic

A, B = sp.csr_array(np.tril(random_matrix(6, 4), 1)), random_vector(6)


@pytest.mark.parametrize("method", ["lsmr", pytest.param("lsqr", marks=pytest.mark.gpu)])
def test_every_mode(cooperative, method):
    matrix = projection_matrix(np.arange(32) * np.pi / 32, 32) if cooperative else A[:3, :2]
    b = random_vector(matrix.shape[0])
    options = {"method": method, "damp": 2.0, "history": True, "device": "cuda", "unroll": 3}
    plain, *graphs, persistent = (solved(matrix, b, mode=m, **options) for m in ("plain", *GRAPH_MODES, "persistent"))
    assert {fingerprint(result) for result in graphs} == {fingerprint(plain)}
    assert persistent.mode == "persistent" and error(persistent.x, plain.x) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["persistent", "conditional"])
@pytest.mark.parametrize("wide", [False, True])
def test_many_blocks_on_two_spaces(mode, wide):
    rng = np.random.default_rng(0)
    matrix = sp.random_array((60_000, 5_000), density=2e-3, rng=rng, data_sampler=lambda size: rng.normal(size=size))
    matrix = (matrix.T if wide else matrix @ sp.diags_array(np.geomspace(1, 1e4, 5_000))).tocsr()
    result = solved(matrix, random_vector(matrix.shape[0]), mode=mode, device="cuda")
    assert result.iterations < 40 and result.preconditioner == (None if wide else "jacobi")


def plan_of(monkeypatch, *arguments, **options):
    plans = plans_in_place_of_engines(monkeypatch)
    monkeypatch.setattr(CompiledLeastSquares, "close", lambda self: None)
    with pytest.raises(AttributeError, match="NoneType"):
        itersolve.lstsq(*arguments, device="cpu", **options)
    return plans[0]


@pytest.mark.parametrize("method", ["lsmr", "lsqr"])
@pytest.mark.parametrize(("damp", "M"), [(0.0, None), (1.0, "jacobi")])
def test_an_iteration_has_two_stages(monkeypatch, method, damp, M):
    plan, _ = plan_of(monkeypatch, A, B, method=method, damp=damp, M=M)
    assert len(plan.sections["step"]) == 2


@pytest.mark.slow
def test_the_persistent_kernel_compiles_with_two_row_functions(cubin, monkeypatch):
    plan, bindings = plan_of(monkeypatch, smoothing(3)[0], np.ones(4, np.complex64), damp=1.0)
    emitted = emit_persistent(plan, bindings, "step", Grid(100, 256), H100)
    first, *others = map(bindings.function, emitted.callees)
    assert len(others) == 1
    assert cubin(wrapper_code(emitted.source, first, (9, 0), tuple(others))[0]).startswith(b"\x7fELF")


@pytest.mark.parametrize("method", ["lsmr", "lsqr"])
def test_illc1033(where, data, method):
    matrix = itersolve.read_matrix(data("formats/illc1033.rra"))
    b = matrix @ np.ones(320) + 0.01 * random_vector(1033)
    result = solved(matrix, b, method=method, rtol=1e-12, device=where)
    assert error(result.x, shortest_solution(matrix, b)) < 1e-6


def test_device_data_stays_there(card, to_device, monkeypatch):
    traffic, crossed = Traffic(monkeypatch), []
    for n in (20_000, 80_000) if card else (2, 3):
        matrix, b = sp.vstack([sp.diags_array(np.geomspace(1, 1e3, n))] * 2, "csr"), random_vector(2 * n)
        traffic.total = 0
        result = itersolve.lstsq(on_device(matrix, to_device), to_device(b), unroll=1)
        crossed.append(traffic.total)
        assert check(result, matrix, b, x=result.x.copy_to_host()).converged and result.preconditioner == "jacobi"
    assert crossed[0] > 0 and crossed[1] - crossed[0] <= BYTES_FOR_BLOCKS * card


@pytest.mark.parametrize("name", ["b", "x0"])
def test_a_nan_on_the_device_is_reported_even_where_no_product_meets_it(card, to_device, name):
    vectors = {"b": np.ones(3), "x0": np.ones(2)}
    vectors[name][-1] = np.nan
    given = {name: to_device(vector) for name, vector in vectors.items()}
    result = itersolve.lstsq(sp.csr_array(([1.0], ([0], [0])), (3, 2)), **given, warn=False, unroll=1)
    assert result.status is Status.NON_FINITE and not result.x.copy_to_host().any()


@never_compiled
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil"])
def test_scipys_formats(where, format):
    for matrix in (A, A.T):
        solved(matrix.asformat(format), B[: matrix.shape[0]], device=where)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cpu":
        request.getfixturevalue("uncompiled")
    return request.param


def test_pytorch(place):
    torch = pytest.importorskip("torch")
    for matrix in (A.toarray(), A.toarray().T):
        full, b = (torch.tensor(array, device=place) for array in (matrix, B[: len(matrix)]))
        for given in (full, full.to_sparse(), full.to_sparse_csr(), full.to_sparse_csc(), full.to_sparse_bsr((2, 2))):
            x = itersolve.lstsq(given, b).x
            assert x.device == b.device and error(x.cpu().numpy(), shortest_solution(matrix, b.cpu().numpy())) < 1e-6


def test_jax(place):
    jax, sparse = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.sparse")
    with jax.enable_x64(False), jax.default_device(jax.devices(place)[0]):
        full, b = jax.numpy.asarray(A.toarray()), jax.numpy.asarray(B)
        for given in (full, sparse.BCOO.fromdense(full, nse=30), sparse.BCSR.fromdense(full), A):
            result = itersolve.lstsq(given, b, rtol=1e-5)
            assert isinstance(result.x, jax.Array) and result.x.dtype == np.float32 and result.converged
            assert error(np.asarray(result.x), shortest_solution(A, B)) < 1e-3


@pytest.mark.gpu
def test_cupy():
    cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
    for matrix in (A, A.T.tocsr()):
        rows, banded, b = sparse.csr_matrix(sp.csr_matrix(matrix)), matrix.todia(), B[: matrix.shape[0]]
        diagonals = sparse.dia_matrix((cupy.asarray(banded.data), cupy.asarray(banded.offsets)), shape=matrix.shape)
        for given in (rows, rows.tocsc(), rows.tocoo(), diagonals, rows.toarray()):
            result = itersolve.lstsq(given, cupy.asarray(b))
            assert check(result, matrix, b, x=result.x.get()).converged
        x, *_, variances = itersolve.scipy.lsqr(rows, cupy.asarray(b))
        assert error(x.get(), shortest_solution(matrix, b)) < 1e-4 and not variances.any()


def test_ctrl_c_comes_through_and_leaves_nothing(card):
    def action():
        return attempt(np.ones((2, 1)), B[:2], device="cuda", mode="plain").x

    expected = action()
    places = places_in(action, ("solving/least_squares/run", "modes"))
    interrupted = [interrupt(action, place) is not None for place in places[5 :: len(places) // 4]]
    assert any(interrupted) and action() == expected


def test_the_progress_bar(uncompiled, monkeypatch, capsys):
    monkeypatch.setattr("itersolve.solving.progress.is_watched", lambda: True)
    monkeypatch.setattr("itersolve.solving.progress._SECONDS_PER_LOOK", 1e-3)
    solved(random_matrix(60, 40), random_vector(60), progress=True, device="cpu")
    assert "lsmr [" in capsys.readouterr().err
