"""What the benchmarks ask of the GPU itself. Importing it needs no GPU."""

from importlib.util import find_spec

import numpy as np

import itersolve
from itersolve.gpu import driver
from itersolve.gpu.device import get_device
from timing import median_seconds


def gpu_modes():
    return [mode for mode, available in itersolve.capabilities("cuda").modes.items() if available]


def to_device(array):
    """In CuPy where it is installed: a solve returns a new x in the library of b, and Numba has no pool for it."""
    if find_spec("cupy"):
        import cupy

        return cupy.asarray(array)
    from numba import cuda

    return cuda.to_device(array)


def to_host(array):
    return array.get() if hasattr(array, "get") else array.copy_to_host()


def pool_bytes():
    """What the driver says is in use in itersolve's memory pool, which all its arrays come from."""
    return _read_pool("CU_MEMPOOL_ATTR_USED_MEM_CURRENT")


def pool_peak_bytes():
    """The most that has been in use in the pool since `reset_pool_peak`."""
    return _read_pool("CU_MEMPOOL_ATTR_USED_MEM_HIGH")


def reset_pool_peak():
    device, cu = get_device(0), driver.api()
    with device.context:
        peak = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_HIGH
        driver.call("resetting the memory pool's peak", "cuMemPoolSetAttribute", device.pool, peak, cu.cuuint64_t(0))


def _read_pool(attribute):
    device, doing = get_device(0), "reading the memory pool"
    with device.context:
        if device.pool is None:
            return None
        driver.call(doing, "cuCtxSynchronize")  # frees are queued
        which = getattr(driver.api().CUmemPool_attribute, attribute)
        return int(driver.call(doing, "cuMemPoolGetAttribute", device.pool, which))


def copy_bandwidth():
    """Bytes read and written a second by a copy within the device."""
    from numba import cuda

    source, target = cuda.to_device(np.random.default_rng(0).random(1 << 27)), cuda.device_array(1 << 27)
    stream = cuda.stream()

    def copy():
        for _ in range(10):
            target.copy_to_device(source, stream)
        stream.synchronize()

    return 20 * source.nbytes / median_seconds(copy)


def time_solve(A, b, **options):
    """The median time of the whole warm `Solver.solve` call with `b` on the device, and its checked result."""
    on_device = to_device(b)
    with itersolve.Solver(A, device="cuda", warn=False, **options) as solver:
        result = solver.solve(on_device)
        seconds = median_seconds(lambda: solver.solve(on_device))
    # NumPy's own rounding bounds how closely it can confirm the solver's residual.
    x = to_host(result.x)
    noise = 10 * np.finfo(x.dtype).eps * np.linalg.norm(abs(A) @ abs(x))
    if abs(np.linalg.norm(b - A @ x) - result.residual) > 1e-6 * result.residual + noise:
        raise AssertionError("the reported residual is not the true one")
    return seconds, result


def print_machine():
    found = itersolve.capabilities("cuda")
    print(found.gpus[0])
    print(", ".join(f"{name} {version}" for name, version in found.versions.items()))
