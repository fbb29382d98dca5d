"""A solver's `A`: how it is taken in, and what an update makes of it."""

from math import prod

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Space
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.operators.function import Operator
from itersolve.operators.given import Given, is_opaque, rows_of, shape_of_x
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.operators.matrix_free import MatrixFreeOperator
from itersolve.sparse.coordinates import ValueOrder, compressed
from itersolve.sparse.importing import check_finite, import_matrix
from itersolve.sparse.inputs import checked_array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.usual_kernels import update_kernels, usual_kernels
from itersolve.support.dtypes import DType


class Changes:
    """It remembers the first matrix's pattern, and the order of its values. The solver keeps its type."""

    def __init__(self) -> None:
        self._order: ValueOrder | None = None
        self._takes_values = False

    def first(
        self, given: Given, queue: Queue, hermitian: bool | None, dtype: DType, *, borrow: bool, checks_values: bool
    ) -> LinearOperator:
        """Without `borrow`, updates may follow. Their kernels are loaded now, so that a time step compiles nothing."""
        on_gpu, is_sparse = queue.gpu is not None, not isinstance(given, Operator) and given.format != "dense"
        queue.expect(rows_of(given) if isinstance(given, Operator) else given.stored_values)
        for_updates = () if borrow else update_kernels(is_sparse, on_gpu)
        if isinstance(given, Operator):
            queue.load(for_updates, dtype)
            return MatrixFreeOperator(given, hermitian, "A", Space(rows_of(given)), queue)
        queue.prepare(usual_kernels(not is_sparse, on_gpu) + for_updates, dtype)
        queue.load(for_updates, dtype)
        matrix, self._order = import_matrix(given, queue, dtype, borrow=borrow)
        matrix.is_used_once, self._takes_values = borrow, given.values_shape is not None
        if checks_values:
            check_finite(matrix, "A")
        return MatrixOperator(matrix, hermitian)

    def with_operator(self, old: LinearOperator, given: Given) -> LinearOperator:
        if (not isinstance(given, Operator), is_opaque(given)) != (old.has_entries, old.is_opaque):
            raise TypeError("a matrix, a row function and a matvec cannot take each other's place: make a new Solver")
        if shape_of_x(given) != old.shape:
            raise ValueError(f"the new A is for x of shape {shape_of_x(given)}, and the solver for {old.shape}")
        check_fits(given.dtype, "the new A", old.dtype)
        if isinstance(given, Operator):
            return MatrixFreeOperator(given, old.told_hermitian, old.name, old.space, old.queue)
        assert isinstance(old, MatrixOperator)
        matrix, _ = import_matrix(given, old.queue, old.dtype, like=old.matrix.pattern)
        check_finite(matrix, "A")
        if matrix.pattern.is_dense and not old.matrix.pattern.is_dense:
            matrix = compressed(matrix)
        return old.with_matrix(self._on_stored_pattern(old, matrix))

    def with_args(self, old: LinearOperator, args: object) -> LinearOperator:
        if not isinstance(old, MatrixFreeOperator):
            raise ValueError("args= updates an Operator, and the solver has a matrix: use A or values=")
        return self.with_operator(old, old.operator._with_args(args))

    @property
    def value_order(self) -> ValueOrder:
        if self._order is None or not self._takes_values:
            raise ValueError("values= needs a solver made with a dense, CSR, CSC, COO or BSR matrix: use update(A)")
        return self._order

    def checked_values(self, A: LinearOperator, values: object, systems: int | None = None) -> Vector:
        self.check_values(A, view := checked_array(values, "values"), systems)
        return view

    def check_values(self, A: LinearOperator, view: Vector, systems: int | None = None) -> None:
        shape = self.value_order.shape
        lead = () if systems is None else (systems,)
        if view.shape not in ((*lead, *shape), (*lead, prod(shape))):
            raise ValueError(f"values has shape {view.shape}, and the solver's first matrix needs {(*lead, *shape)}")
        check_fits(view.dtype, "values", A.dtype)
        if A.queue.gpu is not None and isinstance(view, DeviceArray):
            view.check_on(A.queue.gpu.index)

    def with_values(
        self, old: LinearOperator, values: Vector, systems: int | None = None, is_checked: bool = True
    ) -> MatrixOperator:
        """With `systems`, the matrices of a batch, which may be in the caller's memory."""
        assert self._order is not None and isinstance(old, MatrixOperator)
        matrix = self._order.matrix(values, old.dtype, systems or 1, borrow=systems is not None)
        is_checked &= systems is None and not isinstance(values, DeviceArray)
        return old.with_matrix(self._on_stored_pattern(old, matrix), is_checked)

    def _on_stored_pattern(self, old: MatrixOperator, matrix: SparseMatrix) -> SparseMatrix:
        """That keeps the format and the graphs, so it is taken if it holds the matrix and is not mostly empty.

        The first matrix's pattern is taken however empty, since its explicit zeros may be there for this purpose.
        Otherwise the matrix keeps its own, so a drifting pattern never grows.
        """
        stored = old.matrix.pattern
        assert self._order is not None
        if stored is self._order.pattern or 2 * matrix.pattern.entries >= stored.entries:
            return matrix.on_pattern(stored) or matrix
        return matrix


def check_fits(dtype: DType, name: str, stored: DType) -> None:
    if dtype.kind == "c" and stored.kind != "c":
        raise TypeError(f"{name} is complex, and the solver's matrix is {stored}: make a new Solver")
