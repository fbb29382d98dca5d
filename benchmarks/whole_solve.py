"""Times whole calls of itersolve, set-up included, and prints Markdown tables."""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import itersolve
import problem_files
from gpu_tools import print_machine
from isolation import Worker, in_parallel
from markdown_tables import print_heading, print_row
from sections import SECTIONS
from sections.bench import NO_GPU, Bench
from worker import in_one_line


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, epilog="The exit status is 1 if a measurement failed.")
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all")
    add("--tiny", action="store_true", help="small problems and few calls, to check that everything runs")
    add("--no-precompile", action="store_true", help="quicker where the kernel cache is full already")
    add("--patience", type=float, default=Bench.patience, metavar="SECONDS", help="for one row; default: %(default)s")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}: choose from {', '.join(SECTIONS)}")
    return options


def get_ready(bench, tables, options):
    """Does on all cores what is not timed. Whatever fails here fails again in its row, which reports it."""
    rows = [row for table in tables for row in table.rows if bench.can_run(row)]
    families = {row.family for row in rows if row.family}
    in_parallel([(problem_files.save, bench.folder, family) for family in families], options.patience)
    if not options.no_precompile:
        rehearsal = replace(bench, brief=True)
        in_parallel([(row.run, rehearsal) for row in rows if row.fills_cache], options.patience)


def print_table(bench, table, call):
    """Measures each row by `call(function, *arguments)`, and returns how many failed."""
    if not any(bench.can_run(row) for row in table.rows):
        print(f"\n{table.title}\n\nSkipped: {NO_GPU}.", flush=True)
        return 0
    failures = 0
    print_heading(table.title, *table.columns)
    for row in table.rows:
        try:
            cells = call(row.run, bench) if bench.can_run(row) else [NO_GPU]
        except Exception as error:
            cells = [f"**failed**: {in_one_line(error)}"]
            failures += 1
        print_row(row.label, *cells, *[""] * (len(table.columns) - 1 - len(cells)))
    return failures


def main(arguments=None):
    options, started = parse(arguments), time.perf_counter()

    def announce(step):
        print(f"\n{time.perf_counter() - started:.0f} s: {step}", file=sys.stderr, flush=True)

    has_gpu = itersolve.capabilities().device != "cpu" and find_spec("cupy") is not None
    if has_gpu:
        print_machine()
    print("Times are medians of whole warm calls in float64, and each call gets other arrays than the one before.")
    with tempfile.TemporaryDirectory() as folder, Worker(options.patience) as worker:
        gpu = "cuda" if has_gpu else None
        bench = Bench(Path(folder), gpu, tiny=options.tiny, brief=options.tiny, patience=options.patience)
        tables = [table for name in options.sections or SECTIONS for table in SECTIONS[name](bench)]
        announce("generating matrices and compiling")
        get_ready(bench, tables, options)
        announce("measuring")
        failures = sum(print_table(bench, table, worker.call) for table in tables)
    announce("done")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
