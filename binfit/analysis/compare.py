"""Compare models on the same rows."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from binfit.analysis.coefficients import build_coefficient_rows, compute_coefficient_columns
from binfit.analysis.effects import EffectsQuery, compute_effects
from binfit.analysis.grid import (
    Axes,
    AxisValues,
    build_grid_frame,
    complete_axes,
    format_value,
    list_points,
    resolve_axes,
)
from binfit.analysis.nesting import is_nested
from binfit.analysis.predictions import Predictor
from binfit.analysis.reports import (
    AgreementRow,
    Analysis,
    CompareReport,
    EffectRow,
    GridRow,
    Holdout,
    ModelRow,
    NestedTestRow,
    build_rows,
)
from binfit.analysis.scores import ScoredBlock, compute_scores
from binfit.analysis.validation import PredictionBlock, cross_validate, find_predictable_rows, predict_block
from binfit.arrays import FloatArray
from binfit.design.sample import Sample
from binfit.design.spec import INTERCEPT
from binfit.errors import InputError, UsageError, format_count, format_list
from binfit.estimators.base import ModelOptions
from binfit.estimators.capabilities import Capability
from binfit.estimators.least_squares import count_outside_unit_interval
from binfit.execution.store import PartitionStore
from binfit.inference.distributions import compute_joint_test
from binfit.messages import Message
from binfit.model.fit import Fit
from binfit.model.fitted_model import FittedModel

type _Predictions = PartitionStore[PredictionBlock]

_MAX_POINTS = 10_000
_STATISTICS = ("log_likelihood", "aic", "bic", "r2", "pseudo_r2", "elpd_loo")
_SCORES = ("brier", "log_loss", "auc", "accuracy", "mean_squared_error", "below_zero", "above_one")


class Candidate(Struct, frozen=True):
    name: str
    model: FittedModel
    fit: Fit | None  # with the rows on which it is evaluated
    has_fitted_rows: bool = True  # whether those are the rows that it was fitted to
    options: ModelOptions | None = None  # for cross-validation


class ComparisonQuery(Struct, frozen=True, kw_only=True):
    level: float = 0.95
    exponentiate: bool = False
    fold_count: int | None = None
    seed: int = 1
    at: Sequence[tuple[str, AxisValues]] = ()
    holdout: tuple[str, Sample] | None = None  # a file name and its rows


def check_outcomes(models: Sequence[FittedModel]) -> None:
    def get_key(model: FittedModel) -> tuple[object, ...]:
        event, settings = model.outcome.event and model.outcome.event.casefold(), model.settings
        weights = settings.trials, settings.frequency_weights, settings.sampling_weights
        return [node.key.casefold() for node in model.spec.formula.outcomes], event, weights

    if any(get_key(model) != get_key(models[0]) for model in models):
        subjects = format_list(dict.fromkeys(model.subject for model in models))
        text = f"Models can be compared only on one outcome, with the same weights. These model {subjects}."
        raise InputError(text, "outcome")


def compare_models(
    candidates: Sequence[Candidate], sample: Sample | None, query: ComparisonQuery
) -> Analysis[CompareReport]:
    models, messages = [candidate.model for candidate in candidates], list[Message]()
    variables = {name: variable for model in models for name, variable in model.spec.variables.items()}
    axes = resolve_axes(query.at, variables, _MAX_POINTS)
    report = CompareReport(
        outcome=models[0].subject,
        event=models[0].outcome.event,
        level=query.level,
        models=_build_model_rows(candidates, sample, messages),
        coefficients=[
            replace(row, name=candidate.name)
            for candidate, model in zip(candidates, models)
            for row in build_coefficient_rows(model, compute_coefficient_columns(model, query.level))
        ],
        effects=[],
        tests=_test_nested_models(candidates, messages),
        agreement=[],
        exponentiate=query.exponentiate,
    )
    if sample is None:
        messages.append(Message("no_data", "Without <option:data> there are no effects, scores or tests."))
    else:
        report = _evaluate_in_sample(report, candidates, sample, messages)
    if query.fold_count and sample:
        options = [candidate.options for candidate in candidates if candidate.options]
        predictions, fold_messages = cross_validate(models, options, sample, query.fold_count, query.seed)
        report = replace(_add_scores(report, candidates, predictions, "cv_"), folds=query.fold_count)
        messages += fold_messages
    if query.holdout:
        file, holdout = query.holdout
        rows = [replace(row, **{f"in_sample_{key}": getattr(row, key) for key in _SCORES}) for row in report.models]
        report = replace(report, models=rows, holdout=Holdout(file=file, n=round(holdout.n)))
        report = _add_scores(report, candidates, holdout.observations.map_cached(partial(predict_block, models)))
    if axes:
        report = replace(report, predictions=_predict_grid(candidates, axes, query.level))
    return Analysis(report, messages)


def _evaluate_in_sample(
    report: CompareReport, candidates: Sequence[Candidate], sample: Sample, messages: list[Message]
) -> CompareReport:
    scored = [candidate for candidate in candidates if candidate.model.has_capability(Capability.PREDICTIONS)]
    models, effects = [candidate.model for candidate in scored], list[EffectRow]()
    if len(scored) < len(candidates):
        text = "A conditional logit gives no probabilities, so it has no effects or scores."
        messages.append(Message("no_scores", text))
    for candidate in scored:
        if candidate.fit and candidate.model.spec.formula.components:
            try:
                analysis = compute_effects(candidate.fit, EffectsQuery(level=report.level))
            except UsageError as error:
                messages.append(Message("no_effects", f"No effects for {candidate.name}: {error.template}"))
                continue
            effects += [replace(row, name=candidate.name) for row in analysis.report.effects]
            messages += [message.with_prefix(candidate.name) for message in analysis.messages]
    if absorbing := [model for model in models if model.absorbed]:
        row_count, sample = sample.row_count, sample.filter_rows(partial(find_predictable_rows, absorbing))
        if sample.row_count < row_count:
            text = f"The scores are of the {format_count(sample.n, 'observation')} that no model dropped from its fit."
            messages.append(Message("scored_rows", text))
    report = replace(report, effects=effects, scored_n=round(sample.n))
    if not (scored and sample.row_count):
        return report
    predictions = sample.observations.map_cached(partial(predict_block, models))
    return replace(_add_scores(report, scored, predictions), agreement=_compute_agreement(scored, predictions, sample))


def _build_model_rows(
    candidates: Sequence[Candidate], sample: Sample | None, messages: list[Message]
) -> list[ModelRow]:
    if names := format_list(candidate.name for candidate in candidates if not candidate.has_fitted_rows):
        text = f"{names}: fitted to other rows than these, so no likelihood, AIC, BIC or test applies here."
        messages.append(Message("other_rows", text))
    models = [candidate.model for candidate in candidates if candidate.has_fitted_rows]
    keys = {_get_likelihood_key(model) for model in models if model.statistics.log_likelihood is not None}
    if len(keys) > 1:
        text = "The likelihoods differ in their rows, conditioning or endogenous variables, so they are omitted."
        messages.append(Message("incomparable_likelihoods", text))
    rows = []
    for candidate in candidates:
        model, is_comparable = candidate.model, candidate.has_fitted_rows and len(keys) <= 1
        fields: dict[str, Any] = {key: getattr(model.statistics, key) if is_comparable else None for key in _STATISTICS}
        fields |= dict.fromkeys(_SCORES[:4], math.nan) | {"formula": model.spec.formula.text, "se": model.settings.se}
        n = model.statistics.n if candidate.has_fitted_rows or sample is None else round(sample.n)
        rows.append(ModelRow(name=candidate.name, model=model.name, estimator=model.estimator.name, n=n, **fields))
    return rows


def _get_likelihood_key(model: FittedModel) -> tuple[object, ...]:
    """What the likelihood is a density of. Likelihoods are comparable only if their keys are equal."""
    formula, statistics = model.spec.formula, model.statistics
    is_conditional = not model.has_capability(Capability.PREDICTIONS)
    if statistics.groups_dropped and not is_conditional:
        return statistics.n, False, str(statistics.groups_dropped)
    # A conditional likelihood depends on the absorbed factor, and a joint one includes the endogenous variable.
    terms = formula.absorbed if is_conditional else formula.endogenous
    return statistics.n, is_conditional, frozenset(frozenset(node.key.casefold() for node in term) for term in terms)


def _add_scores(
    report: CompareReport, scored: Sequence[Candidate], predictions: _Predictions, prefix: str = ""
) -> CompareReport:
    rows = {row.name: row for row in report.models}
    for index, candidate in enumerate(scored):
        model, blocks = candidate.model, predictions.map_lazy(partial(_select_model, index))
        scores = compute_scores(blocks, model.outcome.kind != "continuous", model.is_linear)
        if model.name == "lpm":
            below, above = predictions.sum(partial(_count_out_of_range, index))
            scores |= {"below_zero": round(below), "above_one": round(above)}
        rows[candidate.name] = replace(rows[candidate.name], **{prefix + key: value for key, value in scores.items()})
    return replace(report, models=list(rows.values()))


def _count_out_of_range(index: int, block: PredictionBlock) -> tuple[float, float]:
    return count_outside_unit_interval(block.predictions[index], block.counts)


def _select_model(index: int, block: PredictionBlock) -> ScoredBlock:
    return ScoredBlock(block.predictions[index], block.y, block.weight)


def _test_nested_models(candidates: Sequence[Candidate], messages: list[Message]) -> list[NestedTestRow]:
    """Likelihood-ratio tests of each model against the next one with its link."""
    rows = []
    for link in dict.fromkeys(candidate.model.name for candidate in candidates if not candidate.model.is_linear):
        for pair in pairwise(candidate for candidate in candidates if candidate.model.name == link):
            restricted, full = sorted(pair, key=lambda candidate: len(candidate.model.kept))
            if not (restricted.fit and full.fit and restricted.has_fitted_rows and full.has_fitted_rows):
                continue
            if reason := _check_lr_test(restricted.model, full.model, full.fit):
                text = f"No likelihood-ratio test of {restricted.name} against {full.name}: {reason}."
                messages.append(Message("no_test", text))
                continue
            low, high = restricted.model.statistics.log_likelihood, full.model.statistics.log_likelihood
            assert low is not None and high is not None
            test = compute_joint_test(max(2 * (high - low), 0.0), len(full.model.kept) - len(restricted.model.kept))
            rows.append(NestedTestRow(restricted=restricted.name, full=full.name, **test))
    return rows


def _check_lr_test(restricted: FittedModel, full: FittedModel, full_fit: Fit) -> str | None:
    """The reason why the test is invalid, or None."""
    if {restricted.settings.se, full.settings.se} != {"classical"}:
        return "it needs classical standard errors"
    if restricted.estimator != full.estimator or not full.has_capability(Capability.LIKELIHOOD_RATIO):
        return "it needs two fits by plain maximum likelihood"
    if restricted.statistics.n != full.statistics.n:
        return "their rows differ"
    if sorted((restricted.statistics.groups or {}).values()) != sorted((full.statistics.groups or {}).values()):
        return "their absorbed factors differ"
    is_valid = len(restricted.kept) < len(full.kept) and is_nested(restricted, full_fit)
    return None if is_valid else "neither is nested in the other"


def _compute_agreement(scored: Sequence[Candidate], predictions: _Predictions, sample: Sample) -> list[AgreementRow]:
    pairs, rows = list(combinations(range(len(scored)), 2)), []
    means = predictions.sum(lambda block: block.predictions @ block.weight) / sample.weight

    def sum_pairs(block: PredictionBlock) -> tuple[FloatArray, FloatArray, list[FloatArray]]:
        centered = block.predictions - means[:, None]
        differences = (np.abs(block.predictions[a] - block.predictions[b]) for a, b in pairs)
        sums = np.array([(values @ block.weight, values.max(initial=0)) for values in differences]).reshape(-1, 2)
        return centered * block.weight @ centered.T, sums[:, 0], [sums[:, 1]]

    products, totals, maxima = predictions.sum(sum_pairs)
    for (a, b), total, maximum in zip(pairs, totals, np.max(maxima, axis=0)):
        fields = {"max_difference": float(maximum), "mean_difference": float(total / sample.weight)}
        fields |= {"correlation": math.nan} | _compute_coefficient_ratio(scored[a].model, scored[b].model)
        if min(products[a, a], products[b, b]) > 1e-24 * sample.weight:
            fields["correlation"] = float(np.clip(products[a, b] / np.sqrt(products[a, a] * products[b, b]), -1, 1))
        rows.append(AgreementRow(a=scored[a].name, b=scored[b].name, **fields))
    return rows


def _compute_coefficient_ratio(first: FittedModel, second: FittedModel) -> dict[str, float]:
    """The median over the slopes, since the ratio of two coefficients near zero is noise."""
    logit, probit = sorted((first, second), key=lambda model: model.name)
    if (logit.name, probit.name) != ("logit", "probit") or logit.spec.columns != probit.spec.columns:
        return {}
    slopes = [column for column in logit.kept if logit.spec.columns[column] != INTERCEPT] or list(logit.kept)
    ratio = float(np.median(logit.coefficients[slopes] / probit.coefficients[slopes]))
    return {"coefficient_ratio": ratio, "theoretical_ratio": math.pi / math.sqrt(3)}


def _predict_grid(candidates: Sequence[Candidate], axes: Axes, level: float) -> list[GridRow]:
    """Each model ignores the variables that it does not use."""
    variables = {name: value for candidate in candidates for name, value in candidate.model.spec.variables.items()}
    axis_variables, rows = {name: variable for name, variable in variables.items() if name in axes}, []
    for candidate in candidates:
        model = candidate.model
        if not model.has_capability(Capability.PREDICTIONS):
            text = f"{candidate.name} gives no probabilities for <option:at>. Use <option:fe_method=corrected>."
            raise InputError(text, "not_identified")
        spec = model.spec._replace(variables=axis_variables | dict(model.spec.variables))
        points = list_points(complete_axes(spec, axes))
        points = [{name: format_value(variables[name].kind, point[name]) for name in point} for point in points]
        at = [{name: point[name] for name in axes} for point in points]
        held = [{name: value for name, value in point.items() if name not in axes} for point in points]
        columns = Predictor(model, level).predict_frame(build_grid_frame(spec, axes))[0]
        rows += build_rows(partial(GridRow, name=candidate.name), {"at": at, **columns, "held": held})
    return rows
