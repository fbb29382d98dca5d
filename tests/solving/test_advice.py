"""A warning advises only what would change the solve, and describes the system that failed."""

import numpy as np
import pytest
import scipy.sparse.linalg

import itersolve
from itersolve import ConvergenceWarning, gallery
from itersolve.preconditioners import AMG
from tests.every_device import device as device
from tests.judge import line, random_vector

pytestmark = pytest.mark.usefixtures("uncompiled")
POISSON, FLOW, B = gallery.poisson2d(8), gallery.convection_diffusion(8, peclet=5), random_vector(64)


def advice(A, b=B, call=itersolve.solve, **options):
    with pytest.warns(ConvergenceWarning) as warnings:
        call(A, b, **{"device": "cpu"} | options)
    (warning,) = warnings
    return str(warning.message)


@pytest.mark.parametrize(
    ("A", "options"),
    [
        (POISSON, {}),
        (POISSON, {"method": "cg", "M": "jacobi"}),
        (POISSON, {"method": "cg", "M": None}),
        (POISSON, {"method": "cg"}),  # scaling by a constant diagonal changes nothing
        (POISSON, {"method": "cg", "M": "block_jacobi"}),
        (FLOW, {"method": "bicgstab", "M": None}),
        (FLOW, {"hermitian": True}),
    ],
)
def test_the_automatic_method_is_not_advised_where_it_would_be_the_same(A, options):
    assert 'method="auto"' not in advice(A, maxiter=2, **options)


@pytest.mark.parametrize(("A", "method"), [(POISSON, "jacobi"), (POISSON, "bicgstab"), (FLOW, "cg")])
def test_it_is_advised_where_it_would_differ(A, method):
    assert 'method="auto"' in advice(A, method=method, maxiter=2)


def test_a_wrong_declaration_is_not_the_only_thing_to_drop_if_the_method_was_named_too():
    assert "leave out hermitian=True." in advice(FLOW, hermitian=True, maxiter=2)
    assert 'leave out hermitian=True and try method="auto"' in advice(FLOW, method="cg", hermitian=True, maxiter=2)


SHIFT = np.roll(np.eye(64), 1, axis=0)  # GMRES gains nothing on it until the last step
FIRST = np.eye(64)[0]


@pytest.mark.parametrize("is_batch", [False, True], ids=["one", "batch"])
def test_going_on_from_x_is_advised_only_where_something_was_gained(is_batch):
    def text(A, b, **options):
        return advice(A, [b, b], itersolve.solve_many, **options) if is_batch else advice(A, b, **options)

    assert "x0=result.x" in text(POISSON, B, maxiter=5)
    assert "x0=" not in text(POISSON, B, maxiter=0)
    assert "x0=" not in text(SHIFT, FIRST, method="gmres", maxiter=5)


def test_a_batch_that_runs_in_blocks_knows_what_was_gained_too(card):
    options = {"method": "cg", "device": "cuda", "call": itersolve.solve_many}
    assert "x0=result.x" in advice(line(6, 9.0), [B[:6], B[:6]], maxiter=1, **options)
    assert "x0=" not in advice(line(6, 9.0), [B[:6], B[:6]], maxiter=0, **options)


def test_multigrid_is_advised_in_a_form_that_works_and_only_if_it_was_not_used():
    operator = scipy.sparse.linalg.aslinearoperator(POISSON)
    assert 'M="amg"' in advice(POISSON, maxiter=2)
    assert "amg" not in advice(POISSON, M=AMG(max_coarse=30), maxiter=1).lower()
    assert '"amg"' not in (text := advice(operator, maxiter=2))
    assert "M=AMG(matrix)" in text
    assert "amg" not in advice(operator, M=AMG(POISSON, max_coarse=30), maxiter=1).lower()


def test_a_null_space_is_not_advised_once_it_is_given():
    A = line(64, -1.0)
    assert "nullspace" in advice(A, method="cg")
    assert "nullspace" not in advice(A, method="cg", nullspace="constant")


@pytest.mark.parametrize("is_batch", [False, True], ids=["one", "batch"])
def test_jaxs_single_precision_is_named_when_matrix_and_vectors_are_all_in_it(is_batch):
    jax = pytest.importorskip("jax")
    A, b = line(6).toarray().astype(np.float32), np.array([B[:6], B[:6]] if is_batch else B[:6], np.float32)
    options = {"call": itersolve.solve_many if is_batch else itersolve.solve, "rtol": 1e-10}
    with jax.enable_x64(False), jax.default_device(jax.devices("cpu")[0]):
        assert "jax_enable_x64" in advice(jax.numpy.asarray(A), jax.numpy.asarray(b), **options)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        assert "jax_enable_x64" not in advice(jax.numpy.asarray(A), jax.numpy.asarray(b), **options)
    assert "try double" in advice(A, b, **options)


@pytest.mark.parametrize("failing_is_symmetric", [False, True])
def test_a_batchs_warning_diagnoses_the_failing_systems_own_matrix(device, failing_is_symmetric):
    symmetric = line(6)
    skewed = symmetric.copy()
    skewed[0, 1] = -0.5
    failing, other = (symmetric, skewed) if failing_is_symmetric else (skewed, symmetric)
    b, options = random_vector(6), {"method": "cg", "maxiter": 2, "device": device}
    values = [other.data, failing.data, other.data]
    text = advice(other, [0 * b, b, 0 * b], itersolve.solve_many, values=values, **options)
    assert "1 of 3 systems" in text and "number 1" in text
    assert ("A is not Hermitian" in text) != failing_is_symmetric


def test_a_batchs_warning_says_why_a_matrix_was_refused(device):
    A, b = line(6, 9.0), random_vector(6)
    text = advice(A, [b, b], itersolve.solve_many, values=[A.data, 0 * A.data], M="block_jacobi", device=device)
    assert "number 1" in text and "rows 0 to 3 is singular" in text
