"""Traced values: they look like NumPy vectors and scalars, and record what is done to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from itersolve.compiler.bindings import Input, Space
from itersolve.compiler.nodes import Kind, Node, Tape
from itersolve.support.dtypes import BOOL, INT, REAL, DType, HostArray, real_part, widest

_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_UFUNCS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "bitwise_and": "&", "bitwise_or": "|"}
_UFUNCS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
_OPERAND_TYPES = ("bool", "int32", "int64", "float32", "float64", "complex64", "complex128")


def lift(tape: Tape, value: Operand) -> Node:
    """The node for a traced value, a number or an array.

    A number becomes a literal in the generated source. An array, even a 0-D one, stays an argument, so that
    another value of it needs no other kernel.
    """
    if isinstance(value, Traced):
        if value.tape is not tape:
            raise TypeError("a traced value was kept outside the state; carry it between steps as an attribute of s")
        return value.node
    if isinstance(value, Input) and value.is_scalar:
        assert value.dtype is not None
        return tape.node("operand", (), Kind(widest(value.dtype)), value)
    if isinstance(value, np.ndarray) and value.ndim <= 1 and value.dtype.name in _OPERAND_TYPES:
        kind = Kind(value.dtype, tape.space_of_size(len(value))) if value.ndim else Kind(widest(value.dtype))
        return tape.node("operand", (), kind, value)
    if isinstance(value, bool | int | float | complex | np.number | np.bool_):
        dtype = widest(np.asarray(value).dtype)
        return tape.node("literal", (), Kind(dtype), dtype.type(value).item())
    raise TypeError(f"expected a vector or a scalar, got {type(value).__name__}")


def common_space(tape: Tape, nodes: tuple[Node, ...]) -> Space | None:
    spaces = {node.space for node in nodes if node.space is not None}
    if len(spaces) > 1:
        lengths = sorted(map(tape.bindings.length, spaces))
        raise ValueError(f"vectors of different lengths cannot be combined: {lengths}")
    return spaces.pop() if spaces else None


def common_dtype(nodes: tuple[Node, ...]) -> DType:
    """NumPy's promotion, except that a scalar never widens the precision of a vector."""
    precise = [node.dtype for node in nodes if node.is_vector and node.dtype.kind in "fc"]
    if not precise:
        return widest(np.result_type(*(node.dtype for node in nodes)))
    return np.result_type(*precise, *(np.complex64 for node in nodes if node.dtype.kind == "c"))


def cast(tape: Tape, node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else tape.node("cast", (node,), Kind(dtype, node.space))


def _binary(op: str, reflected: bool = False) -> Callable[[Traced, Operand], Traced]:
    def apply(self: Traced, other: Operand) -> Traced:
        args = (self.node, lift(self.tape, other))
        dtype = common_dtype(args)
        if op in _COMPARISONS:
            if dtype.kind == "c" and op not in ("==", "!="):
                raise TypeError(f"complex values have no order: compare .real or abs(), not the value, with {op}")
            dtype = BOOL
        elif op in "&|":
            if dtype != BOOL:
                raise TypeError(f"{op} combines conditions: put each comparison in parentheses")
        elif dtype.kind in "bi":
            dtype = REAL if op == "/" else INT
        return self.derive(op, args[::-1] if reflected else args, Kind(dtype, common_space(self.tape, args)))

    return apply


class Traced:
    """A vector or scalar whose value exists only when the program runs."""

    def __init__(self, tape: Tape, node: Node) -> None:
        self.tape, self.node = tape, node

    def derive(self, op: str, args: tuple[Node, ...], kind: Kind, detail: object = None) -> Traced:
        return Traced(self.tape, self.tape.node(op, args, kind, detail))

    def elementwise(self, op: str, dtype: DType) -> Traced:
        return self.derive(op, (self.node,), Kind(dtype, self.node.space))

    __add__, __radd__ = _binary("+"), _binary("+", reflected=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", reflected=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", reflected=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", reflected=True)
    __and__, __rand__ = _binary("&"), _binary("&", reflected=True)
    __or__, __ror__ = _binary("|"), _binary("|", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def real(self) -> Traced:
        return self.elementwise("real", real_part(self.dtype)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Traced:
        if self.dtype.kind == "c":
            return self.elementwise("imag", real_part(self.dtype))
        return self.derive("zeros", (), self.node.kind)

    def conjugate(self) -> Traced:
        return self.elementwise("conjugate", self.dtype) if self.dtype.kind == "c" else self

    conj = conjugate

    def astype(self, dtype: DTypeLike) -> Traced:
        return Traced(self.tape, cast(self.tape, self.node, np.dtype(dtype)))

    def __neg__(self) -> Traced:
        return self.elementwise("negative", self.dtype)

    def __abs__(self) -> Value:  # with Traced here, mypy would infer object for abs() of a Value
        return self.elementwise("abs", real_part(self.dtype))

    def __invert__(self) -> Traced:
        if self.dtype != BOOL:
            raise TypeError("~ negates a condition, not a number")
        return self.elementwise("not", BOOL)

    def __pow__(self, exponent: int) -> Traced:
        if not isinstance(exponent, int) or exponent < 1:
            raise TypeError("a traced value can be raised only to a positive whole power; see also sqrt()")
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value is not known until the solve runs, so Python's if, while, and, or, not, min, max and "
            "float() cannot use it. Choose between values with where(condition, a, b), stop with "
            "s.require(condition, status), and combine conditions with &, | and ~"
        )

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("NumPy cannot compute on a traced value: use dot, norm, sqrt and where from itersolve.methods")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Operand, **options: object) -> Traced:
        """This is how `array * traced` arrives."""
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            self.__array__()
        left, right = (Traced(self.tape, lift(self.tape, value)) for value in inputs)
        return _binary(_UFUNCS[ufunc.__name__])(left, right)

    def copy(self) -> Traced:
        """Values never change, so it is its own copy."""
        return self

    def __matmul__(self, other: object) -> NoReturn:
        raise TypeError("@ applies s.A or s.M to a vector: for the inner product of two vectors, use dot(a, b)")

    __rmatmul__ = __matmul__
    __float__ = __int__ = __index__ = __complex__ = __bool__


# What a program computes with: a Traced, or NumPy's vector or scalar in the reference. Code has to suit both, so only
# what Traced offers passes the type check. NumPy's scalars count as 0-D arrays, whose interface they have.
Value = Traced | HostArray
Operand = Value | complex | np.number | np.bool_  # complex stands for any of Python's numbers
