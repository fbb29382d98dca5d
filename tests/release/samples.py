"""What users keep on disk, and the plain values that it is compared by."""

import dataclasses
import enum

import numpy as np

VECTOR_SUFFIXES = (".mtx", ".npy", ".txt")
VECTOR_TYPES = ("float32", "float64", "complex64", "complex128")


def plain(value):
    """A result, or one of its fields, as JSON with its type."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, np.ndarray):
        return {
            "dtype": value.dtype.name,
            "shape": list(value.shape),
            "entries": list(map(plain, value.ravel().tolist())),
        }
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return list(map(plain, value)) if isinstance(value, tuple) else value


def plotted(result):
    """The heights of each line that `plot` draws."""
    from matplotlib.figure import Figure

    return [np.asarray(line.get_ydata(), float).tolist() for line in result.plot(Figure().subplots()).lines]


def copy_command(source, target, dtype):
    """The command that reads a vector of four entries as the starting guess, takes no step, and writes it again."""
    system = ["poisson2d:2", "--device", "cpu", "--method", "jacobi", "--dtype", dtype]
    return ["solve", *system, "--maxiter", "0", "--no-warn", "--x0", source, "--out", target]
