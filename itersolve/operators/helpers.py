"""The helper functions that a row function may call, and how each was handed to Numba.

A helper keeps the outside values of its first compilation. So a frozen row function needs helpers of its own, which
are compiled in the same way as the originals. Nothing here imports Numba unless the user has.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from itersolve.support.interrupts import compiler_lock, uninterrupted

_REGISTRIES = ("numba.core.typing.templates", "numba.cuda.typing.templates")


@dataclass(frozen=True)
class Decorator:
    """Numba's dispatcher class and its arguments. They hold lists, so two are compared by their description."""

    kind: Callable[..., object] = field(compare=False)
    arguments: dict[str, object] = field(compare=False)
    signatures: tuple[Any, ...] = field(compare=False)  # if the user declared any
    description: str

    def apply(self, function: FunctionType) -> object:
        return self.kind(function, **self.arguments)

    def compile_signatures(self, dispatcher: Any) -> None:
        """Declared signatures convert the arguments and the result, so they are part of what a helper computes."""
        if not self.signatures:
            return
        with compiler_lock, uninterrupted(unless_repeated=True):
            for signature in self.signatures:
                if hasattr(dispatcher, "compile_device"):
                    dispatcher.compile_device(signature.args, signature.return_type)
                else:
                    dispatcher.compile(signature)
            dispatcher.disable_compile()


def as_helper(value: Any) -> tuple[FunctionType, Decorator] | None:
    """The Python function and the decorator of an `njit`, `cuda.jit` or `register_jitable` function."""
    if inspect.isfunction(value):
        if (options := _jitable_options(value)) is None:
            return None
        # Registering a copy would keep it for the life of the process. Both targets can call an njit function.
        from numba.core.registry import CPUDispatcher

        return value, _decorator(CPUDispatcher, {"targetoptions": {"nopython": True, **options}}, ())
    if not (inspect.isfunction(getattr(value, "py_func", None)) and hasattr(value, "targetoptions")):
        return None
    arguments: dict[str, object] = {"targetoptions": dict(value.targetoptions)}
    if getattr(value, "locals", None):
        arguments["locals"] = dict(value.locals)
    signatures = () if value._can_compile else tuple(value.nopython_signatures)
    return value.py_func, _decorator(type(value), arguments, signatures)


def _decorator(kind: type, arguments: dict[str, object], signatures: tuple[Any, ...]) -> Decorator:
    return Decorator(kind, arguments, signatures, repr((kind, arguments, signatures)))


def _jitable_options(function: FunctionType) -> dict[str, object] | None:
    """None unless `register_jitable` took it. With any other overload, Numba does not run the function's own code."""
    for registry in (sys.modules[name].builtin_registry for name in _REGISTRIES if name in sys.modules):
        for registered, numba_type in reversed(registry.globals):
            if registered is function:
                template = next(iter(getattr(numba_type, "templates", ())), None)
                overload = getattr(template, "_overload_func", None)
                if template is None or not getattr(overload, "__qualname__", "").startswith("register_jitable."):
                    return None
                return dict(template._jit_options)
    return None
