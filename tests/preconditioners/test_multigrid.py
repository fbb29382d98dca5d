"""The library's own multigrid: the kinds of matrix that it solves, and what its cycle is made of."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.methods import dot, norm
from itersolve.preconditioners import AMG
from itersolve.preconditioners.amg import hierarchy, preconditioner
from itersolve.sparse import products
from tests.judge import check, line, random_vector, solved
from tests.matrices import on_device

GRID = gallery.poisson2d(60)
slow = pytest.mark.slow


def laplacian(links):
    both = abs(links) + abs(links).T
    return sp.csr_array(sp.diags_array(both.sum(axis=1)) - both)


def scales(rows, seed=0):
    return sp.diags_array(100 ** np.random.default_rng(seed).uniform(-1, 1, rows))


def with_a_hub(side, kind="both"):
    """One more node, tied to every fifth."""
    n = side * side
    tied = np.arange(0, n, 5)
    spokes = sp.coo_array((np.ones(tied.size), (tied, np.full(tied.size, n))), (n + 1, n + 1))
    links = {"both": spokes + spokes.T, "row": spokes.T, "column": spokes}[kind]
    return sp.csr_array(sp.block_diag([gallery.poisson2d(side), [[1.0]]]) + sp.diags_array(links.sum(axis=1)) - links)


def with_small_hubs(hubs=6, links=60):
    n = GRID.shape[0]
    tied = np.random.default_rng(0).choice(n, hubs * links, replace=False)
    spokes = sp.coo_array((np.ones(tied.size), (tied, n + np.arange(tied.size) % hubs)), (n + hubs,) * 2)
    return sp.csr_array(sp.block_diag([GRID, sp.csr_array((hubs, hubs))]) + laplacian(spokes))


def chain_of_stars(hubs=150, leaves=120):
    nodes = np.arange(1, hubs * (1 + leaves))
    links = sp.coo_array(
        (np.ones(nodes.size), (nodes, np.where(nodes < hubs, nodes - 1, nodes % hubs))), (nodes.size + 1,) * 2
    )
    return sp.csr_array(laplacian(links) + 1e-8 * sp.eye_array(nodes.size + 1))


def with_fixed_rows(A, penalty=None):
    """As boundary conditions are often imposed."""
    is_fixed = np.arange(A.shape[0]) % 61 == 0
    if penalty is not None:
        return sp.csr_array(A + sp.diags_array(penalty * is_fixed))
    return sp.csr_array(sp.diags_array(1.0 * ~is_fixed) @ A + sp.diags_array(1.0 * is_fixed))


def in_pieces():
    lines = [laplacian(sp.csr_array(np.eye(1 + k % 5, k=1))) for k in range(300)]  # some are empty rows
    return sp.csr_array(sp.block_diag([laplacian(sp.triu(GRID, 1)), *lines]))


SKEW = sp.eye_array(3600, k=1) - sp.eye_array(3600, k=-1)
KINDS = {
    "Poisson": (lambda: GRID, 18),
    "3-D, high contrast": (lambda: gallery.reservoir3d(16), 18),
    "anisotropic": (lambda: gallery.anisotropic2d(60), 20),
    "triangles": (lambda: gallery.triangles2d(60), 20),
    "a line": (lambda: line(20_000), 22),
    "rescaled": (lambda: sp.csr_array(scales(3600) @ GRID @ scales(3600)), 18),
    "singular": (lambda: laplacian(sp.triu(GRID, 1)), 18),
    "a hub": (lambda: with_a_hub(60), 20),
    "small hubs": (with_small_hubs, 20),
    "a chain of stars": (chain_of_stars, 20),
    "penalty rows": (lambda: with_fixed_rows(GRID, 1e8), 18),
    "convection": (lambda: gallery.convection2d(60), 18),
    "rows rescaled": (lambda: sp.csr_array(scales(3600) @ GRID), 14),
    "columns rescaled": (lambda: sp.csr_array(GRID @ scales(3600)), 14),
    "identity rows": (lambda: with_fixed_rows(GRID), 14),
    "a dense row": (lambda: with_a_hub(60, "row"), 14),
    "a dense column": (lambda: with_a_hub(60, "column"), 14),
    "negative definite": (lambda: -GRID, 18),
    "disconnected, with empty rows": (in_pieces, 18),
    "out of single precision's range": (lambda: 1e-40 * GRID, 18),
    "dense": (lambda: gallery.poisson2d(25).toarray(), 18),
    "complex Hermitian": (lambda: sp.csr_array(GRID + 0.002j * SKEW), 22),
    "complex, not Hermitian": (lambda: sp.csr_array((1 + 2j) * GRID), 14),
    "float32": (lambda: GRID.astype(np.float32), 12),
    "complex64": (lambda: sp.csr_array(GRID + 0.002j * SKEW, dtype=np.complex64), 14),
}
QUICK = list(KINDS)[:11]  # the others compile more kernels


@pytest.mark.parametrize("kind", [kind if kind in QUICK else pytest.param(kind, marks=slow) for kind in KINDS])
def test_each_kind_of_matrix_takes_few_iterations(where, kind):
    make, most = KINDS[kind]
    A = make()
    result = solved(A, A @ random_vector(A.shape[0], A.dtype), M="amg", device=where)
    assert result.iterations <= most


def levels_of(solver):
    return solver.explain().splitlines()[0].partition("levels of ")[2]


def cycle_of(solver):
    return solver._chain.latest.M


def test_a_hub_adds_nothing_to_the_levels():
    def coarse_entries(A):
        with itersolve.Solver(A, M="amg", device="cpu") as solver:
            return sum(transfer.pattern_of_AP.entries for transfer in cycle_of(solver).kept.transfers)

    assert coarse_entries(with_a_hub(120)) <= 1.01 * coarse_entries(gallery.poisson2d(120))


@pytest.mark.parametrize("by_rows", [True, False])
def test_a_graph_that_would_fill_in_is_only_smoothed(monkeypatch, by_rows):
    monkeypatch.setattr(products, "goes_by_rows", lambda queue: by_rows)
    A, b = gallery.network(300), random_vector(90_000)
    with itersolve.Solver(A, M="amg", device="cpu") as solver:
        assert levels_of(solver).startswith("90,000 rows") and "only smoothed" in levels_of(solver)
        assert check(solver.solve(b), A, b).iterations <= 40


def test_the_gpus_products_give_the_same_levels_and_any_threads_the_same_bits(monkeypatch):
    A, b = gallery.triangles2d(150), random_vector(22_500)

    def outcome(threads):
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        with itersolve.Solver(A, M="amg", device="cpu") as solver:
            return levels_of(solver), solver.solve(b).x.tobytes()

    expected = outcome(1)
    assert outcome(3) == expected
    monkeypatch.setattr(products, "goes_by_rows", lambda queue: False)
    assert outcome(3) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("make", [gallery.reservoir3d, gallery.convection2d])
def test_set_up_repeats_bit_for_bit_on_a_card(make):
    A = make(80 if make is gallery.reservoir3d else 700)
    first, *others = (solved(A, random_vector(A.shape[0]), M="amg", device="cuda") for _ in range(3))
    assert first.iterations <= 30 and all(other.x.tobytes() == first.x.tobytes() for other in others)


@pytest.mark.parametrize(
    ("method", "factor", "precision"),
    [("cg", 1, "float32"), *(pytest.param(*case, "float64", marks=slow) for case in (("cg", 1e30), ("gmres", 1)))],
)
def test_the_cycle_is_in_single_precision_where_range_and_method_allow(method, factor, precision):
    with itersolve.Solver(factor * GRID, method=method, M="amg", device="cpu") as solver:
        assert f"in {precision}" in levels_of(solver)
        assert check(solver.solve(b := random_vector(3600), rtol=1e-12), factor * GRID, b, 1e-12).converged


def test_kernels_depend_on_neither_the_sizes_nor_the_number_of_levels(simulated_set_up_on_the_cpu):
    (few, few_levels), (many, many_levels) = (simulated_set_up_on_the_cpu(gallery.poisson2d(m)) for m in (500, 1100))
    assert few_levels < many_levels and few == many


@pytest.fixture
def simulated_set_up_on_the_cpu(monkeypatch):
    """Gives the sources of an H100's kernels for a matrix, and its number of levels."""
    from itersolve.solving.target import Target
    from tests.backends.test_cubins import stage_source

    def sources(A):
        bound = []
        monkeypatch.setattr(Target, "engine", lambda self, plan, bindings, *rest: bound.append((plan, bindings)))
        levels = len(cycle_of(itersolve.Solver(A, M="amg", device="cpu")).kept.transfers)
        plan, bindings = bound[0]
        return {stage_source(plan, stage, bindings).text for stage in plan.stages}, levels

    return sources


@slow
def test_coordinates_stand_for_the_modes_and_a_bsr_matrix_gives_its_blocks(where):
    A, b = gallery.elasticity3d(8), random_vector(3 * 8 * 81)
    nodes, modes = gallery.elasticity3d_nodes(8), gallery.elasticity3d_modes(8)

    def iterations(A, **options):
        return solved(A, b, M=AMG(**options), device=where).iterations

    with_modes = iterations(A, near_nullspace=modes, blocksize=3)
    assert with_modes <= 25
    assert iterations(A, coordinates=nodes + 1e6) == iterations(A.tobsr((3, 3)), near_nullspace=modes.T) == with_modes
    assert with_modes < iterations(A, blocksize=3) == iterations(A.tobsr((3, 3))) < iterations(A)


@slow
@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_a_pytorch_bsr_tensor_gives_its_blocks_and_takes_new_values(where):
    torch = pytest.importorskip("torch")
    A, b = gallery.elasticity3d(6).tobsr((3, 3)), random_vector(3 * 6 * 49)

    def tensor(indptr=A.indptr, indices=A.indices):
        parts = (torch.tensor(part, device=where) for part in (indptr, indices, A.data))
        return torch.sparse_bsr_tensor(*parts, A.shape, device=where, check_invariants=False)

    with itersolve.Solver(tensor(), M="amg", device=where) as solver:
        assert check(solver.solve(b), A, b).iterations == solved(A, b, M="amg", device=where).iterations
        solver.update(values=2 * tensor().values())
        assert check(solver.solve(b), 2 * A, b).converged
    with pytest.raises(ValueError, match="malformed BSR matrix: indptr starts at"):
        itersolve.solve(tensor(indptr=A.indptr[::-1].copy()), b)
    with pytest.raises(ValueError, match="malformed BSR matrix: block column index"):
        itersolve.solve(tensor(indices=A.indices + 1), b)


@slow
def test_modes_that_depend_on_each_other_and_blocks_with_gaps_and_no_symmetry(where):
    A = sp.csr_array(sp.kron(gallery.convection_diffusion(40), [[2.0, 0], [0.1, 1]]))
    A.eliminate_zeros()
    modes = np.tile([[1.0, 0, 2], [0, 1, 3]], (1600, 1))
    M = AMG(near_nullspace=modes, blocksize=2)
    assert solved(A, random_vector(3200), M=M, device=where).iterations <= 20


@slow
def test_one_near_null_vector_with_signs(where):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 3600)
    A = sp.csr_array(sp.diags_array(signs) @ GRID @ sp.diags_array(signs))
    M = AMG(near_nullspace=signs)
    assert solved(A, random_vector(3600), M=M, device=where).iterations <= 18


@slow
def test_one_near_null_vector_that_all_but_vanishes_at_the_boundary():
    wave = np.sin(np.pi * np.arange(60) / 59)
    M = AMG(near_nullspace=np.outer(wave, wave).ravel() + 1e-12)
    assert solved(GRID, random_vector(3600), M=M, device="cpu").iterations <= 18


@slow
def test_many_modes_without_a_block_size():
    A, M = gallery.elasticity3d(8), AMG(near_nullspace=gallery.elasticity3d_modes(8))
    assert solved(A, random_vector(A.shape[0]), M=M, device="cpu").iterations <= 40


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: gallery.poisson2d(30) - (0.6 + 0.05j) * sp.eye_array(900),
        lambda: np.random.default_rng(0).standard_normal((600, 600)),
    ],
    ids=["waves", "random"],
)
def test_a_matrix_of_another_kind_gets_pyamgs_levels(where, make):
    A = make()
    b = random_vector(A.shape[0])
    expected = solved(A, b, M=AMG(max_levels=25), device=where)
    assert solved(A, b, M="amg", device=where).iterations == expected.iterations


def test_a_zero_on_the_diagonal_is_refused_at_first_and_in_an_update(where):
    A = GRID.copy()
    A[70, 70], words = 0, "zero or too small to invert in row 70"
    with pytest.raises(ValueError, match=words):
        itersolve.Solver(A, M="amg", device=where)
    solver = itersolve.Solver(GRID, method="bicgstab", M="amg", device=where)
    with solver, pytest.raises(ValueError, match=words):
        solver.update(A)


@slow
def test_a_subclass_of_cg_finds_the_start_that_it_builds_on():
    class Textbook(itersolve.methods.CG):
        def step(self, s):
            s.p = s.z + s.beta * s.p
            length = s.rho / dot(s.p, s.A @ s.p)
            s.x, s.r = s.x + length * s.p, s.r - length * (s.A @ s.p)
            s.z = s.M @ s.r
            s.rho, s.beta = dot(s.r, s.z), dot(s.r, s.z) / s.rho
            return norm(s.r)

    assert solved(GRID, random_vector(3600), method=Textbook(), M="amg", device="cpu").iterations <= 18


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"coordinates": np.zeros((900, 4))}, r"shape \(nodes, 2\) or \(nodes, 3\)"),
        ({"coordinates": np.zeros((1200, 3), complex)}, "coordinates must be real"),
        ({"coordinates": np.zeros((1000, 3))}, "1,000 nodes of 3 unknowns, but A has 3,600 rows"),
        ({"coordinates": np.full((1200, 3), np.nan)}, r"coordinates\[0, 0\] is NaN"),
        ({"coordinates": np.zeros((1200, 3)), "blocksize": 2}, "blocksize is 2, but coordinates has 3"),
        ({"coordinates": np.zeros((1200, 3)), "near_nullspace": np.ones(3600)}, "only one of the two"),
    ],
)
def test_bad_coordinates_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        itersolve.Solver(GRID, M=AMG(**options), device="cpu")


@pytest.mark.parametrize("kind", ["constants", pytest.param("coordinates", marks=slow)])
def test_on_a_gpu_from_its_own_arrays(card, to_device, monkeypatch, kind):
    if not card:  # three levels, of a matrix that the simulator can take
        monkeypatch.setattr(preconditioner, "MOST_ROWS_INVERTED", 0)
        monkeypatch.setattr(hierarchy, "COARSEST_ON_GPU", 6)
    A, M, rtol = line(5000 if card else 40, 2.01), "amg", 1e-8 if card else 1e-2
    if kind == "coordinates":
        A, nodes = sp.csr_array(sp.kron(A, np.eye(2))), np.random.default_rng(0).random((A.shape[0], 2))
        M = AMG(coordinates=to_device(nodes))
    b = random_vector(A.shape[0])
    with itersolve.Solver(on_device(A, to_device), M=M, rtol=rtol, mode="conditional") as solver:
        assert levels_of(solver).count("→") >= 2
        first = check(solver.solve(b), A, b, rtol)
        solver.update(values=to_device(2 * A.data))
        second = check(solver.solve(b), 2 * A, b, rtol)
    assert first.converged and first.iterations == second.iterations <= (25 if card else 5)
