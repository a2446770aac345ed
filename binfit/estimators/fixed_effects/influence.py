"""The variance of any function of β and the absorbed effects, from each row's influence on both."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from binfit.arrays import FloatArray
from binfit.estimators.fixed_effects.panel import Panel
from binfit.estimators.fixed_effects.projection import Projection
from binfit.estimators.in_memory_scores import InMemoryScores
from binfit.inference.covariance import CovarianceEstimate, CovarianceEstimator
from binfit.inference.scores import Linearization
from binfit.inference.uncertainty import VarianceParts

_BATCH_SIZE = 8


class Influence(Struct, frozen=True, kw_only=True):
    panel: Panel
    projection: Projection  # under the fit's weights
    linearization: Linearization
    loadings: FloatArray  # one row for each column of the scores: how it moves β and the effects

    def compute_variances(
        self, estimator: CovarianceEstimator, covariance: CovarianceEstimate, gradients: FloatArray
    ) -> VarianceParts:
        bread, scores = self.linearization.bread, self.linearization.scores
        assert isinstance(scores, InMemoryScores)
        slope_count = self.loadings.shape[1] - self.panel.column_effects.shape[1]
        nested_variances, parts = self._compute_nested_variances(), []
        leverage = None
        if (
            len(scores.rows.groups) == 1 and covariance.meat is not None and not covariance.cluster_counts
        ):  # for HC2 and HC3
            leverage = scores.compute_absorbed_leverage() + scores.curvature * np.einsum(
                "ij,ij->j", bread @ scores.x, scores.x
            )
        for start in range(0, len(gradients), _BATCH_SIZE):
            batch = gradients[start : start + _BATCH_SIZE]
            effect_gradients = self.panel.to_sorted_order(batch[:, slope_count:])
            effect_steps, slope_steps = self.projection.solve(effect_gradients), batch @ self.loadings.T
            slope_gradients = np.linalg.solve(bread, slope_steps.T).T
            model_based = (slope_gradients * slope_steps).sum(axis=1) + (effect_gradients * effect_steps).sum(axis=1)
            variances = self.linearization.error_variance * model_based
            if covariance.meat is not None:
                influences = np.dot(slope_steps, scores.x) + self.projection.factors.expand_effects(effect_steps)
                derived = replace(scores, x=influences, designs=(), slope_count=len(scores.x), leverage=leverage)
                linearization = replace(self.linearization, bread=np.eye(len(batch)), scores=derived)
                variances = np.diag(estimator.estimate_covariance(linearization).matrix)
            omitted = (np.square(effect_gradients) @ nested_variances.T).max(axis=1)
            if covariance.single_cluster:
                omitted += covariance.single_cluster.compute_omitted_variances(slope_gradients)
            parts.append((variances, omitted, omitted / np.maximum(model_based, 1e-300)))
        return VarianceParts(*map(np.concatenate, zip(*parts)))

    def _compute_nested_variances(self) -> FloatArray:
        """One row for each factor: the model-based variance of each effect whose group lies within one cluster."""
        factors = self.projection.factors
        variances, start = np.zeros((len(factors.sizes), sum(factors.sizes))), 0
        for row, codes, size in zip(variances, factors.codes, factors.sizes):
            is_within = np.zeros(size, bool)
            for clusters in self.panel.rows.cluster_cache.values():  # those of this fit's covariance
                cluster_by_group = np.zeros(size, clusters.dtype)
                cluster_by_group[codes] = clusters
                is_within |= np.bincount(codes, cluster_by_group.take(codes) != clusters) == 0
            row[start : (start := start + size)] = is_within / np.bincount(codes, self.projection.weights)
        return variances
