"""The posterior command, for a regression or a proportion."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from binfit.api.fitting import build_model_options, fit_formula, parse_column, read_sample
from binfit.api.output import OutputPlan
from binfit.api.results import PosteriorResult
from binfit.api.session import Session
from binfit.converters import make_integer_converter
from binfit.errors import UsageError, quote_text
from binfit.model.fitted_model import format_subject
from binfit.options import PosteriorOptions
from binfit.report.posterior_page import build_binomial_page, build_proportion_page, build_regression_page
lazy from binfit.analysis.posterior import summarize_posterior
lazy from binfit.analysis.proportion import (
    EventCount,
    ProportionQuery,
    compute_posteriors,
    count_events,
    summarize_binomial,
    summarize_proportions,
)
lazy from binfit.analysis.result_plots import format_point
lazy from binfit.estimators.bayesian.beta_binomial import parse_beta
lazy from binfit.estimators.bayesian.priors import parse_prior
lazy from binfit.report.prediction_writer import encode_created_csv


def run_posterior(session: Session, options: PosteriorOptions) -> PosteriorResult:
    if options.theta is not None and options.predictive:
        report, messages, build_panels = summarize_binomial(options.theta, options.predictive)
        return session.write_result(PosteriorResult(report, messages, build_binomial_page, "predictive"), build_panels)
    return (_run_regression if options.formula else _run_proportion)(session, options)


def _run_regression(session: Session, options: PosteriorOptions) -> PosteriorResult:
    for text in options.prior:  # before the data is read
        parse_prior(text)
    model_options = replace(
        build_model_options(session, options.model),
        method=options.method,
        priors=options.prior,
        draw_count=options.draws,
    )
    fit, files = fit_formula(session, options.formula, model_options), {}
    report, messages, build_panels = summarize_posterior(fit, options.level, options.loo)
    if options.draws_out and fit.estimate and (posterior := fit.estimate.posterior):
        chain_length = posterior.sampler_run.chains.shape[1] if posterior.sampler_run else options.draws
        columns = {fit.model.spec.columns[column]: posterior.draws[:, column] for column in fit.model.kept}
        files = _encode_draws(options.draws_out, {".chain": np.arange(options.draws) // chain_length + 1, **columns})
    result = PosteriorResult(report, messages, build_regression_page, "posterior")
    result.fitted_model = replace(fit.model, statistics=report.statistics)
    return session.write_result(result, build_panels, files)


def _run_proportion(session: Session, options: PosteriorOptions) -> PosteriorResult:
    if len(options.prior) > 1:
        raise UsageError("A proportion has one <option:prior>.")
    prior = parse_beta(options.prior[0] if options.prior else "uniform")
    query = ProportionQuery(
        prior=prior,
        level=options.level,
        grid=options.grid,
        above=options.above,
        predictive=options.predictive,
        seed=options.seed,
    )
    if options.outcome:
        model, by, outcome = (
            build_model_options(session, "logit"),
            parse_column(options.by) if options.by else None,
            parse_column(options.outcome),
        )
        model = replace(model, roles=model.roles._replace(groups=(by,) if by else ()))
        text = f"`{outcome.value}` ~ 1" if outcome.kind == "name" else f"{outcome.text} ~ 1"
        (formula,), sample = read_sample(session, [text], [model], must_vary=False)
        counts, subject = count_events(sample, by), format_subject(formula.outcome, sample.outcome)
    else:
        counts, subject = [EventCount(options.successes or 0, _parse_trials(options), {})], "θ"
    (report, messages, build_panels), files = summarize_proportions(counts, query, subject), {}
    if options.draws_out:
        rng, posteriors = np.random.default_rng(options.seed), compute_posteriors(counts, query)
        draws = {
            format_point(count.at) or "theta": posterior.draw_samples(options.draws, rng)
            for count, posterior in zip(counts, posteriors)
        }
        files = _encode_draws(options.draws_out, draws)
    result = PosteriorResult(report, [*session.messages, *messages], build_proportion_page, "posterior")
    return session.write_result(result, build_panels, files)


def _encode_draws(path: str, columns: Mapping[str, Any]) -> dict[str, bytes]:
    return {path: encode_created_csv(pl.DataFrame(columns), OutputPlan("csv", path).choose_separator())}


def _parse_trials(options: PosteriorOptions) -> int:
    try:
        return make_integer_converter(options.successes or 0, 10**15)(options.trials)
    except ValueError:
        message = f"<option:trials> must be an integer >= <option:successes>, not {quote_text(options.trials)}."
        raise UsageError(message) from None
