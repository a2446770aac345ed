"""Merge rows with equal predictors and outcome into one weighted row, where that shrinks the data.

The likelihood's kernel and X′WX are unchanged. Robust errors, leverage and deviance still need the original rows.
"""

import math
from functools import partial

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.observations import DesignBlock
from binfit.design.spec import DesignSpec
from binfit.execution.store import PartitionStore
from binfit.linalg.matrix import BlockMatrix, DensePanel, get_ones

_MAX_CELLS = 1 << 18


def merge_rows(spec: DesignSpec, blocks: PartitionStore[DesignBlock], row_count: int) -> PartitionStore[DesignBlock]:
    """Merge `blocks` if they hold only factors and 0/1 columns, with few cells for `rows`; else return them."""
    sizes = []
    for coding in spec.codings:
        nodes = coding.numeric
        if not all(node.kind == "name" and spec.variables[node.value].is_binary for node in nodes):
            return blocks
        sizes.append(coding.columns.shape[1] * (2 if nodes else 1))
    cell_count = math.prod(sizes)
    if spec.formula.offsets or cell_count > min(_MAX_CELLS, row_count // 4):
        return blocks
    intercept = spec.formula.intercept
    counts = blocks.sum(partial(_count_cells, intercept, cell_count))
    template = blocks.map_first(lambda block: block.x.take_rows(np.arange(0)))
    nonzero_keys = np.flatnonzero(counts)
    remaining_keys, y = np.divmod(nonzero_keys, 2)
    dense, coded = [], []
    for part in reversed(template.coded):
        values = None
        if part.values is not None:
            remaining_keys, values = np.divmod(remaining_keys, 2)
        remaining_keys, codes = np.divmod(remaining_keys, len(part.columns))
        coded.append(part._replace(codes=codes, values=None if values is None else values.astype(float)))
    for column in reversed([column for part in template.dense for column in part.columns]):
        remaining_keys, values = (
            (remaining_keys, get_ones(len(y))) if intercept and column == 0 else np.divmod(remaining_keys, 2)
        )
        dense.append(DensePanel(np.array([column]), values[None].astype(float)))
    x = BlockMatrix(len(y), template.column_count, tuple(dense), tuple(coded))
    return PartitionStore.from_items(blocks.executor, [DesignBlock(x, y.astype(float), counts[nonzero_keys])])


def _count_cells(intercept: bool, cell_count: int, block: DesignBlock) -> FloatArray:
    key = np.zeros(block.x.row_count, np.int32)

    def append_digit(digit: FloatArray, base: int) -> None:
        np.add(np.multiply(key, base, out=key), digit.astype(np.int32, copy=False), out=key)

    for columns, values in block.x.dense:
        for column, row in zip(columns, values):
            if column or not intercept:
                append_digit(row, 2)
    for part in block.x.coded:
        append_digit(part.codes, len(part.columns))
        if part.values is not None:
            append_digit(part.values, 2)
    if block.is_grouped:
        append_digit(get_ones(block.x.row_count), 2)
        return np.bincount(key, block.apply_weights(block.y), 2 * cell_count) + np.bincount(
            key - 1, block.apply_weights(1 - block.y), 2 * cell_count
        )
    append_digit(block.y, 2)
    return np.bincount(key, block.weight, 2 * cell_count).astype(float)
