"""What whole_solve.py measures. A section is a function from a `Bench` to its tables."""

from sections import drift, large, long_rows, many, memory, multigrid, multigrid_on_cpu, real, small, startup

SECTIONS = {
    "families": large.whole_solves,
    "real": real.on_a_gpu,
    "real-cpu": real.on_the_cpu,
    "multigrid": multigrid.whole_solves,
    "multigrid-growth": multigrid.growth,
    "multigrid-cpu": multigrid_on_cpu.whole_solves,
    "scipy": large.drop_in_cg,
    "host": large.from_the_host,
    "small": small.one_small_solve,
    "devices": small.by_device,
    "update": large.updates,
    "startup": startup.first_solves,
    "drift": drift.drifting_pattern,
    "long-rows": long_rows.by_mode,
    "many": many.beside_one,
    "routes": many.routes,
    "memory": memory.peaks,
}
