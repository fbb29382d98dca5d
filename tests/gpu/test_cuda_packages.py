"""CUDA packages that do not fit together are reported, with the pip command that mends them."""

import json
import re
import shlex
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import itersolve
from itersolve.cli import main
from itersolve.gpu import device, packages
from itersolve.support import cache

# The Requires-Dist lines of the published wheels, less their test and documentation extras.
REQUIRES = {
    ("numba-cuda", "0.30.4"): [
        "numba>=0.60.0",
        "cuda-bindings<14.0.0,>=12.9.1",
        "cuda-core<2.0.0,>=0.5.1",
        "cuda-pathfinder<2.0.0,>=1.4.0",
        "packaging",
        'cuda-bindings<13.0.0,>=12.9.1; extra == "cu12"',
        'cuda-toolkit[cccl,cudart,nvcc,nvrtc]==12.*; extra == "cu12"',
        'nvidia-nvjitlink-cu12<13.0.0,>=12.3.0; extra == "cu12"',
        'cuda-bindings==13.*; extra == "cu13"',
        'cuda-toolkit[cccl,cudart,nvrtc,nvvm]==13.*; extra == "cu13"',
        'nvidia-nvjitlink<14.0.0,>=13.0.0; extra == "cu13"',
    ],
    ("cuda-core", "1.2.0"): ['cuda-bindings[all]==12.*; extra == "cu12"', 'cuda-bindings[all]==13.*; extra == "cu13"'],
    ("cuda-core", "1.3.1"): [
        "cuda-pathfinder>=1.4.2",
        "numpy",
        'cuda-bindings<13,>=12.9.8; extra == "minimal-sysctk12"',
        'cuda-bindings<14,>=13.5.0; extra == "minimal-sysctk13"',
        'cuda-core[minimal-sysctk12]; extra == "cu12"',
        'cuda-bindings[all]; extra == "cu12"',
        'cuda-toolkit==12.*; extra == "cu12"',
        'cuda-core[minimal-sysctk13]; extra == "cu13"',
        'cuda-bindings[all]; extra == "cu13"',
        'cuda-toolkit==13.*; extra == "cu13"',
    ],
}
CU12 = {
    "numba-cuda": "0.30.4",
    "cuda-core": "1.3.1",
    "cuda-bindings": "12.9.8",
    "nvidia-cuda-nvcc-cu12": "12.9.86",
    "nvidia-cuda-nvrtc-cu12": "12.9.86",
    "nvidia-nvjitlink-cu12": "12.9.86",
}
CU13 = {
    "numba-cuda": "0.30.4",
    "cuda-core": "1.3.1",
    "cuda-bindings": "13.5.1",
    "nvidia-nvvm": "13.5.79",
    "nvidia-cuda-nvrtc": "13.5.79",
    "nvidia-nvjitlink": "13.5.79",
}
CUDA_12_8 = {"nvidia-cuda-nvrtc-cu12": "12.8.93", "nvidia-nvjitlink-cu12": "12.8.93"}
CUDA_13_0 = {"cuda-toolkit": "13.0.2", "nvidia-cuda-nvrtc": "13.0.88", "nvidia-nvjitlink": "13.0.88"}
WITHOUT_LIBRARIES = {"numba-cuda": "0.30.4", "cuda-core": "1.2.0", "cuda-bindings": "13.3.1"}
AFTER_PYTORCH = CU12 | CUDA_12_8 | {"cuda-bindings": "12.9.4"}
ITS_REPAIR = 'pip install "cuda-bindings>=12.9.8,<13" "nvidia-nvjitlink-cu12>=12.9,<13"'

FITTING = {
    "cu12": CU12,
    "cu13": CU13,
    "libraries from a toolkit": WITHOUT_LIBRARIES,
    "PyTorch's libraries and a toolkit's NVVM, as on the H100": WITHOUT_LIBRARIES | CUDA_13_0,
    "a newer linker": CU13 | {"nvidia-nvvm": "13.0.88", "nvidia-cuda-nvrtc": "13.0.88"},
    "a linker that is older by a patch": CU13 | {"nvidia-nvjitlink": "13.5.1"},
    "unused CUDA 12 libraries": CU13 | CUDA_12_8 | {"nvidia-cuda-nvcc-cu12": "12.9.86"},
    "a pre-release": CU13 | {"cuda-bindings": "13.6.0rc1"},
}
CONFLICTING = {
    "a CUDA 12 PyTorch after cu12": (AFTER_PYTORCH, ITS_REPAIR),
    "a CUDA 13 PyTorch after cu13": (CU13 | CUDA_13_0, 'pip install "nvidia-nvjitlink>=13.5,<14"'),
    "a CUDA 12 PyTorch after cu13": (
        CU13 | CUDA_12_8 | {"cuda-bindings": "12.9.4"},
        'pip install "cuda-bindings>=13.5.0,<14,==13.*"',
    ),
    "NVRTC alone is newer": (
        WITHOUT_LIBRARIES | CUDA_13_0 | {"nvidia-cuda-nvrtc": "13.1.80"},
        'pip install "nvidia-nvjitlink>=13.1,<14"',
    ),
    "a linker below numba-cuda's floor": (
        WITHOUT_LIBRARIES | {"cuda-bindings": "12.9.4", "nvidia-nvjitlink-cu12": "12.1.105"},
        'pip install "nvidia-nvjitlink-cu12>=12.3.0,<13.0.0"',
    ),
    "an old cuda-core": (CU13 | {"cuda-core": "0.7.0"}, 'pip install "cuda-core>=1.2,<2.0.0"'),
    "an old numba-cuda": (CU13 | {"numba-cuda": "0.22.0"}, 'pip install "numba-cuda>=0.30.4"'),
}


@pytest.fixture
def install(monkeypatch):
    """Makes the given versions the only ones that the metadata shows."""
    installed = {}

    def version(name):
        if name not in installed:
            raise metadata.PackageNotFoundError(name)
        return installed[name]

    def forget():
        for remembered in cache.version_of, device.why_no_gpu, device.get_device:
            remembered.cache_clear()

    def replace(versions):
        installed.clear()
        installed.update(versions)
        forget()

    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setattr(metadata, "requires", lambda name: REQUIRES.get((name, version(name))))
    yield replace
    forget()


@pytest.mark.parametrize("case", FITTING)
def test_versions_that_fit_are_left_alone(install, case):
    install(FITTING[case])
    assert packages.version_conflict() is None


@pytest.mark.parametrize("case", CONFLICTING)
def test_a_conflict_names_the_command_that_mends_it(install, case):
    versions, command = CONFLICTING[case]
    install(versions)
    assert packages.version_conflict().endswith(f"Run: {command}")

    mended = dict(versions)
    for requirement in map(Requirement, shlex.split(command)[2:]):
        assert f"{requirement.name} is {versions[requirement.name]}" in packages.version_conflict()
        available = [newest[requirement.name] for newest in (CU13, CU12) if requirement.name in newest]
        mended[requirement.name] = next(requirement.specifier.filter(available))
    install(mended)
    assert packages.version_conflict() is None


def test_info_reports_a_conflict(install, capsys):
    install(AFTER_PYTORCH)
    assert ITS_REPAIR in itersolve.capabilities().no_gpu_reason
    assert main(["info"]) == 0
    assert capsys.readouterr().out.count(ITS_REPAIR) == 1
    assert main(["info", "--json"]) == 0
    assert ITS_REPAIR in json.loads(capsys.readouterr().out)["no_gpu_reason"]


def test_a_call_that_needs_the_gpu_reports_a_conflict(install):
    install(AFTER_PYTORCH)
    with pytest.raises(ValueError, match=re.escape(ITS_REPAIR)):
        itersolve.solve(np.eye(2), np.ones(2), device="cuda")
    with itersolve.Loop() as loop, pytest.raises(ValueError, match=re.escape(ITS_REPAIR)):
        loop.fill(np.zeros(2), 1.0)
        loop.run(maxiter=1)


def test_a_solve_says_why_it_leaves_the_gpu_unused(install):
    install(AFTER_PYTORCH)
    with pytest.warns(RuntimeWarning, match=re.escape(ITS_REPAIR)), itersolve.Solver(np.eye(2)) as solver:
        assert solver.solve(np.ones(2)).device == "cpu"


def test_the_packages_that_run_these_tests_fit():
    """Without this, a false alarm would only skip the GPU tests."""
    pytest.importorskip("numba_cuda")
    assert packages.version_conflict() is None


@pytest.mark.parametrize("extra", ["cu12", "cu13"])
def test_the_extras_have_the_same_floors_and_cap_numba_and_numpy(extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    allowed = {need.name: need.specifier for need in map(Requirement, project["optional-dependencies"][extra])}
    assert {name: str(allowed[name]) for name in packages.OWN_REQUIREMENTS} == packages.OWN_REQUIREMENTS
    assert list(allowed["numba"].filter(["0.68.0", "0.68.1", "0.69.0"])) == ["0.68.0", "0.68.1"]
    assert list(allowed["numpy"].filter(["2.5.2", "2.6.0"])) == ["2.5.2"]
