"""A small nonlinear time loop with a solve in it, as a Loop and as the Python loop that it must equal."""

import numpy as np
from numba import cuda

import itersolve
from itersolve import Loop
from tests.judge import line, random_vector


@cuda.jit
def assemble(base, is_diagonal, u, values, b, iteration, fails_at):
    """Products by powers of two alone, so that fusing one into a sum cannot change a bit."""
    for k in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        values[k] = base[k] + is_diagonal[k] * abs(u[k % u.size]) / 4
    for k in range(cuda.grid(1), u.size, cuda.gridsize(1)):
        b[k] = np.nan if iteration[0] == fails_at else 1 + 2 * u[u.size - 1 - k]


@cuda.jit
def count(done, last, stop):
    done[0] += 1
    if done[0] == last:
        stop[0] = 1


class TimeSteps:
    def __init__(self, A, to_device, **options):
        self.A, self.options, self.to_device, rows = A, {"method": "cg", "M": "jacobi"} | options, to_device, A.shape[0]
        entries = A.tocoo()
        self.is_diagonal, self.start = (entries.row == entries.col).astype(A.dtype), random_vector(rows, A.dtype)
        self.grid = (2, 2) if rows < 100 else (8, 128)

    def solver(self):
        return itersolve.Solver(self.A, device="cuda", **self.options)

    def loop(self, solver, fails_at=-1, **options):
        loop, (u, u_new, b, values) = Loop(**options), map(itersolve.Param, ("u", "u_new", "b", "values"))
        fixed = map(self.to_device, (self.A.data, self.is_diagonal))
        loop.add(assemble, *self.grid, args=(*fixed, u, values, b, loop.iteration, fails_at))
        loop.swap(u, u_new)
        loop.solve(solver, b, out=u, x0=u_new, values=values)
        loop.add(count, 1, 1, args=(itersolve.Param("done"), itersolve.Param("last"), loop.stop))
        return loop

    def params(self, last):
        arrays = {"u": self.start, "u_new": 0 * self.start, "b": 0 * self.start, "values": 0 * self.A.data}
        return {name: self.to_device(a) for name, a in (arrays | {"done": np.zeros(1, int)}).items()} | {"last": last}

    def in_python(self, lasts):
        """After each of those numbers of steps: u, u_new, and the iterations so far."""
        u, iterations, found = self.start, 0, {}
        with self.solver() as solver:
            for step in range(1, max(lasts) + 1):
                solver.update(values=self.A.data + self.is_diagonal * abs(np.resize(u, self.A.nnz)) / 4)
                result = solver.solve(1 + 2 * u[::-1], x0=u)
                u, u_old, iterations = result.x, u, iterations + result.iterations
                found[step] = u, u_old, iterations
        return {last: found[last] for last in lasts}


def chain(card, to_device, **options):
    """The simulated card gets one that CG solves in two steps."""
    return TimeSteps(line(20_000 if card else 2, 9.0), to_device, **options)


def assert_equal_to(expected, params, outcome):
    u, u_new, iterations = expected
    np.testing.assert_array_equal([params["u"].copy_to_host(), params["u_new"].copy_to_host()], [u, u_new])
    assert outcome.solves == ((iterations, itersolve.Status.CONVERGED),)
