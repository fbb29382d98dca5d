"""An Operator keeps the outside values of its row function, and equal code with equal values is one function."""

import copy
import enum
import gc
import pickle
import subprocess
import sys
import warnings
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numba
import numpy as np
import pytest
import scipy.constants
from numba.extending import overload, register_jitable

import itersolve
from itersolve import Operator
from itersolve.gpu import kernels
from itersolve.operators import frozen, snapshot
from itersolve.support import cache
from tests.backends.test_cubins import stage_source
from tests.plans import plans_in_place_of_engines

# Each way to reach a value: what defines it, the factor that the row function reads, and what changes it from 2 to 3.
WAYS = {
    "a global": ("k = 2.0", "k", "k = 3.0"),
    "a module": ("m.k = 2.0", "m.k", "m.k = 3.0"),
    "a chain of modules": ("m.inner = ModuleType('inner'); m.inner.m = m; m.k = 2", "m.inner.m.k", "m.k = 3"),
    "an array in place": ("m.a = np.full(2, 2.0)", "m.a[1]", "m.a[1] = 3"),
    "a record in place": ("r = np.array([(2.0,)], [('k', float)])[0]", "r['k']", "r['k'] = 3"),
    "a named tuple": ("m.p = namedtuple('P', 'a b')(np.full(1, 2.0), 0)", "m.p.a[0]", "m.p.a[0] = 3"),
    "the order of fields": ("p = namedtuple('P', 'a b')(2, 3)", "p.a", "p = namedtuple('P', 'b a')(2, 3)"),
    "a member": ("E = enum.IntEnum('E', {'A': 2, 'B': 3}); e = E.A", "e.value", "e = E.B"),
    "an enumeration": ("m.E = enum.Enum('E', {'A': 2})", "m.E.A.value", "m.E = enum.Enum('E', {'A': 3})"),
    "njit": ("k = 2.0; f = numba.njit(lambda: k)", "f()", "k = 3.0"),
    "register_jitable": ("m.k = 2.0; m.f = register_jitable(lambda: m.k)", "m.f()", "m.k = 3.0"),
    "a renamed module": ("m.k = 2.0\n@numba.njit\ndef f():\n alias = m\n return alias.k", "f()", "m.k = 3.0"),
    "a helper's argument": ("m.k = 2.0; f = numba.njit(lambda given: given.k)", "f(m)", "m.k = 3.0"),
    "a helper's code": ("f = numba.njit(lambda: 2.0)", "f()", "f = numba.njit(lambda: 3.0)"),
    "a helper's default": ("f = numba.njit(lambda k=2.0: k)", "f()", "f = numba.njit(lambda k=3.0: k)"),
    "a closure": ("f = (lambda k: numba.njit(lambda: k))(2.0)", "f()", "f.py_func.__closure__[0].cell_contents = 3.0"),
    "recursion": ("k = 2.0\n@numba.njit\ndef f(n):\n if n == 0: return k\n return f(n - 1)", "f(2)", "k = 3.0"),
}


def run(source, namespace=None):
    if namespace is None:
        namespace = {"__name__": "simulation", "m": ModuleType("m"), "ModuleType": ModuleType, "np": np, "enum": enum}
        namespace |= {"namedtuple": namedtuple, "numba": numba, "register_jitable": register_jitable}
    exec(source, namespace)
    return namespace


def script(way):
    definition, factor, _ = WAYS[way]
    return f"{definition}\ndef row(i, u):\n    return {factor} * u[i]"


def factor_of(operator):
    """Compiles the frozen function alone, which is much quicker than a solve."""
    return numba.njit(operator._function)(0, np.ones(1))


def scaling(factor):
    return Operator(lambda i, u: factor * u[i], 4, hermitian=True)


@pytest.mark.parametrize("way", WAYS)
def test_an_operator_has_the_values_of_the_moment_it_was_made(way):
    namespace = run(script(way))
    before = Operator(namespace["row"], 4)
    run(WAYS[way][2], namespace)
    after = Operator(namespace["row"], 4)
    assert (factor_of(after), factor_of(before)) == (3, 2)


@pytest.mark.parametrize("way", WAYS)
def test_the_same_code_and_values_are_the_same_function(way):
    first = Operator(run(script(way))["row"], 4)
    assert Operator(run("\n\n" + script(way))["row"], 4)._function is first._function
    assert pickle.loads(pickle.dumps(first))._function is first._function


def test_a_helper_that_was_compiled_before_the_change_is_not_stale():
    namespace = run(script("njit"))
    assert namespace["f"]() == 2
    namespace["k"] = 5.0
    assert factor_of(Operator(namespace["row"], 4)) == 5


def test_a_helper_keeps_its_declared_signature_and_its_overload():
    truncated = numba.njit("int64(float64)")(lambda value: value)

    def stub():
        raise NotImplementedError

    overload(stub)(lambda: lambda: 10.0)
    assert factor_of(Operator(lambda i, u: truncated(2.5) * stub() * u[i], 4)) == 20


def solved_factor(operator):
    result = itersolve.solve(operator, np.ones(4), method="cg", device="cpu")
    assert result.converged
    return pytest.approx(1 / result.x[0])


def test_an_array_keeps_its_layout():
    namespace = run("f = numba.njit(lambda: F.T.reshape(4)[1])\ndef row(i, u): return f() * u[i]")
    operators = []
    for order in "CF":
        namespace["F"] = np.array([[2.0, 3], [4, 5]], order=order)
        operators.append(Operator(namespace["row"], 4))
    assert operators[0]._function is not operators[1]._function
    assert factor_of(operators[1]) == 4


def test_an_objmode_block_reads_the_frozen_globals():
    helper = "@numba.njit\ndef f(x):\n with numba.objmode(y='f8'):\n  y = float(table['k'] * k * x)\n return y"
    namespace = run(f"table, k = {{'k': 2.0}}, 3.0\n{helper}\ndef row(i, u): return f(u[i])")
    operator = Operator(namespace["row"], 4)
    namespace["k"] = 5.0
    assert solved_factor(operator) == 6


@pytest.mark.parametrize(
    ("read", "definition"),
    [("late", "late = {}"), ("late()", "k = {}; late = numba.njit(lambda: k)"), ("late.k", "m.k = {}; late = m")],
)
def test_a_global_may_be_defined_after_the_operator(read, definition):
    namespace = run(f"f = numba.njit(lambda: {read})\ndef row(i, u): return f() * u[i]")
    first, second = (Operator(namespace["row"], 4) for _ in range(2))
    run(definition.format(2.0), namespace)
    assert factor_of(first) == 2
    run(definition.format(3.0), namespace)
    assert [factor_of(each) for each in (second, first, pickle.loads(pickle.dumps(first)))] == [3, 2, 2]


def test_a_solve_names_a_missing_global_and_a_new_operator_finds_it():
    namespace = run("f = numba.njit(lambda: late)\ndef row(i, u): return f() * u[i]")
    operator = Operator(namespace["row"], 4)
    with pytest.raises(TypeError, match="'late'"):
        solved_factor(operator)
    namespace["late"] = 2.0
    assert solved_factor(Operator(namespace["row"], 4)) == 2


def test_a_solve_names_a_closure_variable_that_had_no_value():
    helper = numba.njit(lambda: late)
    operator = Operator(lambda i, u: helper() * u[i], 4)
    late = 2.0
    with pytest.raises(TypeError, match="'late'"):
        solved_factor(operator)


def test_looking_for_a_modules_attributes_neither_warns_nor_fails():
    def lazily(name):
        if name == "k":
            return 2.0
        raise ImportError(name)

    lazy = ModuleType("lazy")
    lazy.__getattr__ = lazily
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        operator = Operator(lambda i, u: lazy.k * scipy.constants.pi * u[i], 4)
    assert not caught
    assert factor_of(operator) == 2 * np.pi


def test_values_that_python_calls_equal_and_functions_of_one_name_stay_apart():
    operators = [scaling(factor) for factor in (0, 0.0, -0.0, False, np.float32(0), np.float64(0))]
    operators += [Operator(run(f"def row(i, u): return {text}")["row"], 4) for text in ("u[i]", "-u[i]", "0", "0.0")]
    assert len({operator._function for operator in operators}) == len(operators)


def test_a_value_that_the_function_does_not_read_changes_nothing():
    namespace = run(script("a module"))
    first = Operator(namespace["row"], 4)
    run("k = m.time = 7", namespace)
    assert Operator(namespace["row"], 4)._function is first._function


def test_an_object_at_a_dead_ones_address_is_another_object():
    class Table:
        def __init__(self, factor):
            self.factor = factor

    def operator_of(table):
        return Operator(lambda i, u: table.factor * u[i], 1)

    assert [operator_of(Table(k))._function(0, [1]) for k in range(100)] == list(range(100))


@pytest.mark.slow
def test_a_solve_sees_new_values_and_compiles_nothing_for_a_function_defined_again(where):
    def solve(k):
        row = run(f"m.k = {k}; f = register_jitable(lambda: m.k)\ndef row(i, u): return f() * u[i]")["row"]
        before = cache.totals.compilations
        x = itersolve.solve(Operator(row, 3), np.ones(3), method="jacobi", M=np.eye(3) / k, device=where).x
        np.testing.assert_allclose(x, 1 / k)
        gc.collect()
        return cache.totals.compilations > before

    assert [solve(k) for k in (2.0, 4.0, 2.0)] == [True, True, False]


def test_a_gpu_compiles_once_and_lets_go_of_old_functions(card, monkeypatch):
    compiled, wrapper_code = [], kernels.wrapper_code
    monkeypatch.setattr(kernels, "wrapper_code", lambda *given: compiled.append(1) or wrapper_code(*given))
    monkeypatch.setattr(frozen, "_MOST_RECENT", 1)
    counts = []
    for _ in range(2):
        np.testing.assert_allclose(itersolve.solve(scaling(8.0), np.ones(4), device="cuda").x, 1 / 8)
        gc.collect()
        counts.append(len(compiled))
    assert counts[0] == counts[1] > 0
    old = weakref.ref(scaling(8.0)._function)
    scaling(9.0)
    gc.collect()
    assert old() is None


def with_every_kind_of_helper():
    from numba import cuda

    namespace = run("from numba import cuda; m.k = 2.0")
    namespace["on_device"] = cuda.jit(device=True)(run("f = lambda: m.k", namespace)["f"])
    helpers = "jitted, jitable = numba.njit(lambda: m.k), register_jitable(lambda: m.k)"
    return run(f"{helpers}\ndef row(i, u): return (on_device() + jitted() + jitable()) * u[i]", namespace)


def test_a_late_global_compiles_for_a_gpu(cubin):
    from numba import cuda

    namespace = run("from numba import cuda; f = cuda.jit(device=True)(lambda: late())\ndef row(i, u): u[i] = f()")
    operator = Operator(namespace["row"], 4)
    run("late = cuda.jit(device=True)(lambda: 2.0)", namespace)
    ptx, _ = cuda.compile_ptx(operator._function, (numba.int64, numba.float64[::1]), device=True, cc=(9, 0))
    assert "4611686018427387904" in ptx or "4000000000000000" in ptx  # the bits of 2.0


def test_frozen_helpers_compile_for_a_gpu(cubin, monkeypatch):
    namespace = with_every_kind_of_helper()
    operator = Operator(namespace["row"], 9)
    assert Operator(with_every_kind_of_helper()["row"], 9)._function is operator._function
    namespace["m"].k = "no number"  # which would not compile
    plans = plans_in_place_of_engines(monkeypatch)
    itersolve.Solver(operator, method="cg", device="cpu")
    ((plan, bindings),) = plans
    source = stage_source(plan, plan.sections["step"][0], bindings)
    assert cubin(kernels.wrapper_code(source, operator._function, (9, 0))[0]).startswith(b"\x7fELF")


@pytest.mark.gpu
def test_device_functions_see_new_values():
    from numba import cuda

    namespace = with_every_kind_of_helper()
    for k in (2.0, 4.0):
        namespace["m"].k = k
        x = itersolve.solve(Operator(namespace["row"], 9, hermitian=True), np.ones(9), device="cuda").x
        np.testing.assert_allclose(x, 1 / (3 * k))
    truncated = cuda.jit("int64(float64)", device=True)(lambda value: value)
    operator = Operator(lambda i, u: truncated(2.5) * u[i], 9, hermitian=True)
    np.testing.assert_allclose(itersolve.solve(operator, np.ones(9), device="cuda").x, 1 / 2)


def test_few_functions_outlive_their_operators_and_a_live_one_stays_the_same(monkeypatch):
    kept = scaling(-1.0)
    functions = [weakref.ref(scaling(1000.0 + k)._function) for k in range(3 * frozen._MOST_RECENT)]
    assert sum(function() is not None for function in functions) == frozen._MOST_RECENT
    assert scaling(-1.0)._function is kept._function
    monkeypatch.setattr(frozen, "_MOST_RECENT_BYTES", 2000)
    functions = [weakref.ref(scaling(np.full(100, float(k)))._function) for k in range(5)]
    assert [function() is not None for function in functions] == [False, False, False, True, True]


def test_threads_get_one_function():
    with ThreadPoolExecutor(4) as pool:
        operators = list(pool.map(lambda k: scaling(0.5 + k // 4), range(400)))
    assert len({operator._function for operator in operators}) == 100


def test_another_process_gets_the_frozen_values():
    ways = ("a named tuple", "an enumeration", "a member", "register_jitable")
    operators = [Operator(run(script(way))["row"], 4) for way in ways] + [Operator(lambda i, u: np.sqrt(4 * u[i]), 4)]
    program = (
        "import pickle, sys, numba, numpy\n"
        "print(*(numba.njit(each._function)(0, numpy.ones(1)) for each in pickle.load(sys.stdin.buffer)))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(operators))
    assert output.split() == [b"2.0"] * 5


def test_a_pickle_from_another_python_is_refused(monkeypatch):
    pickled = pickle.dumps(scaling(2.0))
    monkeypatch.setattr(snapshot, "_BYTECODE", "cpython-399")
    with pytest.raises(pickle.UnpicklingError, match="make the Operator again"):
        pickle.loads(pickled)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given))])
def test_a_copy_has_everything(duplicate):
    operator = Operator(lambda i, j, u, c: c[j] * u[i, j], (2, 3), np.float32, (np.arange(3.0),), True, 5.0)
    copied = duplicate(operator)
    assert copied._function is operator._function
    np.testing.assert_equal(vars(copied), vars(operator))


def test_device_args_are_shared_by_copies_and_refused_by_pickle(to_device):
    operator = Operator(lambda i, u, c: c[i] * u[i], 3, args=(to_device(np.ones(3)),))
    assert copy.copy(operator)._args[0] is copy.deepcopy(operator)._args[0] is operator._args[0]
    with pytest.raises(TypeError, match=r"cannot be pickled while its args\[0\] is a device array"):
        pickle.dumps(operator)
