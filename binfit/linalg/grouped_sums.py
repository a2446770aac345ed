"""Sums by code, which replace matrix products with a factor's indicator columns."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray, IntArray

_MAX_CROSSED_CELLS = 1_024


class GroupSummer:
    """Sum vectors by `codes`. For a large `vector_count`, sorting once is faster than bincount, which holds the GIL."""

    def __init__(self, codes: IntArray, size: int, vector_count: int) -> None:
        self.size, self._order = size, None
        if vector_count < 4 or size > 1 << 16 or 8 * size > len(codes):
            self._codes = codes.astype(np.intp, copy=False)
            return
        compact_codes = codes.astype(np.uint8 if size <= 256 else np.uint16, copy=False)
        self._order, self._buffer = np.argsort(compact_codes, kind="stable"), np.empty(len(codes))
        starts = np.searchsorted(compact_codes.take(self._order), np.arange(size, dtype=compact_codes.dtype))
        self._is_present = np.diff(starts, append=len(codes)) > 0
        self._starts = starts[self._is_present]

    def __call__(self, values: FloatArray) -> FloatArray:
        if self._order is None:
            return np.bincount(self._codes, values, self.size)
        sums = np.zeros(self.size)
        sums[self._is_present] = np.add.reduceat(values.take(self._order, out=self._buffer, mode="clip"), self._starts)
        return sums


class CrossedFactor(NamedTuple):
    """Factors crossed into one, so that a single pass computes the sums of all."""

    factor_indices: Sequence[int]
    sizes: Sequence[int]
    summer: GroupSummer
    values: FloatArray | None

    def iter_margins(self, sums: FloatArray) -> Iterator[tuple[int, FloatArray]]:
        table, axes = sums.reshape(len(sums), *self.sizes), range(1, len(self.sizes) + 1)
        for member_axis, member in zip(axes, self.factor_indices):
            yield member, table.sum(axis=tuple(axis for axis in axes if axis != member_axis))


def cross_factors(factors: Sequence[tuple[IntArray, int, FloatArray | None]], vector_count: int) -> list[CrossedFactor]:
    """Cross small `factors`, each given as its codes, its level count and optional multipliers."""
    groups: list[list[int]] = []
    for index in sorted(range(len(factors)), key=lambda index: -factors[index][1]):
        _, size, values = factors[index]
        unscaled_groups = (group for group in groups if values is None and factors[group[0]][2] is None)
        candidates = [
            group
            for group in unscaled_groups
            if size * math.prod(factors[member][1] for member in group) <= _MAX_CROSSED_CELLS
        ]
        if candidates:
            candidates[0].append(index)
        else:
            groups.append([index])
    crossed_factors = []
    for group in groups:
        sizes, (codes, _, values) = [factors[member][1] for member in group], factors[group[0]]
        for member in group[1:]:
            codes = codes.astype(np.int16) * factors[member][1] + factors[member][0]
        crossed_factors.append(CrossedFactor(group, sizes, GroupSummer(codes, math.prod(sizes), vector_count), values))
    return crossed_factors


def cross_tabulate(
    first: IntArray, first_size: int, second: IntArray, second_size: int, weights: FloatArray
) -> FloatArray:
    cells = np.multiply(first, second_size, dtype=np.intp)
    cells += second
    return np.bincount(cells, weights, first_size * second_size).reshape(first_size, second_size)
