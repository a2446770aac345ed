"""Firth's penalized likelihood:  ℓ(β) + ½ log |I(β)|,  with I = X′WX the expected information.

Its gradient adds ½ Σ hᵢ (w′/w)ᵢ xᵢ, where h is the leverage and w′/w = 2f′/f − f/F + f/(1 − F).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.observations import DesignBlock
from binfit.estimators.base import Estimate, LikelihoodSummary, Maximization, ModelData, ModelOptions
from binfit.estimators.binomial import require_optimum
from binfit.estimators.glm import build_glm_estimate, fit_null_model
from binfit.estimators.likelihood import BinomialLikelihood
from binfit.linalg.cholesky import Cholesky
from binfit.linalg.matrix import pad_with_zeros
from binfit.links import Link
from binfit.optimize.newton import Evaluation, constrain_objective, maximize_objective


class PenalizedLikelihood(NamedTuple):
    """The information approximates the Hessian; the solver's secant updates add the penalty's part."""

    likelihood: BinomialLikelihood

    def __call__(self, beta: FloatArray, with_curvature: bool) -> Evaluation:
        evaluation = self.likelihood._replace(information="expected")(beta, True)
        information = evaluation.curvature
        assert isinstance(information, Cholesky)
        compute_gradient = partial(
            _compute_penalty_gradient, self.likelihood.link, beta, pad_with_zeros(information.inverse)
        )
        gradient = evaluation.gradient + self.likelihood.blocks.sum(compute_gradient) / 2
        return evaluation._replace(value=evaluation.value + information.log_determinant / 2, gradient=gradient)


def _compute_penalty_gradient(
    link: Link, beta: FloatArray, padded_inverse: FloatArray, block: DesignBlock
) -> FloatArray:
    eta = block.compute_eta(beta)
    event_score, non_event_score = link.likelihood_terms(eta, 1.0).score, -link.likelihood_terms(eta, -1.0).score
    leverage = block.apply_weights(event_score * non_event_score) * block.x.compute_quadratic_forms(padded_inverse)
    weight_derivative = 2 * link.log_density_derivative(eta) - event_score + non_event_score
    return block.x.multiply_transpose(np.where(leverage > 0, leverage * weight_derivative, 0.0))


def fit_firth(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    likelihood = BinomialLikelihood(data.merged_blocks, options.link, options.information or "expected")
    objective, (null, null_parameters) = PenalizedLikelihood(likelihood), fit_null_model(data, options.link)
    optimum = require_optimum(objective, null_parameters if start is None else data.basis.to_working(start))

    def compute_likelihood_ratio() -> float:
        """The null model keeps the full model's penalty."""
        if not len(slopes := np.eye(len(null_parameters))[int(data.spec.formula.intercept) :]):
            return 0.0
        restricted = maximize_objective(
            constrain_objective(objective, slopes), null_parameters, decrement_tolerance=1e-12
        )
        return 2 * (optimum.value - restricted.value)

    evaluation = likelihood(optimum.beta + optimum.step, True)
    summary = LikelihoodSummary(
        value=evaluation.value,
        null_value=null.value,
        parameter_count=len(null_parameters),
        penalized_value=optimum.value,
        compute_likelihood_ratio=compute_likelihood_ratio,
    )
    return build_glm_estimate(data, likelihood, Maximization(data.basis, objective, optimum), evaluation, summary)
