"""Covariance estimators. A sandwich is V = c · B M B, with the bread B and

M = Σ sᵢ² xᵢxᵢ′ / (1 − hᵢ)^δ  over rows, or  Σ (Σ sᵢxᵢ)(Σ sᵢxᵢ)′  over clusters.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from msgspec import Struct

from binfit.arrays import FloatArray, IntArray
from binfit.design.groups import Grouping, renumber_codes
from binfit.errors import EstimationError, InputError
from binfit.execution.store import PartitionStore
from binfit.inference.scores import LEVERAGE_TOLERANCE, Linearization, ScoreBlock
from binfit.inference.wald import SingleClusterSpace
from binfit.linalg.matrix import Gram, pad_with_zeros
from binfit.messages import Message, make_warning

FEW_CLUSTERS = 30


class CovarianceEstimate(Struct, frozen=True, kw_only=True):
    matrix: FloatArray
    df: int | None  # of t; None for z
    meat: FloatArray | None = None  # of a sandwich, without its small-sample factor
    single_cluster: SingleClusterSpace | None = None
    cluster_counts: Mapping[str, int] | None = None
    messages: Sequence[Message] = ()


class CovarianceEstimator(Protocol):
    def estimate_covariance(self, linearization: Linearization) -> CovarianceEstimate: ...


class ClassicalCovariance:
    def estimate_covariance(self, linearization: Linearization) -> CovarianceEstimate:
        bread, variance = _transform_matrix(linearization, linearization.bread), linearization.error_variance
        return CovarianceEstimate(matrix=bread if variance == 1 else variance * bread, df=linearization.residual_df)


class RobustCovariance(Struct, frozen=True):
    kind: str  # hc0 to hc3, or robust

    def estimate_covariance(self, linearization: Linearization) -> CovarianceEstimate:
        scores, bread, exponent = linearization.scores, linearization.bread, {"hc2": 1, "hc3": 2}.get(self.kind, 0)
        compute_meat = partial(_compute_row_meat, pad_with_zeros(bread) if exponent else bread[:0], exponent)
        gram, n = scores.get_blocks((), bool(exponent)).sum(compute_meat)
        if n <= (parameter_count := scores.count_parameters(())):
            message = "Robust standard errors need more rows than coefficients. Use <option:se=classical>."
            raise EstimationError(message, "errors")
        robust_df = 1 if linearization.residual_df is None else parameter_count
        factor, meat = n / (n - {"hc1": parameter_count, "robust": robust_df}.get(self.kind, 0)), gram.to_dense()
        return CovarianceEstimate(
            matrix=_build_sandwich(linearization, meat, factor),
            df=linearization.residual_df,
            meat=meat,
            single_cluster=scores.find_single_cluster_space((), _transform_matrix(linearization, bread), [meat]),
        )


class ClusterCovariance(Struct, frozen=True):
    """One-way; or two-way as A + B − AB, each scaled by its own G/(G − 1)."""

    clusters: Sequence[Grouping]

    def estimate_covariance(self, linearization: Linearization) -> CovarianceEstimate:
        scores, clusters = linearization.scores, self.clusters
        blocks, meat, meats = scores.get_blocks(clusters, False), np.zeros(()), []
        counts: dict[str, int] = {}
        for variables in [(0,)] if len(clusters) == 1 else [(0,), (1,), (0, 1)]:
            sums, n = _sum_by_cluster(blocks, [len(grouping.levels) for grouping in clusters], variables)
            name = clusters[variables[0]].node.text
            if counts.setdefault(name, len(sums)) < 2:
                raise InputError(
                    f"<option:cluster>: {name} has a single cluster in the rows used, and needs two or more.",
                    "clusters",
                )
            meats.append((1 if len(variables) == 1 else -1) * (sums.T @ sums))
            meat = meat + meats[-1] * len(sums) / (len(sums) - 1)
        factor, df = 1.0, None
        if linearization.residual_df is not None:
            factor, df = (n - 1) / max(n - scores.count_parameters(clusters), 1), min(counts.values()) - 1
        matrix, bread = (
            _build_sandwich(linearization, meat, factor),
            _transform_matrix(linearization, linearization.bread),
        )
        return CovarianceEstimate(
            matrix=matrix,
            df=df,
            meat=sum(meats[1:], meats[0]),
            single_cluster=scores.find_single_cluster_space(clusters, bread, meats[:2]),
            cluster_counts=counts,
            messages=_check_clusters(counts, matrix),
        )


# By the kind of standard errors: a function of the cluster variables.
COVARIANCE_ESTIMATORS: dict[str, Callable[[Sequence[Grouping]], CovarianceEstimator]] = {
    "classical": lambda clusters: ClassicalCovariance(),
    **{
        kind: partial(lambda kind, clusters: RobustCovariance(kind), kind)
        for kind in ("hc0", "hc1", "hc2", "hc3", "robust")
    },
    "cluster": ClusterCovariance,
}


def _transform_matrix(linearization: Linearization, matrix: FloatArray) -> FloatArray:
    jacobian = linearization.jacobian
    return matrix if jacobian is None else jacobian @ matrix @ jacobian.T


def _build_sandwich(linearization: Linearization, meat: FloatArray, factor: float) -> FloatArray:
    matrix = factor * linearization.bread @ meat @ linearization.bread
    return _transform_matrix(linearization, (matrix + matrix.T) / 2)


def _compute_row_meat(padded_bread: FloatArray, exponent: int, block: ScoreBlock) -> tuple[Gram, float]:
    weights = block.score**2 if block.frequency_weights is None else block.score**2 / block.frequency_weights
    if exponent:
        complement = 1 - block.compute_leverage(padded_bread)
        weights = np.where(complement > LEVERAGE_TOLERANCE, weights / complement**exponent, 0.0)
    return block.x.compute_gram(weights), block.observation_count


def _sum_by_cluster(
    blocks: PartitionStore[ScoreBlock], level_counts: Sequence[int], variables: tuple[int, ...]
) -> tuple[FloatArray, float]:
    """The scores of each cluster of the crossed `variables`, which may span blocks, and the number of observations."""

    def encode_clusters(block: ScoreBlock) -> tuple[IntArray, IntArray]:
        keys = block.cluster_codes[variables[0]].astype(np.intp)
        return renumber_codes(keys if len(variables) == 1 else keys * level_counts[1] + block.cluster_codes[1])

    def sum_block(block: ScoreBlock) -> tuple[IntArray, FloatArray, float]:
        keys, codes = encode_clusters(block)
        return keys, block.x.sum_by_group(block.score, codes, len(keys)), block.observation_count

    all_keys = np.arange(level_counts[variables[0]])
    if len(variables) > 1:
        all_keys = renumber_codes(np.concatenate(list(blocks.map(lambda block: encode_clusters(block)[0]))))[0]
    column_count = blocks.map_first(lambda block: block.x.column_count)
    blocks.executor.require_memory(16 * len(all_keys) * column_count, "The clusters' scores", "use fewer clusters")
    totals, is_present, n = np.zeros((len(all_keys), column_count)), np.zeros(len(all_keys), bool), 0.0
    for keys, sums, observation_count in blocks.map(sum_block):
        indices = keys if len(variables) == 1 else np.searchsorted(all_keys, keys)
        totals[indices] += sums
        is_present[indices] = True
        n += observation_count
    return totals if is_present.all() else totals[is_present], n


def _check_clusters(counts: Mapping[str, int], matrix: FloatArray) -> list[Message]:
    advice = f"With fewer than about {FEW_CLUSTERS}, clustered standard errors tend to be too small."
    warnings = [
        make_warning("few_clusters", f"{name} has only {count} clusters. {advice}")
        for name, count in counts.items()
        if count < FEW_CLUSTERS
    ]
    scale = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
    if len(counts) > 1 and np.linalg.eigvalsh(matrix / scale / scale[:, None])[0] < -1e-10:
        text = (
            "The two-way covariance is not positive definite, so an estimate with a negative variance has no standard "
            f"error or test. Cluster on one variable, such as {max(counts, key=counts.__getitem__)}."
        )
        warnings.append(make_warning("indefinite_covariance", text))
    return warnings
