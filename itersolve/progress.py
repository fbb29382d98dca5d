"""A bar that shows the residual's way to the tolerance. It looks at the solver's scalars, and never halts the loop."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from itersolve.attempt import Attempt
from itersolve.errors import Error

T = TypeVar("T")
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
        return f"residual {self.residual:.1e} to {self.tolerance:.1e}, iteration {self.iterations:,}"


def with_progress_bar(finish: Callable[[], T], attempt: Callable[[], Attempt]) -> T:
    """It goes on standard error, if that is a terminal or a notebook, and is gone again when the solve ends."""
    if sys.stderr is None or not (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")):
        return finish()
    from rich.console import Console
    from rich.live import Live

    with Live(
        console=Console(stderr=True, force_jupyter=False, force_terminal=True, markup=False),
        get_renderable=lambda: _draw(attempt()),
        refresh_per_second=_LOOKS_A_SECOND,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        return finish()


def _draw(attempt: Attempt) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    line = Table.grid(padding=(0, 1))
    with suppress(Error):  # the solve itself reports it
        if (standing := Standing.of(attempt)).iterations:
            bar = ProgressBar(total=1, completed=standing.fraction, width=20)
            line.add_row(attempt.choice.method.name, bar, f"{standing.fraction:4.0%}", str(standing))
    return line
