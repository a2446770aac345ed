"""The contract between estimators and covariance estimators: scores and bread."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray, IntArray
from binfit.design.groups import Grouping
from binfit.execution.store import PartitionStore
from binfit.inference.wald import SingleClusterSpace
from binfit.linalg.matrix import BlockMatrix

LEVERAGE_TOLERANCE = 1e-8


class ScoreBlock(NamedTuple):
    """A block's rows. A row's gradient is `score` × x, and its part of the information is `curvature` × xx′."""

    x: BlockMatrix
    score: FloatArray
    curvature: FloatArray
    frequency_weights: FloatArray | None = None
    cluster_codes: tuple[IntArray, ...] = ()
    extra_leverage: FloatArray | float = 0.0  # of absorbed effects

    @property
    def observation_count(self) -> float:
        return self.x.row_count if self.frequency_weights is None else float(self.frequency_weights.sum())

    def compute_leverage(self, padded_bread: FloatArray) -> FloatArray:
        """The leverage of one observation in each row."""
        total = self.curvature * self.x.compute_quadratic_forms(padded_bread) + self.extra_leverage
        return np.asarray(total if self.frequency_weights is None else total / self.frequency_weights)


class Scores(Protocol):
    """An estimate's scores, computed on demand. `clusters` is empty where the rows are independent."""

    def get_blocks(self, clusters: Sequence[Grouping], needs_leverage: bool) -> PartitionStore[ScoreBlock]: ...

    def count_parameters(self, clusters: Sequence[Grouping]) -> int:
        """The k of small-sample corrections."""

    def find_single_cluster_space(
        self, clusters: Sequence[Grouping], bread: FloatArray, meats: Sequence[FloatArray]
    ) -> SingleClusterSpace | None:
        """`meats` has the meat of each cluster variable, or that of the rows."""


class Linearization(Struct, frozen=True, kw_only=True):
    """θ̂ − θ ≈ jacobian × bread × Σ scores."""

    bread: FloatArray  # the inverse information
    scores: Scores
    jacobian: FloatArray | None = None
    error_variance: float = 1.0  # the classical covariance is this times the bread
    residual_df: int | None = None  # of least squares, which uses t
