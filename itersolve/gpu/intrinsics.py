"""The GPU's primitives, as a kernel library is built on them. Only the compiler imports this."""

from collections.abc import Callable
from math import nan, sqrt
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.core.errors import TypingError
from numba.cuda.extending import intrinsic, overload, register_jitable
from numba.cuda.np.numpy_support import carray as as_array

from itersolve.support.atomics import set_up_intrinsics

__all__ = [
    "SET_UP",
    "address_of",
    "arrivals",
    "arrive",
    "as_array",
    "call_regardless",
    "cuda",
    "exact_product",
    "host_word",
    "in_shared",
    "jit",
    "load_afresh",
    "nanoseconds",
    "other_lane",
    "pointer",
    "select",
    "shift",
    "shuffle",
    "sqrt",
    "store_at_once",
    "take_ticket",
    "value_or_nan",
    "warp_size",
]

warp_size = 32
SET_UP = set_up_intrinsics(intrinsic, types)
_WHOLE_WARP = 0xFFFFFFFF
_SHARED_SPACE = 3


def jit(function: Callable[..., Any]) -> Any:
    """Unlike `cuda.jit`, this does not compile the function again for each literal integer that it is called with."""
    return register_jitable(function)


def _assembly(builder: Any, result: Any, text: str, constraints: str, args: list[Any], ordered: bool = False) -> Any:
    function = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(ir.InlineAsm(function, text, constraints, side_effect=ordered), args)


@intrinsic
def exact_product(context: Any, a: Any, b: Any) -> Any:
    """The rounded product and its error. A plain `*` could be fused into a later addition."""
    signature = types.UniTuple(types.float64, 2)(types.float64, types.float64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = _assembly(builder, ir.DoubleType(), "mul.rn.f64 $0, $1, $2;", "=d,d,d", list(args))
        negated = builder.fsub(ir.Constant(ir.DoubleType(), -0.0), product)
        error = _assembly(builder, ir.DoubleType(), "fma.rn.f64 $0, $1, $2, $3;", "=d,d,d,d", [*args, negated])
        return context.make_tuple(builder, signature.return_type, [product, error])

    return signature, generate


@intrinsic
def take_ticket(context: Any, counter: Any, last: Any) -> Any:
    """Counts up to `last` and wraps to zero. It publishes this thread's writes, and sees those of earlier takers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [builder.ptrtoint(args[0], ir.IntType(64)), args[1]]
        text = "atom.acq_rel.gpu.inc.u32 $0, [$1], $2;"
        return _assembly(builder, ir.IntType(32), text, "=r,l,r,~{memory}", operands, ordered=True)

    return types.uint32(counter, types.uint32), generate


@intrinsic
def arrive(context: Any, counter: Any) -> Any:
    """Adds one to the word at an address, after the writes that this thread has made or seen."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _assembly(builder, ir.VoidType(), "red.release.gpu.global.add.u64 [$0], 1;", "l,~{memory}", [*args], True)
        return context.get_dummy_value()

    return types.none(types.int64), generate


@intrinsic
def arrivals(context: Any, counter: Any) -> Any:
    """The word at an address. This thread then sees what those who added to it had written."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        text = "ld.acquire.gpu.global.u64 $0, [$1];"
        return _assembly(builder, ir.IntType(64), text, "=l,l,~{memory}", [*args], ordered=True)

    return types.int64(types.int64), generate


@intrinsic
def host_word(context: Any, address: Any) -> Any:
    """A word of mapped memory, which the host may change while the kernel runs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _assembly(builder, ir.IntType(64), "ld.relaxed.sys.u64 $0, [$1];", "=l,l", [*args], ordered=True)

    return types.int64(types.int64), generate


def _addresses_of_parts(builder: Any, vector: Any, pointer: Any, index: Any) -> list[Any]:
    """Of a real or complex entry in double precision."""
    address = builder.ptrtoint(builder.gep(pointer, [index]), ir.IntType(64))
    return [builder.add(address, address.type(offset)) for offset in range(0, vector.dtype.bitwidth // 8, 8)]


@intrinsic
def load_afresh(context: Any, vector: Any, index: Any) -> Any:
    """An entry that another multiprocessor may be writing. Each part of a complex one is whole, but may be older."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [
            _assembly(builder, ir.DoubleType(), "ld.relaxed.gpu.f64 $0, [$1];", "=d,l,~{memory}", [address], True)
            for address in _addresses_of_parts(builder, vector, *args)
        ]
        if len(parts) == 1:
            return parts[0]
        number = context.make_complex(builder, vector.dtype)
        number.real, number.imag = parts
        return number._getvalue()

    return vector.dtype(vector, types.int64), generate


@intrinsic
def store_at_once(context: Any, vector: Any, index: Any, value: Any) -> Any:
    """For `load_afresh` to see."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses_of_parts(builder, vector, *args[:2])
        parts = [args[2]] if len(addresses) == 1 else [builder.extract_value(args[2], k) for k in range(2)]
        for operands in zip(addresses, parts, strict=True):
            _assembly(builder, ir.VoidType(), "st.relaxed.gpu.f64 [$0], $1;", "l,d,~{memory}", [*operands], True)
        return context.get_dummy_value()

    return types.none(vector, types.int64, vector.dtype), generate


@intrinsic
def select(context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Unlike a conditional expression it has no branch, which would keep loads apart and slow the compiler."""
    kind = context.unify_types(types.unliteral(if_true), types.unliteral(if_false))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return kind(types.boolean, kind, kind), generate


@intrinsic
def pointer(context: Any, address: Any, element: Any) -> Any:
    """The address may be in device memory or in shared memory."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.instance_type)(types.int64, element), generate


@intrinsic
def address_of(context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic
def in_shared(context: Any, array: Any, element: Any) -> Any:
    """A pointer to an array in shared memory. The whole warp takes part.

    The address goes through a shuffle to keep it in a register: otherwise it is worked out again, slowly, at each use.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        generic = context.get_value_type(signature.return_type)
        address = builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, ir.IntType(64))
        text = """{ .reg .b64 wide; cvta.to.shared.u64 wide, $1; cvt.u32.u64 $0, wide;
            shfl.sync.idx.b32 $0, $0, 0, 31, -1; }"""
        offset = _assembly(builder, ir.IntType(32), text, "=r,l", [address], ordered=True)
        return builder.addrspacecast(builder.inttoptr(offset, generic.pointee.as_pointer(_SHARED_SPACE)), generic)

    return types.CPointer(element.instance_type)(array, element), generate


@intrinsic
def nanoseconds(context: Any) -> Any:
    """The device's clock."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _assembly(builder, ir.IntType(64), "mov.u64 $0, %globaltimer;", "=l", [], ordered=True)

    return types.int64(), generate


def _call_unchecked(context: Any, builder: Any, function: Any, args: Any, called: Any, values: Any) -> Any:
    """Its status and its result. In a plain call, Numba silently ends the thread if the function raises."""
    compiled = function.dispatcher.overloads[called.args]
    context.add_linking_libs([compiled.library])
    parts = zip(args, called.args, strict=True)
    given = [context.cast(builder, builder.extract_value(values, k), *pair) for k, pair in enumerate(parts)]
    return context.call_internal_no_propagate(builder, compiled.fndesc, called, given)


@intrinsic
def call_regardless(context: Any, function: Any, args: Any) -> Any:
    """Calls a device function, and goes on even if it raises."""
    called = context.resolve_function_type(function, tuple(args), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _call_unchecked(context, builder, function, args, called, values[1])
        return context.get_dummy_value()

    return types.none(function, args), generate


@intrinsic
def value_or_nan(context: Any, function: Any, args: Any) -> Any:
    """What a device function returns, or NaN if it raises."""
    called = context.resolve_function_type(function, tuple(args), {})
    kind = context.unify_types(called.return_type, types.float32)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status, value = _call_unchecked(context, builder, function, args, called, values[1])
        failed = context.cast(builder, context.get_constant(types.float32, nan), types.float32, kind)
        return builder.select(status.is_ok, context.cast(builder, value, called.return_type, kind), failed)

    if not isinstance(kind, types.Number):
        raise TypingError(f"it must return a number, not {called.return_type}")
    return kind(function, args), generate


@intrinsic
def shift(context: Any, pointer: Any, entries: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), generate


def _exchange(mask: int, value: Any, distance: int) -> Any:
    raise TypeError("lanes exchange values only inside a kernel")


@overload(_exchange)
def _exchange_by_type(mask: Any, value: Any, distance: Any) -> Any:
    def real(mask: Any, value: Any, distance: Any) -> Any:
        return cuda.shfl_xor_sync(mask, value, distance)

    def in_parts(mask: Any, value: Any, distance: Any) -> Any:
        return complex(_exchange(mask, value.real, distance), _exchange(mask, value.imag, distance))

    return in_parts if value.name.startswith("complex") else real


@jit
def other_lane(value: Any, distance: int, lanes: int) -> Any:
    """As `shuffle`, but only this thread's aligned group of so many lanes takes part."""
    return _exchange(((1 << lanes) - 1) << (cuda.laneid & -lanes), value, distance)


@jit
def shuffle(value: Any, distance: int) -> Any:
    """The value of the lane whose number differs from this one's by `^ distance`. The whole warp takes part."""
    return _exchange(_WHOLE_WARP, value, distance)
