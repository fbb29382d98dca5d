"""A batch is compiled by the caller and its workers, and nothing that befalls a worker fails a solve."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from itersolve.backends.cpu import native
from itersolve.gpu import copier, kernels
from itersolve.support import cache, terminal, worker_pool
from itersolve.support.compilations import code_of, prepare
from itersolve.support.worker_pool import job_limit, pool
from itersolve.support.worker_process import WorkerProcess
from tests.support.tasks import Fake, Unsettled, wait_until

ROOT = Path(__file__).parents[2]
HERE = str(os.getpid()).encode()
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes in /proc")


@pytest.fixture(autouse=True)
def one_worker(monkeypatch, tmp_path):
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ITERSOLVE_COMPILE_JOBS", "2")
    monkeypatch.setattr(worker_pool, "usable_cpus", lambda: 4)
    yield
    pool.dismiss()


def batch(folder, name="second"):
    """The caller compiles the first, and a worker the second."""
    folder.mkdir(exist_ok=True)
    return Fake(folder, "first"), Fake(folder, name)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_a_batch_is_shared_counted_and_stored_and_its_worker_serves_the_next(tmp_path):
    compilations, seconds, own_seconds = cache.totals.compilations, cache.totals.seconds, cache.this_thread.seconds
    first, second = batch(tmp_path / "a")
    prepare([second, first, second])
    assert code_of(first) == HERE != code_of(second)
    assert cache.totals.compilations - compilations == len(os.listdir(tmp_path / "cache")) == 2
    assert cache.totals.seconds - seconds == pytest.approx(cache.this_thread.seconds - own_seconds)
    assert cache.totals.seconds > seconds
    prepare(later := batch(tmp_path / "b"))
    assert code_of(later[1]) == code_of(second)


@linux_only
def test_without_a_cache_folder_the_code_still_arrives_and_the_idle_worker_leaves(monkeypatch, tmp_path):
    (tmp_path / "cache").touch()
    monkeypatch.setattr(worker_pool, "IDLE_SECONDS", 0.05)
    prepare(compilations := batch(tmp_path))
    worker = int(code_of(compilations[1]))
    assert worker != os.getpid()
    wait_until(lambda: has_ended(worker))


def test_what_is_cached_loaded_or_alone_starts_no_worker(monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "run", lambda *_: pytest.fail("there is nothing to share"))
    stored, loaded, alone = (Fake(tmp_path, name) for name in ("stored", "loaded", "alone"))
    cache.store(stored.key(), b"code")
    code_of(loaded)
    prepare([stored, loaded, alone])
    assert cache.load(alone.key()) is None
    monkeypatch.setattr(Fake, "key", lambda _: pytest.fail("a second time needs no look at the cache"))
    prepare([stored, loaded, alone])


def test_after_a_workers_failure_the_load_compiles_and_reports_the_real_error(tmp_path):
    prepare(wrong := batch(tmp_path / "a", "wrong"))
    with pytest.raises(SyntaxError, match="the real error"):
        code_of(wrong[1])
    prepare(crashing := batch(tmp_path / "b", "crash"))
    assert code_of(crashing[1]) == HERE


def test_the_callers_own_failure_waits_for_the_load_too_and_no_worker_need_start(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    prepare([wrong := Fake(tmp_path, "wrong"), right := Fake(tmp_path, "right")])
    assert cache.load(right.key()) == HERE
    with pytest.raises(SyntaxError, match="the real error"):
        code_of(wrong)


def test_code_from_a_worker_with_other_tools_is_not_used(tmp_path):
    prepare([Fake(tmp_path, "first"), unsettled := Unsettled(tmp_path, "second"), Fake(tmp_path, "third")])
    assert code_of(unsettled) == HERE


@pytest.mark.parametrize(
    ("jobs", "threads", "cpus", "expected"),
    [("", "", 16, 8), ("", "", 2, 2), ("12", "1", 16, 12), ("12", "", 3, 3), ("1", "", 16, 1), ("x", "2", 16, 2)],
)
def test_the_number_of_processes(monkeypatch, jobs, threads, cpus, expected):
    monkeypatch.setenv("ITERSOLVE_COMPILE_JOBS", jobs)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "")
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setattr(worker_pool, "usable_cpus", lambda: cpus)
    assert job_limit() == expected
    monkeypatch.setattr(sys, "executable", "/usr/bin/an_application")
    assert job_limit() == 1


# It has no guard on __main__, and forgets where itersolve came from.
SCRIPT = """
import os, pathlib, sys
print("started", flush=True)
root, folder = sys.argv[1], pathlib.Path(sys.argv[2])
sys.path.insert(0, root)
from itersolve.support import compilations, worker_pool
from tests.support.tasks import Fake
(folder / "itersolve.py").write_text("raise ImportError('another package of that name')")
sys.path.insert(0, str(folder))
worker_pool.usable_cpus = lambda: 2

def compile_in(name, second):
    (place := folder / name).mkdir()
    compilations.prepare([Fake(place, "first"), Fake(place, second)])
    return int(compilations.code_of(Fake(place, second))) != os.getpid()

print(compile_in("parent", sys.argv[3]), flush=True)
if os.fork() == 0:
    print(compile_in("child", "second"))
    sys.exit()
os.wait()
print(compile_in("afterwards", "second"))
"""


def start_script(folder, second):
    (script := folder / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, script, ROOT, folder, second], cwd=folder, text=True, **pipes)


@linux_only
def test_a_plain_script_runs_once_may_fork_and_leaves_no_worker(tmp_path):
    assert start_script(tmp_path, "second").communicate(timeout=120) == ("started\nTrue\nTrue\nTrue\n", "")
    assert [has_ended(int(path.read_text())) for path in tmp_path.glob("*/claimed")] == [True] * 3


@linux_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_busy_worker_ends_with_its_parent(tmp_path, name):
    script, claimed = start_script(tmp_path, "endless"), tmp_path / "parent" / "claimed"
    wait_until(claimed.exists)
    script.send_signal(getattr(signal, name))
    script.communicate(timeout=60)
    assert script.returncode == -getattr(signal, name)
    wait_until(lambda: has_ended(int(claimed.read_text())))


@pytest.fixture
def all_in_a_worker(monkeypatch):
    """Takes chance out of who compiles what."""
    worker = WorkerProcess()

    def run(tasks, on_result, warm_up):
        assert worker.call(warm_up.run_in_worker)
        for number, task in enumerate(tasks):
            on_result(number, worker.call(task.run_in_worker))

    monkeypatch.setattr(pool, "run", run)
    yield
    worker.close()


def test_a_workers_functions_run_here(all_in_a_worker):
    functions = [("f", f"def f(words):\n    words[0] = {value}\n") for value in (7001, 7002)]
    before, words = cache.totals.compilations, np.zeros(2, np.int64)
    native.prepare_functions(functions)
    assert cache.totals.compilations == before + 2
    for number, function in enumerate(functions):
        native.load_function(*function).call(words[number:].ctypes.data)
    assert (words.tolist(), cache.totals.compilations) == ([7001, 7002], before + 2)


def test_a_worker_compiles_kernels_that_call_functions_without_a_gpu(all_in_a_worker):
    pytest.importorskip("numba_cuda")
    text = "@cuda.jit(device=True)\ndef value():\n    return {}\ndef f(x):\n    x[0] = value()\n"
    sources = [kernels.KernelSource("f", text.format(k), copier.SOURCE.signature[:1], copier.LIBRARY) for k in (1, 2)]
    before = cache.totals.compilations
    kernels.prepare_kernels(SimpleNamespace(capability=(9, 0)), sources)
    assert cache.totals.compilations == before + 2
    assert all(b"\0\x7fELF" in kernels.kernel_code(source, (9, 0)) for source in sources)
    assert cache.totals.compilations == before + 2


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_once_and_only_if_something_is_compiled(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda self: is_terminal)
    terminal._announced.clear()
    cache.store("stored", b"code")
    cache.compiled("stored", bytes)
    assert capsys.readouterr().err == ""
    for key in ("one", "two"):
        cache.compiled(key, lambda: b"code")
    assert capsys.readouterr().err.count("compiling") == is_terminal
