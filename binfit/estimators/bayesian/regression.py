"""Bayesian regression: default priors from the design, the posterior mode, and draws."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from binfit.arrays import FloatArray, IntArray
from binfit.errors import format_list
from binfit.estimators.base import Estimate, ModelData, ModelOptions, PosteriorSample, make_pooled_estimate
from binfit.estimators.bayesian.priors import Priors, assign_priors
from binfit.estimators.bayesian.sampler import sample_posterior
from binfit.estimators.bayesian.target import LogPosterior, Target
from binfit.estimators.binomial import Separated, fit_binomial, require_optimum
from binfit.estimators.glm import count_separated, find_separating_terms, fit_null_model
from binfit.estimators.likelihood import BinomialLikelihood
from binfit.estimators.separation import make_separation_error
from binfit.inference.wald import Covariance, transform_covariance
from binfit.linalg.cholesky import Cholesky
from binfit.messages import Message, make_warning

_CONFLICT_Z = 3.0


def fit_bayesian(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    spec, draw_count, executor = data.spec, options.draw_count, data.sample.observations.executor
    executor.require_memory(40 * draw_count * len(spec.columns), "The draws", "lower <option:draws>")
    basis, kept, intercept, is_laplace = (
        data.basis,
        data.basis.kept,
        spec.formula.intercept,
        options.method == "laplace",
    )
    means, scales = _compute_column_moments(data)
    columns_by_name: dict[str, Sequence[int]] = {coding.label: coding.column_range for coding in spec.codings}
    columns_by_name |= {name: [column] for column, name in enumerate(spec.columns)}
    if intercept:
        scales[0] = 1
    column_priors = assign_priors(options.priors, columns_by_name, scales, intercept)
    priors, centering = Priors.from_priors([column_priors[column] for column in kept]), basis.get_coefficient_rows(kept)
    if intercept:
        centering[0] = means[kept] @ centering
    likelihood = BinomialLikelihood(data.merged_blocks, options.link, "observed")
    initial, moment_counts, messages = fit_null_model(data, options.link)[1], np.full(basis.column_count, 2), []
    maximum = fit_binomial(likelihood, basis, data.sample.weight, initial)
    if isinstance(maximum, Separated):
        moment_counts[kept] = _count_moments(data, maximum, priors, centering, is_laplace)
        if intercept:
            moment_counts[0] = moment_counts[np.abs(means) > 1e-12 * scales].min()
        terms = format_list(find_separating_terms(data, maximum)) or "the intercept"
        text = f"The data are separated by {terms}, so the prior alone bounds the posterior on one side."
        messages.append(make_warning("separation", text))
    posterior = LogPosterior(likelihood, priors, centering)
    mode = require_optimum(posterior, initial if isinstance(maximum, Separated) else maximum.beta)
    curvature, rng, run = mode.point.curvature, np.random.default_rng(options.seed), None
    assert isinstance(curvature, Cholesky)

    def to_coefficients(whitened: FloatArray) -> FloatArray:
        return basis.to_user(mode.beta + whitened @ curvature.root)

    if is_laplace:  # antithetic pairs make the draws' mean exact
        normals = rng.standard_normal((-(-draw_count // 2), len(kept)))
        draws = to_coefficients(np.stack([normals, -normals], axis=1).reshape(-1, len(kept))[:draw_count])
        coefficients, covariance = basis.to_user(mode.beta), transform_covariance(Covariance(curvature.inverse), basis)
    else:
        target = Target.from_mode(
            posterior, mode.beta, curvature.root, data.merged_blocks.sum(lambda block: block.x.row_count)
        )
        run = sample_posterior(target, lambda whitened: to_coefficients(whitened)[..., kept], draw_count, rng)
        draws = np.zeros((draw_count, basis.column_count))
        draws[:, kept] = run.chains.reshape(-1, len(kept))[:draw_count]
        coefficients = draws.mean(axis=0) if moment_counts.min() > 0 else np.median(draws, axis=0)
        covariance = Covariance(np.atleast_2d(np.cov(draws.T)))
    messages += _check_prior_conflict(
        [spec.columns[column] for column in kept], priors, centering, mode.beta, curvature
    )
    estimate = make_pooled_estimate(data, mode.beta)
    sample = PosteriorSample(
        draws=draws, covariance=covariance, priors=column_priors, sampler_run=run, moment_counts=moment_counts
    )
    return replace(estimate, coefficients=coefficients, posterior=sample, messages=[*estimate.messages, *messages])


def _compute_column_moments(data: ModelData) -> tuple[FloatArray, FloatArray]:
    """Each column's mean, and its standard deviation or, if it is constant, its magnitude."""
    n, numeric = data.sample.weight, data.basis.kept[~data.basis.is_indicator]
    means = data.raw_blocks.sum(lambda block: block.x.multiply_transpose(block.weights)) / n
    squares = n * means * (1 - means)  # exact for indicators
    squares[numeric] = data.raw_blocks.sum(
        lambda block: (block.x.select_columns(numeric).to_dense() - means[numeric, None]) ** 2 @ block.weights
    )
    sds = np.sqrt(np.abs(squares) / max(n - 1, 1))
    return means, np.where(sds > 1e-14 * np.abs(means), sds, np.abs(means) + (means == 0))


def _count_moments(
    data: ModelData, separated: Separated, priors: Priors, centering: FloatArray, is_laplace: bool
) -> IntArray:
    """Each coefficient's finite moments under separation. Raises EstimationError for a flat prior or `is_laplace`.

    Along a separating direction the likelihood is flat, so a coefficient that separates by itself keeps its prior's
    tail (Ghosh, Li and Mitra, 2018). Several under Cauchy priors that separate together lose their variance.
    """
    program, is_flat = separated.program, np.isinf(priors.scale)
    column_norms = np.linalg.norm(np.linalg.inv(centering) * program.column_scales[:, None], axis=0)
    is_involved = (np.abs(separated.separation.directions @ centering.T) * column_norms).max(axis=0) > 1e-7
    if is_laplace or (is_flat & is_involved).any():
        remedy = (
            "Use <option:method=mcmc>: no normal approximation fits there."
            if is_laplace
            else "Use a proper prior, not a flat one."
        )
        terms, count = find_separating_terms(data, separated), count_separated(data, separated.separation)
        raise make_separation_error(terms, count, data.sample.n, remedy)
    counts, is_heavy = np.full(len(is_flat), 2), priors.df <= 2
    if is_heavy.any() and program.find_separation(centering[~is_heavy]):
        if joint := program.find_separation(centering[priors.df > 1]):
            counts[(priors.df <= 1) & (np.abs(joint.directions @ centering.T).max(axis=0) > 1e-7 * priors.scale)] = 1
        for column in np.flatnonzero(is_heavy):
            if program.find_separation(np.delete(centering, column, axis=0)):
                counts[column] = int(priors.df[column] > 1)
    return counts


def _check_prior_conflict(
    names: Sequence[str], priors: Priors, centering: FloatArray, mode: FloatArray, curvature: Cholesky
) -> list[Message]:
    """For a normal prior, (mode − location) / √(prior variance − posterior variance) is the data's z under it."""
    centered_mode, variances = centering @ mode, np.square(centering @ curvature.root.T).sum(axis=1)
    variance_reduction = np.maximum(1 - variances * priors.compute_precision(centered_mode), 1e-12)
    z = np.abs(centered_mode - priors.location) / priors.scale / np.sqrt(variance_reduction)
    limit = _CONFLICT_Z * (1 + _CONFLICT_Z / priors.df) ** (1 + 1 / priors.df)  # about the same tail area under a t
    if not (conflicts := [name for name, is_conflict in zip(names, z > limit) if is_conflict]):
        return []
    text = f"The prior and the data conflict for {format_list(conflicts)}. Check its units, or widen <option:prior>."
    return [make_warning("prior_conflict", text)]
