"""A coefficient inversion in JAX: the conductivity k in −∇·(k ∇u) = f, from the u that a few sources cause.

The misfit and its gradient are one jitted function. However many cells there are, the gradient costs one more solve for
each source, with the same set-up. Call `jax.config.update("jax_enable_x64", True)` first.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

import itersolve

Grid = NDArray[np.float64]


class Plate:
    """Finite volumes on `side × side` cells of the unit square, with u = 0 on its edge."""

    def __init__(self, side: int, device: str) -> None:
        cells = np.arange(side**2).reshape(side, side)
        self.near = near = np.concatenate([cells[:-1], cells[:, :-1]], axis=None)  # the two cells at each inner face
        self.far = far = np.concatenate([cells[1:], cells[:, 1:]], axis=None)
        self.edge = edge = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
        # The solver adds up the entries that meet, so each face brings its own.
        pattern = np.concatenate([near, far, near, far, edge]), np.concatenate([near, far, far, near, edge])
        uniform = sparse.coo_array((np.asarray(self.values(jnp.zeros(cells.shape))), pattern))
        self.solver = itersolve.Solver(uniform, method="cg", M="amg", rtol=1e-10, device=device)

    def values(self, log_k: jax.Array) -> jax.Array:
        k = jnp.exp(log_k).ravel()
        across = 2 / (1 / k[self.near] + 1 / k[self.far])
        return jnp.concatenate([across, across, -across, -across, 2 * k[self.edge]])

    def potentials(self, log_k: jax.Array, sources: jax.Array) -> jax.Array:
        """One grid for each source's. `vmap` hands the solver all of them at once."""
        values = self.values(log_k)

        def potential(source: jax.Array) -> jax.Array:
            return itersolve.jax.solve(self.solver, source.ravel(), values=values).reshape(source.shape)

        return jax.vmap(potential)(sources / log_k.size)

    def misfit(self, log_k: jax.Array, sources: jax.Array, measured: jax.Array, smoothing: float) -> jax.Array:
        """Relative to the measurements, plus a price on roughness."""
        error = jnp.sum((self.potentials(log_k, sources) - measured) ** 2) / jnp.sum(measured**2)
        return error + smoothing * sum(jnp.sum(jnp.diff(log_k, axis=axis) ** 2) for axis in (0, 1))


def invert(sources: Grid, measured: Grid, smoothing: float = 1e-6, steps: int = 100, device: str = "cpu") -> Grid:
    """Returns k in each cell. `sources` and `measured` have a square grid for each experiment."""
    shape = sources.shape[1:]
    with jax.default_device(jax.devices(device)[0]):
        plate, data = Plate(shape[0], device), (jnp.asarray(sources), jnp.asarray(measured), smoothing)
        misfit_and_gradient = jax.jit(jax.value_and_grad(lambda flat, *data: plate.misfit(flat.reshape(shape), *data)))
        with plate.solver:
            options = {"maxiter": steps, "ftol": 0, "gtol": 0}
            start = np.zeros(shape).ravel()
            found = optimize.minimize(misfit_and_gradient, start, data, "L-BFGS-B", jac=True, options=options)
    return np.exp(found.x).reshape(shape)


def bump(side: int, x: float, y: float, width: float) -> Grid:
    centres = (np.arange(side) + 0.5) / side
    return np.exp(-((centres[:, None] - y) ** 2 + (centres - x) ** 2) / width**2)


def experiment(side: int) -> tuple[Grid, Grid]:
    """A conductivity with one good and one poor spot, and four sources."""
    k = np.exp(bump(side, 0.35, 0.4, 0.2) - bump(side, 0.7, 0.65, 0.15))
    return k, np.array([bump(side, x, y, 0.1) for x in (0.2, 0.8) for y in (0.2, 0.8)])


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    device, side = "cuda" if jax.default_backend() == "gpu" else "cpu", 48
    k, sources = experiment(side)
    exact = np.asarray(Plate(side, device).potentials(jnp.log(k), jnp.asarray(sources)))
    measured = exact * (1 + 0.01 * np.random.default_rng(0).standard_normal(exact.shape))
    found = invert(sources, measured, smoothing=1e-5, device=device)
    for name, guess in (("a uniform guess", 1.0), ("the inversion", found)):
        print(f"with 1% of noise, {name} is off by {np.linalg.norm(guess - k) / np.linalg.norm(k):.1%}")


if __name__ == "__main__":
    main()
