"""Where a solver's arrays live, and its set-up kernels run in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from itersolve.backends.kernel import Argument, SetUpKernel, Variant
from itersolve.gpu.arrays import Vector
from itersolve.gpu.device import Device
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import INT, DType, HostArray


class Queue(ABC):
    """Its arrays are flat. Once one has been filled it never changes, so matrices and plans may share it."""

    gpu: Device | None = None
    can_wait = True  # not while it notes kernels for a graph, in which the host can check and decide nothing

    @abstractmethod
    def empty(self, size: int, dtype: DType) -> Array: ...

    @abstractmethod
    def zeros(self, size: int, dtype: DType, clears_again: bool = True) -> Array:
        """A tape clears it each time, unless its kernels always fill the same entries, or nobody reads it there."""

    def report(self, words: int) -> Array:
        """Zeroed words for a kernel's findings."""
        return self.zeros(words, INT, clears_again=False)

    @abstractmethod
    def take(self, given: Vector | Array, dtype: DType, borrow: bool = False) -> Array:
        """The entries of any array, in that type and in C order. With `borrow`, it may be the same memory."""

    @abstractmethod
    def own(self, array: Array) -> Array:
        """Itself, or a copy if it is borrowed."""

    @abstractmethod
    def read(self, array: Array) -> HostArray:
        """Waits for it. The result may be the array itself."""

    def run(self, kernel: SetUpKernel, items: int, *arguments: Argument, work: int = 1) -> None:
        """`work` is roughly the entries that each item goes through."""
        if items:
            self.bound(kernel, items, *arguments, work=work)()

    @abstractmethod
    def bound(self, kernel: SetUpKernel, items: int, *arguments: Argument, work: int = 1) -> Callable[[], None]:
        """A function that runs it, sooner than `run` does. The caller keeps the arrays alive."""

    @abstractmethod
    def prepare(self, kernels: tuple[SetUpKernel | Variant, ...], values: DType) -> None:
        """Compiles those that are missing side by side, for a matrix of that type."""

    @abstractmethod
    def load(self, kernels: tuple[SetUpKernel, ...], values: DType) -> None:
        """Afterwards they run at once, on a matrix of that type."""

    def busy(self) -> AbstractContextManager[None]:
        """For a run of many kernels with no user's code between them, each of which is then queued sooner."""
        return nullcontext()

    def expect(self, entries: int) -> None:  # noqa: B027 - NumPy needs no notice
        """Says how large the matrix will be."""

    def follow(self, vectors: Sequence[Vector], stream: int | None = None) -> None:  # noqa: B027 - the CPU waits as it reads
        """Puts later work after that which makes the vectors, and after the caller's stream."""

    def wait(self) -> None:  # noqa: B027 - as above
        """Afterwards, the caller may change the arrays that were taken."""

    def close(self) -> None:  # noqa: B027 - NumPy frees the CPU's arrays
        """Frees its arrays."""
