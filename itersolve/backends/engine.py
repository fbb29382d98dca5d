"""A plan that is ready to run on one device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.opaque import Opaque
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.stage_writer import Copy, StageWriter
from itersolve.compiler.workspace import Workspace
from itersolve.errors import Error
from itersolve.gpu.arrays import DeviceArray, Vector, new_cupy_array
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch

Inputs = Mapping[str, Vector | None]


class Engine(ABC):
    """Use it within `active()`: `reset`, `write` the vectors, `start`, `complete`, and `read` them back."""

    device: str
    mode: str
    unrolls: tuple[int, ...] = ()
    writers: Sequence[StageWriter]
    like: Vector  # b: opaque stages make their arrays in its library
    words: NDArray[np.int64]  # the scalars, as the host last saw them

    def __init__(self, plan: Plan) -> None:
        self.plan, self._has_opaque_stages = plan, plan.has_opaque_stages
        self._views: dict[str, NDArray[Any]] = {}

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def reset(self, scalars: Mapping[str, Any]) -> None:
        """Sets every scalar to zero, apart from those given."""
        self.words.fill(0)
        for name, value in scalars.items():
            self._view(name)[0] = value

    def get(self, name: str) -> Any:
        return self._view(name).item()

    def peek(self, *names: str) -> list[Any]:
        """Scalars of a run that is under way, for another thread. They may be a little old, and of different steps."""
        words, slots = self._words_now(), [self.plan.scalars[name] for name in names]
        return [words[slot.word : slot.word + 1].view(slot.dtype)[0].item() for slot in slots]

    def _words_now(self) -> NDArray[np.int64]:
        return self.words.copy()

    def set(self, name: str, value: Any) -> None:
        self._view(name)[0] = value

    def follow(self, vectors: list[Vector], stream: int | None) -> None:
        """Gets ready for a run on these vectors, of which the first is `b`."""
        self.like = vectors[0] if self._has_opaque_stages else np.empty(0)
        self.follow_arrays([*vectors, *self.referenced], stream)

    @abstractmethod
    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        """Writes the inputs, and begins at a section. With a stopwatch, every stage is timed."""

    @abstractmethod
    def complete(self, cancellation: Cancellation) -> int:
        """Goes on until the program halts, and returns the number of launches."""

    def abort(self) -> None:  # noqa: B027 - nothing goes on by itself on the CPU
        """Ends whatever is still running after a failure."""

    @abstractmethod
    def _write(self, copy: Copy, vector: Vector | None) -> None: ...

    @abstractmethod
    def _read(self, copy: Copy, vector: Vector) -> None: ...

    def write(self, name: str, vector: Vector | None) -> None:
        """Sets a vector variable; None is zeros."""
        self._write(self._current(name), vector)

    def read(self, name: str, vector: Vector) -> None:
        """Copies a vector variable into an array of its type."""
        self._read(self._current(name), vector)

    def adopt(self, plan: Plan) -> bool:
        """Takes over the operands of a plan that differs in nothing else, if that saves anything."""
        return False

    def reload(self, operand: NDArray[Any]) -> None:  # noqa: B027 - the CPU reads the array itself
        """Takes note that an operand was changed in place."""

    def _run_opaque(self, stage: Stage) -> None:
        """The function gets arrays of its own, so that it can keep or change them."""
        (node,), (source,), (target,) = stage.products, stage.gathers.values(), stage.writes
        x, out = (_new_array(self.like, node.detail, place.buffer.dtype) for place in (source, target))
        self.follow_arrays([x])
        self._read(Copy(source.buffer, 0), x)
        node.detail.apply(*(array.array if isinstance(array, DeviceArray) else array for array in (x, out)))
        self.follow_arrays([out])
        self._write(Copy(target.buffer, 0), out)
        self.finish_copies()

    def follow_arrays(self, vectors: list[Vector], stream: int | None = None) -> None:  # noqa: B027 - as below
        """Puts its work after that which makes the vectors, and after the caller's stream."""

    def finish_copies(self) -> None:  # noqa: B027 - the CPU waits as it copies
        pass

    @abstractmethod
    def read_log(self, name: str, count: int) -> NDArray[np.float64]:
        """The first entries of a ring."""

    @abstractmethod
    def describe_launch(self, writer: StageWriter) -> str: ...

    @abstractmethod
    def close(self) -> None: ...

    def operands(self) -> Iterator[NDArray[Any]]:
        """Each constant array that a stage reads, once."""
        sources = (parameter.source for writer in self.writers for parameter in writer.parameters)
        return iter({id(source): source for source in sources if isinstance(source, np.ndarray)}.values())

    @cached_property
    def referenced(self) -> list[DeviceArray]:
        """A user's own device arrays that stages read."""
        sources = (parameter.source for writer in self.writers for parameter in writer.parameters)
        return list(dict.fromkeys(source for source in sources if isinstance(source, DeviceArray)))

    def workspaces(self) -> list[Workspace]:
        sources = (parameter.source for writer in self.writers for parameter in writer.parameters)
        return list(dict.fromkeys(source for source in sources if isinstance(source, Workspace)))

    def bytes_of(self, workspace: Workspace) -> int:
        return workspace.nbytes

    def _current(self, name: str) -> Copy:
        buffer = self.plan.vectors[name]
        return Copy(buffer, 0 if buffer.flip is None else int(self.words[buffer.flip.word]))

    def _view(self, name: str) -> NDArray[Any]:
        if name not in self._views:
            _, dtype, word = self.plan.scalars[name]
            self._views[name] = self.words[word : word + 1 + (dtype.kind == "c")].view(dtype)
        return self._views[name]


def _new_array(like: Vector, opaque: Opaque, dtype: np.dtype[Any]) -> Vector:
    if opaque.library == "cupy":
        return new_cupy_array(opaque.array_shape, dtype)
    if opaque.library is None and isinstance(like, DeviceArray):
        return like.new_like(dtype, opaque.array_shape)
    return np.empty(opaque.array_shape, dtype)


@contextmanager
def compiling(writer: StageWriter) -> Iterator[None]:
    """Puts a failure in a user's function down to that function."""
    try:
        yield
    except Exception as error:
        if writer.callee is None or isinstance(error, Error | MemoryError):
            raise
        raise TypeError(f"the Operator's function {writer.callee.__name__} does not compile.\n{error}") from error
