"""The planner and both back ends against the NumPy reference."""

import numpy as np
import pytest

from itersolve.compiler.reference import Reference
from itersolve.solving.target import choose_target
from itersolve.support.handles import Cancellation
from tests.devices import slow_but_for
from tests.plans import plan_and_bindings
from tests.random_programs import ORDER, random_program

DTYPES = ("float64", "complex128", "float32", "float64", "complex64")


def agrees_with_numpy(seed, device, mode="auto"):
    program, inputs = random_program(seed, DTYPES[seed % len(DTYPES)])
    reference = Reference(program, inputs)
    reference.run()

    target = choose_target(device, mode, 2)
    engine = target.engine(*plan_and_bindings(program), ORDER, queue := target.new_queue())
    tolerance = dict.fromkeys(("rtol", "atol"), 1000 * np.finfo(program.dtype).eps)
    with engine.active():
        engine.reset({name: value for name, value in inputs.items() if np.isscalar(value)})
        for name, value in inputs.items():
            if not np.isscalar(value):
                engine.write(name, value)
        engine.start("begin")
        engine.complete(Cancellation())
        for name in program.outputs:
            expected = reference.variables[name]
            if np.ndim(expected):
                engine.read(name, found := np.empty_like(expected))
            else:
                found = engine.get(name)
            np.testing.assert_allclose(found, expected, err_msg=f"{name}\n{engine.plan}", **tolerance)
        np.testing.assert_allclose(engine.read_log("trail", 4), reference.logs["trail"], **tolerance)
    engine.close()
    queue.close()


@pytest.mark.parametrize("seed", slow_but_for(range(150), *range(50)))
def test_in_the_simulator(simulated, seed):
    agrees_with_numpy(seed, "cuda")


@pytest.mark.parametrize("seed", range(150))
def test_uncompiled(uncompiled, seed):
    agrees_with_numpy(seed, "cpu")


@pytest.mark.parametrize("seed", slow_but_for(range(200, 215), *range(200, 205)))
def test_compiled(where, seed):
    agrees_with_numpy(seed, where)


def test_the_programs_reach_the_planners_hard_cases():
    programs = [random_program(seed, "float64") for seed in range(150)]
    plans = [plan_and_bindings(program)[0] for program, _ in programs]
    abandoned = 0
    for program, inputs in programs:
        (reference := Reference(program, inputs)).run()
        abandoned += reference.variables["why"] != 0
    assert abandoned >= 10
    assert sum(any(buffer.copies == 2 for buffer in plan.buffers) for plan in plans) >= 20
    assert sum(bool(plan.temporaries) for plan in plans) >= 10
    assert sum("twin" not in plan.vectors for plan in plans) >= 10
    assert sum(len(plan.sections["body"]) >= 4 for plan in plans) >= 10
