"""The arithmetic that generated kernels call, for any target."""

from typing import Any

import numpy as np

_TYPES = ("bool_", "int32", "int64", "uint8", "uint32", "float32", "float64", "complex64", "complex128")


def arithmetic(target: Any) -> dict[str, Any]:
    """Compiles the functions with `target.jit`, and adds those that the target supplies itself."""
    jit, exact_product, sqrt = target.jit, target.exact_product, target.sqrt

    @jit
    def add_pairs(high: Any, low: Any, other_high: Any, other_low: Any) -> tuple[Any, Any]:
        """Adds two numbers that are each a sum of two floats. What the high parts lose goes to the low one."""
        total = high + other_high
        taken = total - high
        return total, low + other_low + ((high - (total - taken)) + (other_high - taken))

    @jit
    def add_product(high: float, low: float, a: float, x: float) -> Any:
        product, error = exact_product(a, x)
        return add_pairs(high, low, product, error)

    @jit
    def add_complex_product(high: complex, low: complex, a: complex, x: complex) -> tuple[complex, complex]:
        real, real_low = add_product(high.real, low.real, a.real, x.real)
        real, real_low = add_product(real, real_low, -a.imag, x.imag)
        imag, imag_low = add_product(high.imag, low.imag, a.real, x.imag)
        imag, imag_low = add_product(imag, imag_low, a.imag, x.real)
        return complex(real, imag), complex(real_low, imag_low)

    @jit
    def complex_divide(a: complex, b: complex) -> complex:
        """Numba's own silently ends the thread when the divisor is zero."""
        if abs(b.real) >= abs(b.imag):
            ratio = b.imag / b.real
            size = b.real + b.imag * ratio
            return complex((a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size)
        ratio = b.real / b.imag
        size = b.real * ratio + b.imag
        return complex((a.real * ratio + a.imag) / size, (a.imag * ratio - a.real) / size)

    @jit
    def complex_abs(z: complex) -> Any:
        size = abs(z.real) + abs(z.imag)
        if size == 0 or size == np.inf:
            return size
        real, imag = z.real / size, z.imag / size
        return size * sqrt(real * real + imag * imag)

    @jit
    def abs_squared(z: Any) -> Any:
        return z.real * z.real + z.imag * z.imag

    functions = (add_pairs, add_product, add_complex_product, complex_divide, complex_abs, abs_squared)
    constants = {name: getattr(target, name) for name in ("jit", "select", "as_array", "sqrt", "value_or_nan")}
    constants |= {name: getattr(np, name) for name in (*_TYPES, "inf", "nan")}
    return constants | {function.__name__: function for function in functions}
