"""Takes a sparse tensor apart, so that gradients reach whatever its values came from.

PyTorch's own way back through a sparse tensor's constructor has two faults. It drops second derivatives without a word,
and for compressed rows it goes through a dense matrix. So the two constructors get help here.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_CONVERSIONS = ("CoalesceBackward0", "ToSparseCsrBackward0", "ToSparseCscBackward0")


def parts_of(A: Tensor) -> tuple[str, Tensor, Tensor | None, Tensor | None]:
    """Its format, its values, and its outer and inner indices."""
    if A.layout == torch.strided:
        return "dense", A, None, None
    format = str(A.layout).removeprefix("torch.sparse_")
    if format not in ("csr", "csc", "coo") or A.ndim != 2 or A.dense_dim():
        raise TypeError(f"A is a {A.ndim}-D tensor in {A.layout}: pass a 2-D one in sparse CSR or COO, or a dense one")
    if is_differentiated := A.requires_grad and torch.is_grad_enabled():
        _keep_second_derivatives(A.grad_fn)
    if format == "coo":
        if not is_differentiated:
            return format, A._values(), A._indices()[0], A._indices()[1]
        A = A.coalesce()
        return format, A.values(), A.indices()[0], A.indices()[1]
    indices = (A.crow_indices(), A.col_indices()) if format == "csr" else (A.ccol_indices(), A.row_indices())
    node: Any = A.grad_fn
    goes_round = is_differentiated and _name(node) == "SparseCompressedTensorBackward0" and not A.retains_grad
    return format, node._saved_values if goes_round else A.values(), *indices


def _name(node: Any) -> str | None:
    return None if node is None else str(node.name())


def _keep_second_derivatives(node: Any) -> None:
    """If the tensor came from `sparse_coo_tensor`, directly or by a change of layout."""
    while _name(node) in _CONVERSIONS:
        node = node.next_functions[0][0]
    if _name(node) == "SparseCooTensorWithDimsAndTensorsBackward0" and __name__ not in node.metadata:
        node.metadata[__name__] = node.register_hook(partial(_differentiable_entries, node._saved_result._indices()))


def _differentiable_entries(indices: Tensor, of_values: Any, of_tensor: Any) -> tuple[Tensor] | None:
    """The entries of the tensor's gradient at the values' indices, as PyTorch has just found them, but with a graph."""
    gradient = of_tensor[0]
    if gradient is None or not (gradient.requires_grad and torch.is_grad_enabled()):
        return None
    if gradient.layout == torch.strided:
        return (gradient[indices[0], indices[1]],)
    gradient = gradient.to_sparse_coo().coalesce()
    wanted, present = (pairs[0] * gradient.shape[1] + pairs[1] for pairs in (indices, gradient.indices()))
    positions = torch.searchsorted(present, wanted).clamp(max=len(present) - 1)
    return (torch.where(present[positions] == wanted, gradient.values()[positions], 0),)
