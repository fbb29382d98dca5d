"""The commands and their flags. Each is a dataclass that Typer fills in, so `solve` and `compare` share one list."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import itersolve
from itersolve.cli import across_ranks, plots, precompile, report
from itersolve.cli.problem import Precision, load_nullspace, load_problem
from itersolve.io import check_writable, write_vector
from itersolve.modes.choice import MAX_UNROLL
from itersolve.result import Result
from itersolve.solving.least_squares.lstsq import METHODS as LEAST_SQUARES_METHODS
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import HostArray
from itersolve.support.tables import counted

app = typer.Typer(add_completion=False, help="Solve A x = b with iterative methods whose loop stays on the GPU.")

_MODES = "plain, explicit, captured, conditional, tail or persistent"
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def _preconditioner(name: str) -> str | None:
    return None if name.lower() == "none" else name


def _is_least_squares(arguments: dict[str, Any]) -> bool:
    rows, columns = arguments["A"].shape
    return bool(rows != columns or arguments["method"] in LEAST_SQUARES_METHODS)


@dataclass
class _SystemCommand:
    matrix: Annotated[
        str,
        Argument(
            metavar="MATRIX",
            help="A Matrix Market, Harwell-Boeing, MATLAB, PETSc or NumPy file, or a problem such as poisson2d:256.",
        ),
    ]
    rhs: Annotated[
        Path | None,
        Option(
            help="Read b from text, CSV or a matrix format. It may be the matrix's own file.", show_default="A @ ones"
        ),
    ] = None
    x0: Annotated[Path | None, Option(help="Read the starting guess, like --rhs.", show_default="zeros")] = None
    out: Annotated[Path | None, Option(help="Write x as .mtx, .npy or .txt.")] = None
    plot: Annotated[Path | None, Option(help="Draw the outcome as .png, .pdf or .svg.")] = None
    as_json: JsonFlag = False
    method: Annotated[str, Option(help="Such as cg, minres, bicgstab or gmres; for least squares, lsmr or lsqr.")] = (
        "auto"
    )
    preconditioner: Annotated[str, Option("--M", help="The preconditioner, such as jacobi or amg, or none.")] = "auto"
    rtol: Annotated[
        float | None, Option(help="Residual to reach, relative to b.", show_default="1e-8; 1e-5 in single precision")
    ] = None
    atol: Annotated[float, Option(help="Residual that is small enough, whatever b is.")] = 0.0
    maxiter: Annotated[int | None, Option(help="Most iterations.", show_default="max(1000, 10 n)")] = None
    hermitian: Annotated[
        bool | None, Option("--hermitian/--no-hermitian", help="Whether A is Hermitian.", show_default="detected")
    ] = None
    nullspace: Annotated[
        str | None, Option(metavar="constant|FILE", help="A vector that a singular A maps to zero.", show_default=False)
    ] = None
    dtype: Annotated[Precision | None, Option(help="Cast A, b and x0.", show_default="as read")] = None
    device: Annotated[str, Option(help="cpu, cuda, or one card such as cuda:1.")] = "auto"
    unroll: Annotated[str, Option(metavar="COUNT", help="Iterations in one graph.")] = "auto"
    history: Annotated[bool, Option("--history", help="Report the residual of each iteration.")] = False
    warn: Annotated[bool, Option(help="Explain a failed solve on standard error.")] = True

    def _arguments(self) -> dict[str, Any]:
        """What the library is called with. The quick checks come first, so that a typo never wastes a solve."""
        if self.unroll != "auto" and not (self.unroll.isdecimal() and int(self.unroll) > 0):
            raise ValueError(f"--unroll must be auto or a whole number above 0, not {self.unroll!r}")
        unroll = self.unroll if self.unroll == "auto" else check_integer("--unroll", int(self.unroll), 1, MAX_UNROLL)
        if self.out:
            check_writable(self.out)
            self._refuse_to_overwrite_the_system(self.out)
        if self.plot:
            plots.check_drawable(self.plot)
        A, b, x0 = load_problem(self.matrix, self.rhs, self.x0, self.dtype)
        return {
            "A": A,
            "b": b,
            "x0": x0,
            "method": self.method,
            "M": _preconditioner(self.preconditioner),
            "rtol": self.rtol,
            "atol": self.atol,
            "maxiter": self.maxiter,
            "hermitian": self.hermitian,
            "nullspace": None if self.nullspace is None else load_nullspace(self.nullspace),
            "device": self.device,
            "unroll": unroll,
            "history": self.history,
            "warn": self.warn,
        }

    def _refuse_to_overwrite_the_system(self, out: Path) -> None:
        # --x0 is left out: writing over it is how a solve is continued.
        null = None if self.nullspace in (None, "constant") else Path(str(self.nullspace))
        for role, source in ("matrix", Path(self.matrix)), ("right-hand side", self.rhs), ("null space", null):
            if source and out.exists() and source.exists() and out.samefile(source):
                raise ValueError(f"--out {out} would overwrite the {role}")

    def _save(self, x: HostArray, outcome: plots.Drawable) -> None:
        if self.out:
            write_vector(self.out, x)
        if self.plot:
            plots.draw(outcome, self.plot)


@dataclass
class Solve(_SystemCommand):
    """Solve one system, by least squares if it is not square. Exits with 0 if converged, 1 if not, 2 for bad input."""

    damp: Annotated[
        float | None, Option(help="Minimise |b - A x|^2 + damp^2 |x|^2, whatever the shape.", show_default=False)
    ] = None
    mode: Annotated[str, Option(help=f"How the loop is run: {_MODES}.")] = "auto"
    progress: Annotated[bool, Option(help="Show a progress bar, if standard error is a terminal.")] = True
    mpi: Annotated[bool, Option("--mpi", help="Share the rows out among the ranks that mpiexec started.")] = False

    def run(self) -> int:
        result = self._solve_across_ranks() if self.mpi else self._solve()
        return 0 if result.converged else 1

    def _arguments(self) -> dict[str, Any]:
        history = self.history or self.plot is not None
        return super()._arguments() | {"history": history, "mode": self.mode, "progress": self.progress}

    def _solve(self) -> Result:
        arguments = self._arguments()
        if self.damp is None and not _is_least_squares(arguments):
            result = itersolve.solve(**arguments)
        else:
            for name in ("hermitian", "nullspace"):
                if arguments.pop(name) is not None:
                    raise ValueError(f"--{name} is for a square system, and this is a least-squares problem")
            result = itersolve.lstsq(**arguments, damp=self.damp or 0.0)
        self._report(result, arguments["b"])
        return result

    def _solve_across_ranks(self) -> Result:
        with across_ranks.on_all_ranks() as is_first:
            arguments = self._arguments() if is_first else {}
            if is_first and (self.damp is not None or _is_least_squares(arguments)):
                raise ValueError("least squares cannot run across ranks: leave out --mpi")
            result = across_ranks.solve_scattered(arguments)
            if is_first:
                self._report(result, arguments["b"])
        return result

    def _report(self, result: Result, b: HostArray) -> None:
        self._save(result.x, result)
        if self.as_json:
            report.print_json(result)
        else:
            report.print_result(result, b, with_history=self.history)


@dataclass
class Compare(_SystemCommand):
    """Time one solve in each mode. Exits with 1 if one does not converge or the modes disagree."""

    modes: Annotated[
        list[str] | None, Option("--mode", help=f"Repeat to choose from {_MODES}.", show_default="all that can run")
    ] = None
    repeats: Annotated[int, Option(min=1, help="Timed solves in each mode.")] = 5

    def run(self) -> int:
        if _is_least_squares(arguments := self._arguments()):
            raise ValueError("compare needs a square system and its methods: for least squares, use solve --mode")
        comparison = itersolve.compare(**arguments, modes=self.modes or None, repeats=self.repeats)
        self._save(comparison.rows[0].result.x, comparison)
        if self.as_json:
            report.print_json({"agree": comparison.agree, "rows": comparison.rows})
        else:
            print(comparison)
        return 0 if comparison.agree and all(row.result.converged for row in comparison.rows) else 1


@dataclass
class Info:
    """Show the device, and which modes can run on it."""

    as_json: JsonFlag = False

    def run(self) -> int:
        capabilities = itersolve.capabilities()
        if self.as_json:
            report.print_json(capabilities)
        else:
            print(capabilities)
        return 0


@dataclass
class Compile:
    """Fill the kernel cache ahead of time. Repeat a flag to compile for each of its values."""

    methods: Annotated[list[str] | None, Option("--method", help="Such as cg or lsmr.", show_default="auto")] = None
    preconditioners: Annotated[
        list[str] | None, Option("--M", help="Such as jacobi or amg, or none.", show_default="auto")
    ] = None
    dtypes: Annotated[
        list[Precision] | None, Option("--dtype", help="The type of A and b.", show_default="float64")
    ] = None
    devices: Annotated[
        list[str] | None,
        Option("--device", help="cpu, cuda, or one card such as cuda:1.", show_default="the CPU, and a GPU if any"),
    ] = None

    def run(self) -> int:
        cases = precompile.list_cases(
            self.methods or ["auto"],
            [_preconditioner(name) for name in self.preconditioners or ["auto"]],
            [dtype.value for dtype in self.dtypes or [Precision.FLOAT64]],
            self.devices or ["auto"],
        )
        folder = precompile.writable_cache_folder()
        before = set(folder.iterdir())
        precompile.run_cases(cases, on_done=lambda case: print(case, flush=True))
        print(f"{counted(len(set(folder.iterdir()) - before), 'new kernel')} in {folder}")
        return 0


app.command("solve")(Solve)
app.command("compare")(Compare)
app.command("info")(Info)
app.command("compile")(Compile)
