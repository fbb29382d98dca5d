"""Whatever the system, `converged` and `residual` are those of the `x` returned."""

import os

import numpy as np
import pytest
import scipy.sparse as sp

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import itersolve
from judge import check, random_vector
from test_conformance import TABLE

EXAMPLES = int(os.environ.get("ITERSOLVE_EXAMPLES", 15))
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
def systems(draw, dtype, storage):
    limits, seed = np.finfo(dtype), draw(st.integers(0, 1000))
    if storage in ("dense", "CSR"):
        n = draw(st.integers(1, 12))
        basis, _ = np.linalg.qr(random_vector(n * n, np.result_type(dtype, float), seed).reshape(n, n))
        spread = np.logspace(0, -draw(st.integers(0, limits.precision + 3)), n)
        A = basis * SPECTRA[draw(st.sampled_from(list(SPECTRA)))](spread) @ basis.conj().T
        A += draw(st.sampled_from([0, 0, 1e-6, 1])) * np.triu(A, 1)
        np.fill_diagonal(A, A.diagonal().real)
    else:
        n, grid = 81, itersolve.gallery.poisson2d(9).toarray()
        A = np.triu(grid, 1) + draw(st.sampled_from([1, 1, 0.5, -1])) * np.tril(grid, -1)
        A += draw(st.sampled_from([8, 4, 2, 0.01, -5])) * np.eye(n)
        if storage == "diagonals":
            A += 0.001 * np.diag(random_vector(n, seed=seed))
        A[0] *= draw(st.sampled_from([1, 1, 1e6, 1e-6]))
    reach = limits.maxexp * 2 // 5  # two such scales together stay in range, and their squares do not
    scale_A, scale_b = (2.0 ** draw(st.just(0) | st.integers(-reach, reach)) for _ in range(2))
    x = random_vector(n, dtype, seed + 1)
    b = draw(st.sampled_from([A @ x, x, np.eye(n)[0]]))
    x0 = draw(st.sampled_from([None, None, x, 1e6 * x]))
    options = {
        "rtol": float(limits.eps) * draw(st.sampled_from([1e4, 100, 10, 2, 1, 0.5, 0.01, 0])),
        "atol": float(limits.eps) * scale_A * scale_b * draw(st.sampled_from([0, 0, 1, 1000])),
        "maxiter": draw(st.sampled_from([300, 300, n, 1, 0])),
        "x0": None if x0 is None else (scale_b * x0).astype(dtype),
    }
    A = (scale_A * A).astype(dtype)
    return A if storage == "dense" else sp.csr_array(A), (scale_A * scale_b * b).astype(dtype), options


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), PLANS)
def test_converged_agrees_with_the_true_residual(where, method, M, dtype, storage):
    @settings(
        max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(systems(dtype, storage))
    def agrees(system):
        A, b, options = system
        try:
            result = itersolve.solve(A, b, method=method, M=M, device=where, warn=False, **options)
        except ValueError as refusal:
            assert method != "auto"
            assert any(words in str(refusal) for words in ("diagonal", "Hermitian", "definite")), refusal
        else:
            check(result, A, b, options["rtol"], options["atol"])
            assert result.iterations <= options["maxiter"]

    agrees()
