"""Starts real MPI ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Open MPI would otherwise refuse more ranks than cores, and a container's root. MPICH ignores these.
_OPEN_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def launch(ranks, *arguments, seconds=400, **environment):
    """Runs Python with these arguments on each rank. A hang is a failure."""
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    assert mpiexec, "mpi4py is installed, but there is no mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, *map(str, arguments)]
    variables = os.environ | _OPEN_MPI | {"MPIEXEC_TIMEOUT": str(seconds), "OPENBLAS_NUM_THREADS": "1"} | environment
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=seconds + 20)


def on_ranks(ranks, *scenarios, where="cpu", **options):
    """Each scenario is `module.function`, of those in this folder. `-m mpi4py` ends all ranks if one raises."""
    process = launch(ranks, "-m", "mpi4py", "-m", "tests.distributed.rank", where, *scenarios, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("passed") == ranks * len(scenarios), process.stdout + process.stderr
