"""Solvers that are called as those of `scipy.sparse.linalg` are. See docs/scipy.md."""

import copy
import math
import numbers
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.bindings import Space
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.libraries import check_readable, dtype_held
from itersolve.gpu.transfer import from_host, to_host
from itersolve.methods import GMRES
from itersolve.methods.lsmr import LSMR
from itersolve.methods.lsqr import LSQR
from itersolve.operators.function import Operator, as_operator
from itersolve.operators.given import linear_operator
from itersolve.operators.probing import probe, product_on_host
from itersolve.preconditioners.preconditioner import Preconditioner
from itersolve.result import Result, Status
from itersolve.solving.least_squares.scipy_rules import Report, Rules, checked_arguments, solve_by_rules
from itersolve.solving.request import Progress
from itersolve.solving.solver import Solver
from itersolve.solving.target import choose_target, where_the_data_is
from itersolve.solving.vectors import as_given, new_solution
from itersolve.sparse.importing import checked_matrix
from itersolve.sparse.inputs import checked_array, checked_vector
from itersolve.sparse.raw import raw_matrix
from itersolve.support.checks import check_integer, check_name, check_real

__all__ = ["bicgstab", "cg", "gmres", "lsmr", "lsqr", "minres", "spsolve"]

Callback = Callable[[Any], object]

_FAULT_CODES = {Status.BREAKDOWN: -10, Status.INDEFINITE: -20, Status.DIVERGED: -30, Status.NON_FINITE: -40}


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback | None = None,
) -> tuple[Any, int]:
    """Conjugate gradients, for a Hermitian positive definite `A`. Returns `(x, info)`.

    `info` is 0 if `‖b − A x‖₂ ≤ max(rtol ‖b‖₂, atol)`, the iterations done if they did not get there, and negative
    after a breakdown. `maxiter` is `10 n` by default, and `callback(x)` follows each iteration.
    """
    problem = _Problem(A, b, x0, M, rtol, atol, callback)
    limit = _limit(maxiter, 10 * problem.rows)
    result = problem.solve_showing_iterates("cg", limit, callback)
    if result.status is Status.INDEFINITE and result.iterations < limit:
        # Scripts rely on SciPy's CG, which never tests definiteness, to solve negative definite systems too.
        problem.x0 = result.x
        rest = problem.solve_showing_iterates("minres", limit - result.iterations, callback)
        result = replace(rest, iterations=result.iterations + rest.iterations)
    return _answer(result)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback | None = None,
) -> tuple[Any, int]:
    """BiCGSTAB, for any square `A`. The arguments and `(x, info)` are those of `cg`."""
    problem = _Problem(A, b, x0, M, rtol, atol, callback)
    return _answer(problem.solve_showing_iterates("bicgstab", _limit(maxiter, 10 * problem.rows), callback))


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback | None = None,
    callback_type: str | None = None,
) -> tuple[Any, int]:
    """GMRES, for any square `A`. As `cg`, but `maxiter` and `info` count cycles of `restart` steps (20 by default).

    With `callback_type="x"` the callback gets `x` after each cycle, and with "pr_norm" it gets `‖r‖₂ / ‖b‖₂` after
    each step. "legacy", the default, is "pr_norm" with `maxiter` and `info` counting steps.
    """
    if callback_type is not None:
        check_name("callback_type", callback_type, ("x", "pr_norm", "legacy"))
    elif callback is not None:
        message = 'gmres was called without specifying `callback_type`, so maxiter counts steps, as with "legacy"'
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    problem = _Problem(A, b, x0, M, rtol, atol, callback)
    method = GMRES(min(20 if restart is None else check_integer("restart", restart, 1), max(problem.rows, 1)))
    unit = 1 if callback is not None and callback_type in (None, "legacy") else method.restart
    limit = unit * _limit(maxiter, 10 * problem.rows)
    if callback is None or callback_type == "x":
        result = problem.solve_showing_iterates(method, limit, callback, only_restarts=True)
    else:
        result = problem.solve_showing_residuals(method, limit, callback)
    return _answer(result, unit)


def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    shift: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback | None = None,
    show: bool = False,
    check: bool = False,
) -> tuple[Any, int]:
    """MINRES on `(A − shift I) x = b`, for a Hermitian `A`. As `cg`, but `maxiter` is `5 n` by default.

    `show` prints a summary, and `check` raises ValueError unless `A` and `M` are Hermitian.
    """
    problem = _Problem(A, b, x0, M, rtol, 0.0, callback)
    limit = _limit(maxiter, 5 * problem.rows)
    if check:
        _check_hermitian(A, "A")
        _check_hermitian(problem.M, "M")
    if check_real("shift", shift, above=-math.inf):
        problem.A = _shifted(A, float(shift))
    result = problem.solve_showing_iterates("minres", limit, callback)
    if show:
        print(f"minres on {result.device}: {problem.rows} rows, shift {shift:g}, rtol {rtol:g}, maxiter {limit}")
        print(f"{result.status.name} after {result.iterations} iterations, with residual {result.residual:.3e}")
    return _answer(result)


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """`x` from `solve(A, b, rtol=1e-12)`, or 1e-5 in single precision. It warns if that fails, and `x` is finite.

    `b` may be a vector, or a dense or sparse matrix whose columns are right-hand sides. A sparse one of several columns
    gives a sparse `x`. The last two arguments choose among SciPy's factorisations, and change nothing here.
    """
    if permc_spec is not None:
        check_name("permc_spec", str(permc_spec).upper(), ("NATURAL", "MMD_ATA", "MMD_AT_PLUS_A", "COLAMD"))
    if is_sparse := hasattr(b, "toarray"):
        b, sparse_kind = b.toarray(), type(A if getattr(A, "format", None) in ("csr", "csc") else b.tocsc())
    b = b if hasattr(b, "shape") else np.asarray(b)
    has_columns = len(b.shape) == 2 and b.shape[1] != 1
    first = b if not has_columns else b[:, 0] if b.shape[1] else np.zeros(b.shape[0], b.dtype)
    check_readable(A, "A")
    with Solver(A, _expecting=(first,), _once=True, _for_spsolve=True) as solver:
        rtol = 1e-12 if solver._chain.latest.precision.returned.char in "dD" else None
        if not has_columns:
            return _flattened(solver.solve(b, rtol=rtol).x)
        x = solver.solve_many(b.T, rtol=rtol).x.T
    return sparse_kind(x) if is_sparse else x


def lsqr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> tuple[Any, int, int, float, float, float, float, float, float, Any]:
    """Minimises `‖b − A x‖² + damp² ‖x − x0‖²`, in at most `2 n` iterations by default.

    Returns `(x, istop, itn, r1norm, r2norm, anorm, acond, arnorm, xnorm, var)`.
    """
    _refuse_batch(A, "Solve a batch one problem at a time")
    given = checked_arguments(A, b, x0)
    rules = _rules(damp, atol, btol, conlim, _limit(iter_lim, 2 * given.columns, "iter_lim"))
    r = _shown(solve_by_rules(given, LSQR(), rules, wants_variances=bool(calc_var)), show)
    return r.x, r.istop, r.iterations, r.residual, r.objective, r.A_norm, r.condition, r.gradient, r.x_norm, r.variances


def lsmr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    maxiter: int | None = None,
    show: bool = False,
    x0: Any = None,
) -> tuple[Any, int, int, float, float, float, float, float]:
    """As `lsqr`, in at most `min(m, n)` iterations. Returns `(x, istop, itn, normr, normar, norma, conda, normx)`."""
    _refuse_batch(A, "Solve a batch one problem at a time")
    given = checked_arguments(A, b, x0)
    rules = _rules(damp, atol, btol, conlim, _limit(maxiter, min(given.rows, given.columns)))
    r = _shown(solve_by_rules(given, LSMR(), rules, wants_variances=None), show)
    return r.x, r.istop, r.iterations, r.objective, r.gradient, r.A_norm, max(r.condition, 1.0), r.x_norm


def _refuse_batch(A: Any, advice: str) -> None:
    if not isinstance(A, Operator) and len(getattr(A, "shape", ())) > 2:
        raise ValueError(f"A has shape {tuple(A.shape)}: expected 2-D. {advice}")


def _rules(damp: Any, atol: Any, btol: Any, conlim: Any, maxiter: int) -> Rules:
    tolerances = _tolerance("atol", atol), _tolerance("btol", btol)
    return Rules(_tolerance("damp", damp), *tolerances, _tolerance("conlim", conlim), maxiter)


def _shown(report: Report, show: bool) -> Report:
    if show:
        print(report)
    return report


class _Problem:
    """The arguments that the four functions share."""

    def __init__(self, A: Any, b: Any, x0: Any, M: Any, rtol: Any, atol: Any, callback: Any) -> None:
        check_readable(A, "A")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, not {type(callback).__name__}")
        self.tolerances: dict[str, Any] = {"rtol": _tolerance("rtol", rtol), "atol": _tolerance("atol", atol)}
        _refuse_batch(A, "For a batch, use itersolve.solve_many")
        if M is None and hasattr(A, "psolve"):
            M = SimpleNamespace(shape=A.shape, dtype=A.dtype, matvec=A.psolve)
        self.A, self.b, self.M, self._b_view = A, b, M, checked_array(b, "b")
        self.rows = math.prod(self._b_view.shape)
        if isinstance(x0, str):
            check_name("x0", x0, ("Mb",))
            x0 = b if M is None else self._preconditioned_b()
        self.x0 = x0

    def solve_showing_iterates(
        self, method: Any, maxiter: int, callback: Callback | None, only_restarts: bool = False
    ) -> Result:
        if callback is None:
            with self._solver(method, maxiter) as solver:
                return solver.solve(self.b)

        def watch(progress: Progress) -> None:
            if progress.restarted or not only_restarts:
                callback(_flattened(self._in_library_of_b(progress.x())))

        return self._solve_watched(method, maxiter, watch)

    def solve_showing_residuals(self, method: Any, maxiter: int, callback: Callback) -> Result:
        from scipy.linalg import norm  # unlike NumPy's, it does not overflow

        b_norm = np.float64(norm(self._b_on_host()))
        return self._solve_watched(method, maxiter, lambda progress: callback(progress.estimate / b_norm))

    def _solver(self, method: Any, maxiter: int) -> Solver:
        M, x0 = self.M, self.x0
        # In SciPy, A and b alone decide the precision.
        if all(getattr(given, "dtype", None) in (np.float32, np.complex64) for given in (self.A, self._b_view)):
            M, x0 = _in_single_precision(M), _in_single_precision(x0)
        options: dict[str, Any] = {"method": method, "M": M, "x0": x0, "maxiter": maxiter}
        return Solver(self.A, **options, **self.tolerances, warn=False, _expecting=(self.b,), _once=True)

    def _solve_watched(self, method: Any, maxiter: int, watch: Callable[[Progress], object]) -> Result:
        """Shows the last iteration too, which the solver does not."""
        shown = 0

        def show(progress: Progress) -> None:
            nonlocal shown
            shown = progress.iterations
            watch(progress)

        with self._solver(method, maxiter) as solver:
            result = solver._solve_watched(self.b, None, show)
        if result.iterations > shown:
            watch(Progress(result.iterations, result.residual, True, lambda: _host_copy(result.x, "x")))
        return result

    def _b_on_host(self) -> NDArray[Any]:
        return _host_copy(self.b, "b").ravel()

    def _in_library_of_b(self, values: NDArray[Any]) -> Any:
        vector = new_solution(self._b_view, dtype_held(self.b, values.dtype))
        if isinstance(vector, DeviceArray):
            from_host(vector, values)
        else:
            vector[...] = values
        return as_given(vector, self.b)

    def _preconditioned_b(self) -> NDArray[Any]:
        if isinstance(self.M, str | Preconditioner | Operator):
            raise TypeError('x0="Mb" needs M to be a matrix or a LinearOperator')
        M = self.M if hasattr(self.M, "matvec") else checked_matrix(self.M, "M")
        checked_vector(self.b, "b", (M.shape[1],))
        return _product(M, self._b_on_host())


def _tolerance(name: str, value: Any) -> float:
    """SciPy takes infinity and 0-D arrays, and raises ValueError for what is not a number."""
    value = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be a real number, not {value!r}")
    return check_real(name, min(float(value), sys.float_info.max))


def _in_single_precision(given: Any) -> Any:
    dtype = getattr(given, "dtype", None)
    single = np.dtype(np.complex64 if getattr(dtype, "kind", "f") == "c" else np.float32)
    if hasattr(given, "matvec") and (operator := as_operator(given, "M")) is not None:
        operator.dtype = single
        return operator
    if hasattr(given, "nnz"):  # astype would trust its indices, and sort them in place
        return replace(raw_matrix(given, "M"), rounded_to=single)
    return given.astype(single) if hasattr(given, "astype") and dtype != single else given


def _limit(maxiter: int | None, default: int, name: str = "maxiter") -> int:
    return default if maxiter is None else check_integer(name, maxiter, 0)


def _answer(result: Result, unit: int = 1) -> tuple[Any, int]:
    # At least 1, or maxiter=0 would read as success.
    done = max(1, math.ceil(result.iterations / unit))
    return _flattened(result.x), 0 if result.converged else _FAULT_CODES.get(result.status, done)


def _flattened(x: Any) -> Any:
    return x.reshape(x.shape[0]) if tuple(x.shape[1:]) == (1,) else x


def _host_copy(array: Any, name: str) -> NDArray[Any]:
    view = checked_array(array, name)
    return to_host(view) if isinstance(view, DeviceArray) else view.copy()


def _product(A: Any, vector: NDArray[Any]) -> NDArray[Any]:
    """Of a host matrix, or of SciPy's or CuPy's LinearOperator."""
    operator = as_operator(A, "the operator")
    return np.asarray(A @ vector) if operator is None else product_on_host(operator, vector)


def _check_hermitian(A: Any, name: str) -> None:
    if A is None or isinstance(A, str | Preconditioner):
        return  # the solver tests its own preconditioners
    if isinstance(A, Operator):
        hermitian = A._hermitian
    elif (operator := as_operator(A, name)) is None:
        raw = raw_matrix(A, name)
        device = where_the_data_is([raw], [], expects_b=False)
        with closing(choose_target("cpu" if device == "auto" else device, "auto", "auto").new_queue()) as queue:
            hermitian = linear_operator(raw, name, Space(raw.shape[0]), queue).hermitian
    else:
        hermitian = probe(operator).asymmetry <= math.sqrt(np.finfo(operator.dtype).eps)
    if not hermitian:
        raise ValueError(f"{name} is not Hermitian, which minres needs: use gmres")


def _shifted(A: Any, shift: float) -> Any:
    if (operator := as_operator(A, "A")) is None:
        return replace(raw_matrix(A, "A"), shift=shift)
    if operator._function is not None:
        raise TypeError("shift cannot be applied to a row function: subtract it inside the function")

    def apply(x: Any, out: Any) -> None:
        operator._matvec(x, out)
        out -= shift * x

    shifted = copy.copy(operator)
    shifted._matvec = apply
    shifted._diagonal = None if operator._diagonal is None else operator._diagonal - shift
    return shifted
