"""The scores of an estimator whose rows are in memory, and may have absorbed factors."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray
from binfit.design.groups import Grouping
from binfit.estimators.identification import search_single_cluster_space
from binfit.estimators.in_memory import InMemoryRows, is_nested
from binfit.execution.store import PartitionStore
from binfit.inference.scores import ScoreBlock
from binfit.inference.wald import SingleClusterSpace
from binfit.linalg.matrix import BlockMatrix


class InMemoryScores(Struct, frozen=True, kw_only=True):
    rows: InMemoryRows
    x: FloatArray
    score: FloatArray
    curvature: FloatArray
    designs: Sequence[FloatArray] = ()  # each must identify the slopes without any one cluster
    slope_count: int | None = None  # if it is not len(x)
    leverage: FloatArray | None = None  # if `x` is not the model's design

    def compute_absorbed_leverage(self) -> FloatArray:
        """Exact for at most one absorbed factor."""
        if not self.rows.groups:
            return np.zeros(len(self.score))
        return self.curvature / np.bincount(self.rows.groups[0], self.curvature).take(self.rows.groups[0])

    def get_blocks(self, clusters: Sequence[Grouping], needs_leverage: bool) -> PartitionStore[ScoreBlock]:
        x, frequencies, codes = (
            BlockMatrix.from_columns(self.x),
            self.rows.frequency_weights,
            self.rows.encode_clusters(clusters),
        )
        curvature, leverage = self.curvature, self.leverage
        if needs_leverage and leverage is None:
            leverage = self.compute_absorbed_leverage()
        elif needs_leverage:
            curvature = np.zeros(len(curvature))
        blocks = (
            ScoreBlock(
                x.take_rows(rows),
                self.score[rows],
                curvature[rows],
                None if frequencies is None else frequencies[rows],
                tuple(variable[rows] for variable in codes),
                0.0 if leverage is None else leverage[rows],
            )
            for rows in self.rows.split_rows(len(self.x))
        )
        return PartitionStore.from_items(self.rows.executor, blocks)

    def count_parameters(self, clusters: Sequence[Grouping]) -> int:
        """An absorbed factor that is nested in a cluster variable costs no degrees of freedom."""
        groups, cluster_codes = self.rows.groups, self.rows.encode_clusters(clusters)
        counted = (codes for codes in groups if not any(is_nested(codes, outer) for outer in cluster_codes))
        return (self.slope_count or len(self.x)) + bool(groups) + sum(int(codes.max()) for codes in counted)

    def find_single_cluster_space(
        self, clusters: Sequence[Grouping], bread: FloatArray, meats: Sequence[FloatArray]
    ) -> SingleClusterSpace | None:
        count = len(self.designs[0]) if self.designs else 0
        return search_single_cluster_space(
            self.rows, self.designs, self.rows.encode_clusters(clusters), bread[:count, :count]
        )
