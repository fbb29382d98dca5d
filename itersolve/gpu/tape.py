"""Kernels that were noted as they ran, so that a graph can run them again on the same memory."""

from collections.abc import Iterable

from itersolve.gpu.graphs import After, Builder
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import GpuArray


class Tape:
    """Its kernels write only to arrays that were made for them. Two that share none of those may run side by side."""

    name = "refresh"

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.arrays: list[GpuArray] = []  # all that they use, so that none is freed
        self._last_users: dict[int, Launch | None] = {}  # of each new array, by its address
        self._earlier: dict[Launch, list[Launch]] = {}

    @property
    def kernels(self) -> int:
        return len(self.launches)

    def note_new(self, array: GpuArray) -> None:
        self.arrays.append(array)
        self._last_users[array.address] = None

    def append(self, launch: Launch, arrays: Iterable[GpuArray]) -> None:
        self.arrays += (used := list(arrays))
        own = [array.address for array in used if array.address in self._last_users]
        self._earlier[launch] = [user for user in dict.fromkeys(map(self._last_users.get, own)) if user is not None]
        self._last_users.update(dict.fromkeys(own, launch))
        self.launches.append(launch)

    def add_to(self, builder: Builder, after: After) -> After:
        nodes: dict[Launch, object] = {}
        for launch, earlier in self._earlier.items():
            nodes[launch] = builder.add_kernel(launch, [nodes[other] for other in earlier] or after)
        followed = {other for earlier in self._earlier.values() for other in earlier}
        return [node for launch, node in nodes.items() if launch not in followed] or after
