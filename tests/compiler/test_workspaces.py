"""Methods with several bases and routines."""

import numpy as np
import pytest

import itersolve
from itersolve.compiler.workspace import Basis, Coefficients, Routine
from itersolve.methods import Method, dot, norm
from tests.judge import line, random_vector

A, b = line(7, 4.0), random_vector(7)


class TwoBases(Method):
    """Takes three sets of inner products and a plain one at one depth, and then three combinations."""

    def _constants(self, A, M, nullspace, dtype):
        U, V = Basis("U", dtype, 1, A.space), Basis("V", dtype, 1, A.space)
        return {"U": U, "V": V, "f": Coefficients("f", U), "g": Coefficients("g", V), "h": Coefficients("h", V)}

    def start(self, s):
        s.u, s.v = s.U.keep(0, 2 * s.r), s.V.keep(0, s.r * s.r)

    def step(self, s):
        q = s.A @ s.r
        pairs = (s.f, s.r), (s.g, q), (s.h, s.u + s.v)
        f, g, h = (each.combination(each.set_to_dots(vector, 1)) for each, vector in pairs)
        change = (f + g - 3 * h) / (4 * dot(s.r, q))
        s.x, s.r = s.x + change, s.r - s.A @ change
        return norm(s.r)


def takes_the_step_with_two_bases(**options):
    r = b / np.linalg.norm(b)
    u, v, q = 2 * r, r * r, A @ r
    change = (u * (u @ r) + v * (v @ q) - 3 * v * (v @ (u + v))) / (4 * r @ q)
    x = itersolve.solve(A, b, method=TwoBases(), M=None, maxiter=1, warn=False, **options).x
    np.testing.assert_allclose(x, np.linalg.norm(b) * change)


def routines_of_awkward_names():
    def select(value):
        return 2 * value

    def step(value):
        return value / 4

    first = Routine(select, ())

    def select(value):
        return value + 1

    return first, Routine(select, ()), Routine(step, ())


class AwkwardNames(Method):
    """Richardson's iteration with a factor of (2 * 0.1 + 1) / 4, in names that the back ends use."""

    doubled, incremented, quartered = routines_of_awkward_names()

    def start(self, s):
        s.select = self.doubled(0.1 * norm(s.r))
        s.multiply_diagonals = s.r

    def step(self, s):
        block_on_stack = self.quartered(self.incremented(s.select)) * s.multiply_diagonals
        s.x, s.multiply_diagonals = s.x + block_on_stack, s.multiply_diagonals - s.A @ block_on_stack
        return norm(s.multiply_diagonals)


def takes_the_step_with_awkward_names(**options):
    long, given = line(64, 4.0), random_vector(64)  # long enough to be stored by diagonals
    x = itersolve.solve(long, given, method=AwkwardNames(), M=None, maxiter=1, warn=False, **options).x
    np.testing.assert_allclose(x, 0.3 * given)


CHECKS = [takes_the_step_with_two_bases, takes_the_step_with_awkward_names]


@pytest.mark.parametrize("check", CHECKS)
def test_on_the_cpu(check):
    check(device="cpu")


@pytest.mark.parametrize("mode", ["explicit", "persistent"])
@pytest.mark.parametrize("check", CHECKS)
def test_on_a_gpu(cooperative, check, mode):
    check(device="cuda", mode=mode)


def test_a_batch_with_routines(card):
    options = {"method": AwkwardNames(), "M": None, "maxiter": 1, "warn": False, "device": "cuda"}
    np.testing.assert_allclose(itersolve.solve_many(A, np.array([b, 2 * b]), **options).x, [0.3 * b, 0.6 * b])
