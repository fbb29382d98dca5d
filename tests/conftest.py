import gc
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from itersolve.backends.cpu import native
from itersolve.backends.cuda import choice
from itersolve.compiler import plan_cache
from itersolve.gpu import control, device, driver, kernels, memory, stream
from itersolve.support.handles import Cancellation
from tests.devices import GPUS

ROOT = Path(__file__).resolve().parent.parent
os.environ.setdefault("ITERSOLVE_CACHE", str(ROOT / ".pytest_cache" / "kernels"))
os.environ.setdefault("ITERSOLVE_COMPILE_JOBS", "1")  # workers would compete with other tests, and miss the stand-ins
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
gc.set_threshold(100_000)  # Numba leaves millions of objects, which the default would go through again and again
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, which some tests send


def pytest_collection_modifyitems(items):
    """SciPy's suite is one test of several minutes. If it came late, the other workers would sit idle."""
    items.sort(key=lambda item: item.path.name != "test_scipy_suite.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := device.why_no_gpu()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(scope="session")
def data():
    """Looks up a path in the folder of outside test data, and skips the test where it is absent."""
    folder = Path(os.environ.get("ITERSOLVE_DATA", ROOT.parent / "shared"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not in the folder that ITERSOLVE_DATA names")
        return folder / name

    return find


def clear_caches():
    """Empties every process-wide cache that could carry a stand-in into another test, or the real thing past one.

    Caches behind `load_function` hold only compiled code, and must stay: running code is called by its address.
    """
    device.why_no_gpu.cache_clear()
    device.get_device.cache_clear()
    device.driver_version.cache_clear()
    plan_cache.plans.clear()
    while stream.spare_streams:
        for spare in stream.spare_streams.popitem()[1]:
            spare.close()


@contextmanager
def uncompiled_stages():
    """Makes the CPU run its stages as plain Python. Those that call a user's row function are still compiled."""
    from tests.uncompiled import Interpreter

    interpreter, load_compiled, check = Interpreter(), native.load_function, Cancellation.check

    def load_function(function, text, callee=None):
        return interpreter.load(function, text) if callee is None else load_compiled(function, text, callee)

    def check_between_slices(cancellation):
        interpreter.raise_failure()  # a stage that raised never ends its phase, so the solve would not end either
        check(cancellation)

    with pytest.MonkeyPatch.context() as patch:
        # `native` keeps its own, with which it loads the loop that calls the stages.
        modules = [module for name, module in sys.modules.items() if name.startswith("itersolve.")]
        for module in modules:
            if module is not native and vars(module).get("load_function") is load_compiled:
                patch.setattr(module, "load_function", load_function)
        patch.setattr(Cancellation, "check", check_between_slices)
        clear_caches()
        try:
            yield interpreter
        finally:
            clear_caches()
    interpreter.raise_failure()


@pytest.fixture
def uncompiled():
    with uncompiled_stages() as interpreter:
        yield interpreter


@pytest.fixture
def simulated(monkeypatch):
    """Makes "cuda" a simulated GPU, and checks afterwards that all its resources were given back."""
    pytest.importorskip("numba_cuda")
    from tests.simulated_driver import SimulatedDriver

    fake = SimulatedDriver()
    monkeypatch.setattr(driver, "api", lambda: fake)
    monkeypatch.setattr(kernels, "kernel_code", fake.kernel_code)
    monkeypatch.setattr(kernels, "wrapper_code", fake.wrapper_code)
    monkeypatch.setattr(memory, "SEPARATE_ALLOCATIONS", True)
    monkeypatch.setattr(control, "control_code", fake.control_code)
    clear_caches()
    yield fake
    clear_caches()
    if fake.allocations or fake.objects:
        gc.collect()
    assert not fake.allocations
    assert not fake.objects


@pytest.fixture(params=["cpu", *GPUS])
def where(request, monkeypatch):
    """Each real device. `devices.wide` adds the CPU without its compiler."""
    if request.param.endswith("uncompiled"):
        request.getfixturevalue("uncompiled")
    if request.param.endswith("graphs"):
        monkeypatch.setattr(choice, "MOST_LOADS", -1)
    return request.param.split()[0]


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def card(request):
    """Runs the test on a simulated GPU and on a real one. It is true for the real one, which can take larger cases."""
    if request.param == "simulated":
        request.getfixturevalue("simulated")
    return request.param == "real"


@pytest.fixture
def cooperative(card, request):
    """As `card`, but the simulated GPU has the persistent mode too."""
    if not card:
        request.getfixturevalue("simulated").attributes["COOPERATIVE_LAUNCH"] = 1
    return card


@pytest.fixture
def to_device(card, request):
    """Puts an array on the card. The copy has `copy_to_host()`."""
    if card:
        from numba import cuda

        return cuda.to_device
    return request.getfixturevalue("simulated").to_device


@pytest.fixture
def cubin(monkeypatch):
    """Lets Numba compile for an H100 that is not there. Its value takes the cubin out of compiled code."""
    pytest.importorskip("numba_cuda")
    from numba.cuda import dispatcher

    monkeypatch.setattr(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    return lambda code: code.partition(b"\0")[2]
