"""Gives placeholders their values for one run, and holds each to one type."""

from __future__ import annotations

import difflib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from itersolve.gpu.launch import Dimensions
from itersolve.gpu.values import Value, as_value
from itersolve.loops.operands import Fixed, Param, describe
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType

_LIMITS = {"grid": (2**31 - 1, 65535, 65535), "block": (1024, 1024, 64)}
_MOST_THREADS = 1024

ParamTypes = dict[str, tuple[DType, int | None]]  # the entries' type, and an array's dimensions


def as_dimensions(given: object, role: str, label: str) -> Dimensions:
    """A grid or a block, as three numbers within CUDA's limits."""
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{label} must have one to three dimensions, not {len(sizes)}")
    x, y, z = (check_integer(label, n, 1, most) for n, most in zip((*sizes, 1, 1), _LIMITS[role], strict=False))
    if role == "block" and math.prod((x, y, z)) > _MOST_THREADS:
        raise ValueError(f"{label} has {x * y * z:,} threads, and CUDA allows at most {_MOST_THREADS:,}")
    return x, y, z


class PlaceholderValues(Mapping[str, object]):
    """The caller's values by name. It notes which are used, so that a misspelt one can be reported."""

    def __init__(self, params: object, known_types: ParamTypes) -> None:
        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"params must be a dict from each Param's name to its value, not {type(params).__name__}")
        self._given = {key.name if isinstance(key, Param) else key: value for key, value in (params or {}).items()}
        self._used: set[str] = set()
        self._values: dict[str, Value] = {}
        self.types = dict(known_types)  # the owner keeps these once a run has started with them

    def __getitem__(self, name: str) -> object:
        self._used.add(name)
        return self._given[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)

    def value(self, leaf: Param | Fixed) -> Value:
        if isinstance(leaf, Fixed):
            return leaf.value
        if leaf.name not in self._values:
            self._values[leaf.name] = self._typed(leaf, as_value(self._bound(leaf.name), str(leaf)))
        return self._values[leaf.name]

    def raw(self, given: object) -> object:
        """A placeholder's value just as it was bound; anything else is itself."""
        return self._bound(given.name) if isinstance(given, Param) else given

    def dimensions(self, given: object, role: str, owner: str) -> Dimensions:
        label = f"the {role} of {owner}"
        if callable(given):
            given = self._call(given)
        elif params := [part for part in (given if isinstance(given, tuple) else (given,)) if isinstance(part, Param)]:
            label += f", {' and '.join(map(str, params))},"
            given = tuple(map(self.raw, given)) if isinstance(given, tuple) else self.raw(given)
        return as_dimensions(given, role, label)

    def check_all_used(self) -> None:
        if unused := [name for name in self._given if name not in self._used]:
            known = ", ".join(map(repr, sorted(self._used))) or "none"
            raise ValueError(f"a value is given for {unused[0]!r}, but there is no such Param. There are: {known}")

    def _bound(self, name: str) -> object:
        if name not in self._given:
            close = difflib.get_close_matches(name, [str(key) for key in self._given if key not in self._used], 1)
            hint = f" Is {close[0]!r} a misspelling of it?" if close else ""
            raise ValueError(f"Param({name!r}) is not bound: pass {{{name!r}: value}}.{hint}")
        return self[name]

    def _call(self, function: Callable[..., object]) -> object:
        """It takes bound values by their names, or else the dict of them all."""
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.default is p.empty or p.name in self._given]
        if len(names) != 1 or names[0] in self._given:
            return function(**{name: self._bound(name) for name in names})
        try:
            return function(self)
        except KeyError as error:
            self._bound(error.args[0])
            raise
        except (AttributeError, TypeError):
            if not self._used.intersection(self._given):  # it wanted a value, not the dict
                self._bound(names[0])
            raise

    def _typed(self, param: Param, value: Value) -> Value:
        ndim = None if isinstance(value, np.generic) else len(value.shape)
        first = (value.dtype if param.dtype is None else np.dtype(param.dtype), ndim)
        dtype, wanted_ndim = self.types.setdefault(param.name, first)
        if ndim == wanted_ndim and value.dtype == dtype:
            return value
        if isinstance(value, np.generic) and wanted_ndim is None and (converted := convert(value, dtype)) is not None:
            return converted
        wanted = f"a scalar of {dtype}" if wanted_ndim is None else f"a {wanted_ndim}-D array of {dtype}"
        origin = "is declared as" if param.dtype is not None and ndim == wanted_ndim else "first ran as"
        raise TypeError(f"{param} {origin} {wanted}, and is now given {describe(value)}")


def convert(scalar: np.generic, dtype: DType) -> np.generic | None:
    """The scalar in another type, or None if that would lose more than rounding does."""
    if dtype.kind not in "biufc" or (scalar.dtype.kind == "c" and dtype.kind != "c"):
        return None
    with np.errstate(all="ignore"):
        converted: np.generic = scalar.astype(dtype)
    kept = np.isfinite(converted) == np.isfinite(scalar) if dtype.kind in "fc" else converted.item() == scalar.item()
    return converted if kept else None
