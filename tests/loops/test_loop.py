"""A Loop means what the Python while loop means, in every mode."""

import math

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import itersolve
from itersolve import Loop, Param
from itersolve.support import cache
from tests import user_kernels as kernels

MODES = ("plain", "explicit", "captured", "conditional", "tail")
each_mode = pytest.mark.parametrize("mode", MODES)


def three_stages(n, block, **options):
    loop, grid = Loop(**options), -(-n // block)
    x, x_new, sums = Param("x"), Param("x_new"), Param("sums")
    loop.fill(sums, 0)
    loop.add(kernels.advance, grid, block, args=(x, x_new, loop.iteration))
    loop.add(kernels.total, grid, block, args=(x_new, sums))
    loop.add(kernels.decide, 1, 1, args=(sums, Param("log"), Param("last"), loop.stop))
    loop.swap(x, x_new)
    return loop


def fresh_arrays(n, to_device):
    arrays = {"x": np.arange(n), "x_new": np.zeros(n, int), "sums": np.full(1, 99), "log": np.zeros(2, int)}
    return {name: to_device(array) for name, array in arrays.items()}


def assert_as_python(arrays, n, iterations):
    for name, expected in zip(("x", "x_new", "log"), kernels.python_loop(np.arange(n), iterations), strict=True):
        array = arrays[name]
        np.testing.assert_array_equal(array if isinstance(array, np.ndarray) else array.copy_to_host(), expected, name)


@each_mode
@pytest.mark.parametrize("unroll", [1, 2, 7, 32, "auto"])
def test_every_unroll_and_stopping_iteration(card, to_device, mode, unroll):
    n, block = (1000, 64) if card else (3, 2)
    with three_stages(n, block, mode=mode, unroll=unroll) as loop:
        for last in (1, 3, 32, 33, 2000) if card else (1, 3, 14, 15):
            arrays = fresh_arrays(n, to_device)
            outcome = loop.run(arrays | {"last": last}, maxiter=5000)
            assert (outcome.iterations, outcome.stopped, outcome.mode) == (last, True, mode)
            assert_as_python(arrays, n, last)
            if mode in ("conditional", "tail"):
                assert outcome.launches == 1
            elif mode == "plain":
                assert outcome.launches == 4 * last + 1
            elif unroll != "auto":
                assert outcome.launches == math.ceil(last / unroll)


@each_mode
@pytest.mark.parametrize("unroll", [1, 2, 7, 32])
def test_one_stage_far_wider_than_the_card_that_sets_the_flag_itself(card, to_device, mode, unroll):
    grid, block = (20_000, 256) if card else (6, 1)
    with Loop(mode=mode, unroll=unroll) as loop:
        loop.add(kernels.count_and_stop, grid, block, args=(Param("counts"), Param("last"), loop.stop))
        for last in (1, 3, 32, 33, 2000) if card else (1, 3, 8):
            counts = to_device(np.zeros(grid * block, np.int32))
            assert loop.run({"counts": counts, "last": last}).iterations == last
            assert (counts.copy_to_host() == last).all()


@each_mode
def test_maxiter_and_host_arrays(card, mode):
    with three_stages(5, 4, mode=mode, unroll=2) as loop:
        for maxiter, last, stopped in ((0, 1, False), (3, 9, False), (4, 9, False), (3, 3, True)):
            arrays = fresh_arrays(5, np.array)
            arrays["x"] = arrays["x"].repeat(2)[::2]
            outcome = loop.run(arrays | {"last": last}, maxiter=maxiter)
            assert (outcome.iterations, outcome.stopped) == (maxiter, stopped)
            assert_as_python(arrays, 5, maxiter)


@pytest.mark.parametrize("iterations", [1, 2, 3, 4])
def test_swaps_take_effect_where_they_stand_and_can_rotate_three_arrays(card, to_device, iterations):
    a, b, c = (np.full(3, value) for value in (1.0, 10.0, 100.0))
    on_device = to_device(a), to_device(b.repeat(2))[::2], to_device(c)
    with Loop(unroll=3) as loop:
        loop.add(kernels.add_into, 1, 4, args=on_device[:2])
        loop.swap(*on_device[:2])
        loop.add(kernels.add, 1, 4, args=(on_device[0], 0.5))
        loop.swap(*on_device[1:])
        loop.run(maxiter=iterations)
        found = [np.zeros(3) for _ in range(3)]
    with Loop() as reader:  # a strided Numba array has no copy_to_host
        for target, source in zip(found, on_device, strict=True):
            reader.copy(target, source)
        reader.run(maxiter=1)
    for _ in range(iterations):
        a += b
        a, b = b, a
        a += 0.5
        b, c = c, b
    np.testing.assert_array_equal(found, [a, b, c])


def test_three_dimensions_tuples_fortran_order_and_dynamic_shared_memory(card, to_device):
    volume, line = to_device(np.zeros((3, 2, 3), order="F")), np.arange(4.0)
    previous = np.zeros((3, 2, 3), np.float32)
    with Loop() as loop:
        loop.copy(previous, volume)
        loop.add(kernels.add_coordinates, (2, 1, 3), (2, 2, 1), args=(volume, (100, 10.0, Param("k"))))
        loop.add(kernels.reverse, 1, 4, args=(line,), shared_bytes=100_000)
        loop.run({"k": 1}, maxiter=3)
    once = np.tensordot([100, 10, 1], np.indices((3, 2, 3)), 1)
    np.testing.assert_array_equal(volume.copy_to_host(), 3 * once)
    np.testing.assert_array_equal(previous, 2 * once)
    np.testing.assert_array_equal(line, [3, 2, 1, 0])


@pytest.mark.parametrize("placeholders", [False, True])
def test_scalars_of_each_kind(card, placeholders):
    out, given = np.zeros(4, complex), {"a": np.int8(-3), "b": True, "c": np.float32(0.1), "d": 1 - 2j}
    with Loop() as loop:
        loop.add(kernels.store_scalars, 1, 1, args=(out, *(map(Param, given) if placeholders else given.values())))
        loop.run(given if placeholders else None, maxiter=1)
    np.testing.assert_array_equal(out, [complex(value) for value in given.values()])


def test_a_named_tuple_and_a_failed_assert_which_without_debug_only_ends_the_thread(card):
    x = np.zeros(1)
    with Loop() as loop:
        loop.add(kernels.add_and_insist, 1, 1, args=(kernels.Settings(Param("amount"), x), 3))
        assert loop.run({"amount": 2}, maxiter=5).iterations == 5
    assert x[0] == 10


def test_a_read_only_view_does_not_keep_its_array_from_being_copied_back(card):
    x, y = np.ones(2), np.zeros(2)
    with Loop() as loop:
        loop.add(kernels.add_into, 1, 2, args=(y, np.broadcast_to(x, 2)))
        loop.add(kernels.add, 1, 2, args=(x, 1.0))
        loop.run(maxiter=3)
    assert (x[0], y[0]) == (4, 6)


def test_views_that_would_race_or_miss_a_swap_are_refused(card, to_device):
    a, b = to_device(np.zeros(6)), to_device(np.zeros(6))
    with Loop() as loop, pytest.raises(ValueError, match="source and target overlap"):
        loop.copy(a[1:], a[:-1])
        loop.run(maxiter=1)
    with Loop() as loop:
        loop.copy(a[::2], a[1::2])
        loop.run(maxiter=1)
        loop.swap(a, b)
        with pytest.raises(ValueError, match="would not follow the swap"):
            loop.run(maxiter=1)


def test_a_filled_flag_is_read_at_the_end_of_the_iteration(card):
    x = np.zeros(2)
    with Loop() as loop:
        loop.fill(loop.stop, 1)
        loop.add(kernels.add, 1, 2, args=(x, 1.0))
        assert [loop.run().iterations for _ in range(2)] == [1, 1]
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize(
    "grid", [Param("blocks"), (Param("blocks"), 1), lambda x, blocks: blocks, lambda p: p["blocks"] + 0 * p["x"].size]
)
def test_new_sizes_and_scalars_compile_nothing(card, to_device, grid):
    with Loop() as loop:
        loop.add(kernels.add, grid, Param("threads"), args=(Param("x"), Param("amount")))
        for number, (blocks, threads, amount) in enumerate([(2, 2, 0.5), (1, 1, 2), (3, 4, -1.0), (2, 2, 4.0)] * 2):
            x, before = to_device(np.ones(blocks * threads)), cache.totals.compilations
            loop.run({"x": x, "blocks": blocks, Param("threads"): threads, "amount": amount}, maxiter=2)
            assert (x.copy_to_host() == 1 + 2 * amount).all()
            assert number == 0 or cache.totals.compilations == before


def test_a_new_scalar_builds_no_graph(simulated):
    x = np.zeros(2)
    with Loop() as loop:
        loop.add(kernels.add, 1, 2, args=(x, Param("amount")))
        loop.run({"amount": 1.0}, maxiter=1)
        built = simulated.instantiations
        loop.run({"amount": 2.0}, maxiter=2)
    assert (simulated.instantiations, x[0]) == (built, 5)


def test_a_stage_can_be_added_after_a_run(card):
    x = np.zeros(2)
    with Loop() as loop:
        for amount in (1.0, 10.0):
            loop.add(kernels.add, 1, 2, args=(x, amount))
            loop.run(maxiter=1)
    assert x[0] == 12


def test_profile_counts_each_stage_and_runs_the_loop(card, to_device):
    arrays = fresh_arrays(3, to_device)
    with three_stages(3, 2) as loop:
        profile = loop.profile(arrays | {"last": 5})
    assert [(s.name, s.count) for s in profile] == [
        ("fill", 5),
        ("advance", 5),
        ("total", 5),
        ("decide", 5),
        ("swap", 1),
    ]
    assert sum(stage.share for stage in profile) == pytest.approx(1)
    assert all(stage.seconds > 0 and stage.name in str(profile) for stage in profile)
    assert_as_python(arrays, 3, 5)


def test_compare_runs_every_mode_from_the_same_start_and_restores_it(card, to_device):
    arrays = fresh_arrays(3, to_device) | {"log": np.zeros(2, int)}
    with three_stages(3, 2) as loop:
        comparison = itersolve.compare(loop, arrays | {"last": 3}, maxiter=9, repeats=1)
    assert comparison.agree
    assert [(row.mode, row.iterations) for row in comparison.rows] == [(mode, 3) for mode in MODES]
    assert_as_python(arrays, 3, 0)


def test_to_dot_names_the_users_kernels_and_keeps_text_as_text():
    loop = three_stages(3, 2)
    loop.add(kernels.add, 1, 1, args=(Param("x"), 1), name='say "hi" \\\x1b')
    text = loop.to_dot()
    assert 'n1 [label="advance", shape=box];' in text
    assert r'[label="say \"hi\" \\?"' in text
    assert "n6 -> n0" in text


@pytest.mark.parametrize(
    ("version", "automatic", "lacking"), [(12040, "conditional", ()), (12020, "captured", ("conditional",))]
)
def test_an_older_driver_falls_back_under_auto_and_refuses_a_named_mode(
    simulated, monkeypatch, version, automatic, lacking
):
    simulated.version = version
    monkeypatch.setattr(itersolve.gpu.device, "package_generation", lambda: 12)
    assert itersolve.solve(np.eye(2), np.ones(2), method="jacobi", device="cuda").mode == automatic
    report = itersolve.capabilities()
    assert [mode for mode in MODES if not report.modes[mode]] == list(lacking)
    for mode in lacking:
        assert "need a driver for CUDA 12.4, and this one is for 12.2" in str(report)
        with pytest.raises(ValueError, match=f"mode '{mode}' cannot run on cuda:0: WHILE nodes need"):
            three_stages(3, 2, mode=mode).run(fresh_arrays(3, np.array) | {"last": 1})


def test_phases_are_labelled_for_nsight(simulated, monkeypatch):
    nvtx, labels = pytest.importorskip("nvtx"), []
    annotate = nvtx.annotate
    monkeypatch.setattr(nvtx, "annotate", lambda label, **options: labels.append(label) or annotate(label, **options))
    three_stages(3, 2, mode="tail").run(fresh_arrays(3, np.array) | {"last": 1})
    assert labels == ["build tail", "run tail"]
