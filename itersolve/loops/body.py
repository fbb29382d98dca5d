"""One iteration of a user's loop, as a plain description."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from itersolve.gpu.arrays import Vector
from itersolve.gpu.launch import Dimensions
from itersolve.gpu.signatures import View
from itersolve.gpu.values import Value, view_of
from itersolve.loops.calls import Call, Placed
from itersolve.loops.operands import Fixed, Leaf, Param, Word, describe, leaves
from itersolve.loops.placeholders import PlaceholderValues
from itersolve.loops.targets import Targets


class Swap(NamedTuple):
    left: Param | Fixed
    right: Param | Fixed


class Bound(NamedTuple):
    """The values of one run."""

    values: dict[Leaf, Value]
    shapes: tuple[tuple[Dimensions, Dimensions] | None, ...]  # of each call


@dataclass
class Body:
    stop: Word = field(default_factory=lambda: Word("stop", np.dtype(np.int32)))
    iteration: Word = field(default_factory=lambda: Word("iteration", np.dtype(np.int64)))
    steps: list[Call | Swap] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    operands: dict[Param | Fixed, None] = field(default_factory=dict)  # each once, in order
    can_stop: bool = False
    targets: Targets = field(default_factory=lambda: Targets(()))

    def append(self, step: Call | Swap) -> None:
        used = list(leaves(step.args if isinstance(step, Call) else step))
        for leaf in used:
            if isinstance(leaf, Word) and leaf not in (self.stop, self.iteration):
                raise ValueError(f"{leaf} belongs to another Loop")
        self.steps.append(step)
        self.calls += [step] if isinstance(step, Call) else []
        self.operands |= {leaf: None for leaf in used if not isinstance(leaf, Word)}
        self.can_stop |= self.stop in used
        self.targets = Targets(self.calls, (leaf for step in self.steps if isinstance(step, Swap) for leaf in step))

    def bind(self, bindings: PlaceholderValues) -> Bound:
        values: dict[Leaf, Value] = {leaf: bindings.value(leaf) for leaf in self.operands}
        bound = Bound(values, tuple(call.shape(bindings) for call in self.calls))
        bindings.check_all_used()
        self.targets.check(values)
        return bound

    def check(self, placed: Placed, read_by_solvers: Sequence[Vector] = ()) -> None:
        """Refuses fills, copies and swaps that their operands do not allow."""
        for step in self.steps:
            if isinstance(step, Call):
                step.check(placed)
                continue
            left, right = placed[step.left], placed[step.right]
            if not (isinstance(left, View) and isinstance(right, View) and left.dtype == right.dtype):
                given = f"{step.left} is {describe(left)} and {step.right} {describe(right)}"
                raise TypeError(f"swap takes two arrays of one type, but {given}")
            if left.shape != right.shape:
                raise ValueError(
                    f"swap takes one shape, but {step.left} has {left.shape} and {step.right} {right.shape}"
                )
            if left.address == right.address and left.size:
                raise ValueError(f"swap takes two arrays, but {step.left} and {step.right} are the same")
            for swapped, view in zip(step, (left, right), strict=True):
                if any(view_of(array).overlaps(view) for array in read_by_solvers):
                    raise ValueError(
                        f"{swapped} is among the args of a solver's Operator, or is its x0, which would not follow the "
                        "swap: use loop.copy()"
                    )
                for other in self.operands:
                    if other != swapped and isinstance(part := placed[other], View) and part.overlaps(view):
                        raise ValueError(
                            f"{other} shares memory with {swapped}, and would not follow the swap: "
                            "pass the swapped array itself, and slice it inside the kernel"
                        )

    def swap_groups(self) -> list[list[Leaf]]:
        """The arrays whose names can end up on each other."""
        groups: list[list[Leaf]] = []
        for step in self.steps:
            if isinstance(step, Swap):
                touched = [group for group in groups if step.left in group or step.right in group]
                merged = dict.fromkeys([*(leaf for group in touched for leaf in group), *step])
                groups = [*(group for group in groups if group not in touched), list(merged)]
        return groups
