"""Every kind of kernel compiles to a cubin, which needs no GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

import itersolve
from itersolve.backends.cuda.persistent.engine import write_stages
from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.backends.cuda.persistent.kernel import kernel_source
from itersolve.backends.cuda.shape import choose_shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.gpu import copier
from itersolve.gpu.control import control_code
from itersolve.gpu.elementwise import elementwise_source
from itersolve.gpu.kernels import kernel_code, wrapper_code
from itersolve.gpu.signatures import ArrayType
from itersolve.solving.target import Target
from tests.methods.test_conformance import HALF_SAMPLE, SAMPLE, preconditioner, system

H100 = SimpleNamespace(largest_block=1024, warp_size=32, multiprocessors=132, resident_threads=132 * 2048)


def plan_of(monkeypatch, method, M, dtype, storage):
    plans = []
    monkeypatch.setattr(Target, "engine", lambda self, plan, trip: plans.append(plan))
    A, _ = system(method, dtype, storage, side=27)
    itersolve.Solver(A, method=method, M=preconditioner(M, A), device="cpu")
    return plans[0]


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), HALF_SAMPLE)
def test_the_conformance_table(cubin, monkeypatch, method, M, dtype, storage):
    case = method, M, dtype, storage
    plan, is_first_of_its_type = plan_of(monkeypatch, *case), case == next(c for c in SAMPLE if c[2] == dtype)
    for stage in plan.stages if is_first_of_its_type else plan.sections["step"]:
        source = CudaWriter(plan, stage, choose_shape(stage, H100)).kernel_source()
        assert cubin(kernel_code(source, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize("case", [("gmres", "ssor", "complex64", "sparse")], ids=str)
def test_persistent_kernels(cubin, monkeypatch, case):
    plan = plan_of(monkeypatch, *case)
    source = kernel_source(write_stages(plan, Grid(100, 256), H100), plan.phase("step"), H100)
    assert cubin(kernel_code(source, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize(("target", "source"), [("f8", "f4"), ("c16", "i4"), ("f4", "?"), ("f4", "f2"), ("c16", "c8")])
def test_conversions(cubin, target, source):
    signature = ArrayType(np.dtype(target), 2, "C"), ArrayType(np.dtype(source), 2, "A")
    assert cubin(kernel_code(elementwise_source("copy", signature), (9, 0))).startswith(b"\x7fELF")


def test_the_copier(cubin):
    assert cubin(kernel_code(copier.SOURCE, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["set_condition", "go_on_with", "tail", "fire_and_forget"])
def test_control_kernels(cubin, name):
    assert cubin(control_code(name, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_row_function_that_raises(cubin, monkeypatch, dtype):
    def picky(i, u):
        if u[i] == 0:
            raise ValueError("zero")
        return u[i]

    plans = []
    monkeypatch.setattr(Target, "engine", lambda self, plan, trip: plans.append(plan))
    itersolve.Solver(itersolve.Operator(picky, shape=(9,), dtype=dtype), method="cg", device="cpu")
    stage = plans[0].sections["step"][0]
    source = CudaWriter(plans[0], stage, choose_shape(stage, H100)).kernel_source()
    assert cubin(wrapper_code(source, picky, (9, 0))[0]).startswith(b"\x7fELF")
