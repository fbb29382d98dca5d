"""The programs in solvers/ that show a field split and a preconditioner of one's own, against independent answers."""

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

import itersolve
from solvers import cavity, deflation
from tests.devices import never_compiled

VISCOSITY = 0.05


def derivative(function, axis, step=1e-3):
    dx, dy = step * np.eye(2)[axis]
    return lambda x, y: (function(x + dx, y + dy) - function(x - dx, y - dy)) / (2 * step)


def stream_function(x, y):
    """Its flow sticks to three walls, and slides along the lid."""
    return np.sin(np.pi * x) ** 2 * y**2 * (y - 1)


def pressure(x, y):
    return np.cos(np.pi * x) * y


VELOCITY = derivative(stream_function, 1), derivative(lambda x, y: -stream_function(x, y), 0)


def force(x, y):
    """What the Navier-Stokes equations need for that flow."""
    return [
        derivative(pressure, k)(x, y)
        + sum(
            VELOCITY[axis](x, y) * derivative(own, axis)(x, y)
            - VISCOSITY * derivative(derivative(own, axis), axis)(x, y)
            for axis in range(2)
        )
        for k, own in enumerate(VELOCITY)
    ]


@pytest.mark.slow
def test_the_cavity_tends_to_a_known_flow_at_second_order(where):
    errors = []
    for n in (20, 40):
        flow = cavity.steady_flow(n, VISCOSITY, lambda x: VELOCITY[0](x, 1), force, device=where)
        faces, centres = np.arange(1, n) / n, (np.arange(n) + 0.5) / n
        points = (faces, centres), (centres, faces), (centres, centres)
        exact = (function(x[:, None], y) for function, (x, y) in zip((*VELOCITY, pressure), points, strict=True))
        errors.append([np.sqrt(np.mean((own - known) ** 2)) for own, known in zip(flow[:3], exact, strict=True)])
        assert max(flow.iterations) <= 30
    assert max(errors[1]) < 1e-3
    assert min(np.divide(*errors)) > 3.5


@never_compiled
def test_deflation_matches_a_direct_solve_in_far_fewer_iterations(where):
    conductivity = deflation.inclusions(3)
    A = deflation.diffusion(conductivity)
    b, M = np.ones(A.shape[0]), deflation.Deflation(deflation.indicators(conductivity > 1))
    deflated, scaled = (itersolve.solve(A, b, M=each, rtol=1e-7, device=where) for each in (M, "jacobi"))
    np.testing.assert_allclose(deflated.x, spsolve(A, b), rtol=1e-5)
    assert deflated.method == "cg" and deflated.iterations < scaled.iterations / 3
