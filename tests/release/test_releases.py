"""What worked with a release still works. If a test here fails, mend the code: a record is never changed."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import itersolve
from tests import public_names
from tests.release import samples
from tests.release.compatibility import breaking_changes
from tests.release.interface import describe_interface, run_command
from tests.release.record import RECORDS, write_pickles

RELEASES = sorted(path.parent.name for path in RECORDS.glob("*/interface.json"))
PICKLES = [(path.parent.name, path.stem) for path in sorted(RECORDS.glob("*/*.pickle"))]


def recorded(release, name):
    return json.loads((RECORDS / release / name).read_text("utf-8"))


def unpickled(release, name):
    return pickle.loads((RECORDS / release / f"{name}.pickle").read_bytes()), recorded(release, "pickles.json")[name]


@pytest.fixture(scope="module")
def interface():
    return describe_interface()


def test_no_record_is_missing():
    assert "6e652dc" in RELEASES
    assert sorted((release, name) for release in RELEASES for name in recorded(release, "pickles.json")) == PICKLES


def test_a_new_record_would_hold_every_public_module(interface):
    modules = [module.__name__ for module in public_names.MODULES]
    modules += [f"itersolve.{name}" for name in public_names.FRAMEWORKS]
    assert set(modules) <= {path.rpartition(".")[0] for path in interface}


def test_a_new_record_would_hold_each_attempt(tmp_path):
    pytest.importorskip("matplotlib")
    write_pickles(tmp_path)
    attempts = json.loads((tmp_path / "pickles.json").read_text("utf-8"))["several_attempts"]["fields"]["attempts"]
    assert [attempt["status"] for attempt in attempts] == ["Status.INDEFINITE", "Status.CONVERGED"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_interface_is_kept(interface, release):
    assert breaking_changes(recorded(release, "interface.json"), interface) == []


@pytest.mark.parametrize("release", RELEASES)
def test_the_loss_of_any_released_name_would_be_noticed(interface, release):
    released = recorded(release, "interface.json")
    for lost in released:
        rest = {path: facts for path, facts in interface.items() if path != lost}
        assert breaking_changes({lost: released[lost]}, rest) == [f"{lost}: it is gone"]


@pytest.mark.parametrize("release", RELEASES)
def test_calls_return_objects_with_the_released_members(release, simulated):
    """The interface is read from a list of classes, and this shows that calls do return such objects."""
    A, b = itersolve.gallery.poisson2d(3), np.ones(9)
    comparison = itersolve.compare(A, b, method="jacobi", device="cpu", repeats=1)
    machine = itersolve.capabilities()
    graph = itersolve.Graph()
    graph.fill(simulated.to_device(np.zeros(1)), 1.0)
    with (
        itersolve.Solver(A, method="jacobi", device="cpu") as solver,
        itersolve.Loop() as loop,
        graph.instantiate() as instance,
    ):
        loop.fill(np.zeros(1), 1.0)
        profile, handle = solver.profile(b), solver.submit(b)
        returned = {
            "Handle": handle,
            "itersolve.Result": handle.result(),
            "itersolve.Loop": loop,
            "itersolve.Operator": itersolve.Operator(lambda i, u: u[i], 9),
            "itersolve.Param": itersolve.Param("n"),
            "Outcome": loop.run(maxiter=1),
            "Instance": instance,
            "Comparison": comparison,
            "Row": comparison.rows[0],
            "Profile": profile,
            "StageTime": next(iter(profile)),
            "Capabilities": machine,
            "Availability": machine.modes["plain"],
            "GpuProperties": machine.gpus[0],
        }
        members = [path.rpartition(".") for path in recorded(release, "interface.json")]
        assert set(returned) <= {owner for owner, _, _ in members}
        lost = [(owner, name) for owner, _, name in members if owner in returned and not hasattr(returned[owner], name)]
    assert lost == []


@pytest.mark.parametrize(("release", "name"), PICKLES)
def test_a_released_pickle_loads_whole(release, name):
    result, expected = unpickled(release, name)
    assert type(result) is getattr(itersolve, expected["class"])
    for copy in result, pickle.loads(pickle.dumps(result)):
        assert {field: samples.plain(getattr(copy, field)) for field in expected["fields"]} == expected["fields"]
    # A field that was added since needs a default, because the pickle holds no value for it.
    assert [field.name for field in dataclasses.fields(result) if not hasattr(result, field.name)] == []
    for status in np.atleast_1d(result.status):
        assert status is itersolve.Status[status.name]
        assert status.name in repr(result)
        assert status.name in result._repr_html_()


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_pickle_plots_its_history_and_tolerance(release):
    pytest.importorskip("matplotlib")
    result, expected = unpickled(release, "converged")
    drawn = samples.plotted(result)
    assert expected["plotted"]
    assert [line for line in expected["plotted"] if line not in drawn] == []
    with pytest.raises(ValueError, match="history"):
        unpickled(release, "cut_short")[0].plot()


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("dtype", samples.VECTOR_TYPES)
@pytest.mark.parametrize("suffix", samples.VECTOR_SUFFIXES)
def test_a_released_vector_reads_back_exactly(release, dtype, suffix, tmp_path):
    expected = np.load(RECORDS / release / f"{dtype}.npy")
    run_command(samples.copy_command(RECORDS / release / f"{dtype}{suffix}", tmp_path / "x.npy", dtype))
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), expected, strict=True)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("dtype", samples.VECTOR_TYPES)
@pytest.mark.parametrize("suffix", [".mtx", ".txt"])
def test_a_vector_is_still_written_as_it_was(release, dtype, suffix, tmp_path):
    written = tmp_path / f"{dtype}{suffix}"
    run_command(samples.copy_command(RECORDS / release / f"{dtype}.npy", written, dtype))
    assert written.read_text("utf-8") == (RECORDS / release / written.name).read_text("utf-8")
