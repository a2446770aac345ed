"""The posterior of a proportion, or of one for each group."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from binfit.analysis.grid import format_value
from binfit.analysis.plot_specs import Layer, Panel, extract_column
from binfit.analysis.reports import (
    Analysis,
    BetaPrior,
    BinomialReport,
    Point,
    PosteriorRow,
    PredictiveRow,
    ProportionReport,
    ThetaRow,
    build_rows,
)
from binfit.arrays import FloatArray
from binfit.design.groups import learn_grouping
from binfit.design.sample import Sample
from binfit.errors import InputError
from binfit.estimators.bayesian.beta_binomial import Beta, Grid, compute_log_binomial, summarize_distribution
from binfit.formula.parser import Node
from binfit.messages import make_warning
from binfit.model.statistics import Statistics

_MAX_GROUPS = 1_000
_MAX_ROWS = 1_000_001
_DIFFERENCE_DRAWS = 400_000


class EventCount(NamedTuple):
    successes: int
    trials: int
    at: Point  # empty without groups


class ProportionQuery(Struct, frozen=True, kw_only=True):
    prior: Beta
    level: float
    grid: int | None
    above: float | None
    predictive: int | None
    seed: int


def count_events(sample: Sample, by: Node | None) -> list[EventCount]:
    if by is None:
        return [EventCount(round(sample.mean * sample.n), round(sample.n), {})]
    grouping = learn_grouping(by, sample, in_order=True)
    if len(grouping.levels) > _MAX_GROUPS:
        raise InputError(f"<option:by> makes {len(grouping.levels):,} groups; the limit is {_MAX_GROUPS:,}.", "limit")
    events, trials = np.rint(sample.observations.sum(grouping.sum_by_group)).astype(np.int64).tolist()
    kind, labels = sample.schema[by.value].kind if by.kind == "name" else "text", grouping.levels.labels
    return [EventCount(k, n, {by.text: format_value(kind, label)}) for k, n, label in zip(events, trials, labels)]


def compute_posteriors(counts: Sequence[EventCount], query: ProportionQuery) -> list[Beta | Grid]:
    if len(counts) * max(query.grid or 0, query.predictive or 0) > _MAX_ROWS:
        text = "The groups times <option:grid> or <option:predictive> make more than a million rows. Ask for fewer."
        raise InputError(text, "limit")
    prior, grid = query.prior, query.grid
    return [Grid.from_counts(prior, k, n, grid) if grid else prior.add_counts(k, n) for k, n, _ in counts]


def summarize_proportions(
    counts: Sequence[EventCount], query: ProportionQuery, subject: str
) -> Analysis[ProportionReport]:
    posteriors, messages, rows, grid_rows, predictive_rows = compute_posteriors(counts, query), [], [], [], []
    for (successes, trials, at), posterior in zip(counts, posteriors):
        summary = summarize_distribution(posterior, query.level)
        summary["mle"] = successes / trials if trials else math.nan
        summary["probability_above"] = None if query.above is None else posterior.compute_upper_tail(query.above)
        rows.append(PosteriorRow(term="theta", at=at or None, successes=successes, trials=trials, **summary))
        if isinstance(posterior, Grid):
            grid_rows += build_rows(partial(ThetaRow, at=at or None), posterior._asdict())
            if query.prior.add_counts(successes, trials).sd < 0.5 * posterior.theta[1]:
                text = "The posterior is narrower than the grid's step, so its summary is coarse."
                messages = [make_warning("coarse_grid", f"{text} Leave out <option:grid>.")]
        if query.predictive is not None:
            predictive_rows += _build_predictive_rows(posterior.compute_predictive(query.predictive), at or None)
    report = ProportionReport(
        outcome=subject,
        prior=BetaPrior(a=query.prior.a, b=query.prior.b),
        method="grid" if query.grid else "exact",
        level=query.level,
        above=query.above,
        posterior=rows,
        statistics=Statistics(n=sum(count.trials for count in counts)),
        grid=grid_rows or None,
        predictive=predictive_rows or None,
        differences=_compute_differences(counts, posteriors, query) if len(counts) > 1 else None,
    )
    return Analysis(report, messages, partial(_build_panels, counts, query, report))


def _build_predictive_rows(probabilities: FloatArray, at: Point | None = None) -> list[PredictiveRow]:
    return [PredictiveRow(at=at, successes=k, probability=p) for k, p in enumerate(probabilities.tolist())]


def summarize_binomial(theta: float, trials: int) -> Analysis[BinomialReport]:
    rows = _build_predictive_rows(np.exp(compute_log_binomial(np.arange(trials + 1.0), trials, theta)))
    return Analysis(BinomialReport(theta=theta, predictive=rows), (), lambda: [_build_predictive_panel(rows)])


def _compute_differences(
    counts: Sequence[EventCount], posteriors: Sequence[Beta | Grid], query: ProportionQuery
) -> list[PosteriorRow]:
    """Each group minus the first. The mean and sd are exact; the other statistics are Monte Carlo estimates."""
    rng, draw_count = np.random.default_rng(query.seed), _DIFFERENCE_DRAWS // (1 + len(counts) // 20)
    reference, reference_draws, rows = posteriors[0], posteriors[0].draw_samples(draw_count, rng), []
    for count, posterior in zip(counts[1:], posteriors[1:]):
        differences = posterior.draw_samples(draw_count, rng) - reference_draws
        quantiles = np.quantile(differences, [0.5, (1 - query.level) / 2, (1 + query.level) / 2]).tolist()
        summary = dict(zip(("median", "conf_low", "conf_high"), quantiles))
        summary |= {"mean": posterior.mean - reference.mean, "sd": math.hypot(posterior.sd, reference.sd)}
        summary["probability_positive"] = float((differences > 0).mean())
        rows.append(PosteriorRow(term="difference", at=count.at, versus=counts[0].at, **summary))
    return rows


def _build_panels(counts: Sequence[EventCount], query: ProportionQuery, report: ProportionReport) -> list[Panel]:
    posteriors = [query.prior.add_counts(count.successes, count.trials) for count in counts[:8]]
    bounds = np.array([posterior.compute_quantiles(np.array([1e-5, 1 - 1e-5])) for posterior in posteriors])
    margin = np.ptp(bounds) / 2
    theta = np.linspace(max(bounds.min() - margin, 0), min(bounds.max() + margin, 1), 603)[1:-1]
    layers = [Layer("dashes", theta, np.exp(query.prior.compute_log_density(theta)), label="prior")]
    for index, (count, posterior) in enumerate(zip(counts, posteriors)):
        density = np.exp(posterior.compute_log_density(theta))
        label = ", ".join(f"{name} = {value}" for name, value in count.at.items())
        low, high = posterior.compute_quantiles(np.array([1 - query.level, 1 + query.level]) / 2)
        x, y = (values[(theta >= low) & (theta <= high)] for values in (theta, density))
        layers.append(Layer("band", x, y, 0 * x, y, color_index=index))
        layers.append(Layer("line", theta, density, label=label or "posterior", color_index=index))
    if len(counts) == 1:
        likelihood = np.exp(Beta(1, 1).add_counts(*counts[0][:2]).compute_log_density(theta))
        layers.append(Layer("dashes", theta, likelihood, label="likelihood (scaled)", color_index=1))
        if query.grid:
            grid = Grid.from_counts(query.prior, *counts[0][:2], query.grid)
            is_visible = (grid.theta >= theta[0]) & (grid.theta <= theta[-1])
            x, y = grid.theta[is_visible], grid.posterior[is_visible] * (query.grid - 1)
            layers.append(Layer("points", x, y, label="grid", color_index=0))
    panel = Panel(f"Posterior, with its {query.level * 100:g}% interval", report.outcome, "density", layers)
    return [panel, _build_predictive_panel(report.predictive)] if report.predictive and len(counts) == 1 else [panel]


def _build_predictive_panel(rows: Sequence[PredictiveRow]) -> Panel:
    p = extract_column(rows, "probability")
    indices = np.flatnonzero(p > 1e-5 * p.max()) if len(rows) > 50 else np.arange(len(rows))
    layer = Layer("bars" if len(indices) <= 200 else "line", indices.astype(float), p[indices], color_index=0)
    return Panel(f"Successes in {len(rows) - 1:,} new trials", "successes", "probability", [layer])
