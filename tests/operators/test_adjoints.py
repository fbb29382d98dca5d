"""An Operator may know its adjoint, and need not be square."""

import copy
import pickle

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import itersolve
from itersolve import Operator
from itersolve.operators.function import as_operator
from itersolve.operators.probing import product_on_host

WIDE = np.arange(6).reshape(2, 3) * (1 + 2j)


def differences(i, u, scale):
    return scale * (u[i + 1] - u[i])


def differences_adjoint(j, y, scale):
    return scale * ((y[j - 1] if j > 0 else 0.0) - (y[j] if j < len(y) else 0.0))


def test_the_adjoint_follows_args_copies_and_pickles():
    A = Operator(differences, 4, args=(2.0,), adjoint=differences_adjoint, out_shape=3)._with_args((3.0,))
    for same in (A, copy.copy(A), copy.deepcopy(A), pickle.loads(pickle.dumps(A))):
        adjoint = same._adjoint
        assert (adjoint.shape, adjoint.out_shape) == ((3,), (4,))
        assert [adjoint._function(j, np.ones(3), *adjoint._args) for j in range(4)] == [-3, 0, 0, 3]
        assert adjoint._adjoint._function is A._function


def test_an_operator_pickled_before_there_were_adjoints_loads():
    state = Operator(differences, 4, args=(2.0,)).__getstate__()
    del state["out_shape"], state["_adjoint_function"]
    (old := Operator.__new__(Operator)).__setstate__(state)
    assert old.out_shape == (4,) and old._adjoint is None


def test_a_hermitian_operator_is_its_own_adjoint():
    A = Operator.from_matvec(lambda x, out: x, 3, hermitian=True)
    assert A._adjoint is A


def test_a_matvec_and_a_linear_operator_give_their_adjoints():
    given = Operator.from_matvec(
        lambda x, out: WIDE @ x, 3, complex, adjoint=lambda y, out: WIDE.conj().T @ y, out_shape=2
    )
    for A in (given, as_operator(aslinearoperator(WIDE), "A", any_shape=True)):
        np.testing.assert_array_equal(product_on_host(A._adjoint, np.ones(2)), WIDE.conj().sum(axis=0))
    assert as_operator(2 * LinearOperator((2, 2), lambda x: x), "A")._adjoint is None


@pytest.mark.parametrize("A", [WIDE, aslinearoperator(WIDE), Operator(differences, 3, args=(1.0,), out_shape=2)])
def test_solve_sends_a_rectangular_system_to_lstsq(A):
    with pytest.raises(ValueError, match=r"square.*lstsq\(A, b\)"):
        itersolve.solve(A, np.ones(2))


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"adjoint": lambda j, y: 0.0}, TypeError, "must take 1 indices, u and 1 args"),
        ({"adjoint": WIDE}, TypeError, "plain function"),
        ({"out_shape": (2, 2)}, TypeError, "must take 2 indices"),
        ({"out_shape": ()}, ValueError, "out_shape is that of A x"),
        ({"out_shape": 3, "hermitian": True}, ValueError, "for a square Operator"),
    ],
)
def test_a_bad_adjoint_or_shape_is_refused(keywords, error, words):
    with pytest.raises(error, match=words):
        Operator(differences, 4, args=(1.0,), **keywords)
