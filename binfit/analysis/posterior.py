"""The summary of a Bayesian regression, which is also its saved model."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from binfit.analysis.coefficients import compute_coefficient_columns, compute_odds_ratios
from binfit.analysis.reports import Analysis, PosteriorRow, PriorRow, RegressionPosteriorReport, build_rows
from binfit.analysis.result_plots import build_draw_panels
from binfit.analysis.summary import build_header
from binfit.errors import format_count, format_list
from binfit.estimators.bayesian.loo import MAX_PARETO_K, compute_leave_one_out
from binfit.inference.distributions import compute_two_sided_p
from binfit.inference.wald import compute_wald_columns
from binfit.messages import Message, make_warning
from binfit.model.fit import Fit
from binfit.model.saved_model import SavedCoefficient, build_covariance_table, build_saved_state


def summarize_posterior(fit: Fit, level: float, with_loo: bool) -> Analysis[RegressionPosteriorReport]:
    assert fit.estimate is not None and fit.estimate.posterior is not None
    model, posterior, messages = fit.model, fit.estimate.posterior, list(fit.messages)
    draws, run, names = posterior.draws, posterior.sampler_run, model.spec.columns
    columns = compute_coefficient_columns(model, level)
    median, positive = np.median(draws, axis=0), (draws > 0).mean(axis=0)
    if run is None:  # the normal approximation has these in closed form
        wald = compute_wald_columns(columns["estimate"], model.covariance.diagonal, level, None)
        columns = {key: wald[key] for key in columns}
        median, tail = columns["estimate"].copy(), compute_two_sided_p(wald["statistic"]) / 2
        positive = np.where(median > 0, 1 - tail, tail)
        text = "This is the Laplace approximation: a normal distribution at the posterior's mode."
        messages.append(Message("laplace", text))
    for values in (median, positive, columns["std_error"], columns["conf_low"], columns["conf_high"]):
        values[model.dropped] = np.nan
    table = {
        "mean": np.where(posterior.moment_counts > 0, columns["estimate"], np.nan),
        "sd": np.where(posterior.moment_counts > 1, columns["std_error"], np.nan),
        "median": median,
        "conf_low": columns["conf_low"],
        "conf_high": columns["conf_high"],
        "probability_positive": positive,
    } | (compute_odds_ratios(median, columns) if model.name == "logit" else {})
    statistics = replace(model.statistics, draws=len(draws))
    if run:
        for key, values in run.convergence._asdict().items():
            table[key] = np.full(len(names), np.nan)
            table[key][model.kept] = values
        statistics = replace(statistics, sampler=run.sampler, chains=len(run.chains), thinning=run.thinning)
    if terms := format_list(name for name, count in zip(names, posterior.moment_counts) if count < 2):
        text = f"The posterior of {terms} keeps its prior's heavy tail, so it has no sd and perhaps no mean."
        messages.append(make_warning("heavy_tail", f"{text} Read the median."))
    if with_loo:
        statistics = replace(statistics, **compute_leave_one_out(fit.estimate.data.raw_blocks, model.link, draws))
        if count := statistics.pareto_k_high:
            text = f"Pareto k is above {MAX_PARETO_K} for {format_count(count, 'row')}"
            messages.append(make_warning("pareto_k", f"{text}, so elpd_loo is too optimistic there."))
    report = RegressionPosteriorReport(
        **build_header(model, level),
        posterior=build_rows(PosteriorRow, {"term": names, **table}),
        priors=[PriorRow(term=name, prior=str(prior)) for name, prior in zip(names, posterior.priors)],
        statistics=statistics,
        coefficients=build_rows(SavedCoefficient, {"term": names, "estimate": columns["estimate"]}),
        covariance=build_covariance_table(model),
        state=build_saved_state(model),
    )
    kept_names, chains = [names[index] for index in model.kept], run.chains if run else draws[None][..., model.kept]
    return Analysis(report, messages, partial(build_draw_panels, kept_names, chains, run is not None))
