"""Executes the notebooks and stores their outputs, with no times, warnings or other traces of the run."""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbformat import NotebookNode

FOLDER = Path(__file__).resolve().parent
LARGEST_NOTEBOOK = 300_000  # bytes
COMPILING = "itersolve: compiling"  # no warning, but whether it appears depends on the kernel cache


def executed(path: Path) -> NotebookNode:
    """Run by this Python, on this checkout. A cell that fails does not stop the rest."""
    notebook = nbformat.read(path, as_version=4)
    others = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")  # an older ipykernel warns as it is imported, here too
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(FOLDER.parent), *others]),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    }
    with tempfile.TemporaryDirectory() as scratch:
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": f"{scratch}/kernel"}  # so no port is opened
        manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **sockets)
        client = NotebookClient(notebook, manager, allow_errors=True, record_timing=False, coalesce_streams=True)
        client.execute(cwd=FOLDER, env=environment | {"IPYTHONDIR": scratch}, cleanup_kc=True)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def without_noise(notebook: NotebookNode) -> list[str]:
    """Takes the warnings out, and returns them."""
    noise = []
    for cell in notebook.cells:
        for output in [output for output in cell.get("outputs", ()) if output.get("name") == "stderr"]:
            noise += [line for line in output.text.splitlines() if not line.startswith(COMPILING)]
            cell.outputs.remove(output)
    return noise


def faults(notebook: NotebookNode) -> list[str]:
    """What makes it unfit to commit."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    found = ["\n".join(output.traceback) for output in outputs if output.output_type == "error"]
    text = nbformat.writes(notebook)
    if len(text.encode()) > LARGEST_NOTEBOOK:
        found.append(f"it is larger than {LARGEST_NOTEBOOK:,} bytes")
    folders = FOLDER.parent, Path.home(), Path(sys.prefix), Path(tempfile.gettempdir())
    words = str([output.get("text") or output.get("data", {}).get("text/plain") for output in outputs])
    return found + [f"it names the folder {folder}" for folder in folders if f"{folder}/" in words]


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(FOLDER.glob("*.ipynb")), help="default: all")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="write them there rather than in place")
    parser.add_argument("--warm", action="store_true", help="first run all at once, only to fill the kernel cache")
    arguments = parser.parse_args(words)
    if missing := [path for path in arguments.notebooks if not path.is_file()]:
        parser.error(f"there is no notebook {missing[0]}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.warm:
        started = time.perf_counter()
        with ProcessPoolExecutor(len(arguments.notebooks)) as pool:
            list(pool.map(executed, arguments.notebooks))
        print(f"warmed the kernel cache: {time.perf_counter() - started:.0f} s", flush=True)

    failed = False
    for path in arguments.notebooks:  # one at a time, so that their timings are clean
        started = time.perf_counter()
        notebook = executed(path)
        noise, found = without_noise(notebook), faults(notebook)
        if arguments.out or not found:
            nbformat.write(notebook, arguments.out / path.name if arguments.out else path)
        print(f"{path.name}: {'FAILED, ' * bool(found)}{time.perf_counter() - started:.0f} s", flush=True)
        for message in *noise, *found:
            print(message, file=sys.stderr)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
