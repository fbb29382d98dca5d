"""Solves one small system 100,000 times, with a new result each time, and fails if memory grows.

python benchmarks/endurance.py [cpu] [persistent] [conditional] [...] [--solves N]
"""

import argparse
import gc
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import itersolve
from gpu_tools import pool_bytes, to_device, to_host
from itersolve.gpu.device import why_no_gpu

# What each measure may grow by. Over 100,000 solves, a leak of one object or one 32-byte block a solve exceeds it.
ALLOWED = {"Python blocks": 500, "host bytes": 2 << 20, "pool bytes": 0, "CuPy bytes": 0, "device bytes": 2 << 20}


def resident_bytes():
    statm = Path("/proc/self/statm")
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if statm.exists() else None


def device_bytes():
    """This process's own, where the driver tells: free memory moves with other processes."""
    if find_spec("pynvml") is None:
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    except pynvml.NVMLError:
        return None
    return next((process.usedGpuMemory for process in processes if process.pid == os.getpid()), None)


def memory(on_gpu):
    gc.collect()
    found = {"pool bytes": pool_bytes(), "device bytes": device_bytes()} if on_gpu else {}
    if on_gpu and "cupy" in sys.modules:
        found["CuPy bytes"] = sys.modules["cupy"].get_default_memory_pool().total_bytes()
    found |= {"host bytes": resident_bytes(), "Python blocks": sys.getallocatedblocks()}
    return {name: amount for name, amount in found.items() if amount is not None}


def growth(mode, solves):
    """Of each measure that this machine has, after a warm-up. `mode` is "cpu" or a mode of the GPU."""
    A, b, on_gpu = itersolve.gallery.poisson2d(4), np.ones(16), mode != "cpu"
    given = to_device(b) if on_gpu else b
    with itersolve.Solver(
        A, method="cg", **({"device": "cuda", "mode": mode} if on_gpu else {"device": "cpu"})
    ) as solver:
        readings = []
        for count in (1, max(solves // 50, 100), solves):
            for _ in range(count):
                result = solver.solve(given)
                assert result.converged
            readings.append(memory(on_gpu))
    np.testing.assert_allclose(A @ (to_host(result.x) if on_gpu else result.x), b, rtol=1e-7)
    _, before, after = readings  # the first reading loads what measuring needs
    return {name: after[name] - before[name] for name in before.keys() & after.keys()}


def grown(amounts):
    return sorted(name for name, amount in amounts.items() if amount > ALLOWED[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modes", nargs="*", help="cpu, or modes of the GPU (default: cpu persistent conditional)")
    parser.add_argument("--solves", type=int, default=100_000)
    arguments, is_flat = parser.parse_args(), True
    for mode in arguments.modes or ["cpu", *([] if why_no_gpu() else ["persistent", "conditional"])]:
        started = time.perf_counter()
        amounts = growth(mode, arguments.solves)
        changes = ", ".join(f"{name} {amount:+,}" for name, amount in sorted(amounts.items()))
        verdict = f"GREW: {', '.join(grown(amounts))}" if grown(amounts) else "flat"
        print(f"{mode}: {arguments.solves:,} solves in {time.perf_counter() - started:.1f} s; {changes}; {verdict}")
        is_flat &= not grown(amounts)
    return 0 if is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
