"""A matvec may write its product or return it."""

import copy
import pickle
import warnings

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import itersolve
import itersolve.scipy
from itersolve import Operator
from itersolve.operators.function import as_operator
from tests.judge import line, random_vector

A, b = line(6, 3.0).toarray(), random_vector(6)
EXPECTED = np.linalg.solve(A, b)


def returns(x, out):
    return A @ x


def writes_and_returns_a_work_array(x, out):
    out[:] = A @ x
    return 2 * x


def adds_only_what_is_not_zero(x, out):
    for k in np.flatnonzero(x):
        out += A[:, k] * x[k]


def rebinds(x, out):
    out = A @ x  # noqa: F841


def solves(matvec, given=b, **options):
    result = itersolve.solve(Operator.from_matvec(matvec, 6, hermitian=True), given, **options)
    assert result.converged
    return result.x


@pytest.mark.parametrize(
    "matvec",
    [
        returns,
        lambda x, out: (A @ x)[:, None],
        lambda x, out: list(A @ x),
        lambda x, out: np.matmul(A, x, out=x),
        lambda x, out: np.matmul(A, x, out=out),
        lambda x, out: np.matmul(A, x, out=out).sum(),
        adds_only_what_is_not_zero,
    ],
)
def test_the_product_is_found(where, matvec):
    np.testing.assert_allclose(solves(matvec, device=where), EXPECTED)


@pytest.mark.parametrize(
    ("matvec", "error", "words"),
    [
        (rebinds, TypeError, "neither wrote to out nor returned its product"),
        (lambda x, out: out, TypeError, "neither wrote to out"),
        (lambda x, out: 0, TypeError, "neither wrote to out"),
        (lambda x, out: x.reshape(2, 3), ValueError, r"returned shape \(2, 3\), but out has \(6,\)"),
        (lambda x, out: 1j * x, TypeError, "returned complex128, but out is float64"),
    ],
)
def test_a_matvec_that_gives_no_product_is_refused(matvec, error, words):
    with pytest.raises(error, match=words):
        solves(matvec, device="cpu")


def uses_out_as_scratch(x, out):
    np.multiply(x, 4, out=out)
    return out + (A @ x - 4 * x)


@pytest.mark.parametrize(
    ("matvec", "expected"), [(writes_and_returns_a_work_array, EXPECTED), (uses_out_as_scratch, b / 4)]
)
def test_two_products_give_one_warning_and_out_counts(where, matvec, expected):
    with pytest.warns(RuntimeWarning, match=f"{matvec.__name__} wrote to out and also returned") as caught:
        np.testing.assert_allclose(solves(matvec, device=where), expected)
    assert sum("wrote to out" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize(
    "returned", [np.copy, np.sum, lambda y: y[:, None], lambda y: y[:2], lambda y: [y, 1], lambda y: ["done"] * 6]
)
def test_the_same_product_or_something_else_gives_no_warning(returned):
    def matvec(x, out):
        out[:] = product = A @ x
        return returned(product)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for x in (b, np.full(6, np.nan)):
            Operator.from_matvec(matvec, 6, np.float32)._matvec(x, np.empty(6, np.float32))


def test_two_products_on_a_device_are_noticed_after_a_zero(simulated):
    def scratch(x, out):
        out.entries[:] = 4 * x.entries
        return simulated.to_device(A @ x.entries)

    matvec, out = Operator.from_matvec(scratch, 6)._matvec, simulated.to_device(np.zeros(6))
    matvec(simulated.to_device(np.zeros(6)), out)
    with pytest.warns(RuntimeWarning, match="wrote to out and also returned"):
        matvec(simulated.to_device(b), out)


def test_a_returned_product_can_be_shifted_or_precondition():
    operator = Operator.from_matvec(returns, 6, hermitian=True)
    x, info = itersolve.scipy.minres(operator, b, shift=0.5, rtol=1e-10)
    assert info == 0
    np.testing.assert_allclose(x, np.linalg.solve(A - 0.5 * np.eye(6), b))
    M = Operator.from_matvec(lambda x, out: np.linalg.solve(A, x), 6, hermitian=True)
    assert itersolve.solve(operator, b, M=M).iterations == 1


def test_a_tensor_may_be_returned():
    torch = pytest.importorskip("torch")
    dense = torch.tensor(A)
    np.testing.assert_allclose(solves(lambda x, out: dense @ torch.as_tensor(x), torch.tensor(b)), EXPECTED)
    with pytest.raises(TypeError, match="requires gradients"):
        solves(lambda x, out: dense @ torch.tensor(x, requires_grad=True))


def test_a_jax_array_may_be_returned():
    jnp = pytest.importorskip("jax.numpy")
    np.testing.assert_allclose(solves(lambda x, out: jnp.asarray(A) @ x, rtol=1e-3), EXPECTED, atol=1e-2)


def test_device_arrays(simulated):
    def writes(x, out):
        out.entries[:] = A @ x.entries
        return simulated.to_device(out.entries.copy())

    for matvec in (writes, lambda x, out: simulated.to_device(A @ x.entries), lambda x, out: A @ x.entries):
        np.testing.assert_allclose(solves(matvec, simulated.to_device(b)).copy_to_host(), EXPECTED)
    with pytest.raises(TypeError, match="neither wrote to out"):
        solves(lambda x, out: None, simulated.to_device(b))


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "jax.numpy"])
def test_each_gpu_library_may_return_its_product(library):
    module = pytest.importorskip(library)
    options = {"device": "cuda"} if library == "torch" else {}
    dense, given = (module.asarray(array.astype(np.float32), **options) for array in (A, b))
    operator = Operator.from_matvec(lambda x, out: (dense * x).sum(1), 6, np.float32, hermitian=True)
    np.testing.assert_allclose(itersolve.solve(operator, given).x.tolist(), EXPECTED, atol=1e-4)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given))])
def test_a_copy_solves(duplicate):
    for operator in (Operator.from_matvec(returns, 6), as_operator(aslinearoperator(A), "A")):
        np.testing.assert_allclose(itersolve.solve(duplicate(operator), b, method="cg").x, EXPECTED)


def test_pickle_names_a_matvec_that_it_cannot_find():
    operator = Operator.from_matvec(lambda x, out: A @ x, 6, hermitian=True)
    np.testing.assert_allclose(itersolve.solve(copy.deepcopy(operator), b).x, EXPECTED)
    with pytest.raises((pickle.PicklingError, AttributeError), match="<lambda>"):
        pickle.dumps(operator)
