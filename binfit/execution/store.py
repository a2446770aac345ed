"""A sequence of batches or blocks with an ordered map and sum, independent of where they are stored."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

from binfit.execution.executor import Executor


def add_results(left: Any, right: Any) -> Any:
    """Add two results elementwise. Lists are concatenated, and dictionaries are added by key."""
    if left is None or right is None:
        return right if left is None else left
    if type(left) is tuple:
        return tuple(map(add_results, left, right, strict=True))
    if isinstance(left, dict):
        return left | {key: add_results(left.get(key), value) for key, value in right.items()}
    return left + right


class PartitionStore[T]:
    """Each item has a loader, which returns it from memory, reads it from disk or recomputes it."""

    def __init__(self, executor: Executor, loaders: Iterable[Callable[[], T]]) -> None:
        self.executor = executor
        self._loaders = list(loaders)

    @staticmethod
    def from_items[R](executor: Executor, items: Iterable[R]) -> PartitionStore[R]:
        return PartitionStore(executor, map(CachedLoader, items))

    def __len__(self) -> int:
        return len(self._loaders)

    def map[R](self, function: Callable[[T], R]) -> Iterator[R]:
        return self.executor.map(lambda load: function(load()), self._loaders)

    def sum[R](self, function: Callable[[T], R]) -> R:
        """Added in order, so the result is bitwise independent of the thread count."""
        return reduce(add_results, self.map(function))

    def map_first[R](self, function: Callable[[T], R]) -> R:
        return function(self._loaders[0]())

    def map_to_memory[R](self, function: Callable[[T], R]) -> PartitionStore[R]:
        """Results cached regardless of the memory cap, so they must be small."""
        return PartitionStore.from_items(self.executor, self.map(function))

    def map_lazy[R](self, function: Callable[[T], R]) -> PartitionStore[R]:
        """Results recomputed on each pass."""
        return PartitionStore(self.executor, (partial(_apply_to_loaded, function, load) for load in self._loaders))

    def with_indices(self) -> PartitionStore[tuple[int, T]]:
        """Each item with its index in the store."""
        return PartitionStore(self.executor, (_attach_index(index, load) for index, load in enumerate(self._loaders)))

    def map_cached[R](self, function: Callable[[T], R], consume: bool = False) -> PartitionStore[R]:
        """Results cached as far as the memory cap allows. `consume` empties this store, to free its items early."""

        def compute_item(load: Callable[[], T]) -> tuple[Callable[[], R], CachedLoader[R] | None]:
            cached = CachedLoader(function(load())) if isinstance(load, CachedLoader) else None
            return partial(_apply_to_loaded, function, load), cached

        loaders, executor = self._loaders, self.executor
        results = executor.map(compute_item, (loaders.pop(0) for _ in range(len(loaders))) if consume else loaders)
        return PartitionStore(
            executor, (cached if cached and executor.try_reserve(cached()) else lazy for lazy, cached in results)
        )


class CachedLoader[T]:
    def __init__(self, item: T) -> None:
        self.item = item

    def __call__(self) -> T:
        return self.item


def _apply_to_loaded[T, R](function: Callable[[T], R], load: Callable[[], T]) -> R:
    return function(load())


def _attach_index[T](index: int, load: Callable[[], T]) -> Callable[[], tuple[int, T]]:
    return CachedLoader((index, load())) if isinstance(load, CachedLoader) else lambda: (index, load())
