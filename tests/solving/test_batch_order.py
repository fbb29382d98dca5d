"""No system of a batch affects another's result, so their order does not matter."""

import numpy as np
import pytest

import itersolve
from itersolve import Status, gallery
from itersolve.preconditioners import AMG
from tests.every_device import device as device
from tests.judge import line, norm, random_vector, true_residual

RTOL = 1e-3


def with_values(A, values):
    result = A.copy()
    result.data = values
    return result


def in_each_order(A, values, orders, dense=False, **options):
    """Checks that all agree, and returns the first. The solver is made with the first matrix of each order."""
    values, B, results = np.array(values), random_vector(len(values) * A.shape[0]).reshape(len(values), -1), []
    for order in map(list, orders):
        matrices, options = [with_values(A, own) for own in values[order]], options | {"rtol": RTOL, "warn": False}
        if dense:
            batch = itersolve.solve_many(np.array([matrix.toarray() for matrix in matrices]), B[order], **options)
        else:
            batch = itersolve.solve_many(matrices[0], B[order], values=values[order], **options)
        for matrix, b, x, converged in zip(matrices, B[order], batch.x, batch.converged, strict=True):
            assert converged == (true_residual(matrix, b, x) <= RTOL * norm(b))
        back = np.argsort(order)
        results.append([field[back] for field in (batch.status, batch.iterations, batch.residual, batch.x)])
    for other in results[1:]:
        for found, expected in zip(other, results[0], strict=True):
            np.testing.assert_array_equal(found, expected)
    return results[0][0].tolist()


def rotations(count):
    return [np.roll(np.arange(count), -first) for first in range(count)]


def test_matrices_that_call_for_different_methods(device):
    A = line(6, 9.0)
    row, column = A.tocoo().coords
    nonsymmetric = np.where(column > row, -3.0, A.data)
    negative = np.where((row == column) & (row % 2 == 0), -9.0, A.data)
    indefinite = np.where(row + column == 1, -30.0, A.data)  # though its diagonal is positive
    values = [A.data, nonsymmetric, negative, indefinite]
    assert in_each_order(A, values, rotations(4)[::3], device=device) == [Status.CONVERGED] * 4


def test_multigrid_is_built_for_each_matrix(where):
    A = gallery.poisson2d(8)
    row, column = A.tocoo().coords
    weak_across = np.where(abs(row - column) == 1, -1e-3, np.where(row == column, 2.002, -1.0))
    M = AMG(max_coarse=30, strength=("symmetric", {"theta": 0.1}))
    statuses = in_each_order(A, [A.data, weak_across, 3 * A.data], rotations(3), M=M, device=where)
    assert statuses == [Status.CONVERGED] * 3


@pytest.mark.parametrize(
    ("M", "dense"),
    [("jacobi", False), ("block_jacobi", True), pytest.param("chebyshev", False, marks=pytest.mark.slow)],
)
def test_a_matrix_that_the_preconditioner_refuses_fails_alone_even_if_it_is_first(device, M, dense):
    A = line(6, 9.0)
    row, column = A.tocoo().coords
    values = [np.where((row == 2) | (column == 2), 0, A.data), A.data, 2 * A.data]
    statuses = in_each_order(A, values, rotations(3)[:2], dense, M=M, device=device)
    assert statuses == [Status.NON_FINITE, Status.CONVERGED, Status.CONVERGED]


def test_so_does_one_that_multigrid_refuses(where):
    A = gallery.poisson2d(23)
    row, column = A.tocoo().coords
    values = [np.where((row == 2) & (column == 2), 0, A.data), A.data, 2 * A.data]
    statuses = in_each_order(A, values, rotations(3), M="amg", device=where)
    assert statuses == [Status.NON_FINITE, Status.CONVERGED, Status.CONVERGED]


def test_a_batch_leaves_the_solvers_own_matrix_as_it_was(device):
    A, b = line(6, 9.0), random_vector(6)
    with itersolve.Solver(A, M="block_jacobi", rtol=RTOL, device=device) as solver:
        x = solver.solve(b).x
        solver.solve_many([b, b], values=[2 * A.data, 3 * A.data])
        np.testing.assert_array_equal(solver.solve(b).x, x)
