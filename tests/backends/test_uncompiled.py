"""The wide tables rely on uncompiled stages: that they stand in for compiled ones, and only where asked."""

import numpy as np
import pytest

import itersolve
from tests.conftest import uncompiled_stages
from tests.judge import line, random_vector, solved
from tests.uncompiled import FUNCTIONS


def solve():
    return solved(line(70, 3.0), random_vector(70), method="cg", M="jacobi", device="cpu")


def test_they_agree_with_compiled_ones_and_no_cache_mixes_the_two():
    compiled = solve()
    compilations = itersolve.support.cache.totals.compilations
    with uncompiled_stages() as interpreter:
        uncompiled = solve()
    assert itersolve.support.cache.totals.compilations == compilations
    assert uncompiled.iterations == compiled.iterations
    np.testing.assert_allclose(uncompiled.x, compiled.x, rtol=0, atol=1e-13)

    calls = interpreter.calls
    assert calls > uncompiled.iterations, "compiled stages were used: is a cache missing from clear_caches?"
    solve()
    assert interpreter.calls == calls, "uncompiled stages were kept: is a cache missing from clear_caches?"


def test_a_stage_that_raises_ends_the_solve(uncompiled, monkeypatch):
    monkeypatch.delitem(FUNCTIONS, "loose_add")
    with pytest.raises(NameError, match="loose_add"):
        solve()
