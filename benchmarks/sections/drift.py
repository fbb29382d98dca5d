"""A time loop whose matrix has another pattern at every step."""

import re
import statistics
from functools import partial

import numpy as np

import itersolve
from entrants.with_solver import explained
from itersolve import gallery
from problems import with_contacts
from sections.bench import Row, Table, check_solution, milliseconds, upload
from sections.families import right_hand_side

SIDE, CONTACTS, STEPS = 100, 1000, 300
WINDOW = 5  # each step happens once, so a figure is the median of this many neighbours


def drifting_pattern(bench):
    side, contacts, steps = (10, 10, 2 * WINDOW) if bench.tiny else (SIDE, CONTACTS, STEPS)
    title = (
        f"## 2-D Poisson of {side**2:,} rows with {contacts:,} contacts redrawn at each step: "
        "`update(A)` and `solve(b)`, ms"
    )
    columns = ["device", f"steps 1 to {WINDOW}", f"steps {steps - WINDOW + 1} to {steps}", "mean step", "fresh `solve`"]
    measure = partial(_time_loop, side=side, contacts=contacts, steps=steps)
    rows = [
        Row("GPU, CuPy data", partial(measure, device=bench.gpu, place=upload)),
        Row("GPU, host data", partial(measure, device=bench.gpu)),
        Row("CPU", partial(measure, device="cpu"), needs_gpu=False),
    ]
    return [Table(title, [*columns, "entries of the last `A`", "stored entries"], rows)]


def _time_loop(bench, side, contacts, steps, device, place=lambda array: array):
    grid, b, generator = gallery.poisson2d(side), right_hand_side(side**2), np.random.default_rng(0)
    placed_b = place(b)

    def time_steps(step, count):
        """The seconds of each, and the last matrix."""
        samples = []
        for _ in range(count):
            A = with_contacts(grid, contacts, generator)
            seconds, result = bench.time_once(step, place(A))
            check_solution(A, b, result.x)
            samples.append(seconds)
        return samples, A

    def with_one_solver(count):
        with itersolve.Solver(place(with_contacts(grid, contacts, generator)), device=device) as solver:

            def step(A):
                solver.update(A)
                return solver.solve(placed_b)

            solver.solve(placed_b)
            return *time_steps(step, count), _stored_entries(solver)

    with_one_solver(2)  # loads the kernels
    samples, A, stored = with_one_solver(WINDOW if bench.brief else steps)
    fresh, _ = time_steps(lambda A: itersolve.solve(A, placed_b, device=device), WINDOW)
    first, last = statistics.median(samples[:WINDOW]), statistics.median(samples[-WINDOW:])
    return [*map(milliseconds, (first, last, statistics.mean(samples), statistics.median(fresh))), f"{A.nnz:,}", stored]


def _stored_entries(solver):
    """Or the whole description of the storage, if that gives no count."""
    storage = explained(solver.explain())["storage"]
    count = re.search(r"(\d[\d,]*) entries", storage or "")
    return count[1] if count else storage
