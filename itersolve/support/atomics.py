"""The machine operations of set-up kernels, which are the same in LLVM for the CPU and the GPU."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from llvmlite import ir

_WORD = ir.IntType(64)
_ODD_CONSTANTS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's


def set_up_intrinsics(intrinsic: Callable[[Any], Any], types: ModuleType) -> dict[str, Any]:
    """For one of Numba's two compilers. `backends/primitives.py` says what each does."""
    word = types.int64

    def atomic(operation: str) -> Any:
        def change(context: Any, array: Any, index: Any, value: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                return builder.atomic_rmw(operation, builder.gep(args[0], [args[1]]), args[2], "monotonic")

            return array.dtype(array, word, array.dtype), generate

        return intrinsic(change)

    @intrinsic
    def claim(context: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            outcome = builder.cmpxchg(
                builder.gep(args[0], [args[1]]), args[2].type(0), args[2], "monotonic", "monotonic"
            )
            return builder.extract_value(outcome, 0)

        return array.dtype(array, word, array.dtype), generate

    @intrinsic
    def bits_of(context: Any, value: Any) -> Any:
        return word(types.float64), lambda context, builder, signature, args: builder.bitcast(args[0], _WORD)

    @intrinsic
    def from_bits(context: Any, bits: Any) -> Any:
        return types.float64(word), lambda context, builder, signature, args: builder.bitcast(args[0], ir.DoubleType())

    @intrinsic
    def scramble(context: Any, bits: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            bits = args[0]
            for constant in _ODD_CONSTANTS:
                bits = builder.mul(builder.xor(bits, builder.lshr(bits, _WORD(31))), _WORD(constant - 2**64))
            return builder.xor(bits, builder.lshr(bits, _WORD(31)))

        return word(word), generate

    own = {"claim": claim, "bits_of": bits_of, "from_bits": from_bits, "scramble": scramble}
    return own | {"atomic_add": atomic("add"), "atomic_max": atomic("max")}
