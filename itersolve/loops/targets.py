"""The arrays that a loop or a graph writes: refuses those that cannot take it, and tells PyTorch of the rest."""

from collections.abc import Iterable, Mapping
from typing import TypeGuard

import numpy as np

from itersolve.gpu.arrays import DeviceArray, why_not_writeable
from itersolve.gpu.libraries import note_write
from itersolve.gpu.values import Value
from itersolve.loops.calls import Call
from itersolve.loops.operands import Leaf, leaves
from itersolve.loops.writes import Writes, kernel_writes


class Targets:
    """Kernels are read only if that matters for some array, and then once."""

    def __init__(self, calls: Iterable[Call], swapped: Iterable[Leaf] = ()) -> None:
        self._calls, self._swapped = list(calls), set(swapped)
        self._writes: dict[str, Writes] | None = None

    def check(self, values: Mapping[Leaf, Value]) -> None:
        for leaf, value in values.items():
            if not isinstance(value, np.generic) and (reason := why_not_writeable(value)):
                for writer, writes in self._writes_by_label(values).items():
                    # A write to a tensor's hidden copy would be lost without a trace, so a doubt is enough there.
                    if leaf in (writes.possible if _is_tensor(value) else writes.certain):
                        raise ValueError(f"{leaf} is {reason}, and {writer} writes to it: pass a copy")

    def note_writes(self, values: Mapping[Leaf, Value]) -> None:
        for leaf, value in values.items():
            if _is_tensor(value) and any(leaf in writes.possible for writes in self._writes_by_label(values).values()):
                note_write(value.array)

    def _writes_by_label(self, values: Mapping[Leaf, Value]) -> dict[str, Writes]:
        if self._writes is None:
            arrays = {leaf: value for leaf, value in values.items() if not isinstance(value, np.generic)}
            dimensions = {leaf: max(len(a.shape), 1) + (a.dtype.names is not None) for leaf, a in arrays.items()}
            by_calls = {call.label: _writes_of(call, dimensions) for call in self._calls}
            self._writes = by_calls | {"a swap": Writes(self._swapped, self._swapped)}
        return self._writes


def _is_tensor(value: Value) -> TypeGuard[DeviceArray]:
    return isinstance(value, DeviceArray) and value.library == "torch"


def _writes_of(call: Call, dimensions: Mapping[Leaf, int]) -> Writes:
    if call.kernel is None:
        target = {next(leaves(call.args))}
        return Writes(target, target)
    try:
        return kernel_writes(call.kernel, call.args, dimensions)
    except Exception:  # Numba cannot read it. The compiler will say why, and the simulator runs it all the same
        return Writes(set(), set(leaves(call.args)))
