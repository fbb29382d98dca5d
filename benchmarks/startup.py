"""What a new process pays before its first answer, with an empty cache and then with a warm one."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from entrants import ENTRANTS

STARTUPS = {"startup:cuda": "itersolve", "startup:cpu": "itersolve-cpu"}


def measure_startup(name, patience):
    entrant = ENTRANTS[STARTUPS[name]]
    command = [sys.executable, Path(__file__).with_name("first_solve.py"), entrant.options["device"]]
    with tempfile.TemporaryDirectory() as empty:
        # The CUDA driver keeps compiled code too.
        environment = entrant.environment() | {"ITERSOLVE_CACHE": empty, "CUDA_CACHE_PATH": f"{empty}/driver"}
        return {cache: _run(command, environment, patience) for cache in ("empty", "warm")}


def _run(command, environment, patience):
    started = time.perf_counter()
    try:
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=patience)
    except subprocess.TimeoutExpired:
        return {"error": f"no answer in {patience:g} s"}
    if process.returncode:
        return {"error": process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}"}
    return json.loads(process.stdout.splitlines()[-1]) | {"process_seconds": time.perf_counter() - started}
