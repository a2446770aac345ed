"""A likelihood with absorbed effects, η = x′β + Dα, and Fernández-Val and Weidner's correction of its bias.

Newton's step eliminates α:  H̃ = X′WX − (D′WX)′ (D′WD)⁻¹ D′WX.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.observations import DesignBlock
from binfit.estimators.fixed_effects.projection import AbsorbedFactors, Projection, RowChunk
from binfit.estimators.likelihood import compute_row_terms, get_max_abs
from binfit.estimators.separation import OVERLAP_TOLERANCE
from binfit.linalg.cholesky import Cholesky
from binfit.links import LikelihoodTerms, Link
from binfit.optimize.newton import Evaluation, Optimum, maximize_objective


class _SchurCurvature(NamedTuple):
    projection: Projection
    regression: FloatArray  # of the columns on the factors
    schur_complement: Cholesky

    def solve(self, vector: FloatArray, /) -> FloatArray:
        beta_part, effects = np.split(vector, [len(self.regression)])
        step = self.schur_complement.solve(beta_part - self.regression @ effects)
        return np.concatenate([step, self.projection.solve(effects[None])[0] - step @ self.regression])


class AbsorbedLikelihood(NamedTuple):
    """Its parameters are β followed by α."""

    block: DesignBlock
    x: FloatArray
    factors: AbsorbedFactors
    link: Link

    def __call__(self, parameters: FloatArray, with_curvature: bool) -> Evaluation:
        self.factors.executor.report_progress("Fitting", None)
        weights = np.empty(self.block.x.row_count if with_curvature else 0)
        parts = list(self.factors.executor.map(partial(self._evaluate_chunk, parameters, weights), self.factors.chunks))
        values, gradients, grams, sums, max_abs_etas = zip(*parts)
        level_sums, curvature = self.factors.combine_sums(sums), None
        if with_curvature:
            projection = Projection(self.factors, weights)
            regression = projection.solve(level_sums[1:])
            curvature = _SchurCurvature(projection, regression, Cholesky(sum(grams) - regression @ level_sums[1:].T))
        return Evaluation(sum(values), np.concatenate([sum(gradients), level_sums[0]]), curvature, max(max_abs_etas))

    def _evaluate_chunk(
        self, parameters: FloatArray, weights: FloatArray, chunk: RowChunk
    ) -> tuple[float, FloatArray, FloatArray, tuple[FloatArray, FloatArray], float]:
        x, block = self.x[:, chunk.rows], self.block.take_rows(chunk.rows)
        eta = self._compute_chunk_eta(parameters, chunk)
        log_likelihood, score, curvature = compute_row_terms(self.link, block, eta, "observed")
        stacked = np.empty((1 + len(x) * bool(len(weights)), len(eta)))
        stacked[0] = score
        if len(weights):
            weights[chunk.rows] = curvature
            np.multiply(x, curvature, out=stacked[1:])
        return (
            float(log_likelihood.sum()),
            np.dot(x, score),
            np.dot(stacked[1:], x.T),
            chunk.sum_by_level(stacked, self.factors.other_level_count),
            get_max_abs(eta),
        )

    def _compute_chunk_eta(self, parameters: FloatArray, chunk: RowChunk) -> FloatArray:
        eta = (
            chunk.expand_effects(parameters[len(self.x) :], self.factors.first_level_count)
            + parameters[: len(self.x)] @ self.x[:, chunk.rows]
        )
        return np.asarray(eta if self.block.offset is None else eta + self.block.offset[chunk.rows])

    def compute_eta(self, parameters: FloatArray) -> FloatArray:
        return np.concatenate(
            list(self.factors.executor.map(partial(self._compute_chunk_eta, parameters), self.factors.chunks))
        )

    def compute_terms(self, parameters: FloatArray, information: str) -> LikelihoodTerms:
        def compute_chunk_terms(chunk: RowChunk) -> LikelihoodTerms:
            return compute_row_terms(
                self.link, self.block.take_rows(chunk.rows), self._compute_chunk_eta(parameters, chunk), information
            )

        return LikelihoodTerms(
            *map(np.concatenate, zip(*self.factors.executor.map(compute_chunk_terms, self.factors.chunks)))
        )

    def compute_start(self) -> FloatArray:
        block, starts = self.block, self.factors.bounds[:-1]
        weight = np.add.reduceat(block.weights, starts)
        first_effects = self.link.inverse(np.add.reduceat(block.apply_weights(block.y), starts) / weight)
        if block.offset is not None:
            first_effects -= np.add.reduceat(block.apply_weights(block.offset), starts) / weight
        return np.concatenate([np.zeros(len(self.x)), first_effects, np.zeros(self.factors.other_level_count)])

    def compute_eta_change(self, direction: FloatArray) -> FloatArray:
        """The change in each row's η along `direction` in the parameters."""
        return self._replace(block=self.block._replace(offset=None)).compute_eta(direction)


class Divergence(NamedTuple):
    separated_rows: BoolArray  # predicted perfectly
    direction: FloatArray


def fit_absorbed(likelihood: AbsorbedLikelihood) -> Optimum | Divergence | None:
    """The optimum, a Divergence under separation, or None if the fit does not converge.

    A linear program over all effects would be too large. Under separation, Newton's steps converge to a separating
    direction, which is then verified in every row.
    """
    y, parameters = likelihood.block.y, likelihood.compute_start()
    signs = (y == 1).astype(float) - (y == 0)
    for _ in range(20):
        optimum = maximize_objective(likelihood, parameters, max_iterations=12)
        parameters = optimum.beta
        curvature = optimum.point.curvature or likelihood(parameters, True).curvature
        assert curvature is not None
        step = curvature.solve(optimum.point.gradient)
        if optimum.converged and get_max_abs(likelihood.compute_eta_change(step)) < OVERLAP_TOLERANCE:
            return optimum
        for direction in (parameters, step):
            eta_change = likelihood.compute_eta_change(direction)
            margin = np.where(signs == 0, -np.abs(eta_change), eta_change * signs)
            if margin.max() > OVERLAP_TOLERANCE and margin.min() > -1e-6 * margin.max():
                return Divergence(margin > 1e-4 * margin.max(), direction)
    return None


class Bias(NamedTuple):
    score_bias: FloatArray  # the bias of each row's score due to estimation error in its effects
    variances: FloatArray  # of each group's effect


def compute_incidental_bias(
    link: Link, eta: FloatArray, weights: FloatArray, sampling_weights: FloatArray | None, groups: Sequence[IntArray]
) -> Bias:
    """The score bias is w f′/f / (2 Σ w), summed over the factors in `groups`, where w is `weights`.

    Under `survey` weights ω, 1/Σw becomes Σωw/(Σw)², and the residual covariance between a row's score and its
    curvature is added.
    """
    log_density_derivative = link.log_density_derivative(eta)
    score_bias, variances = np.zeros(len(eta)), []
    for codes in groups:
        effect_variances = inverse = 1 / np.bincount(codes, weights)
        if sampling_weights is not None:
            effect_variances = np.bincount(codes, weights * sampling_weights) * inverse**2
            skew = (
                log_density_derivative - link.likelihood_terms(eta, 1.0).score - link.likelihood_terms(eta, -1.0).score
            )
            score_bias -= weights * skew * (sampling_weights * inverse.take(codes) - effect_variances.take(codes))
        score_bias += weights * log_density_derivative * effect_variances.take(codes) / 2
        variances.append(effect_variances)
    return Bias(score_bias, np.concatenate(variances))
