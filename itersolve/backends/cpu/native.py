"""Keeps compiled functions as machine code, so that a warm start does not even import Numba.

Numba's own cache needs a source file for each function, and trusts whatever it finds on disk.
"""

import ctypes
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from itersolve.compiler.plan import PHASE_WORD
from itersolve.errors import Error
from itersolve.gpu.kernels import detached
from itersolve.support import cache as disk
from itersolve.support.compilations import Compilation, code_of, prepare
from itersolve.support.interrupts import compiler_lock, uninterrupted

_PACKAGES = ("numba", "llvmlite")
_COMPILED_IN = ("native.py", "compiler.py", "diagonals.py", "intrinsics.py", "layout.py", "runtime.py")
_SHARED = ("backends/lockstep.py", "compiler/arithmetic.py", "compiler/matrix.py", "support/atomics.py")
_FILES = (*map(Path(__file__).with_name, _COMPILED_IN), *(Path(__file__).parents[2] / name for name in _SHARED))

# The two helpers of Numba's that every C function may name, on its way to report an exception.
_GIL_HELPERS = """
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
define void @numba_gil_ensure(i32* %state) {
    %held = call i32 @PyGILState_Ensure()
    store i32 %held, i32* %state
    ret void
}
define void @numba_gil_release(i32* %state) {
    %held = load i32, i32* %state
    call void @PyGILState_Release(i32 %held)
    ret void
}
"""


class NativeFunction:
    """It stays loaded for the life of the process. `call` passes it one table of words, and releases the GIL."""

    def __init__(self, code: bytes) -> None:
        from llvmlite import binding

        names, _, machine_code = code.partition(b"\0")
        symbol, *external = names.decode().split()
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
        _provide(external)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(symbol)
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)


def _provide(symbols: list[str]) -> None:
    """At the first symbol that it cannot find, LLVM silently stops linking, and the calls left over jump to zero."""
    from llvmlite.binding import address_of_symbol

    if all(map(address_of_symbol, symbols)):
        return
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()  # registers Numba's helpers
    if missing := [symbol for symbol in symbols if not address_of_symbol(symbol)]:
        raise Error(f"a compiled kernel calls {', '.join(missing)}, which this process does not have")


class LinkedFunction(NativeFunction):
    """One that calls a user's function. It is not kept on disk, because what that calls may change."""

    def __init__(self, function: str, text: str, callee: Any) -> None:
        from itersolve.backends.cpu.compiler import compile_source

        self._compiled = disk.counted(lambda: compile_source(function, text, detached(callee)))
        self.address = self._compiled.address
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)


_linked: weakref.WeakKeyDictionary[Any, dict[str, NativeFunction]] = weakref.WeakKeyDictionary()


def load_function(function: str, text: str, callee: Any = None) -> NativeFunction:
    with compiler_lock, uninterrupted(unless_repeated=True):
        if callee is None:
            return _load(function, text)
        if text not in (loaded := _linked.setdefault(callee, {})):
            loaded[text] = LinkedFunction(function, text, callee)
        return loaded[text]


@cache  # so a solve does not wait for another thread's compilation
def load_runtime(function: str) -> NativeFunction:
    return load_function(*runtime_functions(function)[0])


def runtime_functions(*names: str) -> list[tuple[str, str]]:
    """Each name with its text. `runtime.py` imports Numba, and so is imported only to be compiled."""
    return [(name, f"from itersolve.backends.cpu.runtime import {name}") for name in names]


def prepare_functions(functions: Iterable[tuple[str, str]]) -> None:
    """Compiles side by side those that the cache lacks, by name and text. `load_function` reports any errors.

    Leave out those that call a user's function.
    """
    prepare(_FunctionCompilation(function, text) for function, text in functions)


@cache
def _load(function: str, text: str) -> NativeFunction:
    return NativeFunction(code_of(_FunctionCompilation(function, text)))


@dataclass(frozen=True)
class _FunctionCompilation(Compilation):
    function: str
    text: str

    def key(self) -> str:
        return disk.key_of(disk.toolchain(_PACKAGES, _FILES), *_processor(), str(PHASE_WORD), self.function, self.text)

    def size(self) -> int:
        return len(self.text)

    def compile(self) -> bytes:
        from llvmlite import binding

        from itersolve.backends.cpu.compiler import compile_source

        compiled = compile_source(self.function, self.text)
        module, helpers = binding.parse_assembly(compiled.inspect_llvm()), binding.parse_assembly(_GIL_HELPERS)
        helpers.triple, helpers.data_layout = module.triple, module.data_layout
        module.link_in(helpers)
        declared = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
        names = " ".join([compiled.native_name, *(name for name in declared if not name.startswith("llvm."))])
        return f"{names}\0".encode() + bytes(_target_machine().emit_object(module))

    def warm_up(self) -> Compilation:
        return _FunctionCompilation("warm_up", "def warm_up(words):\n    pass\n")


@cache
def _processor() -> tuple[str, str, str]:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _target_machine() -> Any:
    """A new one each time, because an execution engine takes it over."""
    from llvmlite import binding

    triple, cpu, features = _processor()
    target = binding.Target.from_triple(triple)
    relocation = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(cpu, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True)
