"""Whatever is in the cache's place, and whoever else is writing there, the code served is the code asked for."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from itersolve.support import cache


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path))


def too_large(path):
    path.touch()
    os.truncate(path, 1 << 36)  # a hole, which takes no room


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and links")
@pytest.mark.parametrize("kind", ["folder", "pipe", "link to itself", "too large"])
def test_something_else_in_place_of_an_entry(tmp_path, kind):
    makers = {"folder": Path.mkdir, "pipe": os.mkfifo, "link to itself": lambda path: path.symlink_to(path)}
    makers.get(kind, too_large)(tmp_path / "key")
    assert cache.compiled("key", lambda: b"code") == b"code"
    assert os.listdir(tmp_path) == ["key"]


def test_a_read_only_folder_is_still_read(tmp_path):
    cache.store("old", b"old")
    tmp_path.chmod(0o500)
    try:
        assert (cache.compiled("old", bytes), cache.compiled("new", lambda: b"new")) == (b"old", b"new")
    finally:
        tmp_path.chmod(0o700)


def test_a_full_disk_leaves_no_draft(monkeypatch, tmp_path):
    def full(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert cache.compiled("key", lambda: b"code") == b"code"
    assert not os.listdir(tmp_path)


def test_no_home_folder(monkeypatch, tmp_path):
    def unknown(user):
        raise KeyError(user)

    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", unknown)
    for name in ("ITERSOLVE_CACHE", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    assert cache.compiled("key", lambda: b"code") == b"code"
    assert not os.listdir(tmp_path)  # such as a folder named ~


WRITER = """
import sys, time
from itersolve.support import cache
print(flush=True), sys.stdin.readline()
end = time.time() + 0.3
while time.time() < end:
    cache.store("key", sys.argv[1].encode() * 100_000)
    assert cache.load("key") in (b"a" * 100_000, b"b" * 100_000)
"""


@pytest.mark.skipif(os.name != "posix", reason="elsewhere, a file that is open cannot be replaced")
def test_several_processes_write_the_same_entry(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, letter], **pipes) for letter in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0, 0]
    assert os.listdir(tmp_path) == ["key"]


@pytest.mark.parametrize(
    ("name", "matters"), [("NUMBA_OPT", True), ("NUMBA_CUDA_DEBUGINFO", True), ("NUMBA_NUM_THREADS", False)]
)
def test_the_key_holds_the_compilers_settings(monkeypatch, name, matters):
    before = cache.toolchain.__wrapped__((), ())
    monkeypatch.setenv(name, "1")
    assert (cache.toolchain.__wrapped__((), ()) != before) == matters


def test_a_process_whose_library_was_replaced_under_it_stores_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_sources", set())
    monkeypatch.setattr(cache, "_IMPORTED_AT", time.time() - 10)
    (helper := tmp_path / "helper.py").write_text("the new version")
    key = cache.toolchain((), (helper,))
    assert cache.compiled(key, lambda: b"from the old version") == b"from the old version"
    assert cache.load(key) is None
