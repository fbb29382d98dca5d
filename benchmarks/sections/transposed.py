"""What a transposed solve adds to an update and a solve, which is what a gradient costs."""

import itersolve
from sections.bench import SCALES, Row, Table, check_solution, upload

FAMILIES = ("poisson2d", "anisotropic2d", "triangles2d", "convection2d")


def beside_an_update(bench):
    rows = [Row(name, _both_ways, bench.family(name), needs_gpu=False) for name in FAMILIES]
    columns = ["problem", "iterations", "transposed", "update and solve", "and a transposed solve", "ratio"]
    return [Table("## New values with multigrid, on the GPU if there is one, ms", columns, rows)]


def _both_ways(bench, A, b):
    place = upload if bench.gpu else (lambda array: array)
    copies = [(place(scale * A.data), place(b)) for scale in SCALES]
    with itersolve.Solver(place(A), M="amg", device=bench.gpu or "cpu") as solver:

        def forward(values, given):
            solver.update(values=values)
            return solver.solve(given)

        def both(values, given):
            return forward(values, given), solver.solve(given, trans="T")

        one, two = bench.time(forward, copies), bench.time(both, copies)
    for matrix, result in zip((A, A.T), two.result, strict=True):
        check_solution(matrix, b, result.x, two.scale)
    return [*(result.iterations for result in two.result), one.ms, two.ms, f"{two.seconds / one.seconds:.2f}"]
