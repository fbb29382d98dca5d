"""Imports point down the layers, and CUDA stays behind one of them."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import itersolve

PACKAGE = Path(itersolve.__file__).parent
LAYERS = [
    "__main__ __init__",
    "cli",
    "io gallery scipy comparison torch jax mpi",
    "gradients",
    "loops",
    "distributed",
    "solving",
    "methods",
    "preconditioners",
    "operators",
    "sparse",
    "backends",
    "compiler",
    "modes",
    "gpu",
    "result",
    "support",
    "errors",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.py")), ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports(path):
    layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for name in imports(path):
        package, _, rest = name.partition(".")
        if package == "itersolve" and layer != "cli":  # the command line is a user of the public names
            assert LEVEL[rest.split(".")[0]] >= LEVEL[layer], name
        assert layer == "gpu" or not name.startswith(("cuda", "numba.cuda")), name


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"cuda", "numba", "llvmlite", "scipy", "matplotlib", "torch", "jax"}
    program = f"import sys, itersolve; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
