"""The `Solver` for a `DistributedMatrix`. It makes each call collective, and refuses what cannot be."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any, NoReturn

from itersolve.backends.cuda.across_ranks.engine import MODES
from itersolve.distributed.importing import DistributedChanges
from itersolve.distributed.matrix import DistributedMatrix
from itersolve.distributed.multigrid import DistributedAMG
from itersolve.distributed.nullspace import DistributedNullspace
from itersolve.distributed.operator import DistributedOperator
from itersolve.distributed.preconditioners import across_ranks
from itersolve.errors import UnsuitableMode
from itersolve.gpu.device import gpu_count
from itersolve.methods.method import Method
from itersolve.modes.choice import check_mode
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.amg.preconditioner import AMG, MOST_ROWS_INVERTED
from itersolve.preconditioners.amg.scaling import is_like_a_structure
from itersolve.result import BatchResult, Result
from itersolve.solving import prices
from itersolve.solving.candidates import checked_method
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.ladder import Ladder
from itersolve.solving.offers import Offer, SetUp, Steps, rung_above
from itersolve.solving.request import Precision, Request
from itersolve.solving.solver import Solver
from itersolve.solving.target import choose_gpu, where_the_data_is
from itersolve.solving.vectors import Vectors, Views
from itersolve.sparse.inputs import checked_array
from itersolve.support.profiles import Profile


class _LadderAcrossRanks(Ladder):
    """Multigrid is its only other rung."""

    def _offers_for(self, first: FallbackChain, precision: Precision) -> list[Offer]:
        assert isinstance(first.A, DistributedOperator)
        return [Offer("amg", partial(_multigrid, first.A, rung_above(first, precision)))]


def _multigrid(A: DistributedOperator, rung: SetUp) -> Steps:
    """The slowest rank sets the price."""
    if A.rows <= MOST_ROWS_INVERTED:
        return
    yield (price := A.agreed(prices.of_multigrid(A, prices.ON_DIFFUSION), max))
    if not (A.has_positive_diagonal or A.sign_of_diagonal):
        return
    if A.agreed(is_like_a_structure(A.matrix), any):
        yield (price := A.agreed(prices.of_multigrid(A, prices.ON_A_STRUCTURE), max))
    yield from rung(DistributedAMG(AMG(), must_coarsen=True), price)


class _FreshVectors(Vectors):
    def checked(self, chain: FallbackChain, b: Any, x0: Any, out: Any) -> Views:
        """Choosing the type is collective, so one rank may not go by what it remembers."""
        self._last = None
        return super().checked(chain, b, x0, out)


class DistributedSolver(Solver):
    _new_changes, _new_ladder, _new_vectors = DistributedChanges, _LadderAcrossRanks, _FreshVectors

    def __init__(self, A: DistributedMatrix, **options: Any) -> None:
        self._ranks, self._partition = A._ranks, A._raw.partition
        with ExitStack() as undo, self._ranks.together():
            if (mode := check_mode(options.get("mode", "auto"))) not in ("auto", *MODES):
                raise UnsuitableMode(
                    f"mode {mode!r} cannot run across ranks, since the host must queue their communication: use "
                    "'plain', or 'captured' on GPUs"
                )
            for b in options.get("_expecting", ()):
                self._refuse_the_whole_of(b)
            M, method = options.get("M", "auto"), options.get("method", "auto")
            device = self._own_device(A, options)
            self._ranks.same_on_all(
                **{name: options.get(name) for name in ("hermitian", "unroll", "history", "warn")},
                **{name: _described(value) for name, value in (("method", method), ("M", M), ("mode", mode))},
                the_kind_of_device=device.partition(":")[0],
                nullspace=_described(options.get("nullspace"), otherwise="vectors"),
            )
            options.update(M=across_ranks(M, checked_method(method)), device=device)
            super().__init__(A._raw, **options)
            undo.callback(self.close)
            self._ranks.agree()
            undo.pop_all()

    def _own_device(self, A: DistributedMatrix, options: dict[str, Any]) -> str:
        """Where its data is, or else the next card of its machine. "auto" is the CPU unless every rank has a GPU."""
        device = options.get("device", "auto")
        gpu = choose_gpu(device)
        if not all(self._ranks.gathered(gpu is not None or device != "auto")) or gpu is None:
            return "cpu"
        if device not in ("auto", "cuda"):
            return str(gpu)
        given = [v for v in (*options.get("_expecting", ()), options.get("x0")) if v is not None]
        with_data = where_the_data_is([A._raw], [checked_array(vector, "b") for vector in given], expects_b=False)
        return f"cuda:{self._ranks.place_on_machine % gpu_count()}" if with_data == "auto" else with_data

    def _refuse_the_whole_of(self, b: object) -> None:
        own, total = self._partition.own, self._partition.total
        if own != total and tuple(getattr(b, "shape", ()))[:1] == (total,):
            raise ValueError(f"b has all {total:,} rows, but a rank passes only its own: use A.scatter_vector(b)")

    def _nullspace_of(self, given: object, rows: int) -> Nullspace:
        return DistributedNullspace(given, self._partition)

    @contextmanager
    def _collectively(self, call: str, trans: object = "N", **options: object) -> Iterator[None]:
        with self._ranks.together():
            if trans != "N":
                _refuse("a transposed solve", "make a DistributedMatrix of the transpose")
            self._ranks.same_on_all(the_call=call, **options)
            yield

    def solve(self, b: Any, x0: Any = None, **options: Any) -> Result:
        with self._collectively("solve", options.get("trans", "N"), warn=options.get("warn")):
            self._refuse_the_whole_of(b)
            if isinstance(result := super().solve(b, x0, **options), BatchResult):
                return result
            devices, launches, timings = zip(
                *self._ranks.gathered((result.device, result.launches, result.timings)), strict=True
            )
            slowest = {phase: max(own[phase] for own in timings) for phase in result.timings}
            device = devices[0] if len(set(devices)) == 1 else "cuda"
            return replace(result, device=device, launches=launches[0], timings=slowest)

    def solve_many(self, B: Any, **options: Any) -> BatchResult:
        with self._collectively("solve_many", options.get("trans", "N"), warn=options.get("warn")):
            if options.get("values") is not None:
                _refuse("solve_many with values=", "call update(values=...) and solve for each")
            return super().solve_many(B, **options)

    def update(self, A: Any = None, *, values: Any = None, args: Any = None, M: str = "refresh") -> None:
        given = [name for name, value in (("A", A), ("values", values), ("args", args)) if value is not None]
        with self._collectively(f"update({', '.join(given)})", M=_described(M)):
            super().update(A._raw if isinstance(A, DistributedMatrix) else A, values=values, args=args, M=M)

    def profile(self, b: Any, x0: Any = None, *, maxiter: int | None = None) -> Profile:
        with self._collectively("profile"):
            return super().profile(b, x0, maxiter=maxiter)

    def _request(self, views: Views, limits: dict[str, Any], stream: Any, batch: bool = False) -> Request:
        request = super()._request(views, limits, stream, batch)
        systems = request.b.shape[0] if batch else None
        self._ranks.same_on_all(**request.limits, the_number_of_systems=systems, the_type=request.precision.returned)
        return request

    def submit(self, *args: Any, **options: Any) -> NoReturn:
        _refuse("submit()", "call solve()")

    def record(self, *args: Any, **options: Any) -> NoReturn:
        _refuse("a solve inside a loop or a graph", "call solve()")

    @property
    def _embedding(self) -> NoReturn:
        self.record()

    def as_linear_operator(self) -> NoReturn:
        _refuse("as_linear_operator()", "call solve()")


def _refuse(what: str, advice: str) -> NoReturn:
    raise ValueError(f"{what} cannot run across ranks: {advice}")


def _described(option: object, otherwise: str | None = None) -> str:
    """In words that are the same in every process."""
    if (
        option is None
        or isinstance(option, str)
        or (type(option).__module__.startswith("itersolve.") and dataclasses.is_dataclass(option))
    ):
        return repr(option)
    if isinstance(option, Method):  # a user's, whose repr may hold an address
        fields = sorted(getattr(option, "__dict__", {}).items())
        settings = (f"{name}={value}" for name, value in fields if isinstance(value, Number | str) and name[0] != "_")
        return f"{type(option).__name__}({', '.join(settings)})"
    return otherwise or type(option).__name__
