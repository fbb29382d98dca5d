"""Every kind of kernel compiles to a cubin, which needs no GPU."""

import struct

import numpy as np
import pytest

import itersolve
from itersolve.backends.cuda.persistent.engine import emit_persistent
from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.backends.cuda.shape import lanes_of, shape_of
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.gpu import copier
from itersolve.gpu.control import control_code
from itersolve.gpu.elementwise import elementwise_source
from itersolve.gpu.kernels import kernel_code, wrapper_code
from itersolve.gpu.signatures import ArrayType
from tests.methods.test_conformance import HALF_SAMPLE, SAMPLE, preconditioner, system
from tests.plans import plans_in_place_of_engines


class H100:
    """A class, because a device is part of the key under which a plan keeps its source."""

    largest_block, warp_size, multiprocessors, resident_threads, shared_bytes = 1024, 32, 132, 132 * 2048, 227 << 10
    total_memory = 80 << 30


def stage_source(plan, stage, bindings):
    return CudaWriter(plan, stage, shape_of(stage, lanes_of(stage, bindings, H100), H100)).kernel_source()


def plan_of(monkeypatch, method, M, dtype, storage):
    plans = plans_in_place_of_engines(monkeypatch)
    A, _ = system(method, dtype, storage, side=27)
    itersolve.Solver(A, method=method, M=preconditioner(M, A), device="cpu")
    return plans[0]


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), HALF_SAMPLE)
def test_the_conformance_table(cubin, monkeypatch, method, M, dtype, storage):
    case = method, M, dtype, storage
    plan, bindings = plan_of(monkeypatch, *case)
    is_first_of_its_type = case == next(c for c in SAMPLE if c[2] == dtype)
    for stage in plan.stages if is_first_of_its_type else plan.sections["step"]:
        assert cubin(kernel_code(stage_source(plan, stage, bindings), (9, 0))).startswith(b"\x7fELF")


@pytest.mark.slow
@pytest.mark.parametrize("case", [("gmres", "ssor", "complex64", "sparse")], ids=str)
@pytest.mark.parametrize("uneven", [False, True], ids=["even", "uneven"])
def test_persistent_kernels(cubin, monkeypatch, case, uneven):
    plan, bindings = plan_of(monkeypatch, *case)
    grid, rows = Grid(100, 256), plan.vectors["b"].space
    if uneven:  # each block then has its own number of lanes
        grid.uneven[rows] = grid.bounds(rows, bindings)
    source = emit_persistent(plan, bindings, "step", grid, H100).source
    assert cubin(kernel_code(source, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize(("target", "source"), [("f8", "f4"), ("c16", "i4"), ("f4", "?"), ("f4", "f2"), ("c16", "c8")])
def test_conversions(cubin, target, source):
    signature = ArrayType(np.dtype(target), 2, "C"), ArrayType(np.dtype(source), 2, "A")
    assert cubin(kernel_code(elementwise_source("copy", signature), (9, 0))).startswith(b"\x7fELF")


def test_the_copier(cubin):
    assert cubin(kernel_code(copier.SOURCE, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["set_condition", "go_on_in", "go_on_with", "tail", "fire_and_forget"])
def test_control_kernels(cubin, name):
    assert cubin(control_code(name, (9, 0))).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_row_function_that_raises(cubin, monkeypatch, dtype):
    def picky(i, u):
        if u[i] == 0:
            raise ValueError("zero")
        return u[i]

    plans = plans_in_place_of_engines(monkeypatch)
    itersolve.Solver(itersolve.Operator(picky, shape=(9,), dtype=dtype), method="cg", device="cpu")
    ((plan, bindings),) = plans
    source = stage_source(plan, plan.sections["step"][0], bindings)
    code = cubin(wrapper_code(source, picky, (9, 0))[0])
    assert code.startswith(b"\x7fELF")
    # Its EIATTR_MAX_THREADS. Without one, a long function may take more registers than a block of that size can have.
    assert struct.pack("<BBH3I", 4, 5, 12, source.launch_bounds[0], 1, 1) in code
