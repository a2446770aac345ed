"""Logit, probit and cloglog with absorbed effects: conditional, bias-corrected or uncorrected."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from binfit.arrays import FloatArray
from binfit.design.conditioning import Basis
from binfit.errors import EstimationError, InputError, format_count, format_list
from binfit.estimators.base import Estimate, GroupedTerms, LikelihoodSummary, Maximization, ModelData, ModelOptions
from binfit.estimators.binomial import require_optimum
from binfit.estimators.fixed_effects.conditional import GroupScores, is_well_determined
from binfit.estimators.fixed_effects.conditional_likelihood import ConditionalLikelihood, build_group_batches
from binfit.estimators.fixed_effects.influence import Influence
from binfit.estimators.fixed_effects.likelihood import (
    AbsorbedLikelihood,
    Bias,
    Divergence,
    compute_incidental_bias,
    fit_absorbed,
)
from binfit.estimators.fixed_effects.panel import Panel, build_panel, drop_panel_rows, require_variation
from binfit.estimators.fixed_effects.projection import Projection
from binfit.estimators.in_memory import gather_rows, is_nested
from binfit.estimators.in_memory_scores import InMemoryScores
from binfit.estimators.likelihood import compute_grouped_terms, fit_null, get_max_abs
from binfit.estimators.separation import make_separation_error
from binfit.inference.scores import Linearization
from binfit.linalg.cholesky import Cholesky
from binfit.messages import Message
from binfit.optimize.newton import Optimum, maximize_objective

MAX_CONDITIONAL_GROUP_SIZE = 50  # the mean, for the default
MIN_CORRECTED_GROUP_SIZE = 5  # the mean; see the simulation in the manual


class _Problem(Struct, frozen=True):
    data: ModelData
    panel: Panel
    basis: Basis
    likelihood: AbsorbedLikelihood  # in working coordinates

    def make_estimate(
        self, method: str, parameters: FloatArray, linearization: Linearization, summary: LikelihoodSummary
    ) -> Estimate:
        return Estimate(
            data=self.data,
            coefficients=self.basis.to_user(parameters),
            kept=self.basis.kept,
            aliases=self.basis.aliases,
            parameters=parameters,
            coordinates=self.basis,
            linearization=linearization,
            summary=summary,
            absorbed=self.panel.to_absorbed_estimate(),
            method=method,
            messages=self.panel.describe_dropped(self.data.spec, self.basis.kept),
        )


def fit_fixed_effects(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    panel = build_panel(data, gather_rows(data), is_binomial=True)
    method = _choose_method(panel, options)
    if method == "conditional" and panel.rows.trials is not None:
        return _fit_conditional_counts(data, options)
    separated_count = 0.0
    while True:
        rows = panel.rows
        basis, x = rows.transform_columns(rows.x, pivot_order=data.spec.pivot_order)
        require_variation(x)
        problem = _Problem(
            data, panel, basis, AbsorbedLikelihood(rows.to_block(x), x, panel.projection.factors, options.link)
        )
        result = _fit_conditional(problem) if method == "conditional" else _fit_with_effects(problem, method, options)
        if isinstance(result, Estimate):
            break
        count = float(rows.counts @ result.separated_rows)
        if not options.drop_separated or result.separated_rows.all():
            remedy = "Remove that predictor, or use <option:drop_separated> to exclude those rows."
            if result.separated_rows.all():
                remedy = "Use fewer predictors or absorbed factors, or <option:model=lpm>."
            raise make_separation_error(
                _find_separating_terms(problem, result), count, float(rows.counts.sum()), remedy
            )
        separated_count += count
        panel = drop_panel_rows(data, panel, result.separated_rows)
    if not separated_count:
        return result
    note = Message("separated_rows", f"Dropped {format_count(separated_count, 'row')} predicted perfectly.")
    return replace(result, separated_count=round(separated_count), messages=[note, *result.messages])


def _choose_method(panel: Panel, options: ModelOptions) -> str:
    mean_size = float(panel.rows.counts.sum()) / panel.projection.factors.first_level_count
    can_condition = options.model == "logit" and len(panel.factors) == 1
    method = options.method or (
        "conditional" if can_condition and mean_size <= MAX_CONDITIONAL_GROUP_SIZE else "corrected"
    )
    if method == "corrected" and (len(panel.factors) > 2 or mean_size < MIN_CORRECTED_GROUP_SIZE):
        reason = "covers one or two absorbed factors"
        if len(panel.factors) <= 2:
            reason = (
                f"needs groups of {MIN_CORRECTED_GROUP_SIZE} rows or more on average, and these have {mean_size:.1f}"
            )
        raise InputError(
            f"Fixed effects bias a {options.model}, and the correction {reason}. The choices: a logit with one "
            "absorbed factor (<option:fe_method=conditional>; write the others as factor() terms), "
            "<option:model=lpm>, or <option:fe_method=uncorrected>, which keeps the bias.",
            "fe_method",
        )
    return method


def _find_separating_terms(problem: _Problem, divergence: Divergence) -> list[str]:
    direction = problem.basis.to_user(divergence.direction[: len(problem.likelihood.x)])
    eta_changes = np.abs(direction) * np.abs(problem.panel.rows.x).max(axis=1)
    threshold = 1e-2 * get_max_abs(problem.likelihood.compute_eta_change(divergence.direction))
    terms = [
        coding.label
        for coding in problem.data.spec.codings
        if eta_changes[coding.column_range].max(initial=0) > threshold
    ]
    return terms or [f"The absorbed {format_list(factor.label for factor in problem.panel.factors)}"]


def _maximize_likelihood(likelihood: AbsorbedLikelihood) -> Optimum | Divergence:
    if (result := fit_absorbed(likelihood)) is None:
        raise EstimationError(
            "The fit with absorbed effects did not converge, which suggests separation within groups. "
            "Use fewer predictors, or <option:model=lpm>.",
            "convergence",
        )
    return result


def _fit_conditional_counts(data: ModelData, options: ModelOptions) -> Estimate:
    """The conditional likelihood has no fitted values, so the dispersion is that of the model with dummies."""
    estimate = fit_fixed_effects(data.expand_counts(), options, None)
    dummies = fit_fixed_effects(data, replace(options, method="uncorrected"), None).summary
    assert isinstance(dummies, LikelihoodSummary) and dummies.grouped and estimate.summary
    pearson = dummies.grouped.pearson, round(dummies.grouped.row_count) - dummies.parameter_count
    return replace(estimate, summary=replace(estimate.summary, pearson=pearson))


def _fit_conditional(problem: _Problem) -> Estimate | Divergence:
    rows, x = problem.panel.rows, problem.likelihood.x
    if rows.sampling_weights is not None and not is_nested(rows.groups[0], rows.sampling_weights):
        raise InputError(
            "A conditional logit needs one sampling weight for each group. Use <option:fe_method=corrected>.", "weights"
        )
    likelihood = ConditionalLikelihood(build_group_batches(rows, x))
    optimum = maximize_objective(likelihood, np.zeros(len(x)), max_iterations=20)
    if not is_well_determined(optimum, x):
        if isinstance(divergence := _maximize_likelihood(problem.likelihood), Divergence):
            return divergence
        optimum = require_optimum(likelihood, optimum.beta)
    assert isinstance(optimum.point.curvature, Cholesky)
    parameters, null_value = optimum.beta + optimum.step, likelihood(np.zeros(len(x)), False).value
    linearization = Linearization(
        bread=optimum.point.curvature.inverse, scores=GroupScores(rows, x, likelihood, parameters)
    )
    summary = LikelihoodSummary(
        value=optimum.value,
        null_value=null_value,
        parameter_count=len(x),
        compute_likelihood_ratio=lambda: 2 * (optimum.value - null_value),
    )
    estimate = problem.make_estimate("conditional", parameters, linearization, summary)
    return replace(estimate, maximization=Maximization(problem.basis, likelihood, optimum))


def _linearize_likelihood(
    problem: _Problem, parameters: FloatArray, information: str
) -> tuple[InMemoryScores, FloatArray, Projection, FloatArray]:
    """The scores of the weighted-demeaned columns, the bread, the projection, and the columns' effects."""
    rows, likelihood = problem.panel.rows, problem.likelihood
    _, score, weights = likelihood.compute_terms(parameters, information)
    projection, x = Projection(likelihood.factors, weights), likelihood.x.copy()
    column_effects = projection.demean_columns(x)
    gram = rows._replace(weight=weights).to_blocks(x).sum(lambda block: block.x.compute_gram(block.weight))
    scores = InMemoryScores(rows=rows, x=x, score=score, curvature=weights, designs=[likelihood.x])
    return scores, Cholesky(gram.to_dense()).inverse, projection, column_effects


def _compute_bias(problem: _Problem, parameters: FloatArray, weights: FloatArray) -> Bias:
    rows, likelihood = problem.panel.rows, problem.likelihood
    return compute_incidental_bias(
        likelihood.link, likelihood.compute_eta(parameters), weights, rows.sampling_weights, rows.groups
    )


def _correct_parameters(problem: _Problem, parameters: FloatArray) -> tuple[FloatArray, float]:
    """The corrected slopes with the effects refitted at them, and the log-likelihood there."""
    likelihood, slope_count = problem.likelihood, len(problem.likelihood.x)
    scores, bread, _, column_effects = _linearize_likelihood(problem, parameters, "expected")
    correction = bread @ np.dot(scores.x, _compute_bias(problem, parameters, scores.curvature).score_bias)
    slopes, effects = parameters[:slope_count] + correction, parameters[slope_count:] - correction @ column_effects
    del scores
    block = likelihood.block._replace(offset=likelihood.block.compute_eta(slopes))
    refit = maximize_objective(likelihood._replace(block=block, x=likelihood.x[:0]), effects, decrement_tolerance=1e-12)
    if not refit.converged:
        raise EstimationError("The corrected effects did not converge. Use <option:model=lpm>.", "convergence")
    return np.concatenate([slopes, refit.beta + refit.step]), refit.value


def _fit_with_effects(problem: _Problem, method: str, options: ModelOptions) -> Estimate | Divergence:
    panel, basis, likelihood = problem.panel, problem.basis, problem.likelihood
    rows, factors, slope_count = panel.rows, likelihood.factors, len(likelihood.x)
    if isinstance(optimum := _maximize_likelihood(likelihood), Divergence):
        return optimum
    parameters, value = optimum.beta + optimum.step, optimum.value
    if method == "corrected":
        parameters, value = _correct_parameters(problem, parameters)
    scores, bread, projection, column_effects = _linearize_likelihood(
        problem, parameters, options.information or "expected"
    )
    weight, mean = float(rows.weights.sum()), float(np.average(rows.y, weights=rows.weight))
    null = fit_null(rows.to_blocks(likelihood.x), likelihood.link, True, rows.offset is not None, weight, mean)
    grouped = None
    if rows.trials is not None:
        terms = compute_grouped_terms(
            likelihood.link, likelihood.block, likelihood.compute_eta(parameters), rows.trials
        )
        grouped = GroupedTerms(*terms, float((rows.counts / rows.trials).sum()))
    summary = LikelihoodSummary(
        value=value, null_value=null.value, parameter_count=slope_count + panel.parameter_count, grouped=grouped
    )
    linearization = Linearization(bread=bread, scores=scores)
    estimate = problem.make_estimate(method, parameters[:slope_count], linearization, summary)

    def compute_effect_bias() -> FloatArray:
        weights = likelihood.compute_terms(parameters, "expected").curvature
        bias = _compute_bias(problem, parameters, weights)
        shift = -Projection(factors, weights).solve(factors.sum_by_level(bias.score_bias[None], np.ones(len(weights))))[
            0
        ]
        return panel.append_effects(np.zeros((2, basis.column_count)), np.array([shift, bias.variances]))

    loadings = panel.append_effects(basis.to_user(bread), -bread @ column_effects)
    influence = Influence(panel=panel, projection=projection, linearization=linearization, loadings=loadings)
    return replace(
        estimate,
        coefficients=panel.append_effects(estimate.coefficients, parameters[slope_count:]),
        aliases=panel.append_effects(basis.aliases),
        maximization=Maximization(basis, likelihood, optimum) if method == "uncorrected" else None,
        absorbed=replace(
            panel.to_absorbed_estimate(),
            compute_influence=influence.compute_variances,
            compute_bias=compute_effect_bias if method == "corrected" else None,
        ),
    )
