"""Compiled code is kept on disk, and nothing that happens to it fails a solve."""

import gc
import json
import os
import subprocess
import sys
from functools import partial

import pytest

from itersolve.support import cache

PROGRAM = """
import json, sys, numpy, itersolve
result = itersolve.solve(itersolve.gallery.poisson2d(int(sys.argv[2])), numpy.ones(int(sys.argv[2]) ** 2),
                         method=itersolve.methods.Jacobi(float(sys.argv[3])), device=sys.argv[1])
print(json.dumps([result.converged, itersolve.support.cache.totals.compilations, "numba" in sys.modules]))
"""


def test_a_second_process_compiles_nothing_even_for_another_size_and_damping(where, tmp_path):
    def run(*arguments):
        environment = os.environ | {"ITERSOLVE_CACHE": str(tmp_path)}
        return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, where, *arguments], env=environment))

    converged, compilations, _ = run("5", "1.0")
    assert converged
    assert compilations == len(list(tmp_path.iterdir())) >= 2
    assert run("7", "0.9") == [True, 0, False]


def test_a_damaged_or_misplaced_entry_is_compiled_again(monkeypatch, tmp_path):
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path))
    assert cache.compiled("key", lambda: b"first") == b"first"
    assert cache.compiled("key", lambda: b"second") == b"first"
    whole = (tmp_path / "key").read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + b"X"):
        (tmp_path / "key").write_bytes(damaged)
        assert cache.compiled("key", lambda: b"again") == b"again"
    (tmp_path / "other").write_bytes(whole)
    assert cache.compiled("other", lambda: b"its own") == b"its own"


def test_a_folder_that_cannot_be_written_only_costs_time(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path / "file" / "cache"))
    assert cache.compiled("key", lambda: b"code") == b"code"


@pytest.mark.parametrize(("own", "meanwhile"), [(700, 100_000), (0, 0), (10**6, 10**6)])
def test_compiling_collects_garbage_seldom_and_leaves_the_callers_setting(
    monkeypatch, request, tmp_path, own, meanwhile
):
    def fail():
        raise ValueError(gc.get_threshold()[0])

    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path))
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(own)
    with pytest.raises(ValueError, match=f"^{meanwhile}$"):
        cache.compiled("key", fail)
    assert gc.get_threshold()[0] == own


def test_no_depth_of_calls_in_a_compiler_maps_memory_at_each_call():
    resource = pytest.importorskip("resource")

    def call_often(depth):
        if depth:
            return call_often(depth - 1)
        return sum((lambda: 1)() for _ in range(2000))

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert {call_often(depth) for depth in range(250)} == {2000}  # they cross the end of a usual chunk of stack
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert cache.counted(page_faults) < 1000


WARM_START = """
import sys, numpy as np, itersolve
A = itersolve.gallery.poisson2d(4).astype("complex64")
print(itersolve.solve(A, np.ones(16, "complex64"), method="gmres", device="cpu").converged, "numba" in sys.modules)
"""

NEEDS_NUMBA = """
import numpy as np
from itersolve.backends.cpu.native import load_function
text = "def f(words):\\n    z = pointer(words[0], complex128)\\n    z[0] **= z[1]\\n"
values = np.array([4, 1.5], complex)
table = np.array([values.ctypes.data])
load_function("f", text).call(table.ctypes.data)
print(round(values[0].real))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "cold", "warm"),
    [(WARM_START, "True True", "True False"), (NEEDS_NUMBA, "8", "8")],
    ids=["calls the C library", "calls a helper of Numba's"],
)
def test_cached_code_finds_what_it_calls_in_a_new_process(program, cold, warm, tmp_path):
    environment = os.environ | {"ITERSOLVE_CACHE": str(tmp_path)}
    for expected in (cold, warm):
        assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == expected
