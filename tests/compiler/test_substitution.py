"""The stage whose rows wait for each other, against SciPy's triangular solve."""

from contextlib import closing

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve_triangular

from itersolve.backends.cpu.queue import HOST
from itersolve.compiler.bindings import Space
from itersolve.compiler.nodes import Kind
from itersolve.compiler.state import LaunchOrder, Program, Variables
from itersolve.compiler.substitution import Substitution
from itersolve.gpu.kernels import kernel_code
from itersolve.solving.target import choose_target
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.selection import Selection
from itersolve.support.handles import Cancellation
from tests.backends.test_cubins import stage_source
from tests.judge import random_vector
from tests.matrices import canonical, scattered
from tests.plans import imported, plan_and_bindings

TYPES = [("float64", "float32"), ("float64", "complex128"), ("complex128", "complex64")]


def couplings_of(rows, dtype):
    """Every row needs the one before, so there are as many levels as rows."""
    chain = sp.diags_array([0.5], offsets=[-1], shape=(rows, rows))
    return canonical(sp.tril(scattered(rows, dtype) / 3000, -1) + chain)


def program_of(L, dtype, queue):
    """Two substitutions, with the vector reversed and doubled between them."""
    space, rows = Space(L.shape[0]), L.shape[0]
    substitution = Substitution(CsrMatrix.of(imported(L, queue), "L", space, space))
    reverse = Selection.of(queue, np.arange(rows)[::-1], np.full(rows, 2.0), "reverse", space, space)

    def body(state):
        c = Variables(state)
        c.x = substitution(reverse @ substitution(c.x))

    return Program(np.dtype(dtype), {"body": body}, {"x": Kind(np.dtype(dtype), space)}, ("x",)), substitution


def substituted(L, vectors, device, mode="auto"):
    target, found = choose_target(device, mode, "auto"), []
    with closing(target.new_queue()) as queue:
        planned = plan_and_bindings(program_of(L, vectors[0].dtype, queue)[0])
        with closing(target.engine(*planned, LaunchOrder((), "body", ()), queue)) as engine, engine.active():
            for vector in vectors:
                engine.reset({})
                engine.start("body", inputs={"x": vector})
                engine.complete(Cancellation())
                engine.read("x", x := np.empty_like(vector))
                found.append(x)
    return found


def check(rows, types, device, mode="auto"):
    L, b = couplings_of(rows, types[0]), random_vector(rows, types[1])
    triangle, infinite = sp.csr_array(L + sp.eye_array(rows), dtype=complex), np.full_like(b, np.inf)
    expected = spsolve_triangular(triangle, 2 * spsolve_triangular(triangle, b.astype(complex))[::-1])
    first, overflowed, again = substituted(L, [b, infinite, b], device, mode)
    np.testing.assert_allclose(first, expected, atol=100 * np.finfo(b.dtype).eps)
    assert not np.isfinite(overflowed).any()  # and no row has waited for ever
    np.testing.assert_array_equal(first, again)


@pytest.mark.parametrize("types", TYPES, ids=str)
def test_on_the_cpu(types):
    check(5000, types, "cpu")


@pytest.mark.parametrize("mode", ["plain", "persistent"])
@pytest.mark.parametrize("types", TYPES, ids=str)
def test_on_a_card(cooperative, types, mode):
    for rows in (1, 300, 30_000) if cooperative else (14,):
        check(rows, types, "cuda", mode)


def test_the_reference():
    L, b = couplings_of(50, "float64"), random_vector(50)
    z = program_of(L, "float64", HOST)[1](b)
    np.testing.assert_allclose(z + L @ z, b)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_it_is_one_kernel_whatever_the_levels(cubin, dtype):
    plan, bindings = plan_and_bindings(program_of(couplings_of(500, dtype), dtype, HOST)[0])
    assert [stage.is_in_order for stage in plan.stages] == [False, True, False, True, False]
    assert cubin(kernel_code(stage_source(plan, plan.stages[1], bindings), (9, 0))).startswith(b"\x7fELF")
