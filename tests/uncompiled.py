"""Runs the CPU back end's generated source as plain Python, which for a small system is far quicker than compiling it.

The plan, the source, the tables of arguments and the compiled loop that calls the stages are the real ones. So this
finds faults in a method, the planner and the writer, but not in how Numba types the source, nor in the intrinsics.
"""

import ctypes
import operator
from functools import lru_cache
from types import FunctionType, SimpleNamespace

import numpy as np

from itersolve.backends.cpu import compiler
from itersolve.backends.cpu.layout import BLOCK_ROWS
from itersolve.compiler.arithmetic import arithmetic
from itersolve.compiler.matrix import TILE

STAGE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)
ENDLESS = ctypes.c_char * 2**40  # a pointer does not say how much lies behind it


def uint32(value):
    """Numba widens it in any arithmetic, where NumPy's own would wrap round."""
    return int(value) % 2**32


class Unsigned:
    """An array whose entries are read as Python's integers, for the same reason."""

    def __init__(self, entries):
        self._entries = entries

    def __getitem__(self, index):
        return self._entries[index] if isinstance(index, slice) else self._entries.item(index)

    def __setitem__(self, index, value):
        self._entries[index] = value


@lru_cache(maxsize=4096)
def pointer(address, element):
    entries = np.frombuffer(ENDLESS.from_address(address), np.uint32 if element is uint32 else element)
    return Unsigned(entries) if entries.dtype.kind == "u" else entries


def as_array(entries, shape):
    return entries[: np.prod(shape)].reshape(shape)


def select(condition, if_true, if_false):
    return if_true if condition else if_false


def exact_product(a, b):
    """The rounded product and its error. Python before 3.13 has no `fma`, but it rounds a ratio of integers rightly."""
    product = np.float64(a) * np.float64(b)
    if not np.isfinite(product):
        return product, np.float64(np.nan)
    (a_top, a_bottom), (b_top, b_bottom) = float(a).as_integer_ratio(), float(b).as_integer_ratio()
    top, bottom = product.as_integer_ratio()
    return product, np.float64((a_top * b_top * bottom - top * a_bottom * b_bottom) / (a_bottom * b_bottom * bottom))


ARITHMETIC = arithmetic(
    SimpleNamespace(
        jit=lambda function: function,
        select=select,
        exact_product=exact_product,
        sqrt=np.sqrt,
        as_array=as_array,
        value_or_nan=compiler.value_or_nan,
    )
)


def multiply_diagonals(outputs, first, end, matrix, x):
    values, codes, coded, offsets, width, n = matrix
    rows = np.arange(first, end)
    places = codes[first:end].astype(np.int64) if coded else rows
    starts = places // TILE * TILE * width + places % TILE
    high, low = np.zeros((2, end - first), x.dtype)
    for k in range(width):
        entries, factors = values[starts + k * TILE], x[(rows + offsets[k]) % n]
        if len(outputs) == 1:
            high += entries * factors
        else:
            products, errors = np.transpose(list(map(exact_product, entries, factors)))
            high, low = ARITHMETIC["add_pairs"](high, low, products, errors)
    for output, sums in zip(outputs, (high, low), strict=False):
        output[: end - first] = sums


FUNCTIONS = ARITHMETIC | {
    "uint32": uint32,
    "pointer": pointer,
    "loose_add": operator.add,
    "combine_all": compiler.combine_all,
    "dots_with": FunctionType(compiler.dots_with.__code__, {"loose_add": operator.add}),
    "block_on_stack": lambda element: np.full(BLOCK_ROWS, np.nan, element),
    "multiply_diagonals": multiply_diagonals,
}


class Interpreter:
    """Keeps its stages alive, since a schedule holds only their addresses."""

    def __init__(self):
        self._stages, self._failure, self.calls = {}, None, 0

    def load(self, function, text):
        """Gives what `load_function` does: something with the address of a C function."""
        if text not in self._stages:
            namespace = dict(FUNCTIONS)
            exec(compile(text, f"<stage {function}>", "exec"), namespace)
            callback = STAGE(lambda arguments, chunk: self._run(namespace[function], text, arguments, chunk))
            self._stages[text] = SimpleNamespace(call=callback, address=ctypes.cast(callback, ctypes.c_void_p).value)
        return self._stages[text]

    def _run(self, stage, text, arguments, chunk):
        self.calls += 1
        if self._failure is not None:
            return
        try:
            with np.errstate(all="ignore"):
                stage(arguments, chunk)
        except BaseException as error:  # it cannot pass through the compiled loop, so `raise_failure` has to
            error.add_note(text)
            self._failure = error

    def raise_failure(self):
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
