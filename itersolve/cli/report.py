"""What the commands print: results on standard output, messages on standard error."""

import dataclasses
import enum
import json
import math
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from itersolve.errors import ConvergenceWarning
from itersolve.result import Result
from itersolve.support.dtypes import HostArray
from itersolve.support.terminal import is_silent


def print_message(message: str) -> None:
    """One line. Control characters are spelled out, because a file's name or content may be part of it."""
    if is_silent():
        return
    line = " ".join(message.strip().splitlines())
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr)


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Shows each distinct warning once, without Python's file, line and source."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print_message(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = show
        yield


def print_result(result: Result, b: HostArray, with_history: bool) -> None:
    from scipy.linalg import norm  # unlike NumPy's, it does not overflow

    if with_history and result.history is not None:
        for iteration, residual in enumerate(result.history, start=1):
            print(f"{iteration:>8}  {residual:.6e}")
    scale = float(norm(b))
    relative = f" ({result.residual / scale:.3e} relative to b)" if scale else ""
    left_out = f"{result.inconsistency:.3e} (the part of b in the null space, which is left out)"
    lines: dict[str, str | Text] = {
        "status": Text(result.status.name, style="bold green" if result.converged else "bold red"),
        "unknowns": f"{len(result.x)} ({result.x.dtype})",
        "method": result.method,
        "preconditioner": result.preconditioner or "none",
        "iterations": str(result.iterations),
        "attempts": "\n".join(map(str, result.attempts)) if len(result.attempts) > 1 else "",
        "residual": f"{result.residual:.3e}{relative}",
        "normal residual": result._normal_equations,
        "error estimate": "" if result.error_estimate is None else f"{result.error_estimate:.0e} relative to x",
        "inconsistency": left_out if result.inconsistency else "",
        "device": result.device,
        "mode": result.mode,
        "launches": str(result.launches),
        "time": ", ".join(f"{phase} {seconds:.3g} s" for phase, seconds in result.timings.items()),
    }
    table = Table.grid(padding=(0, 2))
    for label, value in lines.items():
        if value:
            table.add_row(Text(label, style="dim"), value)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_json(value: object) -> None:
    print(json.dumps(_plain(value), allow_nan=False))


def _plain(value: object) -> object:
    """The value in JSON's own types. A result's solution is left to --out."""
    if dataclasses.is_dataclass(value):
        left_out = "x" if isinstance(value, Result) else None
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.name != left_out}
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
