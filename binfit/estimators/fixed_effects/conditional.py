"""The conditional logit, which eliminates the effects of one factor."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray
from binfit.design.groups import Grouping
from binfit.errors import UsageError
from binfit.estimators.fixed_effects.conditional_likelihood import ConditionalLikelihood
from binfit.estimators.identification import search_single_cluster_space
from binfit.estimators.in_memory import InMemoryRows, is_nested
from binfit.estimators.separation import OVERLAP_TOLERANCE
from binfit.execution.store import PartitionStore
from binfit.inference.scores import ScoreBlock
from binfit.inference.wald import SingleClusterSpace
from binfit.linalg.cholesky import Cholesky
from binfit.linalg.matrix import BlockMatrix
from binfit.optimize.newton import Optimum


class GroupScores(Struct, frozen=True):
    """One score for each group."""

    rows: InMemoryRows
    x: FloatArray
    likelihood: ConditionalLikelihood
    parameters: FloatArray

    def get_blocks(self, clusters: Sequence[Grouping], needs_leverage: bool) -> PartitionStore[ScoreBlock]:
        cluster_codes = self.rows.encode_clusters(clusters)
        if not all(is_nested(self.rows.groups[0], codes) for codes in cluster_codes):
            raise UsageError(
                "A conditional logit has one score for each group, so it takes <option:se=robust>, or clusters that "
                "contain whole groups. Otherwise use <option:fe_method=corrected>."
            )
        gradients, first_rows = self.likelihood.compute_group_scores(self.parameters)
        ones, codes = np.ones(len(first_rows)), tuple(variable[first_rows] for variable in cluster_codes)
        return PartitionStore.from_items(
            self.rows.executor, [ScoreBlock(BlockMatrix.from_columns(gradients), ones, ones, None, codes)]
        )

    def count_parameters(self, clusters: Sequence[Grouping]) -> int:
        return len(self.parameters)

    def find_single_cluster_space(
        self, clusters: Sequence[Grouping], bread: FloatArray, meats: Sequence[FloatArray]
    ) -> SingleClusterSpace | None:
        return search_single_cluster_space(
            self.rows, [self.x], self.rows.encode_clusters(clusters) or self.rows.groups, bread
        )


def is_well_determined(optimum: Optimum, x: FloatArray) -> bool:
    """Rounding can flatten an unbounded likelihood, which then appears as a very large variance of η."""
    curvature = optimum.point.curvature
    if not (optimum.converged and isinstance(curvature, Cholesky) and curvature.inflation.max() < 1e10):
        return False
    return bool(np.sqrt(np.diag(curvature.inverse)) @ np.maximum(x.max(axis=1), -x.min(axis=1)) < 1 / OVERLAP_TOLERANCE)
