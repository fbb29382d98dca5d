"""Writes a matrix's values, and the inverse of its diagonal, from values that are on the device."""

from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.library import LIBRARY
from itersolve.compiler.expressions import type_name
from itersolve.compiler.nodes import INT
from itersolve.gpu.elementwise import elementwise_shape
from itersolve.gpu.kernels import KernelSource, load_kernel
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import DeviceMemory, MappedWords
from itersolve.gpu.signatures import Pointer
from itersolve.gpu.stream import Stream

_BYTE, _INDEX = np.dtype(np.uint8), np.dtype(np.uint32)
_CLASH_BYTES = 16  # a word, and room for the trial table after it to be aligned

# Rows that share a place in a table race to write it, so a second pass looks whether each finds its own values there.
# It also counts, because one row may have an entry where another has a hole.
_TEXT = """\
def scatter(
    comparing, scaled, stored, systems, n, count, size, tile, width, coded, forgiving, mapped,
    given, scaling, codes, clash, refused, slots, first, order, starts, diagonal_at,
):
    if coded and not comparing and clash[0]:
        if cuda.grid(1) == 0:
            refused[0] = 1
        return
    for place in range(cuda.grid(1), systems * n, cuda.gridsize(1)):
        system, i = place // n, place % n
        row = int64(codes[i]) if coded else i
        base = system * size + row // tile * tile * width + row % tile
        diagonal, nonzeros = {stored}(0), 0
        for k in range(starts[i], starts[i + 1]):
            value = {stored}(0)
            for m in range(int64(first[k]) if mapped else k, int64(first[k + 1]) if mapped else k + 1):
                value += {stored}(given[system * count + (int64(order[m]) if mapped else m)])
            at = base + (tile * int64(slots[k]) if width else k)
            if not coded or stored[at] != value:
                if comparing:
                    clash[0] = 1
                else:
                    stored[at] = value
            nonzeros += int64(value != 0)
            if k == diagonal_at[i]:
                diagonal = value
        if comparing:
            for k in range(width):
                nonzeros -= int64(stored[base + tile * k] != 0)
            if nonzeros:
                clash[0] = 1
        if scaled:
            inverse = {inverse}
            scaling[place] = 1 if forgiving and not {size}(inverse) < inf else inverse
"""


class Tiles(NamedTuple):
    """Where a matrix that is stored by diagonals has its entries."""

    rows: int  # in a tile
    width: int  # the number of diagonals
    slots: NDArray[np.uint8]  # each entry's diagonal


class Destination(NamedTuple):
    address: int
    like: NDArray[Any]  # one system's share, on the host
    codes: int | None = None  # the address of a table's


class ValueWriter:
    def __init__(self, stream: Stream, value_map: Any, tiles: Tiles | None) -> None:
        """Without tiles, the entries are stored in their own order."""
        self._stream, self._rows, self._mapped = stream, len(value_map.diagonal_at), value_map.order is not None
        tiles = tiles or Tiles(1, 0, np.zeros(1, _BYTE))
        self._tile_shape = tiles.rows, tiles.width
        self._trial: DeviceMemory | None = None
        arrays = (np.zeros(1, _INDEX) if array is None else array for array in (tiles.slots, *value_map))
        with ExitStack() as held:
            self._refused = held.enter_context(MappedWords(stream.device, 1))
            self._map = [held.enter_context(DeviceMemory.holding(stream, array)).address for array in arrays]
            self._held = held.pop_all()

    @property
    def was_refused(self) -> bool:
        """Whether the last values did not fit a table, so that nothing was written. Wait for the stream first."""
        return bool(self._refused.words[0])

    def write(self, given: Any, systems: int, stored: Destination, scaling: Destination | None, rule: Any) -> None:
        """`given` is a compact view. The holes of diagonals must hold zeros already."""
        stream, scaled, factors = self._stream, scaling is not None, scaling or stored
        source = _source(given.dtype, stored.like.dtype, factors.like.dtype, scaled and rule.absolute)
        kernel, shape = load_kernel(stream.device, source), elementwise_shape(stream.device, systems * self._rows)
        passes = [(0, int(scaled), stored.address)]
        clash = codes = self._map[0]  # read only for a table
        if stored.codes is not None:
            # The values are tried on a spare table, so that the real one stays whole if they do not fit.
            clash, codes = self._cleared_trial(stored.like.nbytes), stored.codes
            passes[:0] = [(comparing, 0, clash + _CLASH_BYTES) for comparing in (0, 1)]
        sizes = systems, self._rows, given.size // systems, stored.like.size, *self._tile_shape
        flags = int(stored.codes is not None), int(scaled and rule.forgiving), int(self._mapped)
        pointers = given.address, factors.address, codes, clash, self._refused.address, *self._map
        self._refused.words[0] = 0
        for own in passes:
            Launch("new values", kernel, *shape, (*own, *sizes, *flags, *pointers)).enqueue(stream)

    def _cleared_trial(self, nbytes: int) -> int:
        if self._trial is None:
            self._trial = self._held.enter_context(DeviceMemory(self._stream, _CLASH_BYTES + nbytes))
        self._stream.zero(self._trial.address, self._trial.nbytes)
        return self._trial.address

    def close(self) -> None:
        self._held.close()


@cache
def _source(given: np.dtype[Any], stored: np.dtype[Any], scaling: np.dtype[Any], absolute: bool) -> KernelSource:
    is_complex = stored.kind == "c"
    if absolute:
        inverse = f"1 / {'complex_abs' if is_complex else 'abs'}(diagonal)"
    else:
        inverse = f"complex_divide({type_name(stored)}(1), diagonal)" if is_complex else "1 / diagonal"
    size = "complex_abs" if scaling.kind == "c" else "abs"
    text = _TEXT.format(stored=type_name(stored), inverse=f"{type_name(scaling)}({inverse})", size=size)
    pointers = given, scaling, _BYTE, INT, INT, _BYTE, _INDEX, _INDEX, INT, INT
    signature: tuple[Any, ...] = (INT, INT, Pointer(stored), *[INT] * 9, *map(Pointer, pointers))
    return KernelSource("scatter", text, signature, LIBRARY)
