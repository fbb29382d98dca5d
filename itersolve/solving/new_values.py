"""The fast path of `update(values=...)`: new entries go into the stored matrix and its Jacobi scaling, in place."""

from contextlib import ExitStack
from typing import Any

from numpy.typing import NDArray

from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.values import Destination
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.transfer import compact_view, read_into
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.sparse.formats.diagonals import DiagonalMatrix
from itersolve.sparse.pattern import Pattern


def write_host_values(compiled: CompiledSolve, pattern: Pattern, values: NDArray[Any], policy: str) -> None:
    """In place, unless they outgrow a table: then `A` is a new system."""
    new, matrix = compiled.A.with_matrix(pattern.with_values(pattern.gather(values, compiled.A.dtype))), compiled.matrix
    changes: list[tuple[NDArray[Any], NDArray[Any]]] = [(matrix.values, new.values)]
    if isinstance(matrix, DiagonalMatrix):
        fresh = new.stored(compiled.dtype)
        assert isinstance(fresh, DiagonalMatrix)
        if fresh.layout != matrix.layout:
            compiled.update(compiled.prepare(new, policy))
            return
        changes = [(matrix.values, fresh.values), *[(matrix.codes, fresh.codes)] * matrix.is_table]
    if compiled.M.scaling is not None and policy != "keep":
        scaling = compiled.set_up_preconditioner(new).scaling
        assert scaling is not None
        changes.append((compiled.M.scaling.factors, scaling.factors))
    if isinstance(matrix, DiagonalMatrix):
        compiled.A.values[:] = new.values
    compiled.A.forget()
    with compiled.engine.active():
        for operand, entries in changes:
            operand[:] = entries
            compiled.engine.reload(operand)
        compiled.engine.finish_copies()


def write_device_values(
    compiled: CompiledSolve, pattern: Pattern, values: DeviceArray, policy: str, stream: int | None
) -> bool:
    """False, with nothing changed, if rows that share their place in a table would now differ."""
    engine, matrix, scaling = compiled.engine, compiled.matrix, None if policy == "keep" else compiled.M.scaling
    assert isinstance(engine, CudaEngine)
    codes = engine.address_of(matrix.codes) if isinstance(matrix, DiagonalMatrix) and matrix.is_table else None
    stored = Destination(engine.address_of(matrix.values), matrix.values, codes)
    factors = None if scaling is None else Destination(engine.address_of(scaling.factors), scaling.factors)
    with engine.active(), ExitStack() as held:
        engine.follow_arrays([values], stream)
        writer = compiled.value_writer(pattern)
        writer.write(compact_view(engine.stream, values, held), 1, stored, factors, scaling)
        engine.finish_copies()
    return not writer.was_refused


def fetch_values(compiled: CompiledSolve) -> None:
    """Brings the host's copies up to date with values that were written on the device."""
    engine, matrix = compiled.engine, compiled.matrix
    assert isinstance(engine, CudaEngine)
    with engine.active():
        for operand in (matrix.values, *([compiled.M.scaling.factors] if compiled.M.scaling else [])):
            read_into(engine.stream, engine.address_of(operand), operand.dtype, operand)
    if isinstance(matrix, DiagonalMatrix):
        compiled.A.values[:] = matrix.entries()
    compiled.A.forget()
