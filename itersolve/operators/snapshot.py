"""A record of a function's code, and of every outside value that Numba would compile into it.

A snapshot is compared, hashed and pickled by value. It builds a function that shares nothing changeable with the
original: arrays are copies, and so are the user's modules and helper functions, as far as the code reads them.
"""

from __future__ import annotations

import builtins
import dis
import enum
import hashlib
import importlib
import marshal
import pickle
import sys
import warnings
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from itersolve.operators.helpers import Decorator, as_helper
from itersolve.support.interrupts import compiler_lock

# Numba recognises these packages' modules and functions by identity, and their constants do not change.
_LIBRARIES = frozenset({"builtins", "cmath", "math", "numba", "numpy", "operator", "random"})
_BYTECODE = sys.implementation.cache_tag


class _Record(ABC):
    """One value. It refers to others by their numbers in the snapshot, so that values can form cycles."""

    @abstractmethod
    def build(self, builder: _Builder, number: int) -> object: ...


@dataclass(frozen=True)
class Snapshot:
    records: tuple[_Record, ...]  # the first is the function, or the value of a late global
    nbytes: int = field(compare=False)  # of its arrays

    def build(self) -> FunctionType:
        function: FunctionType = _Builder(self.records).value(0)
        return function


class _Builder:
    def __init__(self, records: tuple[_Record, ...]) -> None:
        self._records = records
        self.built: dict[int, object] = {}  # what can be part of a cycle enters itself before it builds its contents

    def value(self, number: int) -> Any:
        if number not in self.built:
            self.built[number] = self._records[number].build(self, number)
        return self.built[number]


@dataclass(frozen=True)
class _Constant(_Record):
    identity: tuple[object, ...]
    value: object = field(compare=False)

    def build(self, builder: _Builder, number: int) -> object:
        return self.value


@dataclass(frozen=True)
class _Foreign(_Record):
    """An object that is taken as it is. The record keeps it alive, so no other object can get its address."""

    address: int
    value: object = field(compare=False)

    def build(self, builder: _Builder, number: int) -> object:
        return self.value

    def __reduce__(self) -> tuple[Callable[..., _Foreign], tuple[object]]:
        if isinstance(self.value, ModuleType):
            return _imported, (self.value.__name__,)
        return _foreign, (self.value,)


def _foreign(value: object) -> _Foreign:
    return _Foreign(id(value), value)


def _imported(module: str) -> _Foreign:
    return _foreign(importlib.import_module(module))


@dataclass(frozen=True)
class _Tuple(_Record):
    items: tuple[int, ...]
    kind: int | None  # the class of a named tuple

    def build(self, builder: _Builder, number: int) -> object:
        return tuple.__new__(tuple if self.kind is None else builder.value(self.kind), map(builder.value, self.items))


@dataclass(frozen=True)
class _Member(_Record):
    enumeration: int
    name: str

    def build(self, builder: _Builder, number: int) -> object:
        return builder.value(self.enumeration)[self.name]


@dataclass(frozen=True)
class _Class(_Record):
    """An enumeration, or else a named tuple. A pickle holds what it consists of, which another process may lack."""

    name: str
    enum_base: Any
    fields: tuple[str, ...]
    values: int  # of the members, or the defaults of the fields
    original: type | None = field(compare=False, default=None)  # a helper's declared signature may name it

    def build(self, builder: _Builder, number: int) -> object:
        if self.original is not None:
            return self.original
        values = builder.value(self.values)
        if self.enum_base is None:
            return namedtuple(self.name, self.fields, rename=True, defaults=values)
        return self.enum_base(self.name, list(zip(self.fields, values, strict=True)))

    def __reduce__(self) -> tuple[type[_Class], tuple[object, ...]]:
        return _Class, (self.name, self.enum_base, self.fields, self.values)


@dataclass(frozen=True)
class _Module(_Record):
    name: str
    attributes: tuple[tuple[str, int], ...]

    def build(self, builder: _Builder, number: int) -> object:
        builder.built[number] = module = ModuleType(self.name)
        vars(module).update({name: builder.value(value) for name, value in self.attributes})
        return module


@dataclass(frozen=True)
class _Code:
    """Code that is equal wherever it was written."""

    placeless: CodeType
    code: CodeType = field(compare=False)

    def __reduce__(self) -> tuple[Callable[..., _Code], tuple[object, ...]]:
        return _unpickled_code, (_BYTECODE, marshal.dumps(self.code))


def _unpickled_code(bytecode: str, marshalled: bytes) -> _Code:
    if bytecode != _BYTECODE:
        raise pickle.UnpicklingError(
            f"an Operator's row function was pickled by {bytecode}, and this is {_BYTECODE}: make the Operator again"
        )
    code = marshal.loads(marshalled)
    return _Code(_placeless(code), code)


def _placeless(code: CodeType) -> CodeType:
    constants = tuple(_placeless(part) if isinstance(part, CodeType) else part for part in code.co_consts)
    return code.replace(co_consts=constants, co_firstlineno=1, co_linetable=b"")


@dataclass(eq=False)
class _LateGlobal:
    """A global that has no value yet. It is recorded when it is first read, which is when Numba compiles its reader.

    Its value is not known, so it equals no other, and no other snapshot shares the code that is compiled with it.
    """

    name: str
    namespace: Mapping[str, object]
    attributes: frozenset[str]  # that the code names, in case it turns out to be a module
    recorded: Snapshot | None = None

    def snapshot(self) -> Snapshot | None:
        if self.recorded is None and self.name in self.namespace:
            self.recorded = _snapshot(self.namespace[self.name], self.attributes, is_row_function=False)
            self.namespace = {}
        return self.recorded

    def __reduce__(self) -> tuple[type[_LateGlobal], tuple[object, ...]]:
        return _LateGlobal, (self.name, {}, self.attributes, self.snapshot())


class _LateNamespace(dict[str, object]):
    def __init__(self, late_globals: tuple[_LateGlobal, ...]) -> None:
        self._late = {late.name: late for late in late_globals}

    def __missing__(self, name: str) -> object:
        if name not in self._late or (snapshot := self._late[name].snapshot()) is None:
            raise KeyError(name)
        return self.setdefault(name, _Builder(snapshot.records).value(0))


@dataclass(frozen=True)
class _Function(_Record):
    code: _Code
    global_values: tuple[tuple[str, int], ...]
    late_globals: tuple[_LateGlobal, ...]
    cells: tuple[int | None, ...]  # None for a variable that has no value yet
    defaults: int
    keyword_defaults: tuple[tuple[str, int], ...]
    decorator: Decorator | None

    def build(self, builder: _Builder, number: int) -> object:
        namespace: dict[str, object] = _LateNamespace(self.late_globals) if self.late_globals else {}
        # An `objmode` block reads the globals of the module that `__name__` names. With none, it reads these.
        namespace.update(__name__=None, __builtins__=vars(builtins))
        cells = tuple(CellType() for _ in self.cells)
        function = FunctionType(self.code.code, namespace, None, builder.value(self.defaults), cells)
        function.__kwdefaults__ = {name: builder.value(value) for name, value in self.keyword_defaults} or None
        builder.built[number] = built = function if self.decorator is None else self.decorator.apply(function)
        namespace.update({name: builder.value(value) for name, value in self.global_values})
        for cell, value in zip(cells, self.cells, strict=True):
            if value is not None:
                cell.cell_contents = builder.value(value)
        if self.decorator is not None:
            self.decorator.compile_signatures(built)
        return built


def take_snapshot(function: FunctionType) -> Snapshot:
    return _snapshot(function, frozenset(_names_in(function.__code__).attributes), is_row_function=True)


def _snapshot(value: object, attributes: frozenset[str], is_row_function: bool) -> Snapshot:
    # A module can be renamed or passed to a helper, so each keeps every attribute that any of the code names. Which
    # code that is depends in turn on the attributes, so repeat until no name is new.
    while True:
        recorder = _Recorder(value, attributes, is_row_function)
        if not recorder.needs_attributes or recorder.attributes_seen <= attributes:
            return recorder.snapshot()
        attributes |= recorder.attributes_seen


class _Recorder:
    def __init__(self, value: object, attributes: frozenset[str], is_row_function: bool) -> None:
        self.needs_attributes = False
        self.attributes_seen: set[str] = set()
        self._attributes, self._nbytes = sorted(attributes), 0
        self._records: list[_Record] = [_foreign(None)]
        self._shared: dict[int, tuple[int, object]] = {}  # by address, with the object, so that the address stays its
        if is_row_function and isinstance(value, FunctionType):  # any other plain function is taken as it is
            self._records[0] = self._function(value, None)
        else:
            self._records[0] = self._record(value)

    def snapshot(self) -> Snapshot:
        return Snapshot(tuple(self._records), self._nbytes)

    def _add(self, value: object) -> int:
        """Returns the value's number."""
        if id(value) in self._shared:
            return self._shared[id(value)][0]
        number = len(self._records)
        self._records.append(_foreign(None))  # holds the place while the value's contents are added
        if callable(value) or isinstance(value, ModuleType):  # whether equal numbers are one object must not matter
            self._shared[id(value)] = number, value
        self._records[number] = self._record(value)
        return number

    def _record(self, value: object) -> _Record:
        if isinstance(value, enum.Enum) and value.name in type(value).__members__:
            return _Member(self._add(type(value)), value.name)
        if isinstance(value, np.ndarray | np.generic):
            copy = value.copy(order="A")  # Numba types an array by its layout
            self._nbytes += copy.nbytes
            digest = hashlib.sha256(copy.tobytes()).digest()
            return _Constant((type(copy), copy.dtype, copy.shape, copy.flags.c_contiguous, digest), copy)
        if value is None or isinstance(value, int | float | complex | str | bytes | range | slice | np.dtype):
            return _Constant((type(value), repr(value)), value)  # repr tells 0.0 from -0.0, and NaN equals NaN
        if isinstance(value, tuple):
            return _Tuple(tuple(map(self._add, value)), self._add(type(value)) if hasattr(value, "_fields") else None)
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            self.needs_attributes = True
            present = _attributes_of(value, self._attributes)
            return _Module(value.__name__, tuple((name, self._add(attribute)) for name, attribute in present))
        if isinstance(value, type):
            return self._class(value)
        if callable(value) and not _is_library(getattr(value, "__module__", None)) and (helper := as_helper(value)):
            return self._function(*helper)
        return _foreign(value)

    def _class(self, kind: type) -> _Record:
        if issubclass(kind, enum.Enum):
            base = enum.IntEnum if issubclass(kind, enum.IntEnum) else enum.Enum  # all that Numba tells apart
            values = tuple(member.value for member in kind.__members__.values())
            return _Class(kind.__name__, base, tuple(kind.__members__), self._add(values), kind)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            defaults = tuple(getattr(kind, "_field_defaults", {}).values())
            return _Class(kind.__name__, None, tuple(kind._fields), self._add(defaults), kind)
        return _foreign(kind)

    def _function(self, function: FunctionType, decorator: Decorator | None) -> _Record:
        code, namespace = function.__code__, function.__globals__
        names = _names_in(code)
        self.attributes_seen.update(names.attributes)
        undefined = [name for name in names.globals if name not in namespace and not hasattr(builtins, name)]
        self.needs_attributes |= bool(undefined)
        return _Function(
            _Code(_placeless(code), code),
            tuple((name, self._add(namespace[name])) for name in names.globals if name in namespace),
            tuple(_LateGlobal(name, namespace, frozenset(self._attributes)) for name in undefined),
            tuple(map(self._cell, function.__closure__ or ())),
            self._add(function.__defaults__),
            tuple((name, self._add(value)) for name, value in (function.__kwdefaults__ or {}).items()),
            decorator,
        )

    def _cell(self, cell: CellType) -> int | None:
        try:
            value = cell.cell_contents
        except ValueError:
            return None
        return self._add(value)


def _attributes_of(module: ModuleType, names: list[str]) -> Iterator[tuple[str, object]]:
    """Those that it has. Most names are meant for other objects, so asking for them must not warn or fail."""
    is_plain = type(module) is ModuleType and "__getattr__" not in vars(module)
    for name in names:
        if name in vars(module):
            yield name, getattr(module, name)
        elif not is_plain:
            try:
                # The filters are the whole process's, and a compilation changes them too.
                with compiler_lock, warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    value = getattr(module, name)
            except Exception:  # such as a lazy import that fails. If the code does read it, Numba will name it
                continue
            yield name, value


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


class _Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: tuple[str, ...]


@lru_cache(maxsize=256)  # disassembly would be most of the cost of a snapshot
def _names_in(code: CodeType) -> _Names:
    """What the code reads, with the functions inside it. A string may be the name in a call of `getattr`."""
    instructions = list(_instructions(code))
    global_names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    loads = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST") if "getattr" in global_names else ("LOAD_ATTR", "LOAD_METHOD")
    attributes = {each.argval for each in instructions if each.opname in loads and isinstance(each.argval, str)}
    return _Names(tuple(sorted(global_names)), tuple(sorted(attributes)))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
