"""Every set-up kernel in the package compiles to a cubin, which needs no GPU."""

import importlib
import pkgutil

import numpy as np
import pytest

import itersolve
from itersolve.backends.cuda.queue import kernel_source
from itersolve.backends.kernel import SetUpKernel
from itersolve.gpu.kernels import kernel_code
from itersolve.sparse.usual_kernels import usual_kernels
from tests.conftest import ROOT
from tests.devices import slow_but_for


def set_up_kernels():
    for module in pkgutil.walk_packages(itersolve.__path__, "itersolve."):
        if "SetUpKernel" in module.module_finder.find_spec(module.name).loader.get_source(module.name):
            values = vars(importlib.import_module(module.name)).values()
            yield from (value for value in values if isinstance(value, SetUpKernel))


KERNELS = sorted(set(set_up_kernels()), key=lambda kernel: kernel.name)


def test_none_is_overlooked():
    texts = [path.read_text("utf-8") for path in (ROOT / "itersolve").rglob("*.py")]
    assert len(KERNELS) == sum(text.splitlines().count("@SetUpKernel") for text in texts) > 0


@pytest.mark.parametrize(
    "kernel", slow_but_for(KERNELS, *usual_kernels(is_dense=False, on_gpu=True)), ids=lambda kernel: kernel.name
)
def test_it_compiles_for_a_real_and_a_complex_type(cubin, kernel):
    for types in {kernel.usual_types(np.dtype(dtype)) for dtype in (np.float64, np.complex64)}:
        assert cubin(kernel_code(kernel_source(kernel, types, 32), (9, 0))).startswith(b"\x7fELF")
