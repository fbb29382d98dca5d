"""Times itersolve beside each peer that is installed, and writes peers.md, peers.json and peers.png."""

import argparse
import json
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import itersolve
import processes
import report
from cases import CASES
from entrants import ENTRANTS
from gpu_tools import copy_bandwidth
from verdicts import is_sound

PEER_DISTRIBUTIONS = ("warp-lang", "jax", "cupy", "pyamg")


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Cases: {' '.join(CASES)}. Solvers: {' '.join(ENTRANTS)}. "
        "The exit status is 1 if a run of itersolve failed or missed.",
    )
    add = parser.add_argument
    add("--out", type=Path, default=Path("build/benchmarks"), metavar="FOLDER", help="default: %(default)s")
    add("--cases", nargs="+", default=["*"], metavar="PATTERN", help="such as real, poisson:128 or '*:1024'")
    add("--peers", nargs="+", default=["*"], metavar="PATTERN", help="the solvers to run, such as 'itersolve*' warp")
    add("--redraw", nargs="+", type=Path, metavar="JSON", help="measure nothing: merge these, later over earlier")
    add("--no-precompile", action="store_true", help="quicker where the libraries' caches are full already")
    add("--patience", type=float, default=60, metavar="SECONDS", help="for one run; default: %(default)s")
    options = parser.parse_args(arguments)

    def matching(patterns, names):
        found = {p: [n for n in names if fnmatchcase(n, p) or n.startswith(f"{p}:")] for p in patterns}
        if unknown := [pattern for pattern, matches in found.items() if not matches]:
            parser.error(f"nothing matches {unknown[0]!r}: see --help")
        return [name for name in names if any(name in matches for matches in found.values())]

    options.cases, options.peers = matching(options.cases, CASES), matching(options.peers, ENTRANTS)
    return options


def describe_machine():
    found = itersolve.capabilities()
    peers = {d.name: d.version for d in metadata.distributions() if (d.name or "").startswith(PEER_DISTRIBUTIONS)}
    return {
        "gpu": None if found.device == "cpu" else found.gpus[0].name,
        "cores": processes.CORES,
        "bandwidth": None,
        "versions": found.versions | dict(sorted(peers.items())),
        "absent": [entrant.title for entrant in ENTRANTS.values() if not entrant.is_installed],
    }


def measure(options):
    """Yields the figures whenever they have grown, so that an interrupted command keeps what it had."""
    started, machine = time.perf_counter(), describe_machine()
    figures = {"machine": machine, "runs": {}}

    def announce(step):
        print(f"{time.perf_counter() - started:5.0f} s  {step}", file=sys.stderr, flush=True)

    able = [key for key in options.peers if ENTRANTS[key].is_installed and (machine["gpu"] or not ENTRANTS[key].on_gpu)]
    chosen = [CASES[name] for name in options.cases]
    lineup = {key: cases for key in able if (cases := [case for case in chosen if key in case.entrants])}
    with tempfile.TemporaryDirectory() as scratch:
        announce("generating matrices and compiling")
        unavailable = processes.get_ready(Path(scratch), lineup, options.patience, not options.no_precompile)
        for problem, reason in unavailable.items():
            announce(f"skipping {problem}: {reason}")
        if any(ENTRANTS[key].on_gpu for key in lineup):
            machine["bandwidth"] = copy_bandwidth()
        for key, cases in lineup.items():
            announce(key)
            cases = [case for case in cases if case.problem not in unavailable]
            for case, run in zip(
                cases, processes.measure_all(Path(scratch), key, cases, options.patience), strict=True
            ):
                figures["runs"].setdefault(case.name, {})[key] = run
            yield figures
    announce("done")


def merged(paths):
    figures, *later = (json.loads(path.read_text("utf-8")) for path in paths)
    for more in later:
        machine, other = figures["machine"], more["machine"]
        if machine["gpu"] != other["gpu"]:
            sys.exit(f"These figures are from different machines: {machine['gpu']} and {other['gpu']}")
        machine["bandwidth"] = other["bandwidth"] or machine["bandwidth"]
        machine["versions"] |= other["versions"]
        machine["absent"] = [title for title in machine["absent"] if title in other["absent"]]
        for name, runs in more["runs"].items():
            figures["runs"].setdefault(name, {}).update(runs)
    figures["runs"] = {name: runs for name, runs in figures["runs"].items() if name in CASES}  # files outlive cases
    return figures


def itersolve_passed(figures):
    return all(
        is_sound(runs[key], runs) for runs in figures["runs"].values() for key in runs if not ENTRANTS[key].is_peer
    )


def main(arguments=None):
    options, figures = parse(arguments), None
    options.out.mkdir(parents=True, exist_ok=True)
    for figures in [merged(options.redraw)] if options.redraw else measure(options):
        (options.out / "peers.json").write_text(json.dumps(figures, indent=1), "utf-8")
        (options.out / "peers.md").write_text(report.markdown(figures), "utf-8")
    if figures is None:
        sys.exit("Nothing that was asked for can run here: it needs a GPU, or a library that is not installed")
    print(report.summary(figures))
    if find_spec("matplotlib"):
        from plot import draw

        draw(figures, options.out / "peers.png")
    else:
        print("No plot: matplotlib is not installed", file=sys.stderr)
    return 0 if itersolve_passed(figures) else 1


if __name__ == "__main__":
    sys.exit(main())
