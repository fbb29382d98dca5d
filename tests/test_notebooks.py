"""Each notebook runs on the CPU, and is committed with clean outputs."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("nbclient")
pytest.importorskip("ipykernel")
pytest.importorskip("matplotlib")

import nbformat

FOLDER = Path(__file__).resolve().parent.parent / "notebooks"
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def execute(*arguments):
    return runpy.run_path(FOLDER / "execute.py")["main"](list(map(str, arguments)))


def check_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(cell.metadata for cell in cells)
    assert not any(output.output_type == "error" or output.get("name") == "stderr" for output in outputs)
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert path.stat().st_size < 300_000


@pytest.mark.slow
@each_notebook
def test_it_runs_without_a_gpu_and_without_warnings(path, tmp_path, monkeypatch, capfd):
    if "import torch" in path.read_text("utf-8"):
        pytest.importorskip("torch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (execute(path, "--out", tmp_path), capfd.readouterr().err) == (0, "")
    check_outputs(tmp_path / path.name)


@each_notebook
def test_the_committed_outputs_are_clean(path):
    check_outputs(path)


def test_a_notebook_that_fails_is_reported_and_not_overwritten(tmp_path, capfd):
    path = tmp_path / "broken.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1 / 0")]), path)
    before = path.read_text()
    assert execute(path) == 1
    assert "ZeroDivisionError" in capfd.readouterr().err
    assert path.read_text() == before
