"""A fit's statistics, computed once from any estimator's summary and the covariance."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from binfit.estimators.base import (
    Estimate,
    GroupCount,
    GroupedTerms,
    LeastSquaresSummary,
    LikelihoodSummary,
    ModelOptions,
)
from binfit.estimators.least_squares import count_outside_unit_interval
from binfit.execution.quantiles import compute_quantiles
from binfit.inference.covariance import CovarianceEstimate
from binfit.inference.distributions import JointTest, compute_chi_squared_tail, compute_joint_test
from binfit.inference.wald import Covariance
from binfit.messages import Message, make_warning


class Statistics(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None where a statistic does not apply to the estimator, and NaN where it applies but does not exist."""

    n: int
    rows: int | None = None
    rows_dropped: int | None = None
    rows_filtered: int | None = None
    rows_separated: int | None = None
    missing: dict[str, int] | None = None
    outcome_mean: float | None = None
    groups: dict[str, int] | None = None
    groups_dropped: dict[str, GroupCount] | None = None
    df_residual: int | None = None
    log_likelihood: float | None = None
    penalised_log_likelihood: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None
    bic: float | None = None
    pseudo_r2: float | None = None
    r2: float | None = None
    adj_r2: float | None = None
    within_r2: float | None = None
    sigma: float | None = None
    sum_of_squares: float | None = None
    f_statistic: float | None = None
    null_test: JointTest | None = None
    dispersion: float | None = None
    below_zero: int | None = None
    above_one: int | None = None
    residual_quartiles: dict[str, float] | None = None
    clusters: int | None = None
    clusters_by_variable: dict[str, int] | None = None
    first_stage_f: float | None = None
    rho: float | None = None
    rho_std_error: float | None = None
    draws: int | None = None
    sampler: str | None = None
    chains: int | None = None
    thinning: int | None = None
    elpd_loo: float | None = None
    elpd_loo_std_error: float | None = None
    p_loo: float | None = None
    pareto_k_max: float | None = None
    pareto_k_high: int | None = None


def compute_statistics(
    estimate: Estimate, covariance: CovarianceEstimate | None, options: ModelOptions
) -> tuple[Statistics, list[Message]]:
    sample, summary, absorbed, messages = estimate.data.sample, estimate.summary, estimate.absorbed, list[Message]()
    statistics = Statistics(
        n=absorbed.n if absorbed else round(sample.n),
        rows=sample.row_count,
        rows_dropped=sample.dropped.incomplete,
        rows_filtered=sample.dropped.filtered,
        rows_separated=estimate.separated_count,
        missing=dict(sample.dropped.missing),
        outcome_mean=sample.mean,
        groups={factor.label: len(factor.keys) for factor in absorbed.factors} if absorbed else None,
        groups_dropped=dict(absorbed.dropped_groups) if absorbed else None,
    )
    if isinstance(summary, LikelihoodSummary):
        statistics, messages = _add_likelihood_statistics(statistics, summary, options)
    elif summary:
        statistics = _add_least_squares_statistics(statistics, summary, options.model)
    if covariance:
        counts, test = covariance.cluster_counts, _test_against_null(estimate, covariance, options)
        statistics = replace(
            statistics,
            null_test=test,
            f_statistic=None if covariance.df is None else test.statistic,
            clusters=min(counts.values()) if counts else None,
            clusters_by_variable=dict(counts) if counts else None,
        )
    return statistics, messages


def _add_likelihood_statistics(
    statistics: Statistics, summary: LikelihoodSummary, options: ModelOptions
) -> tuple[Statistics, list[Message]]:
    grouped, count = summary.grouped or GroupedTerms(0.0, 0.0, math.nan, statistics.n), summary.parameter_count
    log_likelihood, df = summary.value + grouped.log_binomial_coefficients, round(grouped.row_count) - count
    has_no_criteria = summary.penalized_value is not None or options.roles.sampling
    criterion, has_null = math.nan if has_no_criteria else -2 * log_likelihood, not math.isnan(summary.null_value)
    dispersion, messages = None, []
    if summary.grouped or summary.pearson:
        pearson, pearson_df = summary.pearson or (grouped.pearson, df)
        dispersion = pearson / pearson_df if pearson_df > 0 else math.nan
        if options.covariance_kind == "classical" and compute_chi_squared_tail(pearson, pearson_df) < 0.01:
            text = (
                f"The counts vary more than a binomial allows (Pearson χ²/df = {dispersion:.2f}), so the standard "
                "errors are too small. Use <option:se=robust>."
            )
            messages.append(make_warning("overdispersion", text))
    statistics = replace(
        statistics,
        df_residual=df,
        log_likelihood=log_likelihood,
        penalised_log_likelihood=summary.penalized_value,
        deviance=max(0.0, 2 * (grouped.saturated_value - summary.value)) if has_null else math.nan,
        null_deviance=max(0.0, 2 * (grouped.saturated_value - summary.null_value)) if has_null else math.nan,
        aic=criterion + 2 * count,
        bic=criterion + math.log(statistics.n) * count,
        pseudo_r2=1 - summary.value / summary.null_value if summary.null_value else math.nan,
        dispersion=dispersion,
    )
    return statistics, messages


def _add_least_squares_statistics(statistics: Statistics, summary: LeastSquaresSummary, model: str) -> Statistics:
    squares, df, within = summary.residual_squares, summary.residual_df, summary.within_squares
    r2 = 1 - squares / summary.total_squares if summary.total_squares else math.nan
    statistics = replace(
        statistics,
        df_residual=df,
        r2=r2,
        adj_r2=1 - (1 - r2) * (statistics.n - summary.is_centered) / df,
        within_r2=None if within is None else 1 - squares / within if within else math.nan,
        sigma=math.sqrt(squares / df),
        sum_of_squares=squares,
    )
    if model == "lpm":
        below, above = summary.fitted.sum(lambda part: count_outside_unit_interval(part[0], part[2]))
        return replace(statistics, below_zero=round(below), above_one=round(above))
    quartiles = compute_quantiles(
        summary.fitted.map_lazy(lambda part: (part[1] - part[0], part[2])), np.linspace(0, 1, 5)
    )
    return replace(statistics, residual_quartiles=dict(zip(("min", "q1", "median", "q3", "max"), quartiles.tolist())))


def _test_against_null(estimate: Estimate, covariance: CovarianceEstimate, options: ModelOptions) -> JointTest:
    """Wald's test is in working coordinates, where the slopes vanish exactly when the coefficients do."""
    count, summary = len(estimate.parameters), estimate.summary
    slopes = np.eye(count)[int(estimate.data.spec.formula.intercept) :]
    if (
        options.covariance_kind == "classical"
        and isinstance(summary, LikelihoodSummary)
        and summary.compute_likelihood_ratio
    ):
        return JointTest(
            test="likelihood-ratio", **compute_joint_test(max(0.0, summary.compute_likelihood_ratio()), len(slopes))
        )
    working = Covariance(covariance.matrix[:count, :count], None, covariance.single_cluster)
    result = compute_joint_test(
        working.compute_wald_statistic(slopes, slopes @ estimate.parameters), len(slopes), covariance.df
    )
    return JointTest(test="Wald" if covariance.df is None else "F", **result)
