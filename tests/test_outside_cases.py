"""Kinds of fault that users of other solvers have reported, from the outside test data."""

import functools
import runpy
from types import SimpleNamespace

import pytest

import itersolve


@pytest.mark.parametrize("number", range(10))
@pytest.mark.slow
def test_case(where, data, number):
    case = list(runpy.run_path(str(data("cases/solver_cases.py")))["CASES"].values())[number]
    case(SimpleNamespace(solve=functools.partial(itersolve.solve, device=where, warn=False)))
