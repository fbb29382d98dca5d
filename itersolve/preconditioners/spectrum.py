"""Estimates the extreme eigenvalues of `M A` by Lanczos's method, where the solve runs."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from itersolve.backends.choice import engine_for
from itersolve.backends.queue import Queue
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Kind
from itersolve.compiler.plan_cache import Traceable, planned
from itersolve.compiler.primitives import dot, maximum, safe_norm, sqrt, zeros_like
from itersolve.compiler.reference import Reference
from itersolve.compiler.state import HALT, LaunchOrder, Program, State, Variables
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Projection
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.sparse.spectral_radius import SAFETY, start_vector
from itersolve.support.checks import check_real
from itersolve.support.dtypes import INT, DType, HostArray, widest
from itersolve.support.handles import Cancellation

_MOST_STEPS, _STEPS_PER_LOOK, _LOG_SIZE = 300, 20, 512
_LOGS = ("diagonal", "beside")  # of the tridiagonal matrix


def check_bounds(bounds: object) -> None:
    if bounds is None:
        return
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise TypeError(f"bounds must be (smallest, largest) eigenvalue, not {bounds!r}")
    low, high = (check_real("each of bounds", bound, above=0) for bound in bounds)
    if low > high:
        raise ValueError(f"bounds must be (smallest, largest) eigenvalue, but {low} > {high}")


@dataclass(eq=False)
class _Lanczos(Traceable):
    """It halts after `limit` steps in all, or earlier once the Krylov space is exhausted."""

    A: Matrix
    M: SetUpPreconditioner
    projection: Projection | None
    noise: Constant
    eps: float

    def program(self) -> Program:
        inputs = {"steps": Kind(INT), "limit": Kind(INT), "any": Kind(self.noise.values.dtype, self.noise.space)}
        sections = {"start": self.start, "step": self.step}
        return Program(self.noise.values.dtype, sections, inputs, ("steps",), dict.fromkeys(_LOGS, _LOG_SIZE))

    def start(self, state: State) -> None:
        s = Variables(state)
        v = self.A @ self.noise.beside(s.any)  # starting in the range of A keeps a null space out of the estimate
        s.v, s.previous, s.largest = v * (1 / safe_norm(v)), zeros_like(v), 0.0
        state.jump("step")

    def step(self, state: State) -> None:
        s = Variables(state)
        v = s.v if self.projection is None else self.projection.removed_from(s.v)  # rounding brings it back
        z = self.M @ v
        beta = sqrt(maximum(dot(v, z).real, 0.0))
        state.abandon(~(beta > 100 * self.eps * s.largest), HALT, {})
        v, z = v * (1 / beta), z * (1 / beta)
        following = self.A @ z - beta * s.previous
        alpha = dot(z, following).real
        state.log("diagonal", s.steps, alpha)
        state.log("beside", s.steps, beta)
        s.v, s.previous, s.largest, s.steps = following - alpha * v, v, maximum(s.largest, alpha), s.steps + 1
        state.jump("step", when=s.steps < s.limit)


def extreme_eigenvalues(
    A: LinearOperator,
    M: SetUpPreconditioner,
    projection: Projection | None,
    dtype: DType,
    only_the_largest: bool = False,
) -> tuple[float, float]:
    """Bounds for `M A`, where both are Hermitian and `M` is positive definite.

    The lower one may be too high, which only slows Chebyshev down. It is not positive if `A` is not definite.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    noise = Constant(start_vector(A.queue, A.space.size, widest(dtype), first_row=A.space.first), A.space)
    lanczos = _Lanczos(A.stored(dtype), M, projection, noise, float(np.finfo(dtype).eps))
    most = min(A.rows, _STEPS_PER_LOOK if only_the_largest else _MOST_STEPS)
    limits = [min(limit, most) for limit in range(_STEPS_PER_LOOK, most + _STEPS_PER_LOOK, _STEPS_PER_LOOK)]
    needs_engine = A.queue.gpu is not None or A.space.is_distributed
    runs = _on_an_engine(lanczos, limits, A.queue) if needs_engine else _on_numpy(lanczos, limits)
    low = high = 1.0
    with closing(runs):
        for limit, (diagonal, beside) in zip(limits, runs, strict=True):
            earlier = low
            if len(diagonal):
                low, high = eigvalsh_tridiagonal(diagonal, beside[1:])[[0, -1]]
            if len(diagonal) < limit or (limit > _STEPS_PER_LOOK and low > 0.95 * earlier):
                break
    return float(low / SAFETY), float(high * SAFETY)


def _on_numpy(lanczos: _Lanczos, limits: list[int]) -> Generator[list[HostArray], None, None]:
    """On the CPU these few steps would not repay their compilation."""
    reference = Reference(lanczos.program(), {})
    for limit in limits:
        reference.set("limit", limit)
        reference.run("step" if reference.get("steps") else "start")
        yield [reference.logs[name][: int(reference.get("steps"))] for name in _LOGS]


def _on_an_engine(lanczos: _Lanczos, limits: list[int], queue: Queue) -> Generator[list[HostArray], None, None]:
    order = LaunchOrder(("start",), "step", ())
    with closing(engine_for(*planned(lanczos), order, queue, "plain", None)) as engine:
        engine.follow([np.empty(0)], None)
        for limit in limits:
            with engine.active():
                engine.set("limit", limit)
                engine.start("step" if engine.get("steps") else "start")
                engine.complete(Cancellation())
                logs = [engine.read_log(name, engine.get("steps")) for name in _LOGS]
            yield logs
