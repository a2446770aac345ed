"""Grouping columns: clusters, absorbed factors and the groups of the `by` option."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.design.build import encode_levels
from binfit.design.evaluate import evaluate_categories
from binfit.design.frame import Categories, Frame
from binfit.design.levels import Levels, check_case, get_sort_key
from binfit.design.observations import Observations
from binfit.design.sample import Sample
from binfit.design.transforms import TransformStates
from binfit.execution.store import PartitionStore
from binfit.formula.parser import Node


class Grouping(NamedTuple):
    node: Node
    levels: Levels
    states: TransformStates

    def encode_groups(self, frame: Frame) -> IntArray:
        return encode_levels(self.node, self.levels, evaluate_categories(self.node, frame, self.states), frame)

    def sum_by_group(self, observations: Observations) -> FloatArray:
        return observations.sum_by_code(self.encode_groups(observations.frame), len(self.levels))


def encode_crossed_groups(groupings: Sequence[Grouping], frame: Frame) -> IntArray:
    """Each row's cell in the combination of these groupings; the last varies fastest."""
    cells = groupings[0].encode_groups(frame)
    for grouping in groupings[1:]:
        cells = cells.astype(np.int64) * len(grouping.levels) + grouping.encode_groups(frame)
    return cells


def learn_grouping(
    node: Node, sample: Sample, states: TransformStates | None = None, in_order: bool = False
) -> Grouping:
    """Learn the groups of `node`. Level order is slow for millions of ids, so it applies only if `in_order`."""
    states = states or {}
    labels = sample.schema[node.value].labels if node.kind == "name" else None
    if labels is not None and not in_order:
        size = len(labels.texts)
        present = sample.observations.sum(
            lambda observations: _mark_present_codes(observations.frame.batch.codes[node.value], size)
        )
        texts = sorted({labels.texts[code] or "" for code in np.flatnonzero(present).tolist()})
    else:
        sort_keys = _collect_sort_keys(sample.observations, node, states)
        texts = sorted(sort_keys, key=sort_keys.__getitem__)
    if labels is not None and labels.values is None:
        check_case(node.value, texts)
    levels = Levels(texts)
    if labels is not None:  # fill the cache first; concurrent misses would each build the same lookup table
        levels.encode_categories(Categories(np.arange(0), labels))
    return Grouping(node, levels, states)


def _mark_present_codes(codes: IntArray, size: int) -> IntArray:
    present = np.zeros(size, bool)
    present[codes] = True
    return present


def _collect_sort_keys(
    observations: PartitionStore[Observations], node: Node, states: TransformStates
) -> dict[str, tuple[float, str, str]]:
    sort_keys: dict[str, tuple[float, str, str]] = {}
    for partition_keys in observations.map(partial(_compute_sort_keys, node, states)):
        sort_keys |= partition_keys
    return sort_keys


def _compute_sort_keys(
    node: Node, states: TransformStates, observations: Observations
) -> dict[str, tuple[float, str, str]]:
    codes, labels = evaluate_categories(node, observations.frame, states)
    present = np.flatnonzero(_mark_present_codes(codes, len(labels.texts))).tolist()
    return {text: get_sort_key(labels, code) for code in present if (text := labels.texts[code]) is not None}


def renumber_codes(keys: IntArray) -> tuple[IntArray, IntArray]:
    """The sorted distinct `keys`, and each row's index into them."""
    key_limit = int(keys.max(initial=0)) + 1
    if key_limit > 8 * len(keys):
        return np.unique(keys.astype(np.intp), return_inverse=True)
    present = _mark_present_codes(keys, key_limit)
    return np.flatnonzero(present), (np.cumsum(present) - 1).take(keys)
