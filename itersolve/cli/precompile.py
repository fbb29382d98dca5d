"""Fills the kernel cache by solving sample systems, side by side, as any user of `solve` would."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import itersolve
from itersolve.cli import samples
from itersolve.solving.least_squares.lstsq import METHODS as LEAST_SQUARES_METHODS
from itersolve.support import cache
from itersolve.support.worker_pool import pool

_SOME_UNROLL = 4  # any number asks for a graph, where a small system would get the persistent kernel


@dataclass(frozen=True)
class Case:
    pattern: samples.Pattern
    method: str
    M: str | None
    dtype: str
    device: str
    unroll: int | str = "auto"

    def __str__(self) -> str:
        device = self.device if self.unroll == "auto" else f"{self.device} (graphs)"
        return f"{device}, {self.dtype}, method {self.method}, M {self.M or 'none'}: {self.pattern.name}"

    def run_here(self) -> bool:
        if self.method in LEAST_SQUARES_METHODS:
            self._fit()
            return True
        self._solve(samples.definite_sample(self.pattern, self.dtype))
        if self.method == "auto":
            for sample in samples.other_samples(self.pattern, self.dtype):
                with suppress(ValueError):  # a preconditioner that refuses such a matrix needs no kernels for it
                    self._solve(sample)
        if (self.method, self.M) == ("auto", "auto"):
            for sample in samples.samples_of_rungs(self.pattern, self.dtype):
                self._solve(sample)
        return True

    def run_in_worker(self) -> bool:
        return self.run_here()

    def _solve(self, sample: samples.Sample) -> None:
        b = np.random.default_rng(0).standard_normal(sample.A.shape[0]).astype(self.dtype)
        with itersolve.Solver(  # unlike `solve`, it compiles the kernels of updates too
            sample.A,
            method=self.method,
            M=sample.M or self.M,
            rtol=sample.rtol,
            maxiter=sample.maxiter,
            device=self.device,
            unroll=self.unroll,
            warn=False,
        ) as solver:
            solver.solve(b)

    def _fit(self) -> None:
        options: dict[str, Any] = {"method": self.method, "M": self.M, "device": self.device, "unroll": self.unroll}
        for A, damp in product(samples.least_squares_samples(self.pattern, self.dtype), (0.0, 1.0)):
            b = np.random.default_rng(0).standard_normal(A.shape[0]).astype(self.dtype)
            itersolve.lstsq(A, b, damp=damp, maxiter=2, warn=False, **options)


def list_cases(
    methods: Sequence[str], preconditioners: Sequence[str | None], dtypes: Sequence[str], devices: Sequence[str]
) -> list[Case]:
    cases = []
    for device in (device for name in devices for device in _devices_meant(name)):
        on_gpu = device != "cpu"
        unrolls: list[int | str] = ["auto", _SOME_UNROLL] if on_gpu else ["auto"]
        choices = product(samples.patterns(on_gpu), methods, preconditioners, dtypes, unrolls)
        cases += [Case(pattern, method, M, dtype, device, unroll) for pattern, method, M, dtype, unroll in choices]
    return cases


def _devices_meant(name: str) -> list[str]:
    """Even beside a GPU, `solve` keeps small systems on the CPU."""
    if name != "auto":
        return [name]
    return ["cpu"] if itersolve.capabilities().device == "cpu" else ["cuda", "cpu"]


def writable_cache_folder() -> Path:
    """A solve does without one, but here all the work would be lost."""
    if (folder := cache.folder()) is None:
        raise ValueError("there is no home folder for the kernel cache: set ITERSOLVE_CACHE")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(
            f"the kernel cache {folder} cannot be written ({error.strerror}): set ITERSOLVE_CACHE"
        ) from None
    return folder


def run_cases(cases: Sequence[Case], on_done: Callable[[Case], None]) -> None:
    def finish(number: int, succeeded: bool | None) -> None:
        if not succeeded:
            cases[number].run_here()  # this raises the real error, unless the fault was the worker's own
        on_done(cases[number])

    pool.dismiss()  # earlier workers may have another cache folder
    try:
        pool.run(cases, finish)
    finally:
        pool.dismiss()  # these may hold memory on a GPU
