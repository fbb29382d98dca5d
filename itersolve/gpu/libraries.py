"""What sets other libraries' arrays apart from plain memory: gradients, masks, lazy views, tracers and shards.

None of these libraries is imported here. If an array of one is given, it has been imported already.
"""

import sys
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from itersolve.support.dtypes import in_precision_of

_LIBRARIES = ("torch", "cupy", "cupyx", "jaxlib", "jax", "numba")
_DIFFERENTIABLE = ("A", "b", "B", "values")


class InFixedPrecision:
    """Marks an array whose owner has settled the solution's precision: it is that of the array."""


def library_of(array: object) -> str:
    """The package of the array's class, or of the class that a subclass derives from.

    "jaxlib" has JAX's arrays, and "jax" its tracers and sparse matrices.
    """
    kind: type = type(array)
    return _package(kind)


@cache
def _package(kind: type) -> str:
    packages = [cls.__module__.partition(".")[0] for cls in kind.__mro__]
    return next((name for name in packages if name in _LIBRARIES), packages[0])


def check_readable(array: Any, name: str) -> None:
    """Refuses an array that is more than its entries, or whose entries are not in one place."""
    library = library_of(array)
    if library == "torch":
        _check_tensor(array, name)
    elif library in ("jax", "jaxlib"):
        _check_jax_array(array, name)
    elif hasattr(array, "_solver_class"):
        raise TypeError(f"{name} is a DistributedMatrix, which can only be the A of solve and of a Solver")
    elif hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries: fill them first")


def _check_tensor(tensor: Any, name: str) -> None:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        raise TypeError(f"{name} requires gradients, {_who_carries_gradients(name, 'torch')}pass {name}.detach()")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(f"{name} has a tangent, {_who_carries_gradients(name, 'torch')}pass {name}.detach()")
    if hasattr(tensor, "get_mask"):
        raise ValueError(f"{name} is a masked tensor: pass {name}.to_tensor(value)")
    if hasattr(tensor, "device_mesh"):
        raise ValueError(f"{name} is sharded over several devices, and must be on one: pass {name}.full_tensor()")
    if tensor.is_meta or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError(
            f"{name} is a meta tensor, or is traced by torch.func, so it has no entries to read. "
            "itersolve.torch.solve works under torch.func, for b and a matrix's values"
        )


def _who_carries_gradients(name: str, framework: str) -> str:
    if name in _DIFFERENTIABLE:
        return f"which only itersolve.{framework}.solve carries: use that, or "
    return f"and itersolve.{framework}.solve is differentiable only in b and in a matrix's values: "


def _check_jax_array(array: Any, name: str) -> None:
    if isinstance(array, sys.modules["jax"].core.Tracer):
        who = _who_carries_gradients(name, "jax")
        raise TypeError(f"{name} is a JAX tracer, {who}make this call outside jit, grad and vmap")
    if library_of(array) != "jaxlib":
        return
    if array.is_deleted():
        raise ValueError(f"{name} has been deleted, or donated to a jitted function")
    if (devices := len(array.devices())) > 1:
        raise ValueError(
            f"{name} is sharded over {devices} devices, and must be on one: "
            f"pass jax.device_put({name}, jax.devices()[0])"
        )


def is_lazy_view(array: Any) -> bool:
    """PyTorch conjugates and negates by a flag on the tensor, which its memory does not show."""
    return library_of(array) == "torch" and bool(array.is_conj() or array.is_neg())


def note_write(array: object) -> None:
    """Autograd then refuses a backward pass that would use the entries which the tensor had before."""
    if library_of(array) == "torch":
        sys.modules["torch"].autograd.graph.increment_version(array)


def dtype_held(like: object, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which the library of an array holds such entries. By default, JAX has no double precision."""
    if isinstance(like, InFixedPrecision):
        return in_precision_of(dtype, np.result_type(cast(Any, like).dtype, np.complex64))
    return np.dtype(sys.modules["jax"].dtypes.canonicalize_dtype(dtype)) if library_of(like) == "jaxlib" else dtype


def in_library_of(like: Any, host: NDArray[Any]) -> object:
    """The same entries, in the same type, as a host array of another one's library."""
    if library_of(like) == "torch":
        return sys.modules["torch"].from_numpy(host)
    if library_of(like) != "jaxlib":
        return host
    # The setting belongs to a thread, and a submitted solve ends on another thread than its caller's.
    jax = sys.modules["jax"]
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        return jax.device_put(host, like.device)
