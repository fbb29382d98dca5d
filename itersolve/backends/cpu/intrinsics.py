"""The machine operations that Numba has no spelling for."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from itersolve.support.atomics import set_up_intrinsics

_WORD = ir.IntType(64)
SET_UP = set_up_intrinsics(intrinsic, types)


def jit(function: Any) -> Any:
    return register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


@intrinsic
def pointer(context: Any, address: Any, element: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.instance_type)(types.int64, element), generate


@intrinsic
def select(context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    kind = context.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    return kind(types.boolean, kind, kind), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def loose_add(context: Any, total: Any, term: Any) -> Any:
    """An addition that may be reordered, so that a sum vectorises while all other arithmetic stays as written."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add(left: Any, right: Any) -> Any:
            return builder.fadd(left, right, flags=("reassoc", "nsz"))

        if not isinstance(total, types.Complex):
            return add(*args)
        left, right, result = (context.make_complex(builder, total, value) for value in (*args, None))
        result.real, result.imag = add(left.real, right.real), add(left.imag, right.imag)
        return result._getvalue()

    return total(total, total), generate


@intrinsic
def exact_product(context: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(*args)
        error = builder.fma(*args, builder.fneg(product))
        return context.make_tuple(builder, signature.return_type, [product, error])

    return types.UniTuple(types.float64, 2)(types.float64, types.float64), generate


@intrinsic
def call(context: Any, function: Any, first: Any, second: Any) -> Any:
    """Calls a C function of at most two words by its address, and drops its result."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate


def _word(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


@intrinsic
def load(context: Any, address: Any, index: Any) -> Any:
    """Reads a word that another thread may write. All the atomic operations have one order, the same for all."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word(builder, *args), "seq_cst", 8)

    return types.int64(types.int64, types.int64), generate


@intrinsic
def publish(context: Any, address: Any, index: Any, value: Any) -> Any:
    """Writes a word. Whoever sees it also sees what was written before. It does not wait for the cache line."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[2], _word(builder, *args[:2]), "release", 8)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), generate


def _returning_old_value(operation: str) -> Any:
    def change(context: Any, address: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _word(builder, *args[:2]), args[2], "seq_cst")

        return types.int64(types.int64, types.int64, types.int64), generate

    return intrinsic(change)


fetch_add, exchange = _returning_old_value("add"), _returning_old_value("xchg")


@intrinsic
def pause(context: Any) -> Any:
    """Tells the core that this thread only waits, so that its other hardware thread may go faster."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        machine, number = platform.machine().lower(), ir.IntType(32)
        if machine in ("x86_64", "amd64"):
            builder.call(builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=_taking()), [])
        elif machine in ("aarch64", "arm64"):
            builder.call(builder.module.declare_intrinsic("llvm.aarch64.isb", fnty=_taking(number)), [number(15)])
        return context.get_dummy_value()

    return types.void(), generate


def _taking(*parameters: Any) -> Any:
    return ir.FunctionType(ir.VoidType(), parameters)
