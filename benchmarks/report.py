"""The raw figures of peers.py as Markdown."""

from cases import CASES, RTOL
from entrants import ENTRANTS
from markdown_tables import table
from verdicts import is_sound, microseconds_per_iteration, verdict

METHOD = f"""\
Each figure is the median of whole warm calls in float64, from the same CSR matrix, with `b` on the solver's device.
A solve must bring the true residual to {RTOL:g} of `‖b‖`. Where a case stops at a fixed count of iterations, the
residuals must agree with each other instead. In brackets is the speed as a multiple of the fastest peer's on the
same kind of device, or of PyAMG's."""

PER_ITERATION = "µs per iteration", microseconds_per_iteration
A_SOLVE = "ms a solve", lambda run: 1e3 * run["seconds"]
GROUPS = {
    "poisson": ("CG on 2-D Poisson", [PER_ITERATION]),
    "large": ("CG with variable coefficients, and on unstructured finite elements", [PER_ITERATION]),
    "real": ("Real matrices with Jacobi scaling, by CG or BiCGSTAB", [PER_ITERATION, A_SOLVE]),
    "multigrid": ("CG with multigrid on 2-D Poisson", [A_SOLVE]),
    "cpu": ("CG on 2-D Poisson, on the CPU", [PER_ITERATION]),
}


def summary(figures):
    parts = ["# itersolve and its peers\n", _machine(figures["machine"]), "", METHOD]
    for group, (title, units) in GROUPS.items():
        if cases := {name: runs for name, runs in _in_order(figures) if CASES[name].group == group}:
            parts += [_comparison(f"## {title}: {unit}", cases, value) for unit, value in units]
    return "\n".join(parts)


def markdown(figures):
    return "\n".join([summary(figures), _choices(figures), _every_run(figures), ""])


def _in_order(figures):
    return [(name, figures["runs"][name]) for name in CASES if name in figures["runs"]]


def _each_run(figures):
    for name, runs in _in_order(figures):
        yield from ((name, entrant, runs[key], runs) for key, entrant in ENTRANTS.items() if key in runs)


def _machine(machine):
    copy = f" A copy within the device moves {machine['bandwidth'] / 1e9:,.0f} GB/s." if machine["bandwidth"] else ""
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items() if version)
    absent = f"\nNot installed: {', '.join(machine['absent'])}." if machine["absent"] else ""
    return f"{machine['gpu'] or 'No GPU'}; {machine['cores']} CPU cores.{copy}\n{versions}.{absent}"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _comparison(title, cases, value):
    keys = [key for key in ENTRANTS if any(key in runs for runs in cases.values())]
    rows = [
        [name, _rows_of(runs), *(_cell(key, runs, value) if key in runs else "" for key in keys)]
        for name, runs in cases.items()
    ]
    return table(title, ["case", "rows", *(ENTRANTS[key].title for key in keys)], rows)


def _rows_of(runs):
    return next((f"{run['rows']:,}" for run in runs.values() if "rows" in run), "")


def _cell(key, runs, value):
    run, entrant = runs[key], ENTRANTS[key]
    if "error" in run:
        return "**failed**"
    figure = _number(value(run))
    if not is_sound(run, runs):
        return f"{figure} **miss**"
    if entrant.options.get("device") == "auto":
        return f"{figure} on {run.get('device')}"
    # A peer that missed still counts: leaving it out could only flatter itersolve.
    rivals = [
        value(rival)
        for name, rival in runs.items()
        if ENTRANTS[name].is_peer
        and "error" not in rival
        and (ENTRANTS[name].on_gpu == entrant.on_gpu or name == "pyamg")
    ]
    return f"{figure} ({_number(min(rivals) / value(run))}×)" if rivals and not entrant.is_peer else figure


def _choices(figures):
    bandwidth = figures["machine"]["bandwidth"]

    def traffic(entrant, run):
        if not (moved := run.get("iteration_bytes")):
            return ["", ""]
        rate = 1e6 * moved / microseconds_per_iteration(run)
        return [_number(moved / run["rows"]), f"{rate / bandwidth:.0%}" if entrant.on_gpu and bandwidth else ""]

    def memory(run):
        if not (run.get("held_bytes") and run.get("vector_bytes")):
            return ["", ""]
        return [_number(run["held_bytes"] / 1e6), f"{run['held_bytes'] / (run['csr_bytes'] + run['vector_bytes']):.2f}"]

    def cells(entrant, run):
        chosen = run["method"], run["mode"], run["storage"]
        return [*chosen, *traffic(entrant, run), f"{run['setup_seconds']:.3f}", *memory(run)]

    costs = "bytes per row and iteration", "of copy bandwidth", "set-up, s", "device MB held", "of CSR + vectors"
    return table(
        "## What itersolve chose\n\nThe bytes moved are `explain()`'s. Where they stay in a cache or in registers, the "
        "share of copy bandwidth can pass 100%.\nThe memory held is what the driver reports for itersolve's pool.",
        ["case", "solver", "method", "mode", "storage", *costs],
        [
            [name, entrant.title, *cells(entrant, run)]
            for name, entrant, run, _ in _each_run(figures)
            if "storage" in run
        ],
    )


def _every_run(figures):
    def cells(run):
        if "error" in run:
            return [""] * 5
        fixed = f" (fixed; agreement to {run['agreement']:.0%})" if run["cap"] else ""
        counts = f"{run['iterations']:,}{fixed}", len(run["samples"])
        return [*counts, _number(1e3 * run["seconds"]), f"{run['setup_seconds']:.3f}", f"{run['residual']:.3e}"]

    return table(
        "## Every run\n\nWarp's set-up includes a solve, which loads its kernels before the capture.",
        ["case", "solver", "iterations", "calls timed", "ms a solve", "set-up, s", "true residual", "check"],
        [[name, entrant.title, *cells(run), verdict(run, runs)] for name, entrant, run, runs in _each_run(figures)],
    )
