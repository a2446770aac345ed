"""The rows of an estimation sample, with their outcomes and weights."""

from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray, IntArray
from binfit.design.frame import Frame
from binfit.linalg.matrix import BlockMatrix, get_ones


class Observations(NamedTuple):
    frame: Frame
    y: FloatArray  # for grouped counts, the proportion of successes
    trials: FloatArray | None = None
    frequency_weights: FloatArray | None = None
    sampling_weights: FloatArray | None = None  # scaled to a mean of 1

    @property
    def counts(self) -> FloatArray | None:
        """The number of observations that each row represents."""
        return multiply_weights(self.trials, self.frequency_weights)

    @property
    def weight(self) -> FloatArray | None:
        return multiply_weights(self.counts, self.sampling_weights)

    @property
    def weights(self) -> FloatArray:
        return get_ones(len(self.y)) if self.weight is None else self.weight

    def sum_by_code(self, codes: IntArray, size: int) -> FloatArray:
        """The weight of the events, and of all rows, with each code."""
        return np.array([np.bincount(codes, values, size) for values in (self.weights * self.y, self.weights)])

    def take_rows(self, rows: IntArray) -> Observations:
        return Observations(self.frame.take_rows(rows), *(None if part is None else part[rows] for part in self[1:]))  # type: ignore[arg-type]

    def expand_counts(self) -> Observations:
        """Each row of counts as one row of successes and one of failures, with frequency weights."""
        if self.trials is None:
            return self
        successes = np.rint(self.y * self.trials)
        counts = np.column_stack([successes, self.trials - successes]).ravel()
        kept = np.flatnonzero(counts)
        rows = self.take_rows(kept // 2)
        return rows._replace(
            y=1.0 - kept % 2, trials=None, frequency_weights=multiply_weights(counts[kept], rows.frequency_weights)
        )


class DesignBlock(NamedTuple):
    """The design matrix, outcome, weights and offset of one partition."""

    x: BlockMatrix
    y: FloatArray
    weight: FloatArray | None = None
    offset: FloatArray | None = None
    is_grouped: bool = False  # y may lie between 0 and 1
    source: Observations | None = None

    @property
    def weights(self) -> FloatArray:
        return get_ones(self.x.row_count) if self.weight is None else self.weight

    @property
    def observations(self) -> Observations:
        assert self.source is not None
        return self.source

    def compute_eta(self, beta: FloatArray) -> FloatArray:
        eta = self.x.multiply_vector(beta)
        return eta if self.offset is None else np.add(eta, self.offset, out=eta)

    def apply_weights(self, values: FloatArray) -> FloatArray:
        return values if self.weight is None else values * self.weight

    def take_rows(self, rows: IntArray | slice) -> DesignBlock:
        weight, offset = (None if part is None else part[rows] for part in (self.weight, self.offset))
        return DesignBlock(self.x.take_rows(rows), self.y[rows], weight, offset, self.is_grouped)


def multiply_weights(left: FloatArray | None, right: FloatArray | None) -> FloatArray | None:
    return right if left is None else left if right is None else left * right
