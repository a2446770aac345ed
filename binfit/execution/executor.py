"""A run's thread pool and memory budget."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice

import numpy as np

from binfit.errors import InputError
from binfit.execution.resources import get_available_memory

type ProgressCallback = Callable[[str, float | None], None]  # a stage, and its completed fraction

MEGABYTE = 1 << 20
_LIBRARY_BYTES = 150 * MEGABYTE
_BYTES_PER_THREAD = 50 * MEGABYTE

_thread_state = threading.local()


def call_ignoring_float_errors[T, R](function: Callable[[T], R], item: T) -> R:
    """Overflow to infinity and underflow to zero are relied on, and results are checked for finiteness."""
    with np.errstate(all="ignore"):
        return function(item)


@cache
def _get_shared_pool(thread_count: int) -> ThreadPoolExecutor:
    """Shared, or a process that makes many runs, as a simulation does, would exhaust its threads."""
    return ThreadPoolExecutor(thread_count, "binfit", lambda: setattr(_thread_state, "is_pool_thread", True))


class Executor:
    def __init__(self, threads: int = 1, memory: int | None = None, progress: ProgressCallback | None = None) -> None:
        self.memory = memory or int(0.7 * get_available_memory())
        # Each thread holds one or two batches, so a low memory cap limits the thread count.
        self.threads = max(1, min(threads, self.memory // (4 * _BYTES_PER_THREAD)))
        self.report_progress: ProgressCallback = progress or (lambda stage, fraction: None)
        self.overhead = _LIBRARY_BYTES + self.threads * _BYTES_PER_THREAD
        self.capacity = max(self.memory - self.overhead, 8 * MEGABYTE)
        self._pool = _get_shared_pool(self.threads)
        self._bytes_by_array_id: dict[int, int] = {}
        self._reserved_bytes = 0
        self._lock = threading.RLock()  # reentrant, since a finalizer can run while it is held

    def close(self) -> None:
        """Release external resources. The thread pool is shared, so a local executor has none."""

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order, with few items in flight. A nested call runs inline: waiting on the pool could deadlock."""
        remaining = iter(items)
        first_items = list(islice(remaining, 2))
        if self.threads == 1 or len(first_items) < 2 or hasattr(_thread_state, "is_pool_thread"):
            yield from (call_ignoring_float_errors(function, item) for item in chain(first_items, remaining))
            return
        pending: deque[Future[R]] = deque(
            self._pool.submit(call_ignoring_float_errors, function, item) for item in first_items
        )
        del first_items
        for item in remaining:
            pending.append(self._pool.submit(call_ignoring_float_errors, function, item))
            if len(pending) > self.threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def try_reserve(self, item: object) -> bool:
        """Reserve memory for `item`, if it fits. Each of its arrays is counted once, until it is freed."""
        with self._lock:
            arrays = {id(array): array for array in iter_arrays(item) if id(array) not in self._bytes_by_array_id}
            byte_count = sum(array.nbytes for array in arrays.values())
            if self._reserved_bytes + byte_count > 0.8 * self.capacity:
                return False
            for array_id, array in arrays.items():
                self._bytes_by_array_id[array_id] = array.nbytes
                weakref.finalize(array, self._release_array, array_id)
            self._reserved_bytes += byte_count
            return True

    def _release_array(self, array_id: int) -> None:
        with self._lock:
            byte_count = self._bytes_by_array_id.pop(array_id)
            self._reserved_bytes -= byte_count

    @property
    def available_bytes(self) -> int:
        return self.capacity - self._reserved_bytes

    def require_memory(self, size: float, purpose: str, remedy: str = "use fewer rows") -> None:
        """Raise InputError if `size` bytes, which cannot be spilled, exceed the available memory."""
        if size > self.available_bytes:
            megabytes = int(self.overhead + max(size + self._reserved_bytes, 0) * 1.25) // MEGABYTE + 1
            raise InputError(
                f"{purpose} must stay in memory, which takes about {megabytes:,} MB; the cap is "
                f"{self.memory // MEGABYTE:,} MB. Pass <option:memory={megabytes}M>, or {remedy}.",
                "memory",
                megabytes=megabytes,
            )


def iter_arrays(item: object) -> Iterator[np.ndarray]:
    if isinstance(item, np.ndarray):
        yield item.base if isinstance(item.base, np.ndarray) else item
    elif isinstance(item, (tuple, list, dict)):
        for element in item.values() if isinstance(item, dict) else item:
            if isinstance(element, (np.ndarray, tuple, list, dict)):
                yield from iter_arrays(element)
