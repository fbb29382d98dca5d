"""Gives a graph new arrays without building it again: each changes places with the old one, entries and all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Words
from itersolve.compiler.bindings import Bindings, Input
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.memory import GpuArray
from itersolve.support.dtypes import INT


def hold_addresses(engine: object, inputs: Iterable[Input], bindings: Bindings) -> None:
    """Notes that the engine's launches have the arrays' addresses, so that no other engine moves them."""
    for array in map(bindings.array, inputs):
        if isinstance(array, GpuArray):
            array.holders.add(id(engine))


def keep_addresses(
    engine: object, queue: GpuQueue, addresses: Mapping[Input, int], old: Bindings, new: Bindings
) -> bool:
    """Makes each address hold what the new bindings have for it. False, with nothing changed, if one cannot."""
    pairs = {given: (old.array(given), new.array(given)) for given in addresses}
    still_used = {id(after) for _, after in pairs.values()}
    exchanges, uploads = [], []
    for given, (before, after) in pairs.items():
        if isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.nbytes == after.nbytes:
            if before is not after and (after.ndim or before.tobytes() != after.tobytes()):
                uploads.append((addresses[given], after))
        elif isinstance(before, DeviceArray) and isinstance(after, DeviceArray):
            if before.view != after.view:
                return False
        elif before is not after:
            if not (isinstance(before, GpuArray) and isinstance(after, GpuArray) and before.size == after.size):
                return False
            is_free = before.holders == {id(engine)} and not after.holders and id(before) not in still_used
            if not (is_free and before.can_move and after.can_move):
                return False
            exchanges.append((before, after))
    # Only the first launch can fail, when it loads the kernel.
    for before, after in exchanges:
        queue.run(exchange, -(-before.nbytes // 8), before.view(INT), after.view(INT))
        before.change_places(after)
    with queue.gpu.context:
        for address, array in uploads:
            queue.stream.upload(address, array)
    return True


@SetUpKernel
def exchange(first: int, end: int, step: int, left: Words, right: Words) -> None:
    for k in range(first, end, step):
        left[k], right[k] = right[k], left[k]
