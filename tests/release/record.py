"""Records a release, as a new folder in records/ that the tests then hold all later code to.

In a clean checkout of the release, run:

    python -m tests.release.record

The folder is named after the commit that `itersolve` is imported from. Commit it, and never change it.
"""

import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import itersolve
from tests.release import samples
from tests.release.interface import describe_interface, run_command

RECORDS = Path(__file__).with_name("records")


def released_commit():
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=Path(itersolve.__file__).parent, text=True).strip()

    if git("status", "--porcelain", "."):
        sys.exit("the package has uncommitted changes, so it is not a release")
    return git("rev-parse", "--short=7", "HEAD")


def write_json(path, entries):
    """One entry to a line, so that a search finds a name together with its facts."""
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def write_pickles(folder):
    A, b = itersolve.gallery.poisson2d(3), np.arange(1.0, 10.0)
    options = {"method": "cg", "M": "jacobi", "device": "cpu", "warn": False}
    results = {
        "converged": itersolve.solve(A, b, history=True, **options),
        "cut_short": itersolve.solve(A, b, maxiter=1, **options),
        "batch": itersolve.solve_many(A, np.stack([b, 0 * b]), maxiter=2, **options),
        "several_attempts": itersolve.solve(A - 3 * np.eye(9), b, device="cpu"),  # CG finds it indefinite
        "least_squares": itersolve.lstsq(A[:, :5], b, device="cpu"),
    }
    contents = {}
    for name, result in results.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(result, protocol=4))
        fields = samples.plain(result)
        lines = samples.plotted(result) if fields.get("history") else None
        contents[name] = {"class": type(result).__name__, "fields": fields, "plotted": lines}
    write_json(folder / "pickles.json", contents)


def write_vectors(folder):
    real = np.array([1 / 3, -2.5e-7, 1e10, 0.0])
    for dtype in samples.VECTOR_TYPES:
        vector = (real + 1j * real[::-1] if dtype.startswith("complex") else real).astype(dtype)
        with tempfile.TemporaryDirectory() as scratch:
            np.save(source := Path(scratch, "x.npy"), vector)
            for suffix in samples.VECTOR_SUFFIXES:
                run_command(samples.copy_command(source, folder / f"{dtype}{suffix}", dtype))
        np.testing.assert_array_equal(np.load(folder / f"{dtype}.npy"), vector, strict=True)


def main():
    folder = RECORDS / released_commit()
    if folder.exists():
        sys.exit(f"{folder} exists, and a record is never written twice")
    folder.mkdir(parents=True)
    write_json(folder / "interface.json", describe_interface())
    write_pickles(folder)
    write_vectors(folder)
    print(f"wrote {folder}")


if __name__ == "__main__":
    main()
