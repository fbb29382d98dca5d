"""Measures one entrant's cases, in a process that processes.py starts. It appends a line of JSON for each."""

import gc
import json
import statistics
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np

import problem_files
from cases import CASES
from entrants import ENTRANTS
from timing import sample_seconds

REPEATS, BUDGET_SECONDS = 7, 0.4


def measure(entrant, case, A, b):
    prepare = entrant.load()
    started = time.perf_counter()
    with prepare(case, A, b, **entrant.options) as prepared:
        setup_seconds = time.perf_counter() - started
        x, iterations = prepared.first_solve()
        samples = sample_seconds(prepared.solve, REPEATS, BUDGET_SECONDS)
        return {
            "rows": A.shape[0],
            "csr_bytes": A.data.nbytes + A.indices.nbytes + A.indptr.nbytes,
            "cap": case.maxiter if case.capped else None,
            "agreement": case.agreement,
            "iterations": iterations,
            "seconds": statistics.median(samples),
            "samples": samples,
            "setup_seconds": setup_seconds,
            "residual": float(np.linalg.norm(b - A @ x) / np.linalg.norm(b)),
            **_or_error(prepared.describe, key="describe_error"),
        }


def _or_error(work, key="error"):
    try:
        return work()
    except Exception as error:
        traceback.print_exc()
        return {key: in_one_line(error)}


def in_one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def main(purpose, folder, output, entrant, *names):
    def run(case):
        if purpose == "compile":
            case = replace(case, maxiter=3, capped=True)
        return measure(ENTRANTS[entrant], case, *problem_files.load(Path(folder), case))

    for name in names:
        figures = _or_error(lambda name=name: run(CASES[name]))
        with open(output, "a") as file:
            print(json.dumps(figures), file=file)
        # An error may have spoilt the CUDA context, so the remaining cases need a new process.
        if "CUDA_ERROR" in figures.get("error", "") or "cudaError" in figures.get("error", ""):
            return
        gc.collect()


if __name__ == "__main__":
    main(*sys.argv[1:])
