"""What a solve returns."""

from __future__ import annotations

import enum
import math
from collections import Counter
from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.support.plotting import draw_history
from itersolve.support.tables import counted, html_fields, html_table

_MOST_SYSTEMS_SHOWN = 10


class Status(enum.Enum):
    """Why a solve ended."""

    CONVERGED = 1
    MAX_ITERATIONS = 2
    STAGNATED = 3
    DIVERGED = 4
    BREAKDOWN = 5
    INDEFINITE = 6
    NON_FINITE = 7

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Attempt:
    """One method with one preconditioner. If it was left for a stronger one, its status is `MAX_ITERATIONS`."""

    method: str
    preconditioner: str | None
    iterations: int
    status: Status

    @property
    def _algorithm(self) -> str:
        return f"{self.method} + {self.preconditioner}" if self.preconditioner else self.method

    def __str__(self) -> str:
        ending = "" if self.status in (Status.CONVERGED, Status.MAX_ITERATIONS) else f", {self.status.name}"
        return f"{self._algorithm} ({counted(self.iterations, 'iteration')}{ending})"


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The outcome of a solve. It has the same fields whatever the options."""

    x: Any
    """The solution, in the array library and device of `b`, and for a square system its shape. Always finite."""
    converged: bool
    status: Status
    iterations: int
    residual: float
    """`‖b − A x‖₂`, recomputed from `x`."""
    history: NDArray[np.float64] | None
    """With `history=True`, the method's estimate of the residual norm after each iteration."""
    inconsistency: float
    """The norm of the part of `b` that lies in a given null space."""
    method: str
    preconditioner: str | None
    mode: str
    device: str
    launches: int
    """Kernels, graphs or compiled calls that the host started."""
    timings: dict[str, float]
    """Seconds spent on `setup`, `compile` and `solve`. A solver reports its set-up with its first solve only."""
    attempts: tuple[Attempt, ...] = ()
    """What was tried, in order. It is empty in a result that was pickled without them."""
    error_estimate: float | None = None
    """Of `‖x − A⁻¹ b‖₂ / ‖x‖₂`, if the method is CG and has taken a step."""
    _way: InitVar[tuple[float, float]] = (math.nan, math.nan)  # the first residual and the tolerance; not a field
    _normal_residual: InitVar[float | None] = None  # from `lstsq`: `‖Aᴴ r − damp² x‖ / ‖Aᴴ b‖`

    def __post_init__(self, _way: tuple[float, float], _normal_residual: float | None) -> None:
        vars(self).update(_way=_way, _normal_residual=_normal_residual)

    def plot(self, ax: Any = None) -> Any:
        """Draws the residual history and the tolerance, and returns the Matplotlib axes. Pass those to add another."""
        if self.history is None:
            raise ValueError("there is no history to plot: solve with history=True")
        first_residual, tolerance = vars(self)["_way"]
        label = self._algorithm + f": {self.status.name}" * (not self.converged)
        label += ", residual 0" * (self.residual == 0)  # which the scale cannot show
        norms, ends = np.append(first_residual, self.history), np.cumsum([a.iterations for a in self.attempts[:-1]])
        changes = [(int(end), attempt._algorithm) for end, attempt in zip(ends, self.attempts[1:], strict=True)]
        changes = [(0, self.attempts[0]._algorithm), *changes] if changes else []
        return draw_history(ax, norms, self.residual, tolerance, label, changes)

    @property
    def _algorithm(self) -> str:
        return Attempt(self.method, self.preconditioner, self.iterations, self.status)._algorithm

    @property
    def _course(self) -> str:
        """Empty if there was only one attempt."""
        return ", then ".join(map(str, self.attempts)) if len(self.attempts) > 1 else ""

    @property
    def _normal_equations(self) -> str:
        """How well they hold. Empty unless it is a least-squares solve."""
        share = vars(self).get("_normal_residual")
        return "" if share is None else f"{share:.2e} (relative)"

    @property
    def _verdict(self) -> str:
        return f"{self.status.name} after {counted(self.iterations, 'iteration')}"

    def __repr__(self) -> str:
        how = f"{self._course or self._algorithm} on {self.device}, {self.mode} mode"
        left_out = f", inconsistency {self.inconsistency:.2e}" * bool(self.inconsistency)
        normal = self._normal_equations and f", normal residual {self._normal_equations}"
        return f"<Result: {self._verdict}, residual {self.residual:.2e}{left_out}{normal}; {how}>"

    def _repr_html_(self) -> str:
        fields = {
            "residual": f"{self.residual:.2e}",
            **({"normal residual": self._normal_equations} if self._normal_equations else {}),
            **({"inconsistency": f"{self.inconsistency:.2e}"} if self.inconsistency else {}),
            **({} if self.error_estimate is None else {"error estimate": f"{self.error_estimate:.0e}"}),
            **({"attempts": self._course} if self._course else {}),
            "method": self.method,
            "preconditioner": self.preconditioner or "none",
            "device": self.device,
            "mode": self.mode,
            "launches": f"{self.launches:,}",
            "timings": ", ".join(f"{phase} {1e3 * seconds:,.2f} ms" for phase, seconds in self.timings.items()),
        }
        return html_fields(fields, self._verdict)


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchResult:
    """The outcome of `solve_many`. Each field has one entry for each system, and all but `x` are NumPy arrays."""

    x: Any
    converged: NDArray[np.bool_]
    status: NDArray[np.object_]
    iterations: NDArray[np.int64]
    residual: NDArray[np.float64]

    @property
    def _verdict(self) -> str:
        tally = Counter(self.status).most_common()
        return ", ".join([counted(len(self.status), "system"), *(f"{n:,} {status.name}" for status, n in tally)])

    def __repr__(self) -> str:
        if not len(self.status):
            return f"<BatchResult: {self._verdict}>"
        worst = f"at most {counted(int(self.iterations.max()), 'iteration')}, residual {self.residual.max():.2e}"
        return f"<BatchResult: {self._verdict}; {worst}>"

    def _repr_html_(self) -> str:
        rows = [("system", "status", "iterations", "residual")]
        for k in np.argsort(self.converged, kind="stable")[:_MOST_SYSTEMS_SHOWN]:  # failures first
            rows.append((str(k), self.status[k].name, f"{self.iterations[k]:,}", f"{self.residual[k]:.2e}"))
        hidden = len(self.status) - _MOST_SYSTEMS_SHOWN
        return html_table(rows, self._verdict, f"and {hidden:,} more" * (hidden > 0))
