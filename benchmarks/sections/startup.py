"""What a new process pays before its first answer, with an empty cache and then with a warm one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import first_solve
from sections.bench import Row, Table
from verdicts import meets_tolerance


def first_solves(bench):
    title = f"## The first `solve(A, b)` of a new process, on {first_solve.SIDE**2:,} rows of host data, s"
    rows = [
        Row("GPU", partial(_empty_then_warm, device=bench.gpu), fills_cache=False),
        Row('GPU, `M="amg"`', partial(_empty_then_warm, device=bench.gpu, M="amg"), fills_cache=False),
        Row("CPU", partial(_empty_then_warm, device="cpu"), needs_gpu=False, fills_cache=False),
    ]
    return [Table(title, ["device", "`import itersolve`", "with an empty cache", "with a warm cache"], rows)]


def _empty_then_warm(bench, device, M="auto"):
    deadline = time.monotonic() + 0.95 * bench.patience  # a process that hangs must end before its parent is given up
    with tempfile.TemporaryDirectory() as cache:
        # The CUDA driver keeps compiled code too.
        environment = os.environ | {"ITERSOLVE_CACHE": cache, "CUDA_CACHE_PATH": f"{cache}/driver"}
        empty, warm = [_run(device, M, environment, deadline - time.monotonic()) for _ in range(2)]
    return [f"{seconds:.2f}" for seconds in (warm["import_seconds"], empty["solve_seconds"], warm["solve_seconds"])]


def _run(device, M, environment, patience):
    command = [sys.executable, first_solve.__file__, device, M]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=patience)
    if process.returncode:
        raise RuntimeError(process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}")
    figures = json.loads(process.stdout.splitlines()[-1])
    if not meets_tolerance(figures["residual"]):
        raise AssertionError(f"the true residual is {figures['residual']:.2e} of ‖b‖")
    return figures
