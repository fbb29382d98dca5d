"""Whatever the system, `converged` and `residual` are those of the `x` returned."""

import os
from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import itersolve
from tests.devices import wide, wide_on_the_cpu
from tests.judge import check, random_vector
from tests.methods.test_conformance import TABLE

EXAMPLES = int(os.environ.get("ITERSOLVE_EXAMPLES", 15))
EASY_EXAMPLES = 6
# Only plans that other tests compile anyway: a new one costs seconds.
FORMATS = {"dense": "dense", "sparse": "diagonals"}
PLANS = [
    *((method, M, dtype, FORMATS[storage]) for method, M, dtype, storage in TABLE if M in (None, "jacobi")),
    *((method, None, "float64", "CSR") for method in ("jacobi", "cg", "minres", "bicgstab", "gmres")),
    *((method, None, "float64", "table") for method in ("jacobi", "cg")),
    ("auto", "auto", "float64", "CSR"),
]
PLANS = [plan for plan in PLANS if plan[0] not in ("gauss_seidel", "sor") or plan[2] in ("float64", "complex64")]
SPECTRA = {
    "definite": lambda values: values,
    "indefinite": lambda values: values * (-1) ** np.arange(len(values)),
    "negative": lambda values: -values,
    "singular": lambda values: values * (np.arange(len(values)) % 3 != 1),
    "repeated": lambda values: values[np.arange(len(values)) % 2 * -1],
}


@st.composite
def systems(draw, dtype, storage, easy):
    """An easy one is Hermitian, definite and well conditioned, so every method must solve it, at any scale."""

    def choose(first, *harder):
        return first if easy else draw(st.sampled_from([first, *harder]))

    limits, seed = np.finfo(dtype), draw(st.integers(0, 1000))
    if storage in ("dense", "CSR"):
        n = draw(st.integers(1, 12))
        basis, _ = np.linalg.qr(random_vector(n * n, np.result_type(dtype, float), seed).reshape(n, n))
        spread = np.logspace(0, -0.2 if easy else -draw(st.integers(0, limits.precision + 3)), n)
        A = basis * SPECTRA[choose(*SPECTRA)](spread) @ basis.conj().T
        A += choose(0, 0, 1e-6, 1) * np.triu(A, 1)
        np.fill_diagonal(A, A.diagonal().real)
    else:
        n, grid = 81, itersolve.gallery.poisson2d(9).toarray()
        A = np.triu(grid, 1) + choose(1, 1, 0.5, -1) * np.tril(grid, -1)
        A += choose(8, 4, 2, 0.01, -5) * np.eye(n)
        if storage == "diagonals":
            A += 0.001 * np.diag(random_vector(n, seed=seed))
        A[0] *= choose(1, 1, 1e6, 1e-6)
    reach = limits.maxexp * 2 // 5  # two such scales together stay in range, and their squares do not
    scale_A, scale_b = (2.0 ** draw(st.just(0) | st.integers(-reach, reach)) for _ in range(2))
    x = random_vector(n, dtype, seed + 1)
    b = draw(st.sampled_from([A @ x, x, np.eye(n)[0]]))
    x0 = choose(None, None, x, 1e6 * x)
    options = {
        "rtol": float(limits.eps) * choose(1e4, 100, 10, 2, 1, 0.5, 0.01, 0),
        "atol": float(limits.eps) * scale_A * scale_b * choose(0, 0, 1, 1000),
        "maxiter": choose(300, 300, n, 1, 0),
        "x0": None if x0 is None else (scale_b * x0).astype(dtype),
    }
    A = (scale_A * A).astype(dtype)
    return A if storage == "dense" else sp.csr_array(A), (scale_A * scale_b * b).astype(dtype), options


def outcomes_of(examples, where, method, M, dtype, storage, easy=False):
    """Judges the solve of each system, and counts how they end."""
    outcomes = Counter()

    @settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(systems(dtype, storage, easy))
    def agrees(system):
        A, b, options = system
        try:
            result = itersolve.solve(A, b, method=method, M=M, device=where, warn=False, **options)
        except ValueError as refusal:
            assert method != "auto"
            assert any(words in str(refusal) for words in ("diagonal", "Hermitian", "definite")), refusal
            outcomes["refused"] += 1
        else:
            check(result, A, b, options["rtol"], options["atol"])
            assert result.iterations <= options["maxiter"]
            if result.converged:
                outcomes["solved" if result.iterations else "solved by the guess"] += 1
            else:
                outcomes["failed"] += 1

    agrees()
    return outcomes


@wide
@pytest.mark.parametrize(("method", "M", "dtype", "storage"), PLANS)
def test_converged_agrees_with_the_true_residual(where, method, M, dtype, storage):
    outcomes = outcomes_of(EXAMPLES, where, method, M, dtype, storage)
    # Most of these systems are hopeless, and which are drawn changes with Hypothesis. Easy ones follow.
    assert outcomes["solved"] >= 1, outcomes
    assert outcomes["failed"] >= 1, outcomes


@wide_on_the_cpu
@pytest.mark.parametrize(("method", "M", "dtype", "storage"), PLANS)
def test_every_easy_system_is_solved(where, method, M, dtype, storage):
    assert outcomes_of(EASY_EXAMPLES, where, method, M, dtype, storage, easy=True) == {"solved": EASY_EXAMPLES}
