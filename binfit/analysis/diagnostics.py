"""Goodness of fit, heteroskedasticity, collinearity and influence."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from binfit.analysis.predictions import make_influence_function
from binfit.analysis.reports import (
    CalibrationGroup,
    Classification,
    Diagnostics,
    DiagnosticTest,
    InflationRow,
    InfluenceRow,
    build_rows,
)
from binfit.analysis.scores import ScoredBlock, classify_events, compute_roc
from binfit.arrays import FloatArray
from binfit.design.frame import Numbers
from binfit.design.observations import DesignBlock, Observations
from binfit.design.spec import Variable, make_spec
from binfit.design.transforms import sum_weighted
from binfit.errors import EstimationError
from binfit.estimators.base import ModelData, ModelOptions
from binfit.estimators.capabilities import Capability
from binfit.estimators.least_squares import compute_constant_residual
from binfit.execution.quantiles import compute_quantiles, get_tie_tolerance
from binfit.execution.store import PartitionStore
from binfit.formula.terms import parse_formula
from binfit.inference.distributions import compute_joint_test
from binfit.inference.wald import compute_wald_columns
from binfit.linalg.cholesky import Cholesky
from binfit.messages import Message
from binfit.model.fit import Fit, fit_model
from binfit.model.fitted_model import FittedModel

_INFLUENTIAL_COUNT = 5
_ETA_NAME = "linear predictor"


class Diagnosis(NamedTuple):
    report: Diagnostics
    messages: list[Message]
    scored: PartitionStore[ScoredBlock]
    is_weighted: bool
    roc_curve: FloatArray | None


def diagnose_fit(fit: Fit, options: ModelOptions) -> Diagnosis:
    """The model must support predictions, and `fit.sample` must hold only the fitted rows."""
    model, observations, coefficients = fit.model, fit.sample.observations, fit.model.coefficients
    observations.executor.report_progress("Checking the fit", None)
    data = fit.estimate.data if fit.estimate and model.has_capability(Capability.PLAIN_DESIGN) else None
    blocks = data.raw_blocks if data else observations.map_lazy(model.build_block)
    scored = blocks.map_cached(
        lambda block: ScoredBlock(model.link.mean(block.compute_eta(coefficients)), block.y, block.weights)
    )
    is_weighted = bool(observations.sum(lambda rows: int(rows.weight is not None)))
    report, messages, roc_curve = Diagnostics(), [], None
    if model.outcome.kind != "continuous":
        auc, roc_curve = compute_roc(scored)
        report = replace(_compute_binary_measures(fit, data, scored), auc=auc)
    if data is None:
        text = "With absorbed effects or instruments, the diagnostics hold no tests, collinearity or influence."
        return Diagnosis(report, [Message("no_diagnostic", text)], scored, is_weighted, roc_curve)
    if options.roles.sampling:
        tests = "the Hosmer-Lemeshow, Breusch-Pagan and normality tests"
        messages.append(Message("no_diagnostic", f"Under sampling weights, {tests} do not hold, and are left out."))
    elif not model.is_linear:
        report = replace(report, hosmer_lemeshow=_compute_hosmer_lemeshow(scored, is_weighted))
    elif squares := model.statistics.sum_of_squares:
        normality = _compute_jarque_bera(scored, data.sample.weight)
        report = replace(report, breusch_pagan=_compute_breusch_pagan(data, model, squares), normality=normality)
    report = replace(report, link_test=_compute_link_test(fit, options, blocks))
    if model.spec.formula.intercept:
        report = replace(report, variance_inflation=_compute_variance_inflation(model))
    else:
        messages.append(Message("no_diagnostic", "Variance inflation factors need a model with an intercept."))
    candidates = blocks.sum(partial(_find_influential_rows, make_influence_function(model)))
    influential = sorted(candidates, key=lambda row: -row.cooks_distance)[:_INFLUENTIAL_COUNT]
    return Diagnosis(replace(report, influential=influential), messages, scored, is_weighted, roc_curve)


def _compute_binary_measures(fit: Fit, data: ModelData | None, scored: PartitionStore[ScoredBlock]) -> Diagnostics:
    model, sample, statistics, n = fit.model, fit.sample, fit.model.statistics, fit.sample.weight
    true_positive, false_positive, event_predictions, non_event_predictions, squares = scored.sum(_sum_binary_terms)
    events, non_events = n * sample.mean, n - n * sample.mean
    has_constant = model.spec.formula.intercept or bool(
        data and not compute_constant_residual(data.blocks, data.basis.gram)
    )
    slope_count = len(model.kept) - has_constant
    event_count = sample.observations.sum(lambda rows: sum_weighted(rows.y, rows.counts))  # without sampling weights
    report = Diagnostics(
        brier=squares / n,
        classification=Classification(
            true_positive=true_positive,
            false_positive=false_positive,
            true_negative=non_events - false_positive,
            false_negative=events - true_positive,
            sensitivity=true_positive / events,
            specificity=1 - false_positive / non_events,
            accuracy=(true_positive + non_events - false_positive) / n,
        ),
        tjur_r2=event_predictions / events - non_event_predictions / non_events,
        events_per_coefficient=min(event_count, sample.n - event_count) / slope_count if slope_count else math.nan,
    )
    r2, deviance, null_deviance = statistics.pseudo_r2, statistics.deviance, statistics.null_deviance
    if data is None or r2 is None or deviance is None or null_deviance is None:
        return report
    null_value = -(null_deviance - deviance) / 2 / r2 if r2 else math.nan
    nagelkerke_r2 = math.expm1(2 * r2 * null_value / n) / math.expm1(2 * null_value / n)
    return replace(report, mcfadden_r2=r2, nagelkerke_r2=nagelkerke_r2)


def _sum_binary_terms(block: ScoredBlock) -> tuple[float, ...]:
    p, events = block.prediction, block.events
    non_events, positive = block.weight - events, classify_events(p).astype(float)
    squares = events @ (1 - p) ** 2 + non_events @ p**2
    return tuple(map(float, (events @ positive, non_events @ positive, events @ p, non_events @ p, squares)))


def sum_by_quantile(scored: PartitionStore[ScoredBlock], bin_count: int, is_weighted: bool) -> FloatArray:
    """The weight, events, expected events and squared residuals between the predictions' distinct quantiles."""
    # Rows without weights sort faster.
    predictions = scored.map_lazy(lambda block: (block.prediction, block.weight if is_weighted else None))
    edges = compute_quantiles(predictions, np.linspace(0, 1, bin_count + 1))
    edges = edges[np.diff(edges, prepend=-np.inf) > get_tie_tolerance(edges)][1:-1]
    sums = scored.sum(partial(_sum_by_bin, edges + get_tie_tolerance(edges)))
    return sums[:, sums[0] > 0]


def _sum_by_bin(edges: FloatArray, block: ScoredBlock) -> FloatArray:
    p, y, weight = block
    bins, squares = np.searchsorted(edges, p), weight * (y * (1 - p) ** 2 + (1 - y) * p**2)
    return np.array([np.bincount(bins, terms, len(edges) + 1) for terms in (weight, block.events, weight * p, squares)])


def _compute_hosmer_lemeshow(scored: PartitionStore[ScoredBlock], is_weighted: bool) -> DiagnosticTest:
    n, events, expected, _ = sum_by_quantile(scored, 10, is_weighted)
    statistic = float(np.nansum((events - expected) ** 2 / (expected * (1 - expected / n))))
    groups = build_rows(CalibrationGroup, {"n": n, "observed": events, "expected": expected})
    return DiagnosticTest(**compute_joint_test(statistic, max(len(n) - 2, 0)), groups=groups)


def _compute_jarque_bera(scored: PartitionStore[ScoredBlock], n: float) -> DiagnosticTest:
    mean = scored.sum(lambda block: float(block.weight @ (block.y - block.prediction))) / n
    second, third, fourth = scored.sum(partial(_sum_central_moments, mean)) / n
    skewness, kurtosis = float(third / second**1.5), float(fourth / second**2)
    test = compute_joint_test(n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4), 2)
    return DiagnosticTest(test="Jarque-Bera", **test, skewness=skewness, kurtosis=kurtosis)


def _sum_central_moments(mean: float, block: ScoredBlock) -> FloatArray:
    deviations = block.y - block.prediction - mean
    squares = block.weight * deviations * deviations
    return np.array([squares.sum(), squares @ deviations, squares @ (deviations * deviations)])


def _compute_breusch_pagan(data: ModelData, model: FittedModel, residual_squares: float) -> DiagnosticTest:
    """n R² of the squared residuals on the predictors and a constant, whether or not the model has one."""
    n, gram, to_working = data.sample.weight, data.basis.gram, data.basis.transform_matrix
    variance = residual_squares / n

    def sum_cross_products(block: DesignBlock) -> tuple[FloatArray, FloatArray, float]:
        x, y = to_working(block.x), (block.y - block.compute_eta(model.coefficients)) ** 2 / variance - 1
        squares = float(block.weights @ y**2)
        return x.multiply_transpose(block.apply_weights(y)), x.multiply_transpose(block.weights), squares

    cross, constant_cross, total_squares = data.raw_blocks.sum(sum_cross_products)
    coefficients, df = gram.solve(cross), len(model.kept) - 1
    explained = cross @ coefficients
    if constant_squares := 0.0 if model.spec.formula.intercept else compute_constant_residual(data.blocks, gram):
        explained, df = explained + (constant_cross @ coefficients) ** 2 / constant_squares, df + 1
    return DiagnosticTest(**compute_joint_test(float(n * explained / np.float64(total_squares)), df))


def _compute_link_test(fit: Fit, options: ModelOptions, blocks: PartitionStore[DesignBlock]) -> DiagnosticTest:
    """Pregibon's test: refit on η and η², with the model's covariance estimator, and test the coefficient of η²."""
    formula, coefficients = parse_formula(f"y ~ `{_ETA_NAME}` + I(`{_ETA_NAME}`^2)"), fit.model.coefficients

    def add_eta_column(block: DesignBlock) -> Observations:
        frame = block.observations.frame.with_values({_ETA_NAME: Numbers(block.compute_eta(coefficients))})
        return block.observations._replace(frame=frame)

    spec = make_spec(formula, {_ETA_NAME: Variable("number", 0.0)}, {}, {})
    data = ModelData(spec, fit.sample._replace(observations=blocks.map_cached(add_eta_column)))
    options = replace(options, drop_separated=False, features=frozenset())
    try:
        refit = fit_model(data, options, np.array([0.0, 1.0, 0.0])).model
    except EstimationError:
        refit = None
    if refit is None or len(refit.kept) < 3:
        return DiagnosticTest(statistic=math.nan, p_value=math.nan)
    columns = compute_wald_columns(refit.coefficients[2:], refit.covariance.diagonal[2:], 0.95, refit.df)
    return DiagnosticTest(statistic=float(columns["statistic"][0]), p_value=float(columns["p_value"][0]))


def _compute_variance_inflation(model: FittedModel) -> list[InflationRow]:
    """Fox and Monette's generalized VIF, as car::vif:  det(Vₜₜ) × det((V⁻¹)ₜₜ)  over the slopes."""
    assert model.bread is not None
    slopes = model.kept[int(model.spec.formula.intercept) :]
    covariance = model.bread.matrix[np.ix_(slopes, slopes)]
    precision, rows = Cholesky(covariance).inverse, []
    for coding in model.spec.codings:
        if df := len(indices := np.flatnonzero(np.isin(slopes, coding.column_range))):
            log_vif = sum(np.linalg.slogdet(matrix[np.ix_(indices, indices)])[1] for matrix in (covariance, precision))
            vif, per_df = float(np.exp(log_vif)), float(np.exp(log_vif / df))
            rows.append(InflationRow(term=coding.label, vif=vif, df=df, per_df=per_df))
    return rows


def _find_influential_rows(
    compute_influence: Callable[[DesignBlock], Mapping[str, FloatArray]], block: DesignBlock
) -> list[InfluenceRow]:
    columns, batch, count = compute_influence(block), block.observations.frame.batch, _INFLUENTIAL_COUNT
    distances, file = np.nan_to_num(columns["cooks_distance"], nan=-1), batch.source.rpartition(", ")[0]
    indices = (
        np.sort(np.argpartition(-distances, count)[:count]) if len(distances) > count else np.arange(len(distances))
    )
    indices = indices[distances[indices] >= 0]
    measures = {key: columns[key][indices] for key in ("residual", "leverage", "cooks_distance")}
    lines = [int(batch.lines[index]) for index in indices.tolist()]
    return build_rows(partial(InfluenceRow, file=file), {"line": lines, **measures})
