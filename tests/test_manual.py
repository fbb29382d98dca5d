"""The README and the manual: their code runs, their links lead somewhere, and the reference is complete."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from itersolve import gallery
from itersolve.cli import main
from itersolve.gpu.device import why_no_gpu
from tests.public_names import listings

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_CARD = ("itersolve.Graph", "import cupy", "torch.cuda")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


def run_python(code, tmp_path, **variables):
    """A page's blocks build on each other, so they run as one program."""
    for library in re.findall(r"(?:import|from) (cupy|torch|jax|mpi4py)", "".join(code)):
        pytest.importorskip(library)
    (program := tmp_path / "page.py").write_text("\n".join(code), "utf-8")
    command = [sys.executable, "-W", "error::UserWarning:__main__", program]
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pages_with("python")
def test_python_blocks_without_a_card(page, tmp_path):
    if not (code := [block for block in blocks(page, "python") if not any(word in block for word in NEEDS_A_CARD)]):
        pytest.skip("all its code needs a GPU")
    if "from numba import cuda" in "".join(code):
        pytest.importorskip("numba_cuda")
        run_python(code, tmp_path, NUMBA_ENABLE_CUDASIM="1")
    else:  # Numba's settings are part of the cache's keys, so this way it finds the kernels of other tests
        run_python(code, tmp_path, CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
@pages_with("python")
def test_python_blocks_on_a_card(page, tmp_path):
    assert why_no_gpu() is None
    run_python(blocks(page, "python"), tmp_path)


@pages_with("sh")
def test_shell_blocks(page, tmp_path, monkeypatch):
    """`run.py` is how the tests themselves are run, and .ci/package runs its other command."""
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("wing.mtx", gallery.poisson2d(9))
    subprocess.run([sys.executable, "-m", "gzip", "wing.mtx"], check=True)
    np.savetxt("load.csv", np.ones(81))
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "itersolve":
            assert main(arguments) == 0, line
        else:
            assert [program, *arguments] in (["python3", "run.py"], ["python3", "run.py", "test"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_are_of_known_kinds_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert set(re.findall(r"^```(\w*)$", text, re.MULTILINE)) <= {"", "text", "python", "sh"}
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"(?s)```.*?```", "", text)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text("utf-8")] == []


def test_the_public_names_and_signatures_are_those_of_the_reference():
    """Whatever the reference lists has been released, and must keep working. Only add to it."""
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    sections = re.findall(r"^## ([^\n]*)\n.*?^```text\n(.*?)\n```", text, re.MULTILINE | re.DOTALL)
    assert dict(sections) == listings()
