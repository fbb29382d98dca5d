"""Times the modes against each other, and checks that they agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from itersolve.errors import UnsuitableMode
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.libraries import check_readable
from itersolve.gpu.transfer import from_host, to_host
from itersolve.gpu.values import as_value
from itersolve.loops.loop import Loop, Params
from itersolve.loops.outcome import Outcome
from itersolve.modes.choice import check_mode
from itersolve.result import Result
from itersolve.solving.solver import Solver
from itersolve.solving.target import available_modes, choose_gpu, choose_target
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import HostArray
from itersolve.support.plotting import draw_times
from itersolve.support.tables import html_table, table


@dataclass(frozen=True)
class Row:
    mode: str
    seconds: float
    """The median of the warm calls."""
    microseconds_per_iteration: float
    iterations: int
    launches: int
    speedup: float
    """Over the first row."""
    result: Any


@dataclass(frozen=True)
class Comparison:
    _title: str
    rows: tuple[Row, ...]
    _disagreeing: tuple[str, ...]
    """The modes whose answer or iteration count differs from the first row's.

    On a GPU, `persistent` adds its sums in another order, so it need only reach the same verdict.
    """

    @property
    def agree(self) -> bool:
        return not self._disagreeing

    def plot(self, ax: Any = None) -> Any:
        """Draws each mode's time, and returns the Matplotlib axes."""
        names = [row.mode + " (disagrees)" * (row.mode in self._disagreeing) for row in self.rows]
        notes = [f"{row.seconds * 1e3:,.2f} ms" + f", {row.speedup:.1f}×" * (len(self.rows) > 1) for row in self.rows]
        return draw_times(ax, names, [row.seconds for row in self.rows], notes, self._title)

    def __repr__(self) -> str:
        return "\n".join([self._title, table(self._cells()), self._verdict()]).rstrip()

    def _repr_html_(self) -> str:
        return html_table(self._cells(), self._title, self._verdict())

    def _cells(self) -> list[Sequence[str]]:
        cells: list[Sequence[str]] = [("mode", "time", "µs per iteration", "iterations", "launches", "speed-up")]
        for row in self.rows:
            each = f"{row.microseconds_per_iteration:,.2f}" if row.iterations else "-"
            counts = f"{row.iterations:,}", f"{row.launches:,}"
            cells.append((row.mode, f"{row.seconds * 1e3:,.2f} ms", each, *counts, f"{row.speedup:.1f}×"))
        return cells

    def _verdict(self) -> str:
        if len(self.rows) == 1:
            return ""
        if not self.agree:
            return f"THE MODES DISAGREE: {', '.join(self._disagreeing)} against {self.rows[0].mode}."
        apart = any(_sums_differently(row.result) for row in self.rows)
        return "The modes agree" + ": persistent on the verdict, the others" * apart + " bit for bit."


def compare(
    A: object, b: object = None, *, modes: Sequence[str] | None = None, repeats: int = 5, **options: Any
) -> Comparison:
    """Runs `solve(A, b)` in each mode, or `loop.run(params)` if called as `compare(loop, params)`.

    Print the result for a table. A loop starts each run from the same array contents, and has them again afterwards.

    Args:
        modes: By default, all that can run it on the device.
        repeats: How many warm runs are timed in each mode.
        options: The keywords of `solve` except `mode`; for a loop, `maxiter` and `unroll`.
    """
    check_integer("repeats", repeats, 1)
    if "mode" in options:
        raise TypeError("compare() runs every mode: choose some with modes=[...], not with mode=")
    if modes is not None:
        modes = [check_mode(mode) for mode in ([modes] if isinstance(modes, str) else modes)]
        if not modes:
            raise ValueError("modes is empty: name at least one, or leave it out to compare them all")
    if isinstance(A, Loop):
        return _compare_loop(A, options.pop("params", b), modes, repeats, **options)
    return _compare_solves(A, b, modes, repeats, options)


def _compare_solves(
    A: object, b: object, modes: Sequence[str] | None, repeats: int, options: dict[str, Any]
) -> Comparison:
    check_readable(A, "A")
    device = options.get("device", "auto")
    for mode in modes or ():
        choose_target(device, mode, options.get("unroll", "auto"))
    runs: list[tuple[Result, float]] = []
    for mode in modes or available_modes(choose_gpu(device)):
        with suppress(*[] if modes else [UnsuitableMode]), Solver(A, mode=mode, **options, _expecting=(b,)) as solver:
            result = solver.solve(b, warn=False if runs else None)
            solver._stay_on_this_rung()
            if len(result.attempts) > 1:  # the timed solves start where this one has ended
                result = solver.solve(b, warn=False)
            runs.append((result, statistics.median(_seconds(solver.solve, b, warn=False) for _ in range(repeats))))
    first = runs[0][0]
    title = f"{first._algorithm} on {first.device}: {first.status.name}, residual {first.residual:.2e}"
    return _comparison(title, runs, [(r.status, r.iterations, _entries(as_value(r.x, "x")).tobytes()) for r, _ in runs])


def _compare_loop(
    loop: Loop,
    params: Params,
    modes: Sequence[str] | None,
    repeats: int,
    *,
    unroll: int | str | None = None,
    **options: Any,
) -> Comparison:
    arrays = loop._arrays(params)
    originals = [_entries(array) for array in arrays]

    def from_the_start(twin: Loop) -> tuple[Outcome, list[bytes], float]:
        started = time.perf_counter()
        try:
            outcome = twin.run(params, **options)
            seconds = time.perf_counter() - started
            return outcome, [_entries(array).tobytes() for array in arrays], seconds
        finally:
            for array, entries in zip(arrays, originals, strict=True):
                if isinstance(array, DeviceArray):
                    from_host(array, entries)
                elif array.flags.writeable:
                    array[...] = entries

    runs, fingerprints = [], []
    for mode in modes or loop._modes(params):
        with loop._in_mode(mode, unroll) as twin:
            outcome, contents, _ = from_the_start(twin)
            runs.append((outcome, statistics.median(from_the_start(twin)[2] for _ in range(repeats))))
            fingerprints.append((outcome.iterations, outcome.stopped, outcome.solves, contents))
    return _comparison(runs[0][0]._ending, runs, fingerprints)


def _comparison(
    title: str, runs: Sequence[tuple[Result | Outcome, float]], fingerprints: Sequence[object]
) -> Comparison:
    rows = []
    for result, seconds in runs:
        each = seconds * 1e6 / result.iterations if result.iterations else float("nan")
        rows.append(Row(result.mode, seconds, each, result.iterations, result.launches, runs[0][1] / seconds, result))
    first_alike: dict[bool, object] = {}
    differing = []
    for row, seen in zip(rows, fingerprints, strict=True):
        same_bits = first_alike.setdefault(_sums_differently(row.result), seen) == seen
        if not same_bits or getattr(row.result, "converged", None) != getattr(rows[0].result, "converged", None):
            differing.append(row.mode)
    return Comparison(title, tuple(rows), tuple(differing))


def _sums_differently(result: Result | Outcome) -> bool:
    return isinstance(result, Result) and result.mode == "persistent" and result.device != "cpu"


def _seconds(run: Callable[..., object], *args: object, **options: object) -> float:
    started = time.perf_counter()
    run(*args, **options)
    return time.perf_counter() - started


def _entries(array: Vector | np.generic) -> HostArray:
    return to_host(array) if isinstance(array, DeviceArray) else np.array(array)
