"""Each framework on each device, behind one small interface."""

import gc
import weakref

import numpy as np
import pytest

import itersolve
from itersolve.solving.ladder import Ladder
from tests.gradients.systems import FRAMEWORKS, sparse_tensor


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """The CPU's kernels stay uncompiled: these tests are about the host's logic. The examples' tests compile them."""
    if request.param == "cpu":
        request.getfixturevalue("uncompiled")
    return request.param


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.compiler.reset()


@pytest.fixture
def jax(place):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True), jax.default_device(jax.devices(place)[0]):
        yield jax


class Torch:
    def __init__(self, torch, place, is_compiled):
        self.torch, self.place, self.is_compiled, self.solve = torch, place, is_compiled, itersolve.torch.solve

    def array(self, array):
        return self.torch.tensor(array, device=self.place)

    def sparse(self, A, values):
        return sparse_tensor(self.torch, A, values)

    def prepared(self, function):
        return self.torch.compile(function, backend="aot_eager") if self.is_compiled else function

    def vjp(self, function, *arrays):
        """Of NumPy arrays, as `jax.vjp`."""
        inputs = [self.array(array).requires_grad_() for array in arrays]
        x = function(*inputs)

        def pull_back(weights):
            gradients = self.torch.autograd.grad(x, inputs, self.array(np.conj(weights)), retain_graph=True)
            return [np.conj(gradient.numpy(force=True)) for gradient in gradients]

        return x.numpy(force=True), pull_back


class Jax:
    def __init__(self, jax, place, is_compiled):
        self.jax, self.place, self.is_compiled, self.solve = jax, place, is_compiled, itersolve.jax.solve
        self.array = jax.numpy.asarray

    def sparse(self, A, values):
        from jax.experimental.sparse import BCSR

        return BCSR((values, A.indices, A.indptr), shape=A.shape)

    def prepared(self, function):
        return self.jax.jit(function) if self.is_compiled else function

    def vjp(self, function, *arrays):
        def on_the_device(call, *arguments):
            with self.jax.transfer_guard_device_to_host("disallow"):
                return call(*arguments)

        x, pull_back = on_the_device(self.jax.vjp, function, *map(self.array, arrays))
        return np.asarray(x), lambda weights: list(map(np.asarray, on_the_device(pull_back, self.array(weights))))


@pytest.fixture(params=FRAMEWORKS)
def framework(request, place):
    name = request.param.split()[0]
    return (Torch if name == "torch" else Jax)(request.getfixturevalue(name), place, "compiled" in request.param)


class Work:
    """Counts set-ups and updates, and knows which solvers are alive."""

    def __init__(self):
        self.set_ups, self.updates, self.solvers = 0, 0, weakref.WeakSet()

    def alive(self):
        gc.collect()
        return len(self.solvers)


@pytest.fixture
def work(monkeypatch):
    work, set_up, replace = Work(), itersolve.Solver.__init__, Ladder.replace_operator

    def counted_set_up(solver, *arguments, **keywords):
        work.set_ups += 1
        work.solvers.add(solver)
        set_up(solver, *arguments, **keywords)

    def counted_update(*arguments):
        work.updates += 1
        replace(*arguments)

    monkeypatch.setattr(itersolve.Solver, "__init__", counted_set_up)
    monkeypatch.setattr(Ladder, "replace_operator", counted_update)
    return work
