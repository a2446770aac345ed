"""An executor and a partition store on a Dask cluster. Partitions stay on the workers; only functions and results move.

Every partition is the result of a task, so Dask recomputes it if its worker dies.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker, wait

from binfit import __version__
from binfit.errors import BinfitError, InputError
from binfit.execution.executor import Executor, ProgressCallback, call_ignoring_float_errors, iter_arrays
from binfit.execution.store import PartitionStore, add_results

_CONNECT_TIMEOUT = 5  # seconds
NO_WORKER_TIMEOUT = 30  # seconds, in which a supervisor can restart a worker


def _get_version() -> str:
    """Pickled by reference, so each worker reports its installed version."""
    return __version__


class DaskExecutor(Executor):
    def __init__(self, address: str, threads: int, memory: int | None, progress: ProgressCallback | None) -> None:
        super().__init__(threads, memory, progress)
        with ExitStack() as on_failure:
            try:
                self.client = Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
                on_failure.callback(self.close)
                self.client.wait_for_workers(1, timeout=2 * _CONNECT_TIMEOUT)
                versions = set(self.client.run(_get_version).values())
            except (OSError, ValueError, ImportError, RuntimeError) as error:
                raise InputError(
                    f"No Dask scheduler with a working binfit worker responds at {address} ({error}). Start them with "
                    "`dask scheduler` and `dask worker ADDRESS`, with binfit installed for each.",
                    "scheduler",
                ) from error
            if versions != {__version__}:
                raise InputError(f"The workers must all have binfit {__version__}, the client's version.", "scheduler")
            self.worker_thread_count: int = sum(self.client.nthreads().values())
            on_failure.pop_all()

    def close(self) -> None:
        """Disconnect, which frees this run's partitions on the workers."""
        self.client.close()

    def submit_tasks(self, function: Callable[..., Any], futures: Iterable[Any], *extra: Iterable[Any]) -> list[Any]:
        """Map `function` over the futures' values and `extra`. It is pickled once, so that Dask does not inspect it."""
        task = partial(_run_task, cloudpickle.dumps(function))
        return list(self.client.map(task, list(futures), *map(list, extra), pure=False, key="binfit"))

    def submit_items[T](self, function: Callable[[T], Any], items: Iterable[T]) -> list[Any]:
        return self.submit_tasks(function, map(_TaskResult, items))

    def map_on_workers[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self.iter_results(self.submit_items(function, items))

    def iter_results(self, futures: Sequence[Any]) -> Iterator[Any]:
        """Results in order, gathered in small batches to bound the client's memory."""
        pending = deque(futures)
        del futures
        while pending:
            batch = [pending.popleft() for _ in range(min(len(pending), 4 * self.worker_thread_count))]
            try:
                self._wait_for_futures(batch)
                results = self.client.gather(batch)
            except (KilledWorker, OSError, CancelledError) as error:
                message = f"The cluster failed: {error!r}. Check the workers' logs and memory."
                raise InputError(message, "scheduler") from error
            yield from (result.get_value() for result in results)

    def _wait_for_futures(self, futures: Sequence[Any]) -> None:
        """Dask itself waits for a new worker without a timeout."""
        last_seen = time.monotonic()
        while True:
            try:
                with self.client.as_current():
                    wait(futures, timeout=1)
                return
            except TimeoutError:
                if self.client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > NO_WORKER_TIMEOUT:
                    problem = f"The cluster has had no worker for {NO_WORKER_TIMEOUT} s."
                    raise InputError(f"{problem} Check the workers' logs and memory.", "scheduler") from None


class _TaskResult:
    """A task's value or error, opaque to Dask except for its size."""

    def __init__(self, value: Any, error: BinfitError | None = None) -> None:
        self._value, self._error = value, error

    def __sizeof__(self) -> int:
        return sum({id(array): array.nbytes for array in iter_arrays(self._value)}.values())

    def get_value(self) -> Any:
        if self._error:
            raise self._error
        return self._value


def _run_task(pickled_function: bytes, item: _TaskResult, *arguments: Any) -> _TaskResult:
    """An error is returned, not raised, so that the client reports the first one in input order."""
    function = cloudpickle.loads(pickled_function)
    try:
        return _TaskResult(call_ignoring_float_errors(lambda value: function(value, *arguments), item.get_value()))
    except BinfitError as error:
        return _TaskResult(None, error)


class DaskStore[T](PartitionStore[T]):
    """Each future holds a list of items. A task applies `transform` to each before it is used."""

    executor: DaskExecutor

    def __init__(
        self,
        executor: DaskExecutor,
        futures: Sequence[Any],
        item_count: int,
        transform: Callable[[Any], T] = lambda item: item,
    ) -> None:
        self.executor = executor
        self._futures, self._item_count, self._transform = futures, item_count, transform

    def __len__(self) -> int:
        return self._item_count

    def _submit_map[R](
        self, collect: Callable[[Iterator[R]], Any], function: Callable[[T], R], max_futures: int | None = None
    ) -> list[Any]:
        transform, futures = self._transform, self._futures[:max_futures]
        return self.executor.submit_tasks(lambda items: collect(function(transform(item)) for item in items), futures)

    def map[R](self, function: Callable[[T], R]) -> Iterator[R]:
        partitions = self.executor.iter_results(self._submit_map(list, function))
        return (result for results in partitions for result in results)

    def sum[R](self, function: Callable[[T], R]) -> R:
        subtotals = self.executor.iter_results(self._submit_map(partial(reduce, add_results), function))
        total: R = reduce(add_results, subtotals)
        return total

    def map_first[R](self, function: Callable[[T], R]) -> R:
        result: R = next(self.executor.iter_results(self._submit_map(next, function, 1)))
        return result

    def map_lazy[R](self, function: Callable[[T], R]) -> PartitionStore[R]:
        transform = self._transform
        return DaskStore(self.executor, self._futures, self._item_count, lambda item: function(transform(item)))

    def with_indices(self) -> PartitionStore[tuple[int, T]]:
        executor, transform = self.executor, self._transform
        starts = [0, *accumulate(executor.iter_results(executor.submit_tasks(len, self._futures)))]
        futures = executor.submit_tasks(lambda items, start: list(enumerate(items, start)), self._futures, starts[:-1])
        return DaskStore(executor, futures, self._item_count, lambda pair: (pair[0], transform(pair[1])))

    def map_cached[R](self, function: Callable[[T], R], consume: bool = False) -> PartitionStore[R]:
        futures = self._submit_map(list, function)
        self._futures = [] if consume else self._futures
        return DaskStore(self.executor, futures, self._item_count)

    def map_to_memory[R](self, function: Callable[[T], R]) -> PartitionStore[R]:
        return self.map_cached(function)
