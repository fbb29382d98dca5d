"""Stand-ins for compilations, which workers import. They start no compiler, and so are cheap."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from itersolve.support import cache
from itersolve.support.compilations import Compilation


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass(frozen=True)
class Fake(Compilation):
    """Its code is the number of the process that compiled it."""

    folder: Path
    name: str

    def key(self):
        return cache.key_of(str(self.folder), self.name)

    def size(self):
        return self.name == "first"

    def warm_up(self):
        return Fake(self.folder, "warm up")

    def compile(self):
        if self.name == "first":  # the caller takes this one, and stays busy until a worker has the other
            wait_until((self.folder / "claimed").exists)
        if self.name == "wrong":
            raise SyntaxError("the real error")
        return str(os.getpid()).encode()

    def compile_in_worker(self):
        if self.name != "warm up":
            (self.folder / "draft").write_text(str(os.getpid()))
            (self.folder / "draft").replace(self.folder / "claimed")
        print("noise")
        if self.name == "crash":
            os._exit(1)
        if self.name == "endless":
            time.sleep(600)
        return self.compile()


class Unsettled(Fake):
    """Each process has a key of its own for it, as with other packages."""

    def key(self):
        return cache.key_of(super().key(), str(os.getpid()))
