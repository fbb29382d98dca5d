"""What an embedded solve reads and writes. Their entries are not checked: kernels may have yet to write them."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.values import Value
from itersolve.solving.changes import Changes
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.request import Precision
from itersolve.solving.vectors import check_out
from itersolve.sparse.inputs import check_dtype, check_shape
from itersolve.support.checks import check_real

T = TypeVar("T")


class Operands(NamedTuple, Generic[T]):
    out: T
    b: T
    x0: T | None
    values: T | None
    rtol: T | None


def checked_precision(
    given: Operands[Value], chain: FallbackChain, changes: Changes, guess: Vector | None
) -> Precision:
    """`guess` is the solver's own `x0`."""
    arrays = {}
    for name, value in zip(Operands._fields, given, strict=True):
        if isinstance(value, DeviceArray) and chain.target.gpu is not None:
            value.check_on(chain.target.gpu.index)
        if value is not None and name != "rtol":
            if isinstance(value, np.generic):
                raise TypeError(f"{name} must be an array, not the number {value}")
            check_dtype(value.dtype, name)
            arrays[name] = value
    vectors = {name: arrays[name] for name in ("b", "x0") if name in arrays}
    for name, vector in vectors.items():
        check_shape(vector, name, chain.A.shape)
    if "values" in arrays:
        changes.check_values(chain.A, arrays["values"])
    if isinstance(rtol := given.rtol, np.generic):
        check_real("rtol", rtol.item())
    elif rtol is not None and (np.prod(rtol.shape) != 1 or rtol.dtype.kind != "f"):
        raise ValueError(
            f"rtol must be a number, or an array of one real entry, not {rtol.dtype} of shape {rtol.shape}"
        )
    guesses = [guess] if given.x0 is None and guess is not None else []
    precision = chain.precision([*vectors.values(), *guesses], like=None)
    check_out(arrays["out"], arrays["b"], precision.returned)
    return precision
