"""`solve` with right-hand sides as columns."""

import numpy as np
import pytest

import itersolve
from itersolve import BatchResult, Operator, Result
from itersolve.solving import batch_prices
from tests.judge import line, random_vector
from tests.operators.test_operators import heat, heat_matrix
from tests.solving.test_solve_many import right_hand_sides

A = line(7, 3.0)
B = right_hand_sides(3, 7).T.copy()


def check(X, matrix=A, B=B, rtol=1e-8):
    assert X.shape == B.shape
    assert (np.linalg.norm(B - matrix @ X, axis=0) <= rtol * np.linalg.norm(B, axis=0)).all()


@pytest.mark.parametrize("given", [B, np.asfortranarray(B), B.tolist()], ids=["C", "F", "lists"])
def test_columns_give_a_batch_result(where, given):
    result = itersolve.solve(A, given, device=where)
    assert isinstance(result, BatchResult)
    assert result.converged.tolist() == [True] * 3
    assert result.iterations[0] == 0
    check(result.x)


def test_a_square_array_is_columns_too_and_one_column_is_a_vector(where):
    square = random_vector(49).reshape(7, 7)
    check(itersolve.solve(A, square, device=where).x, B=square)
    single = itersolve.solve(A, B[:, 1:2], device=where)
    assert isinstance(single, Result)
    assert single.x.shape == (7, 1)
    assert itersolve.solve(A, B[:, :0], device=where).x.shape == (7, 0)


def test_guesses_out_and_submit(where):
    with itersolve.Solver(A, device=where) as solver:
        check(X := solver.submit(B).result().x)
        assert not solver.solve(B, X).iterations.any()
        assert solver.solve(B, X[:, 2]).iterations.tolist()[::2] == [0, 0]
        assert solver.solve(2 * B, X, out=X).x is X
        check(X, B=2 * B)
    assert not itersolve.solve(A, 2 * B, x0=X, device=where).iterations.any()


@pytest.mark.parametrize("route", ["blocks", "group", "one by one"])
def test_each_route_takes_columns_on_the_device_and_on_the_host(card, to_device, monkeypatch, route):
    monkeypatch.setattr(batch_prices, "blocks_win", lambda *args: route == "blocks")
    monkeypatch.setattr(batch_prices, "group_width", lambda *args: 2 if route == "group" else 1)
    matrix, guess = line(7, 99.0), to_device(np.zeros(7))
    with itersolve.Solver(matrix, method="jacobi", rtol=0.01, device="cuda", mode="plain") as solver:
        check(solver.solve(to_device(B), guess).x.copy_to_host(), matrix, rtol=0.01)
        check(solver.solve(B).x, matrix, rtol=0.01)
        solver.solve(B, out=(out := to_device(np.zeros_like(B))))
        check(out.copy_to_host(), matrix, rtol=0.01)


@pytest.mark.parametrize("trans", ["T", "H"])
def test_transposed_columns(where, trans):
    matrix = A.toarray() + 1j * np.eye(7, k=1)
    with itersolve.Solver(matrix, device=where) as solver:
        X = solver.solve((1 + 2j) * B, trans=trans).x
    check(X, matrix.T if trans == "T" else matrix.conj().T, (1 + 2j) * B)


def test_an_operators_own_shape_is_one_vector(where):
    capacity, columns = np.ones((6, 5)), right_hand_sides(2, 30).T
    with itersolve.Solver(Operator(heat, (6, 5), args=(capacity, 1.0), hermitian=True), device=where) as solver:
        assert isinstance(solver.solve(capacity), Result)
        check(solver.solve(columns).x, heat_matrix(capacity, 1), columns)


@pytest.mark.parametrize(
    "call",
    [
        lambda: itersolve.solve(A, B.T),
        lambda: itersolve.solve_many(A, B),
        lambda: itersolve.Solver(A, device="cpu").solve(B.T),
        lambda: itersolve.Solver(A, device="cpu").solve_many(B),
    ],
)
def test_a_wrong_shape_says_which_takes_columns_and_which_rows(call):
    with pytest.raises(
        ValueError, match=r"solve takes .* columns, of shape \(7, k\), and solve_many as rows, \(k, 7\)"
    ):
        call()


def test_guesses_of_a_wrong_shape():
    with pytest.raises(ValueError, match=r"x0 has shape \(3, 7\), but b has shape \(7, 3\)"):
        itersolve.solve(A, B, x0=B.T)
