"""Does the runs that a batch's systems ask for. Those of the same compiled solve go together, where that pays."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from itertools import groupby

from itersolve.backends.group import Group
from itersolve.compiler.plan import PHASE_WORD
from itersolve.compiler.stage_writer import Copy
from itersolve.gpu.arrays import Vector
from itersolve.methods.restart_loop import RUNNING, Answer
from itersolve.solving import batch_prices
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.request import NEVER, Request, SolveOutcome
from itersolve.solving.runs import Run, Runs
from itersolve.support.handles import Cancellation


class Grouping(ExitStack):
    """It holds the groups' memory. Their widths depend on the number of systems alone, and so do the results' bits."""

    def __init__(self, batch: Request, cancellation: Cancellation, share_a_matrix: bool) -> None:
        """The request's vectors have a row for each system."""
        super().__init__()
        self._batch, self._cancellation, self._share_a_matrix = batch, cancellation, share_a_matrix
        self._groups: dict[CompiledSolve, Group | None] = {}

    def complete(self, solves: dict[int, Runs[None]]) -> None:
        """Takes each system's solve to its end."""
        waiting: dict[int, Run] = {}

        def advance(system: int, outcome: SolveOutcome | None) -> None:
            with suppress(StopIteration):
                waiting[system] = next(solves[system]) if outcome is None else solves[system].send(outcome)

        for system in solves:
            advance(system, None)
        while waiting:
            kind = _kind(oldest := next(iter(waiting.values())))
            alike = {
                system: waiting.pop(system).request for system in sorted(waiting) if _kind(waiting[system]) == kind
            }
            for system, outcome in self._run(oldest.compiled, alike):
                advance(system, outcome)

    def _run(self, compiled: CompiledSolve, requests: dict[int, Request]) -> Iterable[tuple[int, SolveOutcome]]:
        if (group := self._group_for(compiled)) is None:
            yield from ((system, compiled.start(one, self._cancellation)()) for system, one in requests.items())
            return
        width = len(group.members)
        for number, systems in groupby(requests, lambda system: system // width):
            first = number * width
            by_place = {system - first: requests[system] for system in systems}
            with group.active():
                self._write(group, first, next(iter(by_place.values())))
                self._iterate(compiled, group, by_place)
                self._read(group, first, by_place)
            yield from ((first + place, compiled.outcome(group.members[place], 0, [])) for place in by_place)

    def _group_for(self, compiled: CompiledSolve) -> Group | None:
        if not self._share_a_matrix:
            return None
        if compiled not in self._groups:
            engine, self._groups[compiled] = compiled.engine, None
            width = batch_prices.group_width(engine.plan, engine.bindings, engine.queue.gpu, self._batch.b.shape[0])
            if width > 1:
                with suppress(MemoryError):  # one by one, the systems need no more than the solver has
                    self._groups[compiled] = self.enter_context(closing(compiled.new_group(width)))
        return self._groups[compiled]

    def _write(self, group: Group, first: int, example: Request) -> None:
        batch, vectors = self._batch, group.members[0].plan.vectors
        for name, rows in (("b", batch.b), ("solution", batch.x if _goes_on(example) else batch.x0)):
            group.write_rows(Copy(vectors[name], 0), None if rows is None else rows[first : first + len(group.members)])

    def _iterate(self, compiled: CompiledSolve, group: Group, requests: dict[int, Request]) -> None:
        """All pause when one is due for its overseer's look: if it paused alone, it would have to catch up alone."""
        for member in group.members:
            member.reset({})
        running, looks = dict(requests), dict[int, int]()
        for place, request in running.items():
            looks[place] = NEVER if request.overseer is None else request.overseer.begin(compiled.step_work)
            compiled.reset(group.members[place], request.limits, request.aim or 1.0, NEVER)
        section = "check"
        while running:
            pause_at = min(looks[place] for place in running)
            for member in (group.members[place] for place in running):
                member.set("pause_at", pause_at)
                member.words[PHASE_WORD] = member.plan.phase(section)
            group.run(section, self._cancellation)
            section = "step"
            for place, request in list(running.items()):
                member = group.members[place]
                iterations = member.get("iterations")
                if member.get("status") != RUNNING:
                    del running[place]
                    if request.overseer is not None:
                        request.overseer.end(iterations)
                elif request.overseer is not None and iterations >= looks[place]:
                    looks[place] = compiled.show(member, request.overseer, iterations)

    def _read(self, group: Group, first: int, places: Iterable[int]) -> None:
        """Neighbours whose answers lie in the same vector are copied at once."""
        x, zeros = self._batch.x, list[Vector]()

        def source(place: int) -> Copy | None:
            answer = (member := group.members[place]).get("answer")
            return None if answer == Answer.ZERO else member.current("best" if answer == Answer.BEST else "solution")

        for (copy, _), pairs in groupby(enumerate(places), lambda pair: (source(pair[1]), pair[1] - pair[0])):
            neighbours = [place for _, place in pairs]
            rows = x[first + neighbours[0] : first + neighbours[-1] + 1]
            if copy is None:
                zeros.append(rows)
            else:
                group.read_rows(copy, neighbours[0], rows)
        if zeros:
            group.write_rows(spent := group.members[0].current("b"), None)
            for rows in zeros:
                group.read_rows(spent, 0, rows)


def _goes_on(request: Request) -> bool:
    """From the x of an earlier run, rather than from the caller's guess."""
    return request.x0 is request.x


def _kind(run: Run) -> tuple[CompiledSolve, bool]:
    return run.compiled, _goes_on(run.request)
