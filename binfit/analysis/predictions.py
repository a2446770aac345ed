"""Predictions for rows, with intervals computed on the link scale, and each row's residuals and influence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from binfit.arrays import BoolArray, FloatArray
from binfit.design.build import find_defined_rows
from binfit.design.evaluate import evaluate_numbers
from binfit.design.frame import Frame
from binfit.design.observations import DesignBlock, Observations, multiply_weights
from binfit.design.outcome import encode_binary_outcome, evaluate_counts, evaluate_nonnegative
from binfit.design.sample import ColumnRoles, find_complete_rows, find_missing_cells
from binfit.errors import InputError, format_list, quote_text
from binfit.estimators.capabilities import Capability
from binfit.estimators.least_squares import count_outside_unit_interval
from binfit.estimators.likelihood import compute_row_terms
from binfit.messages import Message
from binfit.model.fitted_model import FittedModel

INTERVAL_COLUMNS = ("std_error", "conf_low", "conf_high")
RESIDUAL_COLUMNS = ("residual", "pearson_residual", "deviance_residual", "leverage", "cooks_distance")


class PredictionCounts(NamedTuple):
    row_count: int = 0
    empty_count: int = 0
    below_zero: int = 0
    above_one: int = 0
    empty_by_cause: dict[str, int] = {}  # noqa: RUF012 - never mutated
    without_error_count: int = 0  # predictions that have no standard error
    undecided_count: int = 0  # rows that a missing value excludes from the filter
    undecided_by_column: dict[str, int] = {}  # noqa: RUF012


def describe_shrinkage(model: FittedModel) -> list[Message]:
    text = "Firth's penalty shrinks predicted probabilities towards ½, most of all for rare events."
    return [] if model.statistics.penalised_log_likelihood is None else [Message("firth_shrinkage", text)]


def predict_mean(model: FittedModel, block: DesignBlock) -> FloatArray:
    """For a posterior, the mean over its draws."""
    return model.get_uncertainty().predict_mean(block, model.link.mean)


class Predictor:
    def __init__(
        self,
        model: FittedModel,
        level: float,
        scale: str = "response",
        intervals: bool = True,
        threshold: float | None = None,
        lenient: bool = False,
        residuals: ColumnRoles | None = None,
    ) -> None:
        """With `lenient`, a row that the model cannot predict gives NaN instead of an error."""
        model.require_group_effects()
        self.model, self.level, self.scale = model, level, scale
        self.threshold, self.lenient, self.roles = threshold, lenient, residuals
        self.intervals = intervals and model.has_capability(Capability.INTERVALS)
        self.names = ["prediction", *INTERVAL_COLUMNS * self.intervals, *["class"] * (threshold is not None)]
        self.names += RESIDUAL_COLUMNS * (residuals is not None)
        self._uncertainty = model.get_uncertainty()
        self._compute_influence = None if residuals is None else make_influence_function(model)

    def __reduce__(self) -> tuple[Any, ...]:
        """The variance and influence functions are closures, so they are rebuilt instead of pickled."""
        return Predictor, (self.model, self.level, self.scale, self.intervals, self.threshold, self.lenient, self.roles)

    def predict_frame(self, frame: Frame) -> tuple[dict[str, FloatArray], PredictionCounts]:
        model, row_count = self.model, frame.row_count
        causes, is_kept = dict[str, int](), np.ones(row_count, bool)

        def drop_rows(masks: dict[str, BoolArray]) -> Frame:
            causes.update({cause: int(mask.sum()) for cause, mask in masks.items() if mask.any()})
            if not (is_dropped := np.logical_or.reduce(list(masks.values()))).any():
                return frame
            is_kept[is_kept] = ~is_dropped
            return frame.take_rows(~is_dropped)

        missing = find_missing_cells(model.spec.formula.predictors, frame)
        frame = drop_rows({f"no {name}": mask for name, mask in missing.items()})
        if self.lenient:
            frame = drop_rows({"a value that a transform does not cover": ~find_defined_rows(model.spec, frame)})
            unseen = model.find_unseen_levels(frame)
            frame = drop_rows({f"an unseen level of {node.text}": mask for node, mask in unseen})
        x, offset, has_no_effect = model.build_design(frame)
        masks = {"a group with no estimated effect": has_no_effect}
        if len(model.aliases) and not (is_estimable := model.find_estimable_rows(x)).all():
            masks["values that the fitted rows do not cover"] = is_aliased = ~is_estimable & ~has_no_effect
            if is_aliased.any() and not self.lenient:
                raise _make_not_estimable_error(model, frame, int(is_aliased.argmax()))
        if (remaining := drop_rows(masks)) is not frame:
            frame, (x, offset, _) = remaining, model.build_design(remaining)
        block = DesignBlock(x, np.zeros(x.row_count), None, offset)
        if self.intervals:
            columns = self._uncertainty.predict_intervals(block, self._apply_scale, self._differentiate, self.level)
        else:
            columns = {"prediction": self._uncertainty.predict_mean(block, self._apply_scale)}
        if self.threshold is not None:
            response = columns["prediction"] if self.scale == "response" else predict_mean(model, block)
            columns["class"] = (response >= self.threshold).astype(float)
        below, above = count_outside_unit_interval(columns["prediction"], None) if model.name == "lpm" else (0, 0)
        if self.roles is not None:
            columns |= self._compute_residuals(frame, self.roles)
        counts = PredictionCounts(row_count, row_count - frame.row_count, int(below), int(above), causes)
        if self.intervals and model.covariance.single_cluster:
            counts = counts._replace(without_error_count=int(np.isnan(columns["std_error"]).sum()))
        return {name: _scatter_values(columns[name], is_kept) for name in self.names}, counts

    def _apply_scale(self, eta: FloatArray) -> FloatArray:
        link = self.model.link
        if self.scale != "odds":
            return eta if self.scale == "link" else link.mean(eta)
        return np.exp(eta if link.name == "logit" else link.log_probability(eta, 1.0) - link.log_probability(eta, -1.0))

    def _differentiate(self, eta: FloatArray) -> FloatArray:
        """The derivative of `_apply_scale`."""
        link = self.model.link
        if self.scale != "odds":
            return np.ones(1) if self.scale == "link" else link.mean_and_density(eta)[1]
        terms = (link.likelihood_terms(eta, 1.0), link.likelihood_terms(eta, -1.0))
        return np.asarray(self._apply_scale(eta) * (terms[0].score - terms[1].score))

    def _compute_residuals(self, frame: Frame, roles: ColumnRoles) -> dict[str, FloatArray]:
        """NaN where the outcome or a weight is missing."""
        model, formula = self.model, self.model.spec.formula
        is_complete = find_complete_rows([*formula.outcomes, *roles.weights], frame)
        frame, trials, sampling_weights = frame if is_complete.all() else frame.take_rows(is_complete), None, None
        if model.outcome.kind == "counts":
            successes, trials = evaluate_counts(formula.outcome, formula.failures, roles.trials, frame)
            y = successes / trials
        elif model.outcome.kind == "binary":
            y = encode_binary_outcome(formula.outcome, model.outcome, frame, model.spec.states)
        else:
            y = evaluate_numbers(formula.outcome, frame, model.spec.states).values
        if roles.sampling:
            mean_weight = model.settings.mean_sampling_weight or 1
            sampling_weights = evaluate_nonnegative(roles.sampling, frame, "Sampling weights", False) / mean_weight
        assert self._compute_influence is not None
        columns = self._compute_influence(model.build_block(Observations(frame, y, trials, None, sampling_weights)))
        return {name: _scatter_values(values, is_complete) for name, values in columns.items()}


def _scatter_values(values: FloatArray, mask: BoolArray) -> FloatArray:
    if len(values) == len(mask):
        return values
    result = np.full(len(mask), np.nan)
    result[mask] = values
    return result


def _make_not_estimable_error(model: FittedModel, frame: Frame, row: int) -> InputError:
    x = model.build_design(frame.take_rows(np.array([row])))[0]
    is_aliased = [not replace(model, aliases=alias[None]).find_estimable_rows(x)[0] for alias in model.aliases]
    names = (quote_text(model.spec.columns[column]) for column, aliased in zip(model.dropped, is_aliased) if aliased)
    location = "One of the chosen values" if frame.overrides else frame.batch.format_location(row)
    return InputError(
        f"{location} lies outside what the fitted rows cover: its prediction depends on {format_list(names)}, which "
        "was dropped as separated or collinear. Pass <option:unseen=missing> to leave such rows empty, or change the "
        "model.",
        "not_identified",
    )


def make_influence_function(model: FittedModel) -> Callable[[DesignBlock], dict[str, FloatArray]]:
    """As R's residuals(), hatvalues() and cooks.distance(). With frequency weights, the values are per observation."""
    assert model.bread is not None
    compute_quadratic_forms = model.bread.make_row_variance_function()
    dispersion = (model.statistics.sigma or np.nan) ** 2 if model.is_linear else 1.0

    def compute_influence(block: DesignBlock) -> dict[str, FloatArray]:
        block = block._replace(weight=multiply_weights(block.observations.trials, block.observations.sampling_weights))
        eta, y, curvature = block.compute_eta(model.coefficients), block.y, block.weights
        residual = y - model.link.mean(eta)
        pearson = deviance = residual * np.sqrt(block.weights)
        if not model.is_linear:
            log_likelihood, score, curvature = compute_row_terms(model.link, block, eta, "expected")
            pearson = np.where(score == 0, 0.0, score / np.sqrt(curvature))
            if block.is_grouped:
                saturated = np.nan_to_num(y * np.log(y)) + np.nan_to_num((1 - y) * np.log(1 - y))
                log_likelihood = log_likelihood - block.apply_weights(saturated)
            deviance = np.copysign(np.sqrt(np.maximum(-2 * log_likelihood, 0)), score)
            if model.settings.information == "observed":
                curvature = compute_row_terms(model.link, block, eta, "observed").curvature
        leverage = curvature * compute_quadratic_forms(block.x)
        distance = (pearson / (1 - leverage)) ** 2 * leverage / (dispersion * len(model.kept))
        distance = np.where(leverage < 1 - 1e-9, distance, np.nan)
        return dict(zip(RESIDUAL_COLUMNS, (residual, pearson, deviance, leverage, distance)))

    return compute_influence
