"""Pooled binomial models by maximum likelihood. They use only sums over blocks, so they work at any size."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from binfit.arrays import BoolArray, FloatArray
from binfit.design.build import build_block
from binfit.design.learn import learn_spec
from binfit.design.observations import DesignBlock, Observations
from binfit.errors import EstimationError, format_count, format_list
from binfit.estimators.base import (
    Estimate,
    GroupedTerms,
    LikelihoodSummary,
    Maximization,
    ModelData,
    ModelOptions,
    describe_dropped_columns,
    make_pooled_estimate,
)
from binfit.estimators.binomial import Separated, fit_binomial
from binfit.estimators.likelihood import BinomialLikelihood, NullFit, compute_grouped_terms, compute_row_terms, fit_null
from binfit.estimators.separation import Separation, make_separation_error
from binfit.inference.identification import BlockScores
from binfit.inference.scores import Linearization
from binfit.linalg.cholesky import Cholesky
from binfit.links import Link
from binfit.messages import Message
from binfit.optimize.newton import Evaluation


def fit_glm(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    """Raises EstimationError under separation, unless `options.drop_separated`."""
    likelihood = BinomialLikelihood(data.merged_blocks, options.link, options.information or "expected")
    null, null_parameters = fit_null_model(data, options.link)
    initial = null_parameters if start is None else data.basis.to_working(start)
    optimum = fit_binomial(likelihood, data.basis, data.sample.weight, initial, start is not None)
    if isinstance(optimum, Separated):
        return _refit_without_separated(data, options, optimum)
    summary = LikelihoodSummary(
        value=optimum.point.value,
        null_value=null.value,
        parameter_count=len(initial),
        compute_likelihood_ratio=lambda: 2 * (optimum.value - null.value),
    )
    return build_glm_estimate(data, likelihood, Maximization(data.basis, likelihood, optimum), optimum.point, summary)


def build_glm_estimate(
    data: ModelData,
    likelihood: BinomialLikelihood,
    maximization: Maximization,
    evaluation: Evaluation,
    summary: LikelihoodSummary,
) -> Estimate:
    """`evaluation` is that of the unpenalized likelihood at the optimum."""
    parameters, link = maximization.optimum.beta + maximization.optimum.step, likelihood.link
    assert isinstance(evaluation.curvature, Cholesky)
    if data.sample.outcome.kind == "counts":
        summary = replace(
            summary, grouped=GroupedTerms(*data.blocks.sum(partial(_sum_grouped_terms, link, parameters)))
        )
    scores = BlockScores(
        blocks=data.blocks,
        compute_terms=partial(_compute_score_terms, link, likelihood.information, parameters),
        parameter_count=len(parameters),
        is_stationary=summary.penalized_value is None,
    )
    linearization = Linearization(bread=evaluation.curvature.inverse, scores=scores)
    return replace(
        make_pooled_estimate(data, parameters), linearization=linearization, summary=summary, maximization=maximization
    )


def fit_null_model(data: ModelData, link: Link) -> tuple[NullFit, FloatArray]:
    """The null fit, and its parameters in the full model's working coordinates."""
    formula, sample = data.spec.formula, data.sample
    null = fit_null(data.merged_blocks, link, formula.intercept, bool(formula.offsets), sample.weight, sample.mean)
    return null, np.eye(1, len(data.basis.kept))[0] * null.intercept


def find_separating_terms(data: ModelData, separated: Separated) -> list[str]:
    basis, codings = data.basis, data.spec.codings
    term_rows = [basis.get_coefficient_rows(np.intersect1d(coding.column_range, basis.kept)) for coding in codings]
    return [codings[term].label for term in separated.program.find_separating_terms(separated.separation, term_rows)]


def count_separated(data: ModelData, separation: Separation) -> float:
    def count_block(block: DesignBlock) -> float:
        is_separated, counts = separation.find_separated_rows(block), block.observations.counts
        return float(is_separated.sum() if counts is None else is_separated @ counts)

    return data.blocks.sum(count_block)


def _compute_score_terms(
    link: Link, information: str, parameters: FloatArray, block: DesignBlock
) -> tuple[FloatArray, FloatArray]:
    return compute_row_terms(link, block, block.compute_eta(parameters), information)[1:]


def _sum_grouped_terms(link: Link, parameters: FloatArray, block: DesignBlock) -> tuple[float, float, float, float]:
    trials, frequencies = block.observations.trials, block.observations.frequency_weights
    assert trials is not None
    row_count = len(trials) if frequencies is None else float(frequencies.sum())
    return *compute_grouped_terms(link, block, block.compute_eta(parameters), trials), row_count


def _refit_without_separated(data: ModelData, options: ModelOptions, separated: Separated) -> Estimate:
    spec, basis, separation, n = data.spec, data.basis, separated.separation, data.sample.n
    terms, count = find_separating_terms(data, separated), count_separated(data, separation)
    if count >= n or not options.drop_separated:
        alternative = (
            "; <option:drop_separated> would leave no rows"
            if count >= n
            else ", or <option:drop_separated> to exclude those rows"
        )
        raise make_separation_error(terms, count, n, f"Use <option:firth> for finite estimates{alternative}.")

    def is_retained(observations: Observations) -> BoolArray:
        block = build_block(spec, observations)
        return ~separation.find_separated_rows(block._replace(x=basis.transform_matrix(block.x)))

    sample = data.sample.filter_rows(is_retained)
    remaining = ModelData(learn_spec(spec.formula, sample, spec), sample)
    if not remaining.raw_blocks.sum(lambda block: block.x.compute_gram(None)).to_dense().any():
        raise EstimationError("Without the separated rows, no coefficient is left. Use <option:firth>.", "separation")
    estimate = fit_glm(remaining, options, None)
    text = f"Dropped {format_count(count, 'row')} that {format_list(terms) or 'the intercept'} predicted perfectly."
    messages = [
        Message("separated_rows", text),
        *(message for message in estimate.messages if message.code != "dropped_columns"),
        *describe_dropped_columns(spec, estimate.kept, "the remaining rows do not determine it"),
    ]
    return replace(estimate, separated_count=round(n - estimate.data.sample.n), messages=messages)
