"""Finds a tracer that an Operator's functions have captured.

JAX cannot see that the solve depends on it. Under `jit` it would return a gradient of zero and never run the solve.
"""

import gc
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import jax

from itersolve.operators.function import Operator
from itersolve.solving.solver import Solver

_MOST_OBJECTS = 10_000  # the nearest come first, so a function that reaches a whole program costs little


def refuse_captured_tracers(operator: Operator) -> None:
    found: list[Any] = [operator]
    seen = {id(operator)}
    for holder in found:
        if isinstance(holder, jax.core.Tracer):
            raise TypeError(
                "a function of A refers to a JAX tracer, and itersolve.jax.solve is differentiable only in b and in a "
                "matrix's values: make the Operator outside jit, grad and vmap, or give the matrix's entries"
            )
        if len(found) < _MOST_OBJECTS:
            new = {id(each): each for each in _held_by(holder) if id(each) not in seen}
            found.extend(new.values())
            seen.update(new)


def _held_by(holder: Any) -> list[Any]:
    if isinstance(holder, FunctionType):
        return [*gc.get_referents(*holder.__closure__ or ()), holder.__defaults__, holder.__kwdefaults__, vars(holder)]
    if isinstance(holder, MethodType):
        return [holder.__func__, holder.__self__]
    if isinstance(holder, partial):
        return [holder.func, holder.args, holder.keywords]
    if isinstance(holder, dict | list | tuple):
        return list(holder.values() if isinstance(holder, dict) else holder)
    if isinstance(holder, ModuleType | type | Solver | jax.Array):
        return []
    return list(getattr(holder, "__dict__", {}).values())
