"""Loaded code, which graphs refer to and do not keep alive."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from itersolve.gpu import control, copier, kernels
from itersolve.gpu.device import get_device

LOADERS = {
    "generated": lambda gpu: kernels.load_kernel(gpu, copier.SOURCE),
    "control": lambda gpu: control.control_launch(gpu, "set_condition", 0, 0, 0).kernel,
}


@pytest.mark.parametrize("kind", LOADERS)
def test_threads_that_load_a_kernel_together_get_the_one_that_stays_loaded(simulated, monkeypatch, kind):
    gpu, together, load = get_device(0), threading.Barrier(2, timeout=60), simulated.cuModuleLoadData

    def load_together(cubin):
        together.wait()
        return load(cubin)

    monkeypatch.setattr(simulated, "cuModuleLoadData", load_together)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(LOADERS[kind], [gpu, gpu])
    assert first is second is LOADERS[kind](gpu)
