"""Set-up kernels that were noted as they ran, so that a graph can run them again on the same memory."""

from dataclasses import dataclass, field

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Words
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import GpuArray


@dataclass
class Tape:
    launches: list[Launch] = field(default_factory=list)
    arrays: list[GpuArray] = field(default_factory=list)  # all that they use, so that none is freed


@SetUpKernel
def clear(first: int, end: int, step: int, words: Words) -> None:
    for k in range(first, end, step):
        words[k] = 0
