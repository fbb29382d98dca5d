"""The functions a program is written with. Each works on traced values and on NumPy's alike."""

import numpy as np

from itersolve.compiler.nodes import Kind, Node
from itersolve.compiler.traced import Operand as Operand
from itersolve.compiler.traced import Traced, common_dtype, common_space, lift
from itersolve.compiler.traced import Value as Value
from itersolve.support.dtypes import BOOL, REAL, widest


def _traced(*values: Operand) -> Traced | None:
    return next((value for value in values if isinstance(value, Traced)), None)


def _vectors(function: str, source: Traced, *values: Value) -> tuple[Node, ...]:
    nodes = tuple(lift(source.tape, value) for value in values)
    if not all(node.is_vector for node in nodes):
        raise TypeError(f"{function}() takes vectors, not scalars")
    common_space(source.tape, nodes)
    return nodes


def _numpy_dot(left: Value, right: Value) -> Value:
    return np.asarray(np.vdot(widen(left), widen(right)))[()]


def is_vector(value: Operand) -> bool:
    return value.node.is_vector if isinstance(value, Traced) else np.ndim(value) > 0


def widen(value: Value) -> Value:
    """The value in double precision."""
    return value.astype(widest(value.dtype))


def named(name: str, value: Value) -> Value:
    """Gives a value its name in the generated source."""
    if isinstance(value, Traced):
        value.node.name = value.node.name or name
    return value


def dot(left: Value, right: Value) -> Value:
    """The inner product, summed in double precision. It conjugates `left`."""
    if (source := _traced(left, right)) is None:
        return squared_norm(left) if left is right else _numpy_dot(left, right)
    nodes = _vectors("dot", source, left, right)
    if nodes[0] is nodes[1]:
        return squared_norm(source)
    dtype = np.result_type(REAL, *(node.dtype for node in nodes))
    if dtype == REAL:
        nodes = tuple(sorted(nodes, key=lambda node: node.order))
    return source.derive("dot", nodes, Kind(dtype))


def squared_norm(vector: Value) -> Value:
    if isinstance(vector, Traced):
        return vector.derive("squares", _vectors("norm", vector, vector), Kind(REAL))
    return _numpy_dot(vector, vector).real


def norm(vector: Value) -> Value:
    """The 2-norm of a vector of moderate size: between about 1e-150 and 1e150."""
    return sqrt(squared_norm(vector))


def safe_norm(vector: Value) -> Value:
    """The 2-norm at any scale, in one pass: the squares are summed at three scales, and one that fits is kept."""
    vector, scale = widen(vector), 2.0**600
    plain, shrunk, grown = (
        norm(vector),
        norm(named("shrunk", vector * (1 / scale))),
        norm(named("grown", vector * scale)),
    )
    return where(plain < 1e-125, grown * (1 / scale), where(isfinite(plain), plain, shrunk * scale))


def sqrt(value: Value | float) -> Value:
    """The square root of a real value."""
    if not isinstance(value, Traced):
        return np.sqrt(value)
    if value.dtype.kind == "c":
        raise TypeError("sqrt() takes a real value: pass .real or abs()")
    return value.elementwise("sqrt", value.dtype if value.dtype.kind == "f" else REAL)


def isfinite(value: Value) -> Value:
    return abs(value) < np.inf


def zeros_like(value: Value) -> Value:
    return value.derive("zeros", (), value.node.kind) if isinstance(value, Traced) else np.zeros_like(value)[()]


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    """Chooses between two values. Both are computed, and a NaN in the one not chosen does no harm."""
    if (source := _traced(condition, if_true, if_false)) is None:
        return np.asarray(np.where(condition, if_true, if_false))[()]
    nodes = tuple(lift(source.tape, value) for value in (condition, if_true, if_false))
    if nodes[0].dtype != BOOL:
        raise TypeError("the first argument of where() must be a condition, such as a comparison")
    return source.derive("where", nodes, Kind(common_dtype(nodes[1:]), common_space(source.tape, nodes)))


def minimum(left: Value | float, right: Value | float) -> Value:
    return where(right < left, right, left)


def maximum(left: Value | float, right: Value | float) -> Value:
    return where(right > left, right, left)
