"""A bounded cache whose values are made by the caller."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


_lock = threading.RLock()  # never held while a value is made, so one serves all
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Recent(Generic[T]):
    """Drops what was used longest ago. Threads that miss together each make a value, and all get the first."""

    def __init__(self, most: int) -> None:
        self._most, self._entries = most, OrderedDict[Hashable, T]()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with _lock:
            if (value := self._entries.get(key)) is not None:
                self._entries.move_to_end(key)
                return value
        value = make()
        with _lock:
            value = self._entries.setdefault(key, value)
            while len(self._entries) > self._most:
                self._entries.popitem(last=False)
        return value

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        with _lock:
            self._entries.clear()
