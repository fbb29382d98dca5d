"""Small systems, and their derivatives by NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.judge import line, random_vector

KINDS = ["symmetric", "nonsymmetric", "complex"]
FRAMEWORKS = ["torch", "torch compiled", "jax", "jax compiled"]
TIGHT = {"rtol": 1e-13}


def all_on_a_card(names, cases, *on_the_cpu):
    """Parametrizes with `place` too. The frameworks take seconds to compile each case, so the CPU gets a few."""
    names = [*names.split(), "place"]

    def placed(case, place):
        values = case if isinstance(case, tuple) else (case,)
        return pytest.param(*values, place, marks=pytest.mark.gpu if place == "cuda" else ())

    both = [*(placed(case, "cpu") for case in on_the_cpu), *(placed(case, "cuda") for case in cases)]
    return pytest.mark.parametrize(names, both, indirect=[name for name in names if name in ("framework", "place")])


def matrix(kind, rows=4):
    """In CSR. Unless it is symmetric, neither is its pattern."""
    if kind == "symmetric":
        return line(rows, 4.0)
    A = sp.csr_array(line(rows, 4.0) + sp.eye_array(rows, k=2))
    A.data = A.data + 0.3 * random_vector(A.nnz, complex if kind == "complex" else float, seed=1)
    return A


def exact(A, b, weights):
    """`x`, and the gradients of `(weights * x).sum()` in the dense `A` and in `b`, with no conjugates."""
    inverse = np.linalg.pinv(A.toarray() if sp.issparse(A) else A)
    x, adjoint = inverse @ b, inverse.T @ weights
    return x, -adjoint.reshape(len(b), -1) @ x.reshape(len(b), -1).T, adjoint


def on_pattern(dense, A):
    """In the order of `A.data`."""
    entries = A.tocoo()
    return dense[entries.row, entries.col].reshape(A.data.shape)


def assert_close(actual, expected, tolerance=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def sparse_tensor(torch, A, values):
    """With the pattern and the layout of `A`. But PyTorch differentiates only COO's constructor in complex values."""
    if A.format == "coo" or (values.is_complex() and values.requires_grad):
        return torch.sparse_coo_tensor(
            torch.as_tensor(np.stack(A.tocoo().coords), device=values.device), values, A.shape
        )
    indices = (torch.as_tensor(array, device=values.device) for array in (A.indptr, A.indices))
    return getattr(torch, f"sparse_{A.format}_tensor")(*indices, values, A.shape, device=values.device)
