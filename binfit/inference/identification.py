"""Find the directions d of β that one cluster g determines: those with (H − H_g) d = 0, for the information H.

With a random number c_g for each cluster, H(c) = Σ c_g H_g has H(c) d = c_g H d. So one generalized eigenproblem
gives the directions of all clusters: its eigenvectors under which c has zero variance.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray
from binfit.design.groups import Grouping
from binfit.design.observations import DesignBlock
from binfit.execution.store import PartitionStore
from binfit.inference.scores import LEVERAGE_TOLERANCE, ScoreBlock
from binfit.inference.wald import SingleClusterSpace
from binfit.linalg.cholesky import Cholesky
from binfit.linalg.matrix import Gram, pad_with_zeros


class BlockScores(Struct, frozen=True, kw_only=True):
    """The scores of an estimator that is a sum over design blocks."""

    blocks: PartitionStore[DesignBlock]
    compute_terms: Callable[[DesignBlock], tuple[FloatArray, FloatArray]]  # each row's score and curvature
    parameter_count: int
    is_stationary: bool = True  # the scores sum to zero, so the directions are null vectors of the meat

    def get_blocks(self, clusters: Sequence[Grouping], needs_leverage: bool) -> PartitionStore[ScoreBlock]:
        compute_terms = self.compute_terms

        def build_score_block(block: DesignBlock) -> ScoreBlock:
            codes = tuple(grouping.encode_groups(block.observations.frame) for grouping in clusters)
            return ScoreBlock(block.x, *compute_terms(block), block.observations.frequency_weights, codes)

        return self.blocks.map_lazy(build_score_block)

    def count_parameters(self, clusters: Sequence[Grouping]) -> int:
        return self.parameter_count

    def find_single_cluster_space(
        self, clusters: Sequence[Grouping], bread: FloatArray, meats: Sequence[FloatArray]
    ) -> SingleClusterSpace | None:
        directions, blocks = [], self.get_blocks(clusters, False)
        for index, meat in enumerate(meats):
            has_few_clusters = bool(clusters) and len(clusters[index].levels) <= len(bread)
            if self.is_stationary and not has_few_clusters and _has_full_rank(meat, bread):
                continue
            if clusters:
                directions.append(_find_cluster_directions(blocks, index, len(clusters[index].levels)))
            else:
                directions += blocks.map(partial(_find_row_directions, bread))
        return make_single_cluster_space(directions, bread)


def make_single_cluster_space(directions: Sequence[FloatArray], bread: FloatArray) -> SingleClusterSpace | None:
    """The span of `directions`, or None if there is none."""
    if not sum(map(len, directions)):
        return None
    factor = Cholesky(bread)
    whitened = np.vstack(directions) @ factor.root.T
    _, singular_values, basis = np.linalg.svd(whitened / np.linalg.norm(whitened, axis=1)[:, None], full_matrices=False)
    return SingleClusterSpace(basis[singular_values > 1e-5] @ factor.upper, bread)


def _has_full_rank(meat: FloatArray, bread: FloatArray) -> bool:
    ratios = np.diag(meat) * np.diag(bread)
    return bool(ratios.min() > 1e-9 * ratios.max() and Cholesky(meat).inflation.max() < 1e9)


def _find_row_directions(bread: FloatArray, block: ScoreBlock) -> FloatArray:
    rows = np.flatnonzero(block.compute_leverage(pad_with_zeros(bread)) > 1 - LEVERAGE_TOLERANCE)
    return np.asarray(block.x.take_rows(rows).to_dense().T @ bread)


def _find_cluster_directions(scores: PartitionStore[ScoreBlock], variable_index: int, cluster_count: int) -> FloatArray:
    multipliers = np.random.default_rng(0).random(cluster_count)

    def compute_moments(block: ScoreBlock) -> tuple[Gram, ...]:
        row_multipliers = multipliers.take(block.cluster_codes[variable_index])
        return tuple(block.x.compute_gram(block.curvature * row_multipliers**power) for power in range(3))

    information, first, second = (gram.to_dense() for gram in scores.sum(compute_moments))
    root = Cholesky(information).root
    means, vectors = np.linalg.eigh(root @ first @ root.T)
    directions = vectors.T @ root
    variances = np.einsum("ij,ij->i", directions @ second, directions) - means**2
    # Two clusters with nearly equal multipliers also give a small variance, but not the mean of either.
    multipliers = np.sort(multipliers)
    matches = np.searchsorted(multipliers, means + 1e-8) > np.searchsorted(multipliers, means - 1e-8)
    return np.asarray(directions[matches & (variances < 1e-8)])
