"""The solve as operators of PyTorch, which `torch.compile` keeps whole. They take a system by its number."""

import gc
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_scalar

from itersolve.gradients.entries import write_coordinates
from itersolve.gradients.system import FORWARD, Arrays, MatrixSystem, SolverSystem, System, named_by, ticket_for, view
from itersolve.solving.solver import Solver
from itersolve.support.dtypes import DType

_WAITS_FOR_THE_GPU = (torch.Tag.cudagraph_unsafe,)


class CompiledCall:
    """A call of `solve` in a compiled function. That tells nobody when it is dropped, so a solver is held weakly."""

    def __init__(self, solver: Solver | None, keywords: dict[str, Any]) -> None:
        self._solver, self._keywords = None if solver is None else weakref.ref(solver), keywords

    @property
    def solver(self) -> Solver:
        solver = None if self._solver is None else self._solver()
        assert solver is not None  # the function's guard has seen it, and then its ticket holds it
        return solver

    def system(self, values: Tensor | None) -> System:
        layout = None if values is None else (tuple(values.shape), numpy_type(values.dtype))
        if self._solver is not None:
            return SolverSystem(self.solver, layout, self._keywords)
        assert layout is not None
        return MatrixSystem.of_arrays("dense", *layout, self._keywords)


_compiled_calls: list[CompiledCall] = []


def numpy_type(dtype: torch.dtype) -> DType:
    return np.dtype(str(dtype).removeprefix("torch."))


def torch_type(dtype: DType) -> torch.dtype:
    converted: torch.dtype = getattr(torch, dtype.name)
    return converted


def can_be_compiled(A: object, keywords: dict[str, Any]) -> bool:
    """PyTorch traces no sparse tensor, and cannot make other objects into constants of a graph.

    Nor can an operator have a rule for forward mode, which would take `x` for a constant, or for `torch.func`.
    """
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return False
    is_plain = all(value is None or isinstance(value, str | int | float) for value in keywords.values())
    return is_plain and (isinstance(A, Solver) or (isinstance(A, Tensor) and A.layout == torch.strided))


def compiled_call(A: Any, b: Tensor, values: Any, keywords: dict[str, Any]) -> tuple[int, str, Any, torch.dtype]:
    """While a function is traced: the number of its system, the values' format, and the shape and the type of `x`."""
    constants = {name: guard_scalar(v) if isinstance(v, int | float) else v for name, v in keywords.items()}
    if isinstance(A, Solver):
        shape = None if values is None else tuple([guard_scalar(extent) for extent in values.shape])
        number, format, of_x, dtype = _register(id(A), shape, getattr(values, "dtype", None), b.dtype, **constants)
        return number, format, of_x, dtype
    number, format, _, dtype = _register(0, (0, 0), values.dtype, b.dtype, **constants)  # its size may vary
    return number, format, tuple(values.shape[:1]), dtype


@torch.compiler.assume_constant_result
def _register(solver_id: int, shape: Any, dtype: Any, b: torch.dtype, **keywords: Any) -> Any:
    """It runs once, in place of being traced. Only constants can be passed to it, so a solver comes as its `id`."""
    solver = next(each for each in gc.get_objects() if id(each) == solver_id) if solver_id else None
    _compiled_calls.append(call := CompiledCall(solver, keywords))
    system = call.system(None if shape is None else torch.empty(shape, dtype=dtype, device="meta"))
    return ticket_for(call), system.format, system.shape, torch_type(system.solution_type(numpy_type(b)))


def run(system: System, trans: str, arrays: Arrays[Any], ticket: Tensor | None) -> tuple[Tensor, Tensor]:
    """Returns `x` and a ticket. What that stands for lives as long as its storage, which autograd frees in due time."""
    arrays = Arrays(*(None if array is None else array.detach().resolve_conj().resolve_neg() for array in arrays))
    if trans == FORWARD:
        x, kept = system.forward(arrays)
        ticket = torch.tensor(ticket_for(kept), device="cpu")
        weakref.finalize(ticket.untyped_storage(), lambda *held: None, kept, system)
        return x, ticket
    assert ticket is not None
    # A solve returns a finite x whatever its b, which would hide a NaN in a cotangent. So the NaN goes round it.
    is_finite = arrays.b.isfinite().all(dim=-1, keepdim=True)
    x = system.derivative(int(ticket), trans, arrays._replace(b=torch.where(is_finite, arrays.b, 0).contiguous()))
    return torch.where(is_finite, x, torch.nan), torch.zeros_like(ticket)


@torch.library.custom_op("itersolve::solve", mutates_args=(), tags=_WAITS_FOR_THE_GPU)
def solve_op(
    number: int,
    format: str,
    trans: str,
    b: Tensor,
    x0: Tensor | None,
    values: Tensor | None,
    outer: Tensor | None,
    inner: Tensor | None,
    ticket: Tensor | None,
) -> tuple[Tensor, Tensor]:
    named = named_by(number)
    system = named.system(values) if isinstance(named, CompiledCall) else named
    return run(system, trans, Arrays(b, x0, values, outer, inner), ticket)


@solve_op.register_fake
def _like_a_solution(number: int, format: str, trans: str, b: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return b.new_empty(b.shape), torch.empty((), dtype=torch.int64, device="cpu")


@torch.library.custom_op("itersolve::coordinates", mutates_args=(), tags=_WAITS_FOR_THE_GPU)
def coordinates_op(number: int, count: int, device: torch.device) -> Tensor:
    """Of the values of a system's solver."""
    coordinates = _like_coordinates(number, count, device)
    write_coordinates(named_by(number).solver, view(coordinates, "the coordinates"))
    return coordinates


def _like_coordinates(number: int, count: int, device: torch.device) -> Tensor:
    return torch.empty((2, count), dtype=torch.int32, device=device)


coordinates_op.register_fake(_like_coordinates)
