"""Gives each entrant a process of its own, so that a crash, a hang or a library's threads affect no other."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import problem_files
from entrants import ENTRANTS
from worker import in_one_line

WORKER = Path(__file__).with_name("worker.py")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_CASES_PER_COMPILER = 3


def get_ready(folder, lineup, patience, precompile):
    """Does on all cores what is not timed: generates each matrix once, and fills the libraries' caches of kernels.

    Returns the reason for each problem that could not be generated.
    """
    distinct = {case.problem: case for cases in lineup.values() for case in cases}
    batches = [
        (entrant, cases[start : start + _CASES_PER_COMPILER])
        for entrant, cases in lineup.items()
        if precompile and ENTRANTS[entrant].compiles
        for start in range(0, len(cases), _CASES_PER_COMPILER)
    ]
    with ThreadPoolExecutor(CORES) as pool:
        saved = {problem: pool.submit(problem_files.save, folder, case) for problem, case in distinct.items()}

        def compile_batch(entrant, cases):
            if ready := [case for case in cases if not saved[case.problem].exception()]:
                _run_worker("compile", folder, entrant, ready, patience)

        for batch in batches:
            pool.submit(compile_batch, *batch)
    return {problem: in_one_line(error) for problem, future in saved.items() if (error := future.exception())}


def measure_all(folder, entrant, cases, patience):
    """The figures of each case, or its error. After a process is lost, a new one takes the remaining cases."""
    figures, fruitless = [], 0
    while remaining := cases[len(figures) :]:
        finished, failure = _run_worker("measure", folder, entrant, remaining, patience)
        figures += finished
        if failure and len(figures) < len(cases):
            fruitless = 0 if finished else fruitless + 1
            # Two in a row that finish nothing: the library does not work here, and more tries only cost time.
            figures += [{"error": failure}] * (len(remaining) if fruitless == 2 else 1)
    return figures


def _run_worker(purpose, folder, entrant, cases, patience):
    """Returns the figures of the cases that it finished, and why it failed, if it did."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output, log = Path(scratch, "figures"), Path(scratch, "log")
        output.touch()
        command = [sys.executable, WORKER, purpose, folder, output, entrant, *(case.name for case in cases)]
        environment = {"JAX_COMPILATION_CACHE_DIR": str(folder / "jax")} | ENTRANTS[entrant].environment()
        with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process:
            try:
                status = _wait_while_it_writes(process, output, patience)
            finally:
                process.kill()
        messages = log.read_text(errors="replace").strip()
        finished = [json.loads(line) for line in output.read_text().splitlines()]
    if messages and purpose == "measure":
        print(messages[-1500:], file=sys.stderr)
    if status is None:
        return finished, f"no answer in {patience:g} s"
    last_line = messages.rpartition("\n")[2][:300]
    return finished, f"the process ended with status {status}: {last_line}" if status or not finished else None


def _wait_while_it_writes(process, output, patience):
    """The exit status, or None if the output stood still for too long."""
    size, deadline = 0, time.monotonic() + patience
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
        if output.stat().st_size > size:
            size, deadline = output.stat().st_size, time.monotonic() + patience
    return process.poll()
