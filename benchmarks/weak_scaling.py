"""A MODEL of weak scaling to 8 and 64 GPUs, made with one card: `mpiexec -n 3 python benchmarks/weak_scaling.py`.

The problem is Poisson's equation in a cube, of which each GPU has a slab of 256³ rows. Three ranks set up three such
slabs, so that the middle one's plan has a real rank's exchanges. That rank then times a slab alone. docs/mpi.md says
what the model assumes and leaves out.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

import itersolve
from itersolve.backends.exchanges import interior_of
from itersolve.mpi import DistributedMatrix
from markdown_tables import print_heading, print_row
from slabs import array_library, poisson_rows, sleep_until_all_are_here, timed

WORLD, MIDDLE = MPI.COMM_WORLD, 1


@dataclass(frozen=True)
class Links:
    """Assumed, not measured. In seconds, and bytes a second."""

    exchange_latency: float
    all_reduce: float
    between_machines: float = np.inf
    within_a_machine: float = 300e9

    def exchange(self, messages):
        """At worst, the largest message is the one that leaves the machine."""
        return self.exchange_latency + max(sum(messages) / self.within_a_machine, max(messages) / self.between_machines)


LINKS = {8: Links(15e-6, 20e-6), 64: Links(25e-6, 60e-6, between_machines=40e9)}
EXTRA_KERNELS = 3 * 4e-6  # beside an exchange: one that packs, and one for each boundary


@dataclass(frozen=True)
class StageOfRank:
    name: str
    bytes_moved: int
    messages: list[int]  # the bytes of each that it receives
    interior_share: float
    is_reduced: bool


def stages_of_an_iteration(solver):
    engine, stages = solver._chain.latest.engine, []
    for stage in engine.plan.sections["step"]:
        low, high = interior_of(stage, bindings := engine.bindings)
        routes = [bindings[each.halo].routes.widened(each.dtype.itemsize) for each in stage.exchanges]
        messages = [end - first for each in routes for _, first, end in each.received]
        share = (high - low) / max(1, bindings.length(stage.space))
        stages.append(StageOfRank(stage.name, stage.bytes_moved(bindings), messages, share, stage.is_reduced))
    return stages


def time_alone(xp, slab, options):
    """An iteration's seconds, and a function from a stage's bytes to its seconds, through the measured stages."""
    rows = poisson_rows(xp, slab, 0, int(np.prod(slab)))
    b = xp.random.default_rng(0).standard_normal(rows.shape[0])
    with itersolve.Solver(DistributedMatrix(rows, MPI.COMM_SELF), maxiter=100, warn=False, **options) as solver:
        seconds, result = timed(lambda: solver.solve(b), MPI.COMM_SELF, 3)
        stages = stages_of_an_iteration(solver)
        each = {stage.name: stage.seconds / stage.count for stage in solver.profile(b) if stage.count}
    measured = np.array(sorted([(0, 0.0), *((stage.bytes_moved, each[stage.name]) for stage in stages)]))
    iteration = seconds / result.iterations
    measured[:, 1] *= min(1, iteration / measured[:, 1].sum())  # a profile adds the host's launches
    return iteration, lambda nbytes: np.interp(nbytes, *measured.T)


def added_seconds(stages, seconds_of, links, overlaps):
    total = links.all_reduce * sum(stage.is_reduced for stage in stages)
    for stage in (stage for stage in stages if stage.messages):
        hidden = overlaps * stage.interior_share * seconds_of(stage.bytes_moved)
        total += EXTRA_KERNELS + max(0, links.exchange(stage.messages) - hidden)
    return total


def model(xp, gpus, side, M):
    width, options = side * round(gpus ** (1 / 3)), {"method": "cg", "M": M}
    planes, rows = width // gpus, side**3
    own = poisson_rows(xp, (WORLD.size * planes, width, width), WORLD.rank * rows, (WORLD.rank + 1) * rows)
    with itersolve.Solver(DistributedMatrix(own), **options) as solver:
        stages = stages_of_an_iteration(solver)
    if WORLD.rank == MIDDLE:
        alone, seconds_of = time_alone(xp, (planes, width, width), options)
        hidden, exposed = (added_seconds(stages, seconds_of, LINKS[gpus], overlaps) for overlaps in (True, False))
        exchanges = [sum(stage.messages) for stage in stages if stage.messages]
        counts = len(exchanges), f"{sum(exchanges) / 1e6:.1f}", sum(stage.is_reduced for stage in stages)
        efficiencies = (f"{alone / (alone + added):.0%}" for added in (hidden, exposed))
        print_row(gpus, M, f"{1e6 * alone:,.0f}", *counts, f"{1e6 * hidden:,.0f}", *efficiencies)
    sleep_until_all_are_here()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=256, help="a rank has its cube of rows; a multiple of 16")
    side = parser.parse_args().side
    if WORLD.size != 3 or side <= 0 or side % 16:
        parser.error("it needs 3 ranks, and a side that is a multiple of 16")
    if WORLD.rank == MIDDLE:
        columns = ["measured alone, µs", "exchanges", "MB received", "all-reduces", "modelled extra, µs", "efficiency"]
        print_heading("## A model of an iteration of CG", "GPUs", "M", *columns, "if nothing overlaps")
    for M in ("jacobi", "amg"):
        for gpus in LINKS:
            model(array_library(), gpus, side, M)


if __name__ == "__main__":
    main()
