"""The pages of `posterior`."""

import math
from collections.abc import Sequence

from binfit.analysis.reports import BinomialReport, PredictiveRow, ProportionReport, RegressionPosteriorReport
from binfit.analysis.result_plots import format_point
from binfit.report.fit_page import TERM_LABELS, build_odds_table, describe_model
from binfit.report.page import (
    Field,
    KeyValueList,
    Page,
    Table,
    Text,
    add_intervals,
    build_table,
    format_integer,
    format_number,
    format_statistic,
    make_interval_fields,
    make_text_field,
)

_SUMMARY_FIELDS = [Field("mean", "Mean"), Field("sd", "SD"), Field("median", "Median")]
_BLOCK_CHARACTERS = " ▁▂▃▄▅▆▇█"
_PLOT_WIDTH, _PLOT_HEIGHT = 61, 4


def build_regression_page(report: RegressionPosteriorReport) -> Page:
    rows, statistics = report.posterior, report.statistics
    fields = [*_SUMMARY_FIELDS, *make_interval_fields(report.level), Field("probability_positive", "Pr(>0)")]
    page = describe_model(report)
    page.append(add_intervals(build_table("posterior", "Posterior", rows, TERM_LABELS, fields), rows, "median", 0.0))
    page += filter(None, [build_odds_table(rows, report.level)])
    fields = [
        Field("rhat", "R-hat", lambda value: format_number(value)[:-1]),
        Field("ess_bulk", "Bulk ESS", format_integer),
        Field("ess_tail", "Tail ESS", format_integer),
    ]
    priors = {row.term: row.prior for row in report.priors}
    labels = [*TERM_LABELS, make_text_field(lambda row: priors[row.term], "Prior")]
    title = "Priors" + (" (the intercept's holds at the predictors' means)" if rows[0].term == "(Intercept)" else "")
    page.append(build_table("priors", title, rows, labels, fields))
    pairs = (
        [("Draws", f"{format_integer(statistics.draws)} in {statistics.chains} chains")] if statistics.chains else []
    )
    if statistics.elpd_loo is not None:
        elpd = f"{format_statistic(statistics.elpd_loo)} (std. error {format_statistic(statistics.elpd_loo_std_error)})"
        pairs.append(("Leave-one-out elpd", f"{elpd}; p_loo {format_statistic(statistics.p_loo)}"))
        pairs.append(("Largest Pareto k", f"{format_statistic(statistics.pareto_k_max)}; it is reliable up to 0.7"))
    return page + ([KeyValueList("statistics", pairs)] if pairs else [])


def build_proportion_page(report: ProportionReport) -> Page:
    rows, prior, summary_fields = report.posterior, report.prior, _SUMMARY_FIELDS + make_interval_fields(report.level)
    heading = f"Posterior of {report.outcome}, {'exact' if report.method == 'exact' else 'on a grid'}"
    page: Page = [Text(heading, "bold"), KeyValueList("model", [("Prior", f"beta({prior.a:g}, {prior.b:g})")])]
    counts = make_text_field(lambda row: f"{row.successes:,}/{row.trials:,}", "Successes")
    upper_tail = Field("probability_above", f"Pr(>{report.above or 0:g})")
    table = build_table("posterior", "", rows, [], [counts, Field("mle", "MLE"), *summary_fields, upper_tail])
    if len(rows) > 1:
        page.append(add_intervals(table, rows, "median", None))
    else:
        successes, trials = rows[0].successes or 0, rows[0].trials or 0
        page += [table, Text(_draw_beta_density(prior.a + successes, prior.b + trials - successes), "verbatim")]
    if differences := report.differences:
        title = f"Differences from {format_point(differences[0].versus or {})}"
        fields = [*summary_fields, Field("probability_positive", "Pr(>0)")]
        page.append(
            add_intervals(build_table("differences", title, differences, [], fields), differences, "median", 0.0)
        )
    if report.grid:
        log_likelihood = Field("log_likelihood", "Log-likelihood", format_statistic)
        fields = [Field("prior", "Prior"), log_likelihood, Field("posterior", "Posterior")]
        page.append(build_table("grid", "Grid", report.grid, [make_text_field("theta", "θ")], fields))
    return page + ([_build_predictive_table(report.predictive)] if report.predictive else [])


def build_binomial_page(report: BinomialReport) -> Page:
    return [_build_predictive_table(report.predictive, f" at θ = {report.theta:g}")]


def _build_predictive_table(rows: Sequence[PredictiveRow], title_suffix: str = "") -> Table:
    title = f"Successes in {rows[-1].successes:,} new trials{title_suffix}"
    labels, fields = [make_text_field("successes", "Successes")], [Field("probability", "Probability")]
    return build_table("predictive", title, rows, labels, fields)


def _draw_beta_density(a: float, b: float) -> str:
    """The density of Beta(a, b) in block characters, within four standard deviations of the mean."""
    mean, sd = a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b)
    low, high = max(mean - 4 * sd, 0), min(mean + 4 * sd, 1)
    midpoints = (low + (high - low) * (index + 0.5) / _PLOT_WIDTH for index in range(_PLOT_WIDTH))
    points = (min(max(theta, 1e-300), 1 - 1e-16) for theta in midpoints)
    log_densities = [(a - 1) * math.log(theta) + (b - 1) * math.log1p(-theta) for theta in points]
    heights = [round(8 * _PLOT_HEIGHT * math.exp(value - max(log_densities))) for value in log_densities]
    lines = (
        "".join(_BLOCK_CHARACTERS[min(max(height - 8 * index, 0), 8)] for height in heights)
        for index in reversed(range(_PLOT_HEIGHT))
    )
    digits = max(2, 2 - math.floor(math.log10(max(high - low, 1e-15))))
    left, middle, right = (f"{value:.{digits}f}" for value in (low, (low + high) / 2, high))
    return "\n".join([*(line.rstrip() for line in lines), left + middle.center(_PLOT_WIDTH - 2 * len(left)) + right])
