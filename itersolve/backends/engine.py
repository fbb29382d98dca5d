"""A plan that is bound to its data, and ready to run on one device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Bindings, Input, Space
from itersolve.compiler.opaque import Opaque
from itersolve.compiler.plan import Place, Plan, Stage
from itersolve.compiler.stage_writer import Copy, Length, Source, StageWriter
from itersolve.compiler.workspace import Workspace
from itersolve.errors import Error
from itersolve.gpu.arrays import DeviceArray, Vector, new_cupy_array
from itersolve.support.dtypes import DType, HostArray
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch

Inputs = Mapping[str, Vector | None]


class Emitted:
    """A plan's stages as one back end has written them, and all that they refer to. Engines share it."""

    def __init__(self, plan: Plan, writers: Sequence[StageWriter]) -> None:
        self.writers = writers
        pointers = dict.fromkeys(p.source for writer in writers for p in writer.parameters if p.is_pointer)
        self.arrays = [source for source in pointers if isinstance(source, Input)]
        self.workspaces = [source for source in pointers if isinstance(source, Workspace)]
        self.copies = [Copy(buffer, number) for buffer in plan.buffers for number in range(buffer.copies)]
        sizes = dict.fromkeys(p.source for writer in writers for p in writer.parameters if not p.is_pointer)
        self.sizes = [source for source in sizes if isinstance(source, Input | Space | Length)]
        self.callees = list(dict.fromkeys(writer.callee for writer in writers if writer.callee is not None))


def size_of(source: Source, bindings: Bindings) -> int:
    """The value of a parameter that is no pointer, and not one of an engine's own."""
    if isinstance(source, Input):
        return int(bindings.values[source.number])
    if isinstance(source, Length):
        return int(bindings[source.of].size)
    assert isinstance(source, int | Space)
    return source if isinstance(source, int) else bindings.length(source)


class Scalars:
    """The host's copy of one system's scalars, by name."""

    def __init__(self, plan: Plan, words: NDArray[np.int64]) -> None:
        self.plan, self.words, self._views = plan, words, dict[str, HostArray]()

    def reset(self, scalars: Mapping[str, float]) -> None:
        """Sets every scalar to zero, apart from those given."""
        self.words.fill(0)
        for name, value in scalars.items():
            self._view(name)[0] = value

    def get(self, name: str) -> Any:
        return self._view(name).item()

    def set(self, name: str, value: float) -> None:
        self._view(name)[0] = value

    def current(self, name: str) -> Copy:
        """The copy of a vector variable that holds its value."""
        return self.copy_at(Place(self.plan.vectors[name]))

    def copy_at(self, place: Place) -> Copy:
        flip = place.buffer.flip
        return Copy(place.buffer, 0 if flip is None else int(self.words[flip.word]) ^ place.spare)

    def _view(self, name: str) -> HostArray:
        if name not in self._views:
            _, dtype, word = self.plan.scalars[name]
            self._views[name] = self.words[word : word + 1 + (dtype.kind == "c")].view(dtype)
        return self._views[name]


class Engine(Scalars, ABC):
    """Use it within `active()`: `reset`, `start` with the vectors, `complete`, and `read` them back."""

    device: str
    mode: str
    unrolls: tuple[int, ...] = ()
    like: Vector  # b: opaque stages make their arrays in its library

    def __init__(self, plan: Plan, bindings: Bindings, emitted: Emitted, queue: Queue) -> None:
        super().__init__(plan, np.zeros(plan.words, np.int64))
        self.emitted, self.queue = emitted, queue
        self._note(bindings)

    def _note(self, bindings: Bindings) -> None:
        arrays = map(bindings.array, self.emitted.arrays)
        self.bindings, self.users_arrays = bindings, [array for array in arrays if isinstance(array, DeviceArray)]

    def rebind(self, bindings: Bindings) -> bool:
        """Takes other data for the same plan, if that saves anything. Otherwise it is False, and nothing changes."""
        return False

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def peek(self, *names: str) -> list[Any]:
        """Scalars of a run that is under way, for another thread. They may be a little old, and of different steps."""
        words, slots = self._words_now(), [self.plan.scalars[name] for name in names]
        return [words[slot.word : slot.word + 1].view(slot.dtype)[0].item() for slot in slots]

    def _words_now(self) -> NDArray[np.int64]:
        return self.words.copy()

    def follow(self, vectors: list[Vector], stream: int | None) -> None:
        """Gets ready for a run on these vectors, of which the first is `b`."""
        self.like = vectors[0] if self.plan.has_opaque_stages else np.empty(0)
        self.queue.follow([*vectors, *self.users_arrays], stream)

    @abstractmethod
    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        """Writes the inputs, and begins at a section. With a stopwatch, every stage is timed."""

    @abstractmethod
    def complete(self, cancellation: Cancellation) -> int:
        """Goes on until the program halts, and returns the number of launches."""

    def abort(self) -> None:
        """Ends whatever is still running after a failure. On the CPU, nothing goes on by itself."""

    @abstractmethod
    def write_copy(self, copy: Copy, vector: Vector | None) -> None: ...

    @abstractmethod
    def read_copy(self, copy: Copy, vector: Vector) -> None: ...

    def write(self, name: str, vector: Vector | None) -> None:
        """Sets a vector variable; None is zeros."""
        self.write_copy(self.current(name), vector)

    def read(self, name: str, vector: Vector) -> None:
        """Copies a vector variable into an array."""
        self.read_copy(self.current(name), vector)

    def _run_opaque(self, stage: Stage) -> None:
        """The function gets arrays of its own, so that it can keep or change them."""
        (node,), (source,), (target,) = stage.products, stage.gathers.values(), stage.writes
        opaque: Opaque = self.bindings[node.detail]
        x = _new_array(self.like, opaque.library, opaque.x_shape, source.buffer.dtype)
        out = _new_array(self.like, opaque.library, opaque.out_shape, target.buffer.dtype)
        self.queue.follow([x])
        self.read_copy(Copy(source.buffer, 0), x)
        opaque.apply(*(array.array if isinstance(array, DeviceArray) else array for array in (x, out)))
        self.queue.follow([out])
        self.write_copy(Copy(target.buffer, 0), out)
        self.queue.wait()

    @abstractmethod
    def read_log(self, name: str, count: int) -> NDArray[np.float64]:
        """The first entries of a ring."""

    @abstractmethod
    def describe_launch(self, writer: StageWriter) -> str: ...

    @abstractmethod
    def close(self) -> None: ...

    def bytes_of(self, workspace: Workspace) -> int:
        return self.bindings[workspace].nbytes


def _new_array(like: Vector, library: str | None, shape: tuple[int, ...], dtype: DType) -> Vector:
    if library == "cupy":
        return new_cupy_array(shape, dtype)
    if library is None and isinstance(like, DeviceArray):
        return like.new_like(dtype, shape)
    return np.empty(shape, dtype)


@contextmanager
def compiling(*callees: Callable[..., object]) -> Iterator[None]:
    """Puts a failure to compile down to a user's function."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        names = " or ".join(callee.__name__ for callee in callees)
        raise TypeError(f"the Operator's function {names} does not compile.\n{error}") from error
