"""Sorting and quantiles over a partition store, within the memory cap."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from binfit.arrays import FloatArray
from binfit.execution.store import PartitionStore

type WeightedValues = tuple[FloatArray, FloatArray | None]  # values, and their weights along the last axis

_BYTES_PER_ROW = 100  # while a run is gathered and sorted


def iter_sorted_runs(store: PartitionStore[WeightedValues], row_count: int) -> Iterator[WeightedValues]:
    """All values in ascending order, as consecutive runs that each fit in memory. No tie spans two runs."""
    run_count = row_count * _BYTES_PER_ROW // max(store.executor.available_bytes, 1 << 25) + 1
    if run_count == 1:
        yield _sort_partitions(list(store.map(lambda partition: partition)))
        return
    step = max(1, row_count // (1_000 * run_count))
    sample = np.concatenate(list(store.map(lambda partition: partition[0][::step].copy())))
    boundaries = np.unique(np.quantile(sample, np.arange(1, run_count) / run_count, method="lower"))
    for low, high in pairwise([-np.inf, *(boundaries + get_tie_tolerance(boundaries)), np.inf]):
        if len((run := _sort_partitions(list(store.map(partial(_select_interval, low, high)))))[0]):
            yield run


def get_tie_tolerance(values: FloatArray) -> FloatArray:
    """Predictions within this distance differ only by rounding error, and count as ties."""
    return np.asarray(1e-12 * (1 + np.abs(values)))


def _select_interval(low: float, high: float, partition: WeightedValues) -> WeightedValues:
    values, weights = partition
    selected = np.flatnonzero((values > low) & (values <= high))
    distinct, codes = np.unique(values[selected], return_inverse=True)  # merged, so that many ties need no memory
    weights = np.ones(len(selected)) if weights is None else weights[..., selected]
    merged = [np.bincount(codes, row, len(distinct)) for row in np.atleast_2d(weights)]
    return distinct, np.array(merged, float).reshape(*weights.shape[:-1], len(distinct))


def _sort_partitions(partitions: list[WeightedValues]) -> WeightedValues:
    values = np.concatenate([partition[0] for partition in partitions])
    if not (weights := [partition[1] for partition in partitions if partition[1] is not None]):
        values.sort()
        return values, None
    order = np.argsort(values)
    return values.take(order), np.concatenate(weights, axis=-1).take(order, axis=-1)


def compute_quantiles(store: PartitionStore[WeightedValues], probabilities: Sequence[float] | FloatArray) -> FloatArray:
    """R's default quantiles, of the rows repeated by their weights."""
    row_count, total_weight = store.sum(
        lambda partition: (len(partition[0]), len(partition[0]) if partition[1] is None else float(partition[1].sum()))
    )
    position = (total_weight - 1) * np.asarray(probabilities, float)
    lower_rank = np.floor(position + 1e-9)
    ranks = np.concatenate([lower_rank, lower_rank + 1]) + 1e-9
    order_statistics, preceding_weight = np.zeros(len(ranks)), 0.0
    for values, weights in iter_sorted_runs(store, row_count):
        run_ranks = ranks - preceding_weight
        indices = (
            run_ranks.astype(np.intp) if weights is None else np.searchsorted(np.cumsum(weights), run_ranks, "right")
        )
        order_statistics = np.where(run_ranks >= 0, values[np.clip(indices, 0, len(values) - 1)], order_statistics)
        preceding_weight += len(values) if weights is None else float(weights.sum())
    low, high = order_statistics.reshape(2, -1)
    return np.asarray(low + np.maximum(position - lower_rank, 0) * (high - low))
