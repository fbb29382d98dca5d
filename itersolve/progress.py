"""A bar that shows the residual's way to the tolerance. It looks at the solver's scalars, and never halts the loop."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from itersolve.attempt import Attempt
from itersolve.errors import Error

_LOOKS_A_SECOND = 8


class Standing(NamedTuple):
    iterations: int = 0
    maxiter: int = 0
    first_residual: float = 0.0
    residual: float = 0.0
    tolerance: float = 0.0

    @classmethod
    def of(cls, attempt: Attempt) -> "Standing":
        names = "iterations", "maxiter", "first_norm", "estimate", "scale", "tolerance"
        iterations, maxiter, first, estimate, scale, tolerance = attempt.engine.peek(*names)
        return cls(iterations, maxiter, first, estimate * scale, tolerance)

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
        return f"residual {self.residual:.1e} → {self.tolerance:.1e}, iteration {self.iterations:,}"


@contextmanager
def progress_bar(attempt: Callable[[], Attempt]) -> Iterator[None]:
    """On standard error, if that is a terminal or a notebook. It is gone again when the solve ends."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def draw() -> Any:
        standing = Standing()
        with suppress(Error):  # the solve itself reports it
            standing = Standing.of(attempt()) if started else standing
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=1, completed=standing.fraction, width=24)
        line.add_row(attempt().choice.method.name, bar, f"{standing.fraction:4.0%}", str(standing))
        return line

    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    console = Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None, markup=False)
    if not console.is_terminal:
        yield
        return
    started = False  # Live draws once as it is made, when there is nothing to see yet
    options = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
    live = Live(console=console, get_renderable=draw, refresh_per_second=_LOOKS_A_SECOND, **options)
    started = True
    live.start()
    try:
        yield
    finally:
        live.stop()
