"""Probit with one continuous endogenous variable e = z′π + v, by joint maximum likelihood.

    ℓ = Σ w [log Φ(±(x′b + c v)) + log φ(v/σ) − log σ]

The structural coefficients are β = b / √(1 + c²σ²), and the errors' correlation is ρ = cσ / √(1 + c²σ²).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from binfit.arrays import FloatArray
from binfit.design.groups import Grouping
from binfit.errors import InputError, quote_text
from binfit.estimators.base import (
    Estimate,
    InstrumentDiagnostics,
    LikelihoodSummary,
    ModelData,
    ModelOptions,
    describe_dropped_columns,
)
from binfit.estimators.binomial import Separated, fit_binomial, require_optimum
from binfit.estimators.identification import search_single_cluster_space
from binfit.estimators.in_memory import InMemoryRows, gather_rows
from binfit.estimators.in_memory_scores import InMemoryScores
from binfit.estimators.instrumental.diagnostics import compute_first_stages
from binfit.estimators.instrumental.two_stage import (
    InstrumentedDesign,
    build_instrumented_design,
    fit_regression,
    project_design,
)
from binfit.estimators.likelihood import BinomialLikelihood, compute_row_terms, get_max_abs
from binfit.estimators.separation import make_separation_error
from binfit.execution.store import PartitionStore
from binfit.inference.covariance import CovarianceEstimate, CovarianceEstimator
from binfit.inference.distributions import JointTest, compute_joint_test
from binfit.inference.scores import Linearization, ScoreBlock
from binfit.inference.wald import Covariance, SingleClusterSpace
from binfit.linalg.cholesky import Cholesky
from binfit.links import PROBIT
from binfit.optimize.newton import Evaluation

_REMEDY = "Two-stage least squares (<option:model=lpm>) works there."


class _JointLikelihood(NamedTuple):
    """Its parameters are b, c, π and log σ."""

    rows: InMemoryRows
    x: FloatArray
    z: FloatArray
    endogenous: FloatArray

    def evaluate_rows(self, parameters: FloatArray, rows: slice) -> tuple[Evaluation, FloatArray, FloatArray]:
        """With each row's gradient, and the negated Hessian."""
        x, z, weights, k = self.x[:, rows], self.z[:, rows], self.rows.weights[rows], len(self.x)
        c, precision = parameters[k], np.exp(-2 * parameters[-1])
        v = self.endogenous[rows] - parameters[k + 1 : -1] @ z
        block = self.rows.to_block(self.x).take_rows(rows)
        eta = block.compute_eta(parameters[:k]) + c * v
        log_likelihood, score, curvature = compute_row_terms(PROBIT, block, eta, "observed")
        eta_gradients, normal_score = np.vstack([x, v, -c * z, np.zeros(len(v))]), weights * v * precision
        gradients = eta_gradients * score
        gradients[k + 1 : -1] += z * normal_score
        gradients[-1] = normal_score * v - weights
        triangle = np.zeros((len(parameters), len(parameters)))
        triangle[k, k + 1 : -1], triangle[-1, k + 1 : -1], triangle[-1, -1] = (
            z @ score,
            2 * z @ normal_score,
            normal_score @ v,
        )
        triangle[k + 1 : -1, k + 1 : -1] = z * weights @ z.T * precision / 2
        value = (
            log_likelihood.sum() - normal_score @ v / 2 - weights.sum() * (parameters[-1] + math.log(2 * math.pi) / 2)
        )
        evaluation = Evaluation(float(value), gradients.sum(axis=1), None, get_max_abs(eta))
        return evaluation, gradients, eta_gradients * curvature @ eta_gradients.T + triangle + triangle.T

    def __call__(self, parameters: FloatArray, with_curvature: bool) -> Evaluation:
        ranges = self.rows.split_rows(len(parameters))
        evaluations, hessians = zip(
            *self.rows.executor.map(lambda rows: self.evaluate_rows(parameters, rows)[::2], ranges)
        )
        values, gradients, _, max_etas = zip(*evaluations)
        return Evaluation(sum(values), np.sum(gradients, axis=0), Cholesky(np.sum(hessians, axis=0)), max(max_etas))

    def to_structural(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """β followed by atanh ρ, and their Jacobian."""
        k, sigma = len(self.x), math.exp(parameters[-1])
        ratio = parameters[k] * sigma
        root, ratio_gradient = math.sqrt(1 + ratio**2), np.zeros(len(parameters))
        ratio_gradient[k], ratio_gradient[-1] = sigma, ratio
        jacobian = np.eye(k, len(parameters)) / root - np.outer(parameters[:k], ratio_gradient) * ratio / root**3
        return np.append(parameters[:k] / root, math.asinh(ratio)), np.vstack([jacobian, ratio_gradient / root])


class _JointScores(NamedTuple):
    likelihood: _JointLikelihood
    design: InstrumentedDesign
    parameters: FloatArray

    def get_blocks(self, clusters: Sequence[Grouping], needs_leverage: bool) -> PartitionStore[ScoreBlock]:
        rows, ranges = self.likelihood.rows, self.likelihood.rows.split_rows(len(self.parameters))
        gradients = np.hstack(
            list(rows.executor.map(lambda part: self.likelihood.evaluate_rows(self.parameters, part)[1], ranges))
        )
        ones = np.ones(len(rows.y))
        return InMemoryScores(rows=rows, x=gradients, score=ones, curvature=ones).get_blocks(clusters, needs_leverage)

    def count_parameters(self, clusters: Sequence[Grouping]) -> int:
        return len(self.parameters)

    def find_single_cluster_space(
        self, clusters: Sequence[Grouping], bread: FloatArray, meats: Sequence[FloatArray]
    ) -> SingleClusterSpace | None:
        rows = self.likelihood.rows
        return search_single_cluster_space(
            rows, project_design(rows, self.design), rows.encode_clusters(clusters), bread[:-1, :-1]
        )


def fit_instrumented_probit(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    data = data.expand_counts()
    spec, rows, last = data.spec, gather_rows(data), len(data.spec.columns) - 1
    if spec.codings[-len(spec.formula.endogenous)].column_range.start != last or len(np.unique(rows.x[last])) <= 2:
        raise InputError(
            f"A probit with instruments needs one continuous endogenous variable; {quote_text(spec.columns[-1])} is "
            f"binary, a factor or one of several. {_REMEDY}",
            "instruments",
        )
    design = build_instrumented_design(spec, rows)
    x, z = (np.vstack([design.exogenous, columns]) for columns in (design.endogenous, design.instruments))
    likelihood = _JointLikelihood(rows, x, z, design.endogenous[0])
    optimum = require_optimum(likelihood, _fit_control_function(data, likelihood, design))
    assert isinstance(optimum.point.curvature, Cholesky)
    parameters = optimum.beta + optimum.step
    structural, jacobian = likelihood.to_structural(parameters)
    scale = design.loadings[-1, -1]  # the endogenous column may have been rescaled

    def test_instruments(estimator: CovarianceEstimator, covariance: CovarianceEstimate) -> InstrumentDiagnostics:
        diagnostics = compute_first_stages(rows, design, spec.columns[-1:], estimator)
        # ρ is identified by the same instruments as the endogenous coefficient.
        is_identified = ~np.isnan(Covariance(covariance.matrix[:-1, :-1], None, covariance.single_cluster).diagonal[-1])
        variance, rho = covariance.matrix[-1, -1] if is_identified else math.nan, math.tanh(structural[-1])
        test = JointTest(test="endogeneity (rho = 0)", **compute_joint_test(structural[-1] ** 2 / variance, 1))
        std_error = (1 - rho**2) * float(np.sqrt(variance))
        return replace(
            diagnostics, tests=[*diagnostics.tests, test], rho=rho * math.copysign(1, scale), rho_std_error=std_error
        )

    kept, value = np.append(design.basis.kept, last), optimum.value + float(rows.weights.sum()) * math.log(abs(scale))
    scores = _JointScores(likelihood, design, parameters)
    return Estimate(
        data=data,
        coefficients=structural[:-1] @ design.loadings,
        kept=kept,
        aliases=np.pad(design.basis.aliases, ((0, 0), (0, 1))),
        parameters=structural[:-1],
        coordinates=design.loadings,
        linearization=Linearization(bread=optimum.point.curvature.inverse, scores=scores, jacobian=jacobian),
        summary=LikelihoodSummary(value=value, null_value=math.nan, parameter_count=len(parameters)),
        test_instruments=test_instruments,
        messages=describe_dropped_columns(spec, kept),
    )


def _fit_control_function(data: ModelData, likelihood: _JointLikelihood, design: InstrumentedDesign) -> FloatArray:
    """The two-step estimate, which starts the joint fit and detects separation."""
    spec, rows = data.spec, likelihood.rows
    first_stage, weight = fit_regression(rows, likelihood.endogenous, likelihood.z), float(rows.weights.sum())
    basis, x = rows.transform_columns(np.vstack([likelihood.x, first_stage.residuals]), spec.formula.intercept)
    if len(x) <= len(likelihood.x):
        raise InputError(
            f"The instruments predict {quote_text(spec.columns[-1])} exactly, or not at all. {_REMEDY}", "instruments"
        )
    optimum = fit_binomial(BinomialLikelihood(rows.to_blocks(x), PROBIT), basis, weight, np.zeros(len(x)))
    if isinstance(optimum, Separated):
        changes = np.abs(basis.to_user(optimum.separation.directions)[:, :-1] @ design.loadings).max(axis=0)
        changes *= rows.x[: len(spec.columns)].std(axis=1)
        terms = [coding.label for coding in spec.codings if changes[coding.column_range].max() > 1e-3 * changes.max()]
        raise make_separation_error(
            terms, optimum.separation.row_count, len(rows.y), f"Remove that predictor. {_REMEDY}"
        )
    log_sigma = math.log(rows.weights @ first_stage.residuals**2 / weight) / 2
    return np.concatenate([basis.to_user(optimum.beta), first_stage.coefficients, [log_sigma]])
