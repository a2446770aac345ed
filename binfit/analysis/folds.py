"""Assign observations to folds. The assignment depends on their order and the seed, never on the partitioning."""

from functools import partial

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.design.groups import Grouping
from binfit.design.observations import Observations
from binfit.design.sample import Sample
from binfit.errors import UsageError, format_count
from binfit.execution.store import PartitionStore

# Each row's fold; or where rows have frequency weights, how many of its observations each fold holds.
type FoldAssignment = tuple[Observations, IntArray]

_MAX_EXPANDED = 20_000_000  # observations; beyond this, a row's observations are split evenly
_BATCH_SIZE = 1 << 18


def assign_row_folds(sample: Sample, fold_count: int, seed: int) -> PartitionStore[FoldAssignment]:
    """Stratified by a binary outcome: a stratum's i-th observation has fold π(i) mod K, for a permutation π."""
    is_stratified = sample.outcome.kind != "continuous"
    counts = np.array(list(sample.observations.map(lambda part: _count_by_stratum(is_stratified, part).sum(axis=1))))
    starts = np.cumsum(counts, axis=0) - counts
    assign = partial(_assign_block, is_stratified, starts, counts.sum(axis=0), fold_count, seed)
    return sample.observations.with_indices().map_cached(assign)


def _count_by_stratum(is_stratified: bool, observations: Observations) -> IntArray:
    y, weights = observations.y, observations.frequency_weights
    counts = np.ones(len(y), np.int64) if weights is None else weights.astype(np.int64)
    return np.array([counts * (y == 0), counts * (y == 1)]) if is_stratified else counts[None]


def _assign_block(
    is_stratified: bool, starts: IntArray, totals: IntArray, fold_count: int, seed: int, block: tuple[int, Observations]
) -> FoldAssignment:
    block_index, observations = block
    row_count = len(observations.y)
    assignment = np.zeros(row_count if observations.frequency_weights is None else (fold_count, row_count), np.int64)
    for stratum, counts in enumerate(_count_by_stratum(is_stratified, observations)):
        start, ends = int(starts[block_index, stratum]), np.cumsum(counts)
        if observations.frequency_weights is not None and totals.sum() > _MAX_EXPANDED:
            shifted = start + ends + np.arange(fold_count)[:, None]
            assignment += shifted // fold_count - (shifted - counts) // fold_count
            continue
        keys = np.random.default_rng([seed, stratum]).integers(0, 1 << 63, 6).astype(np.uint64)
        for first in range(0, size := int(counts.sum()), _BATCH_SIZE):
            indices = np.arange(first, min(first + _BATCH_SIZE, size))
            positions = permute_indices(start + indices, int(totals[stratum]), keys) + totals[:stratum].sum()
            rows = np.searchsorted(ends, indices, "right")
            if observations.frequency_weights is None:
                assignment[rows] = positions % fold_count
            else:
                np.add.at(assignment, (positions % fold_count, rows), 1)
    return observations, assignment.astype(np.uint16) if observations.frequency_weights is None else assignment


def permute_indices(indices: IntArray, size: int, keys: IntArray) -> IntArray:
    """A pseudorandom permutation of range(size), evaluated at `indices`: a Feistel network with cycle walking."""
    half_bits = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    values, pending = indices.astype(np.uint64), np.arange(len(indices))
    while len(pending):
        left, right = values[pending] >> half_bits, values[pending] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> (np.uint64(64) - half_bits))
        values[pending] = (left << half_bits) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def assign_cluster_folds(
    sample: Sample, grouping: Grouping, fold_count: int, seed: int
) -> PartitionStore[FoldAssignment]:
    """Clusters are ranked by their mean outcome, and each run of K is distributed over the folds at random."""
    size, rng = len(grouping.levels), np.random.default_rng(seed)
    if size < fold_count:
        raise UsageError(f"<option:cv={fold_count}> is more than the {format_count(size, 'cluster')}.")
    events, weight = sample.observations.sum(grouping.sum_by_group)
    means: FloatArray = (events / weight).astype(np.float32)  # rounding noise must not break ties
    cluster_folds = np.empty(size, np.int32)
    shuffled = rng.permuted(np.tile(np.arange(fold_count), (-(-size // fold_count), 1)), axis=1)
    cluster_folds[np.lexsort((rng.random(size), means))] = shuffled.ravel()[:size]
    return sample.observations.map_cached(lambda part: (part, cluster_folds.take(grouping.encode_groups(part.frame))))


def select_fold(fold: int, is_held_out: bool, block: FoldAssignment) -> Observations:
    observations, assignment = block
    if assignment.ndim == 1:
        return observations.take_rows(np.flatnonzero((assignment == fold) == is_held_out))
    counts = assignment[fold] if is_held_out else assignment.sum(axis=0) - assignment[fold]
    return observations._replace(frequency_weights=counts.astype(float)).take_rows(np.flatnonzero(counts))
