import runpy
from functools import reduce

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve import gallery
from itersolve.cli import problem
from itersolve.gallery import triangles

RANDOM = [
    gallery.reservoir3d,
    gallery.anisotropic2d,
    gallery.heat3d,
    gallery.triangles2d,
    gallery.elasticity3d,
    gallery.network,
]
FAMILIES = [gallery.poisson2d, gallery.poisson3d, gallery.convection2d, *RANDOM]
SPARSE = [*FAMILIES, gallery.convection_diffusion]
EVERY = [*SPARSE, gallery.diagonally_dominant]


def kronecker_sum(m, axes, behind=-1.0, ahead=-1.0):
    line = behind * np.eye(m, k=-1) - (behind + ahead) * np.eye(m) + ahead * np.eye(m, k=1)
    return sum(reduce(np.kron, [line if a == axis else np.eye(m) for a in range(axes)]) for axis in range(axes))


@pytest.mark.parametrize("m", [1, 2, 3, 6])
def test_stencils_equal_their_kronecker_sums(m):
    assert np.array_equal(gallery.poisson2d(m).toarray(), kronecker_sum(m, 2))
    assert np.array_equal(gallery.poisson3d(m).toarray(), kronecker_sum(m, 3))
    assert np.array_equal(gallery.convection_diffusion(m, peclet=2.5).toarray(), kronecker_sum(m, 2, behind=-3.5))
    assert np.array_equal(gallery.convection_diffusion(m, peclet=-2.5).toarray(), kronecker_sum(m, 2, ahead=-3.5))


def test_convection_diffusion_is_nonsymmetric_by_default():
    A = gallery.convection_diffusion(3)
    assert (A[1, 0], A[0, 1]) == (-2, -1)


@pytest.mark.parametrize("generate", SPARSE)
def test_sparse_problems_are_canonical_csr_with_narrow_indices(generate):
    A = generate(np.int64(5))
    assert isinstance(A, sp.csr_array)
    assert A.indices.dtype == A.indptr.dtype == np.int32
    assert A.has_canonical_format
    assert A.data.all() or generate is gallery.elasticity3d  # which stores whole blocks


@pytest.mark.parametrize("generate", EVERY)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_dtype_changes_only_the_precision(generate, dtype):
    A = generate(4, dtype=dtype)
    assert A.dtype == dtype
    assert abs(A - generate(4)).max() < 1e-7 * abs(A).max()


@pytest.mark.parametrize("n", [2, 30])
@pytest.mark.parametrize("dominance", [0.5, 1.01, 3])
def test_dominance_sets_the_spectral_radius_of_jacobi(n, dominance):
    A = gallery.diagonally_dominant(n, dominance=dominance)
    assert np.array_equal(A, A.T)
    assert (A > 0).all()
    iteration = np.eye(n) - A / A.diagonal()[:, None]
    assert abs(np.linalg.eigvals(iteration)).max() == pytest.approx(1 / dominance, rel=1e-12)


def test_one_by_one_dominant_matrix_is_nonsingular():
    assert gallery.diagonally_dominant(1).tolist() == [[1.01]]


def test_the_seed_decides_the_entries():
    assert np.array_equal(gallery.diagonally_dominant(5, seed=1), gallery.diagonally_dominant(5, seed=1))
    assert not np.array_equal(gallery.diagonally_dominant(5, seed=1), gallery.diagonally_dominant(5, seed=2))


@pytest.mark.parametrize("generate", EVERY)
@pytest.mark.parametrize(
    ("size", "error", "cause"),
    [
        (0, ValueError, "at least 1"),
        (-3, ValueError, "at least 1"),
        (10**10, ValueError, "too large"),
        (2.5, TypeError, "whole number"),
        (True, TypeError, "whole number"),
    ],
)
def test_bad_sizes_are_refused(generate, size, error, cause):
    with pytest.raises(error, match=cause):
        generate(size)


def test_bad_options_are_refused():
    with pytest.raises(TypeError, match="dtype must be one of"):
        gallery.poisson2d(3, dtype=int)
    with pytest.raises(ValueError, match="peclet must be finite"):
        gallery.convection_diffusion(3, peclet=np.nan)
    with pytest.raises(TypeError, match="peclet must be a real number"):
        gallery.convection_diffusion(3, peclet=1j)
    with pytest.raises(ValueError, match="peclet must be finite"):
        gallery.convection2d(3, peclet=np.inf)
    with pytest.raises(ValueError, match="dominance must be positive"):
        gallery.diagonally_dominant(3, dominance=0)


@pytest.mark.parametrize("generate", RANDOM)
def test_seeds_decide_the_matrix_and_are_checked(generate):
    assert (generate(4, seed=1) != generate(4, seed=np.int8(1))).nnz == 0
    assert (generate(4, seed=1) != generate(4, seed=2)).nnz > 0
    with pytest.raises(TypeError, match="seed must be a whole number"):
        generate(4, seed=0.5)
    with pytest.raises(ValueError, match="seed must be at least 0"):
        generate(4, seed=-1)
    with pytest.raises(TypeError, match="dtype must be one of"):
        generate(4, dtype=int)


@pytest.mark.parametrize("generate", RANDOM)
@pytest.mark.parametrize("m", [1, 2, 4])
def test_random_families_are_symmetric_positive_definite(generate, m):
    A = generate(m).toarray()
    assert np.array_equal(A, A.T)
    assert np.linalg.eigvalsh(A)[0] > 0


def test_the_circling_flow_is_upwinded():
    A = gallery.convection2d(6).toarray()
    assert not np.allclose(A, A.T)
    assert (A - np.diag(A.diagonal()) <= 0).all()
    np.testing.assert_allclose(A.sum(axis=1).reshape(6, 6)[1:-1, 1:-1], 0, atol=1e-11)
    assert (gallery.convection2d(6, peclet=0) != gallery.poisson2d(6)).nnz == 0


def test_the_heat_step_is_well_conditioned():
    assert np.linalg.cond(gallery.heat3d(5).toarray()) < 13


def test_the_network_has_hubs():
    A = gallery.network(50)
    np.testing.assert_allclose(A.sum(axis=1), 0.01)
    assert np.diff(A.indptr).max() > 20 * A.nnz / A.shape[0]


def test_strips_do_not_change_the_mesh(monkeypatch):
    in_one_piece = gallery.triangles2d(40)
    monkeypatch.setattr(triangles, "_STRIP_LINES", 2)
    assert abs(gallery.triangles2d(40) - in_one_piece).max() < 1e-12


def test_rigid_motions_strain_only_the_clamped_layer():
    A, modes, nodes = gallery.elasticity3d(3), gallery.elasticity3d_modes(3), gallery.elasticity3d_nodes(3)
    forces = abs(A @ modes).reshape(len(nodes), -1).max(axis=1)
    assert np.array_equal(forces > 1e-12, nodes[:, 0] == 1 / 3)
    assert np.linalg.matrix_rank(modes) == 6
    assert gallery.elasticity3d_modes(3, dtype=np.float32).dtype == np.float32


@pytest.mark.parametrize("generate", FAMILIES)
@pytest.mark.parametrize("m", [2, 7])
def test_families_are_the_matrices_that_the_peers_were_timed_on(data, generate, m):
    expected, _, modes = runpy.run_path(data("problems/large.py"))["make"](generate.__name__, m)
    A = generate(m)
    assert np.array_equal(A.indptr, expected.indptr)
    assert np.array_equal(A.indices, expected.indices)
    np.testing.assert_allclose(A.data, expected.data, rtol=1e-12, atol=1e-12)
    if modes is not None:
        np.testing.assert_allclose(gallery.elasticity3d_modes(m), modes)


@pytest.mark.parametrize("generate", SPARSE)
def test_the_command_line_makes_each_problem_and_guards_its_size(generate):
    name, expected = generate.__name__, generate(12, dtype=np.float32)
    A, _, _ = problem.load_problem(f"{name}:12", None, None, problem.Precision.FLOAT32)
    assert (expected != A).nnz == 0
    assert A.nnz <= problem._ENTRIES[name](12) < 1.3 * A.nnz
    with pytest.raises(ValueError, match="stored entries; the limit is"):
        problem.load_problem(f"{name}:100000", None, None, None)


def test_the_command_line_offers_only_matrices():
    with pytest.raises(ValueError, match="neither a file nor one of the problems"):
        problem.load_problem("elasticity3d_modes:3", None, None, None)
