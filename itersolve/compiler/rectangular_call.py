"""Calls a row function whose result has another shape than its vector."""

from itersolve.compiler.bindings import Size
from itersolve.compiler.matrix import RowWriter
from itersolve.compiler.row_product import RowProduct


class RectangularCall(RowProduct):
    """The shape that `add_call` gets is then only that of the row's index."""

    def __init__(self, row: RowWriter, vector_shape: tuple[Size, ...]) -> None:
        vars(self).update(vars(row))
        self._vector_extents = [self.size("width", extent) for extent in vector_shape]

    def _as_array(self, pointer: str, extents: list[str]) -> str:
        return super()._as_array(pointer, self._vector_extents if pointer == self.vector else extents)
