"""Writes a small kernel line by line, and collects the arguments to launch it with."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from itersolve.gpu.device import Device
from itersolve.gpu.kernels import KernelSource, Library, load_kernel
from itersolve.gpu.launch import Dimensions, Launch
from itersolve.gpu.signatures import ParameterType, Pointer, View
from itersolve.support.dtypes import DType


class KernelWriter:
    """Each way of passing something returns the name that the lines know it by."""

    def __init__(self, library: Library) -> None:
        self.lines: list[str] = []
        self._library = library
        self._classes: list[type] = []
        self._signature: list[ParameterType] = []
        self._arguments: list[int | np.generic] = []

    def parameter(self, kind: ParameterType, arguments: Sequence[int | np.generic]) -> str:
        self._signature.append(kind)
        self._arguments += arguments
        return f"a{len(self._signature) - 1}"

    def pointer(self, address: int, dtype: DType) -> str:
        return self.parameter(Pointer(dtype), [address])

    def by_value(self, value: View | np.generic) -> str:
        if isinstance(value, View):
            return self.parameter(value.type, value.words)
        parts: Any = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
        return self.parameter(value.dtype, parts)

    def source(self, name: str) -> KernelSource:
        function = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("0123456789") + "_stage"  # as profilers show it
        head = f"def {function}({', '.join(f'a{k}' for k in range(len(self._signature)))}):"
        text = "\n    ".join([head, *self.lines]) + "\n"
        return KernelSource(function, text, tuple(self._signature), self._library, classes=tuple(self._classes))

    def own_launch(self, device: Device, name: str, shape: tuple[Dimensions, Dimensions]) -> Launch:
        """For source that calls no user's kernel."""
        return Launch(name, load_kernel(device, self.source(name)), *shape, self._arguments)
