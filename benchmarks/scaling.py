"""Whether reading and set-up grow in proportion to the entries. Run it with no arguments, or with two counts."""

import gzip
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.io import read_matrix, read_vector, write_vector
from markdown_tables import print_heading, print_row


def grid(entries):
    return gallery.poisson2d(round((entries / 5) ** 0.5))


def scattered(entries):
    """Symmetric, with about 9 entries per row in random places."""
    n, random = entries // 9, np.random.default_rng(0)
    half = sp.coo_array((-random.random(4 * n), random.integers(n, size=(2, 4 * n))), (n, n))
    return sp.csr_array(half + half.T + 40 * sp.eye_array(n))


def set_up(A, M="auto"):
    itersolve.Solver(A, M=M, device="cpu").close()


def tasks(entries, folder):
    A, stencil, x = scattered(entries), grid(entries), np.random.default_rng(0).random(entries)
    scipy.io.mmwrite(folder / "a.mtx", A, symmetry="general")
    with open(folder / "a.mtx", "rb") as plain, gzip.open(folder / "a.mtx.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    sp.save_npz(folder / "a.npz", A, compressed=False)
    write_vector(folder / "b.txt", x)
    return {
        **{
            f"Read `{suffix}`": lambda s=suffix: read_matrix(folder / f"a{s}") for suffix in (".mtx", ".mtx.gz", ".npz")
        },
        "Read a `.txt` vector": lambda: read_vector(folder / "b.txt"),
        "One SciPy product with the grid": lambda: stencil @ x[: stencil.shape[0]],
        "Set up a grid": lambda: set_up(stencil),
        "Set up a scattered matrix": lambda: set_up(A),
        "Set up a grid, with `amg`": lambda: set_up(stencil, "amg"),
    }


def processor_seconds(task):
    """The best of three calls, of which the first may compile. Other programs barely disturb this clock."""
    seconds = []
    for _ in range(3):
        started = time.process_time()
        task()
        seconds.append(time.process_time() - started)
    return min(seconds)


def measure(entries):
    with tempfile.TemporaryDirectory() as folder:
        return {name: processor_seconds(task) for name, task in tasks(entries, Path(folder)).items()}


def main(few=1_000_000, many=10_000_000):
    small, large = measure(few), measure(many)
    print_heading("Reading and set-up", "Task", f"{few:,} entries", f"{many:,} entries", "Ratio")
    for name in small:
        print_row(
            name, f"{1e3 * small[name]:,.1f} ms", f"{1e3 * large[name]:,.0f} ms", f"{large[name] / small[name]:.1f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
