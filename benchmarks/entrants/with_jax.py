"""JAX at its fastest: jitted, with cuSPARSE's product, and its loop in a command buffer."""

import os
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental.sparse import BCSR
from jax.scipy.sparse import linalg

from cases import RTOL
from entrants import Prepared

# XLA reads these when it first opens a device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["XLA_FLAGS"] = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL " + os.environ.get("XLA_FLAGS", "")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_bcoo_cusparse_lowering", True)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

PRODUCTS_PER_ITERATION = {"cg": 1, "bicgstab": 2}


@contextmanager
def prepare(case, A, b, device):
    inverse_diagonal = 1 / A.diagonal() if case.M else None
    operands = jax.device_put(
        ((A.data, A.indices, A.indptr), b, inverse_diagonal, np.int32(case.maxiter)), jax.devices(device)[0]
    )

    def jitted(on_product=None):
        def solve(arrays, b, inverse_diagonal, maxiter):
            def product(v):
                if on_product:
                    jax.debug.callback(on_product)
                return BCSR(arrays, shape=A.shape) @ v

            M = (lambda r: inverse_diagonal * r) if case.M else None
            return getattr(linalg, case.method)(product, b, tol=RTOL, maxiter=maxiter, M=M)[0]

        return jax.jit(solve)

    def count_iterations():
        """JAX does not report them, so a second, slower solve counts its products."""
        products = []
        jitted(lambda: products.append(None))(*operands).block_until_ready()
        jax.effects_barrier()
        return (len(products) - 1) // PRODUCTS_PER_ITERATION[case.method]

    start = jitted()

    def solve():
        return start(*operands).block_until_ready()

    yield Prepared(lambda: (np.asarray(solve()), case.maxiter if case.capped else count_iterations()), solve)
