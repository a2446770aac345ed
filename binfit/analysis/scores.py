"""Predictive performance: Brier score, log loss, accuracy and the ROC curve."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray
from binfit.execution.quantiles import WeightedValues, get_tie_tolerance, iter_sorted_runs
from binfit.execution.store import PartitionStore

_ROC_POINT_COUNT = 400


class ScoredBlock(NamedTuple):
    prediction: FloatArray
    y: FloatArray
    weight: FloatArray

    @property
    def events(self) -> FloatArray:
        return self.weight * self.y


def compute_scores(store: PartitionStore[ScoredBlock], is_binary: bool, is_linear: bool) -> dict[str, float]:
    """For a continuous outcome, only the mean squared error is defined."""
    weight, squares, loss, correct, outside_count = store.sum(lambda block: _sum_losses(block, is_binary, is_linear))
    if not is_binary:
        return {"mean_squared_error": squares / weight}
    loss = math.nan if outside_count else loss / weight
    return {"brier": squares / weight, "log_loss": loss, "auc": compute_roc(store)[0], "accuracy": correct / weight}


def _sum_losses(block: ScoredBlock, is_binary: bool, is_linear: bool) -> tuple[float, float, float, float, int]:
    p, y, weight = block
    squares = float(weight @ ((y - p) ** 2 + (y * (1 - y) if is_binary else 0)))  # as if counts were expanded to rows
    if not is_binary:
        return float(weight.sum()), squares, 0.0, 0.0, 0
    outside_count = int(np.count_nonzero((p <= 0) | (p >= 1))) if is_linear else 0
    log_likelihoods = np.where(y > 0, y * np.log(p), 0.0) + np.where(y < 1, (1 - y) * np.log1p(-p), 0.0)
    correct = float(weight @ np.where(classify_events(p), y, 1 - y))
    return float(weight.sum()), squares, -float(weight @ log_likelihoods), correct, outside_count


def classify_events(predictions: FloatArray) -> BoolArray:
    """A prediction of 0.5, up to rounding error, is classified as an event."""
    return predictions >= 0.5 - 1e-12


def _iter_tied_weights(store: PartitionStore[ScoredBlock]) -> Iterator[FloatArray]:
    """The weights of events and of non-events at each distinct prediction, in ascending order."""
    row_count = store.sum(lambda block: len(block.y))
    for values, weights in iter_sorted_runs(store.map_lazy(_split_weights_by_outcome), row_count):
        assert weights is not None
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > get_tie_tolerance(values))
        yield weights if len(starts) == len(values) else np.add.reduceat(weights, starts, axis=1)


def _split_weights_by_outcome(block: ScoredBlock) -> WeightedValues:
    return block.prediction, np.array([events := block.events, block.weight - events])


def compute_roc(store: PartitionStore[ScoredBlock]) -> tuple[float, FloatArray]:
    """The AUC, in which a tie counts 0.5, and a subset of the curve's points as false and true positive rates."""
    area, totals, points = 0.0, np.zeros((2, 1)), [np.zeros((2, 1))]
    for weights in _iter_tied_weights(store):
        cumulative = totals + np.cumsum(weights, axis=1)
        area += float(weights[0] @ (cumulative[1] - weights[1] / 2))
        totals = cumulative[:, -1:].copy()
        points += [cumulative[:, :: len(cumulative[0]) // _ROC_POINT_COUNT + 1].copy(), totals]
    return float(area / totals.prod()), (1 - np.hstack(points) / totals)[::-1]
