"""A size-limited cache of the encodings that trials have in common."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, Protocol
from weakref import WeakValueDictionary

CACHE_BYTES = 128 * 2**20


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


class EncodingCache:
    """Evicts the least recently used entries, but never the latest."""

    def __init__(self, max_bytes: int = CACHE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._entries: dict[Hashable, Sized] = {}
        # Includes evicted entries that a job still references, so that they are not built twice.
        self._live_entries: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._build_locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def get[Cached: Sized](self, key: Hashable, build: Callable[[], Cached]) -> Cached:
        """Concurrent calls for one `key` call `build` once. Calls for other keys do not block."""
        with self._lock:
            build_lock = self._build_locks[key]
        with build_lock:
            value = self._live_entries.get(key)
            if value is None:
                value = build()
            with self._lock:
                self._entries.pop(key, None)
                self._entries[key] = value
                self._live_entries[key] = value
                excess = sum(entry.nbytes for entry in self._entries.values()) - self._max_bytes
                while excess > 0 and len(self._entries) > 1:
                    excess -= self._entries.pop(next(iter(self._entries))).nbytes
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
