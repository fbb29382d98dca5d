"""Distributed solves on real MPI ranks. The scenarios are in `solving.py`, `multigrid.py` and `failing.py`."""

from types import SimpleNamespace

import numpy as np
import pytest

from itersolve.distributed.numbering import Numbering, Partition
from tests.devices import slow_but_for
from tests.distributed.launching import launch, on_ranks

BENCHMARKS = [(2, "ranks", "cpu", "--tiny"), (1, "ranks", "gpu", "--tiny"), (3, "weak_scaling", "--side", 16)]


@pytest.mark.slow
def test_the_families_take_about_the_serial_iterations_and_repeat():
    """One after another, so that the later ones find the kernels compiled."""
    for ranks in (1, 2, 3, 8):
        on_ranks(ranks, "solving.families")
    scenarios = "multigrid.several_levels", "solving.updates", "solving.null_spaces", "solving.the_automatic_choice"
    for ranks in (1, 3):
        on_ranks(ranks, *scenarios)
    awkward = "each_kind_of_matrix", "rescaling", "a_small_matrix_is_inverted", "rows_that_no_scales_balance"
    on_ranks(3, *(f"multigrid.{scenario}" for scenario in awkward))
    on_ranks(2, "failing.no_memory_at_any_allocation")
    on_ranks(8, "solving.memory_in_proportion")
    on_ranks(4, "solving.the_example")
    assert "CONVERGED" in launch(2, "solvers/conduction.py", 12).stdout
    for ranks, script, *arguments in BENCHMARKS:
        process = launch(ranks, "-m", "mpi4py", f"benchmarks/{script}.py", *arguments)
        assert process.returncode == 0, process.stderr
        assert "| multigrid |" in process.stdout or "| 64 | amg |" in process.stdout


@pytest.mark.slow
def test_every_method_and_preconditioner():
    on_ranks(3, "solving.every_method", where="uncompiled")


def test_formats_communicators_and_threads():
    scenarios = "solving.formats_and_columns", "solving.halves_of_the_world", "solving.fair_threads"
    on_ranks(3, *scenarios, "solving.vectors_in_either_orientation", where="uncompiled", OMP_NUM_THREADS="")


def test_all_ranks_end_together():
    scenarios = "failing.bad_input", "failing.refusals", "failing.refused_updates", "failing.one_rank_warns"
    on_ranks(2, *scenarios, "solving.fields_that_mirror_each_other", where="uncompiled")


@pytest.mark.slow
def test_ctrl_c_on_one_rank_and_a_cold_cache_that_all_share(tmp_path):
    """A damaged entry would be compiled again, and so be another file."""
    entries = []
    for _ in range(2):
        on_ranks(2, "failing.ctrl_c_and_closing", ITERSOLVE_CACHE=str(tmp_path))
        entries.append({path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()})
    assert entries[0] == entries[1] != {}


@pytest.mark.parametrize("mode", slow_but_for(["plain", "captured"], "captured"))
def test_on_simulated_gpus(mode):
    pytest.importorskip("numba_cuda")
    ranks, scenario = (3, "multigrid.tiny") if mode == "plain" else (2, "solving.tiny")
    on_ranks(ranks, "solving.connecting_by_one_call_at_a_time", scenario, where=f"simulated:{mode}")


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["plain", "captured"])
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_share_a_card_through_nccl(ranks, mode):
    pytest.importorskip("cupy")
    on_two = ["multigrid.rescaling", "failing.ctrl_c_and_closing"] * (ranks == 2)
    on_ranks(ranks, "solving.tiny", "solving.agreeing_with_the_cpu", *on_two, where=f"cuda:{mode}")


def test_global_numbers_have_64_bits_and_local_ones_32():
    first = 5 << 32
    partition = Partition(SimpleNamespace(rank=1), np.array([0, first, first + 3, 9 << 32]))
    numbers = np.array([7, first - 1, first, first + 2, first + 3, 8 << 32])
    numbering = Numbering.with_ghosts_among(partition, numbers[::-1])
    assert numbering.to_local(numbers).dtype == np.uint32
    assert numbering.to_local(numbers).tolist() == [0, 1, 2, 4, 5, 6]
    np.testing.assert_array_equal(numbering.to_global(numbering.to_local(numbers)), numbers)
    assert partition.owners(numbers).tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.slow
def test_the_kernels_compile():
    pytest.importorskip("numba_cuda")
    on_ranks(1, "solving.cubins")
