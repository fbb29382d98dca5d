"""What each rank runs: `python -m tests.distributed.rank WHERE SCENARIO...`. A scenario takes keywords for solve."""

import faulthandler
import os
import sys
import warnings
from contextlib import nullcontext
from importlib import import_module

import itersolve


def surroundings(where):
    if where == "uncompiled":
        return import_module("tests.conftest").uncompiled_stages()
    return import_module("tests.distributed.simulated_nccl").simulated_gpu() if "simulated" in where else nullcontext()


def main(where, *scenarios):
    """A GPU is named with its mode, as in cuda:plain or simulated:captured."""
    warnings.simplefilter("error", itersolve.ConvergenceWarning)
    if seconds := os.environ.get("MPIEXEC_TIMEOUT"):  # a hang then shows where each rank stands
        faulthandler.dump_traceback_later(0.9 * int(seconds))
    mode = where.partition(":")[2]
    with surroundings(where):
        for scenario in scenarios:
            module, function = scenario.split(".")
            keywords = {"device": "cuda", "mode": mode} if mode else {"device": "cpu"}
            getattr(import_module(f"tests.distributed.{module}"), function)(**keywords)
            os.write(1, f"{scenario} passed\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
