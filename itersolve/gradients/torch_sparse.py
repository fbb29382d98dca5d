"""Takes a sparse tensor apart, so that gradients reach whatever its values came from.

PyTorch's own way back through a sparse tensor has two faults. Its constructors and `values()` drop higher derivatives
without a word, and for compressed rows it goes through a dense matrix. So they get help here. A compiled
training step may run the backward pass, which must not be traced: PyTorch traces no sparse tensor.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_MAKES_COO, _MAKES_COMPRESSED = "SparseCooTensorWithDimsAndTensorsBackward0", "SparseCompressedTensorBackward0"


def parts_of(A: Tensor) -> tuple[str, Tensor, Tensor | None, Tensor | None]:
    """Its format, its values, and its outer and inner indices."""
    if A.layout == torch.strided:
        return "dense", A, None, None
    if (format := _format(A)) is None:
        raise TypeError(f"A is a {A.ndim}-D tensor in {A.layout}: pass a 2-D one in sparse CSR or COO, or a dense one")
    if not (A.requires_grad and torch.is_grad_enabled()):
        return format, A._values() if format == "coo" else A.values(), *_indices(A)
    node: Any = A.grad_fn
    if node is not None and node.name() == _MAKES_COMPRESSED and not A.retains_grad:
        return format, node._saved_values, *_indices(A)
    _keep_higher_derivatives(node)
    A = A.coalesce() if format == "coo" else A
    return format, _Values.apply(A), *_indices(A)


def _format(A: Tensor) -> str | None:
    """None unless it is a sparse matrix of single entries."""
    format = str(A.layout).removeprefix("torch.sparse_")
    return format if format in ("csr", "csc", "coo") and A.ndim == 2 and not A.dense_dim() else None


def _indices(A: Tensor) -> tuple[Tensor, Tensor]:
    if A.layout == torch.sparse_coo:
        return A._indices()[0], A._indices()[1]
    if A.layout == torch.sparse_csr:
        return A.crow_indices(), A.col_indices()
    return A.ccol_indices(), A.row_indices()


class _Values(torch.autograd.Function):
    """Those of a sparse tensor, which in COO must be coalesced. This and `_OnPattern` are each other's derivative."""

    @staticmethod
    def forward(A: Tensor) -> Tensor:
        return A.values().detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.pattern = inputs[0].layout, inputs[0].shape
        ctx.save_for_backward(*_indices(inputs[0]))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, of_values: Tensor) -> Any:
        return _OnPattern.apply(of_values, *ctx.saved_tensors, *ctx.pattern)


class _OnPattern(torch.autograd.Function):
    """A sparse tensor with these values."""

    @staticmethod
    def forward(values: Tensor, outer: Tensor, inner: Tensor, layout: torch.layout, shape: torch.Size) -> Tensor:
        values = values.resolve_conj().resolve_neg()
        options: dict[str, Any] = {"device": values.device, "check_invariants": False}
        if layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(torch.stack([outer, inner]), values, shape, is_coalesced=True, **options)
        return torch.sparse_compressed_tensor(outer, inner, values, shape, layout=layout, **options)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.layout = inputs[3]
        ctx.save_for_backward(*inputs[1:3])

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, of_tensor: Tensor) -> Any:
        return _entries(of_tensor, *_coordinates(ctx.layout, *ctx.saved_tensors)), None, None, None, None


def _coordinates(layout: torch.layout, outer: Tensor, inner: Tensor) -> tuple[Tensor, Tensor]:
    if layout != torch.sparse_coo:
        outer = torch.repeat_interleave(outer.diff(), output_size=len(inner))
    return (inner.long(), outer.long()) if layout == torch.sparse_csc else (outer.long(), inner.long())


def _entries(A: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Of a tensor in any layout, differentiably."""
    if A.layout == torch.strided:
        return A[rows, columns]
    A = A.coalesce() if A.layout == torch.sparse_coo else A
    own_rows, own_columns = _coordinates(A.layout, *_indices(A))
    present, order = (own_rows * A.shape[1] + own_columns).sort()
    wanted, values = rows * A.shape[1] + columns, _Values.apply(A)[order]
    positions = torch.searchsorted(present, wanted)
    present, values = torch.cat([present, present.new_full((1,), -1)]), torch.cat([values, values.new_zeros(1)])
    return torch.where(present[positions] == wanted, values[positions], 0)


def _keep_higher_derivatives(last: Any) -> None:
    """Finds each sparse constructor that a matrix was computed from. No node of the graph is looked at twice."""
    nodes = [last]
    while nodes:
        node = nodes.pop()
        if node is None or __name__ in node.metadata or len(node._input_metadata[0].shape) != 2:
            continue
        node.metadata[__name__] = True
        if node.name() not in (_MAKES_COO, _MAKES_COMPRESSED):
            nodes.extend(earlier for earlier, _ in node.next_functions)
        elif _format(made := node._saved_result) is not None:
            node.register_hook(partial(_with_a_graph, made.layout, _indices(made)))


@torch.compiler.disable
def _with_a_graph(layout: torch.layout, indices: Any, of_values: Any, of_tensor: Any) -> tuple[Tensor] | None:
    """The entries of the tensor's gradient at the values' indices, as PyTorch has just found them."""
    gradient = of_tensor[0]
    if gradient is None or not (gradient.requires_grad and torch.is_grad_enabled()):
        return None
    return (_entries(gradient, *_coordinates(layout, *indices)),)
