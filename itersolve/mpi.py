"""Solves across MPI ranks. `solve` and `Solver` take a `DistributedMatrix`, and each rank's part of the vectors."""

from itersolve.distributed.matrix import DistributedMatrix

__all__ = ["DistributedMatrix"]
