"""A bar that shows the residual's way to the tolerance. It looks at the solver's scalars, and never halts the loop."""

import math
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from itersolve.backends.engine import Engine
from itersolve.errors import Error
from itersolve.methods.restart_loop import RUNNING
from itersolve.support.terminal import is_watched

T = TypeVar("T")
_SECONDS_PER_LOOK, _BAR_WIDTH = 0.15, 12


class Watched(Protocol):
    @property
    def engine(self) -> Engine: ...

    @property
    def method_name(self) -> str: ...

    def abort(self) -> None: ...


class Standing(NamedTuple):
    iterations: int = 0
    maxiter: int = 0
    first_residual: float = 0.0
    residual: float = 0.0
    tolerance: float = 0.0

    @classmethod
    def of(cls, compiled: Watched) -> "Standing":
        names = "iterations", "maxiter", "first_norm", "estimate", "scale", "tolerance"
        iterations, maxiter, first, estimate, scale, tolerance, status = compiled.engine.peek(*names, "status")
        return cls(iterations, maxiter, first, scale * (estimate if status == RUNNING else 1), tolerance)

    @property
    def fraction(self) -> float:
        """Of the digits to be gained. With no tolerance to reach, of the iterations allowed."""
        if self.tolerance == 0:
            return self.iterations / max(self.maxiter, 1)
        if not self.tolerance < self.residual < self.first_residual < math.inf:
            return float(self.residual <= self.tolerance)
        first, now, last = map(math.log, (self.first_residual, self.residual, self.tolerance))
        return (first - now) / (first - last)

    def __str__(self) -> str:
        bar = f"[{'#' * int(_BAR_WIDTH * self.fraction):{_BAR_WIDTH}}] {self.fraction:4.0%}"
        return f"{bar} residual {self.residual:.1e} to {self.tolerance:.1e}, step {self.iterations:,}"


def with_progress_bar(finish: Callable[[], T], compiled: Callable[[], Watched]) -> T:
    """It goes on standard error, if that is a terminal or a notebook. A short solve shows nothing."""
    if not is_watched():
        return finish()
    finished = threading.Event()
    drawing = threading.Thread(target=_draw_until, args=(finished, compiled), name="itersolve progress", daemon=True)
    drawing.start()
    try:
        return finish()
    except BaseException:
        compiled().abort()  # so that stopping does not wait for the bar
        raise
    finally:
        finished.set()
        drawing.join()


def _draw_until(finished: threading.Event, compiled: Callable[[], Watched]) -> None:
    """With carriage returns alone: Rich's live display moves and hides the cursor, which a notebook cannot follow."""
    width = 0
    with suppress(Error, OSError, ValueError):  # the solve reports CUDA's errors, and needs no terminal
        while not finished.wait(_SECONDS_PER_LOOK):
            line = f"{compiled().method_name} {Standing.of(compiled())}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
            width = len(line)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
