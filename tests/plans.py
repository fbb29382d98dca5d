"""Stored matrices and plans, without a solver around them."""

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.compiler.bindings import Bindings, Space
from itersolve.compiler.planner import make_plan, trace_with_aliases
from itersolve.solving.target import Target
from itersolve.sparse.importing import import_matrix
from itersolve.sparse.raw import RawMatrix
from itersolve.sparse.storage import stored_matrix


def imported(A, queue=HOST):
    """A dense or CSR matrix."""
    if isinstance(A, np.ndarray):
        raw = RawMatrix("A", "dense", A.shape, A)
    else:
        raw = RawMatrix("A", "csr", A.shape, A.data, (A.indptr, A.indices))
    return import_matrix(raw, queue, raw.dtype)[0]


def stored(A, dtype=np.float64, queue=HOST, spaces=None):
    """`spaces` has one for each length."""
    spaces = spaces or {n: Space(n) for n in A.shape}
    return stored_matrix(imported(A, queue), "A", np.dtype(dtype), *(spaces[n] for n in A.shape))


def plan_and_bindings(program):
    bindings = Bindings()
    return make_plan(trace_with_aliases(program, bindings)), bindings


def plans_in_place_of_engines(monkeypatch):
    """Each solver that is made from now on adds its plan and bindings to the list, and compiles no stage."""
    plans = []
    monkeypatch.setattr(Target, "engine", lambda self, plan, bindings, order, queue: plans.append((plan, bindings)))
    return plans
