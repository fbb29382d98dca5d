"""A row function with the outside values that it has now, as one object for equal code and values.

Numba compiles globals and closure variables in as constants, and compiled code is kept by function. So a function
whose values have changed must count as another one, and a function that was only defined again as the same one.
"""

import os
import threading
import weakref
from collections import OrderedDict
from types import FunctionType

from itersolve.operators.snapshot import Snapshot, take_snapshot

# Compiled code lasts as long as its frozen function. The latest ones outlive their Operators, so that a loop which
# makes a new Operator at every step compiles once.
_MOST_RECENT = 32
_MOST_RECENT_BYTES = 256 << 20  # of captured arrays

_alive: weakref.WeakValueDictionary[Snapshot, FunctionType] = weakref.WeakValueDictionary()
_recent: OrderedDict[FunctionType, int] = OrderedDict()  # with the bytes of its arrays; the latest is last
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def frozen(function: FunctionType) -> FunctionType:
    """A copy that no later change reaches. Equal code with equal values gives the same object."""
    return restored(take_snapshot(function))


def restored(snapshot: Snapshot) -> FunctionType:
    """The one frozen function of a snapshot."""
    function = _alive.get(snapshot)
    if function is None:
        function = snapshot.build()  # outside the lock, because a helper with declared signatures is compiled here
        vars(function)["snapshot"] = snapshot
    with _lock:
        function = _alive.setdefault(snapshot, function)
        _recent[function] = snapshot.nbytes
        _recent.move_to_end(function)
        while len(_recent) > _MOST_RECENT or (len(_recent) > 1 and sum(_recent.values()) > _MOST_RECENT_BYTES):
            _recent.popitem(last=False)
    return function


def snapshot_of(frozen_function: FunctionType) -> Snapshot:
    snapshot: Snapshot = vars(frozen_function)["snapshot"]
    return snapshot
