"""The disk cache of compiled code. It is disposable: whatever is wrong with it costs a compilation, nothing more."""

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from itersolve.support.interpreter import run_compiler
from itersolve.support.interrupts import compiler_lock, uninterrupted
from itersolve.support.terminal import announce_compilation

T = TypeVar("T")

_DIGEST_SIZE = hashlib.sha256().digest_size
_LARGEST_ENTRY = 1 << 28
_IMPORTED_AT = time.time()
# Any other variable of Numba's may change the code.
_HARMLESS_SETTINGS = ("THREAD", "CACHE", "WARN", "LOG", "COLOR")
_sources: set[Path] = set()
_in_memory: dict[str, bytes] = {}  # compiled ahead of its use, and refused by the disk


@dataclass
class Totals:
    """What this process and its workers have compiled, and how long it waited for that."""

    compilations: int = 0
    seconds: float = 0.0


class _ThisThread(threading.local):
    seconds = 0.0


totals, this_thread = Totals(), _ThisThread()


def folder() -> Path | None:
    """None if it would be in a home folder, and there is none."""
    try:
        return Path(os.environ.get("ITERSOLVE_CACHE") or _usual_folder()).expanduser()
    except (RuntimeError, KeyError):
        return None


def _usual_folder() -> str:
    try:
        import platformdirs
    except ImportError:  # a checkout that runs on a machine's own packages
        return "~/.cache/itersolve"
    return platformdirs.user_cache_dir("itersolve")


def is_empty() -> bool:
    if (place := folder()) is None:
        return True
    try:
        with os.scandir(place) as entries:
            return not any(entry.is_file() for entry in entries)
    except OSError:
        return True


def key_of(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def toolchain(packages: tuple[str, ...], files: Iterable[Path]) -> str:
    """Identifies all that turns source into code: Python, the packages, their settings, and the library's helpers."""
    _sources.update(files)
    versions = (str(version_of(name)) for name in packages)
    return key_of(sys.version, *versions, *_settings(), *(file.read_text("utf-8") for file in files))


def _settings() -> list[str]:
    names = (name for name in sorted(os.environ) if name.startswith("NUMBA_") or name in ("CUDA_HOME", "CUDA_PATH"))
    return [f"{name}={os.environ[name]}" for name in names if not any(word in name for word in _HARMLESS_SETTINGS)]


def load(key: str) -> bytes | None:
    if key in _in_memory:
        return _in_memory[key]
    if (place := folder()) is None:
        return None
    try:
        found = (path := place / key).stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST_ENTRY:  # reading a pipe would never end
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    digest, code = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    return code if digest == _digest(key, code) else None


def store(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        if (place := folder()) is None or sources_have_changed():
            return
        place.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=place, suffix=".draft")
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(draft, place / key)
        finally:
            Path(draft).unlink(missing_ok=True)


def keep(key: str, code: bytes) -> None:
    """As `store`, but this process can load the code even if the folder cannot be written."""
    store(key, code)
    if load(key) is None:
        _in_memory[key] = code


def sources_have_changed() -> bool:
    """After an upgrade under a running process, its code and the files in its keys no longer go together."""
    try:
        return any(_IMPORTED_AT < source.stat().st_mtime <= time.time() for source in tuple(_sources))
    except OSError:  # one has been removed
        return True


def compiled(key: str, compile_code: Callable[[], bytes]) -> bytes:
    """The code stored under the key, compiled first if need be."""
    if (code := load(key)) is not None:
        return code
    with compiler_lock, uninterrupted(unless_repeated=True):
        if (code := load(key)) is None:  # another thread may have compiled it meanwhile
            announce_compilation()
            code = counted(compile_code)
            store(key, code)
    return code


def counted(compile_code: Callable[[], T]) -> T:
    """Runs it, and counts it as one compilation. Hold the compiler's lock."""
    with timed():
        code = run_compiler(compile_code)
    totals.compilations += 1
    return code


@contextlib.contextmanager
def timed() -> Iterator[None]:
    """Counts the block's time as spent on compiling."""
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    totals.seconds += seconds
    this_thread.seconds += seconds


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
