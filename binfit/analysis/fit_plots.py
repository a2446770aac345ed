"""Plots of fitted models against the data. They draw aggregates, so they scale to millions of rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from binfit.analysis.grid import build_grid_frame, resolve_name
from binfit.analysis.plot_specs import Layer, Panel, extract_column
from binfit.analysis.predictions import Predictor, predict_mean
from binfit.analysis.reports import CoefficientRow, ProfileRow
from binfit.analysis.result_plots import build_interval_panel, get_profile_criterion
from binfit.arrays import FloatArray
from binfit.design.evaluate import evaluate_categories
from binfit.design.frame import Scalar
from binfit.design.levels import Levels
from binfit.design.observations import Observations
from binfit.design.sample import Sample
from binfit.design.spec import INTERCEPT
from binfit.errors import UsageError
from binfit.estimators.capabilities import Capability
from binfit.formula.parser import make_name_node
from binfit.inference.distributions import compute_critical_value
from binfit.linalg.matrix import get_ones
from binfit.model.fit import Fit
from binfit.model.fitted_model import FittedModel

SCATTER_POINT_COUNT = 1_500
_BIN_COUNT = 2_000
_MAX_LEVELS = 30


def map_subsample(sample: Sample, row_count: int, function: Callable[[Observations], FloatArray]) -> FloatArray:
    """Apply `function` to about `row_count` evenly spaced rows."""
    step = sample.row_count // row_count + 1
    results = sample.observations.map(lambda rows: function(rows.take_rows(np.arange(0, len(rows.y), step))))
    return np.concatenate(list(results), axis=-1)


def build_fit_panels(
    fit: Fit, rows: Sequence[CoefficientRow], level: float, along: str | None, window: int | None
) -> list[Panel]:
    model, panels = fit.model, []
    if model.spec.formula.components and model.has_capability(Capability.PREDICTIONS):
        panels.append(build_curve_panel({model.name: model}, fit.sample, level, along, window))
    slopes = [row for row in rows if row.term != INTERCEPT] or list(rows)
    if len(model.spec.variables) != 1 or not panels:
        title, terms = f"Coefficients, with {level * 100:g}% intervals", [row.term for row in slopes]
        panels.append(build_interval_panel(title, f"{model.name} coefficient", terms, slopes, 0.0))
    return panels


def build_curve_panel(
    models: Mapping[str, FittedModel], sample: Sample, level: float, along: str | None, window: int | None
) -> Panel:
    """Each model's predictions along one variable, over the observed data."""
    first_model = next(iter(models.values()))
    variables = {
        name: model.spec.variables[name]
        for model in models.values()
        for node in model.spec.formula.components
        for name in node.get_names()
    }
    if not variables:
        raise UsageError("<option:plot> needs a predictor to draw along.")
    continuous = [name for name, item in variables.items() if item.kind in ("number", "date") and not item.is_binary]
    name = resolve_name(along, variables, "along") if along else next(iter(continuous or variables))
    variable = variables[name]
    is_factor = variable.kind in ("text", "logical") or f"factor({name})" in first_model.spec.levels
    levels = dict(list((variable.levels or {}).items())[:_MAX_LEVELS]) if is_factor else {}
    levels = {"0": 0.0, "1": 1.0} if variable.is_binary and not levels else levels
    if levels:
        positions, values = np.arange(float(len(levels))), list[Scalar](levels.values())
        events, weight = sample.observations.sum(partial(_sum_by_level, name, Levels(levels)))
        layers = [Layer("bars", positions, events / weight, label="observed")]
    else:
        positions = np.linspace(variable.low or 0, variable.high or 0, 200)
        values, layers = list[Scalar](positions.tolist()), _build_data_layers(models, sample, name, window)
    for index, (label, model) in enumerate(models.items()):
        if model.absorbed:
            continue
        spec = model.spec._replace(variables={name: variable, **model.spec.variables})
        predictor = Predictor(model, level, intervals=len(models) == 1 or bool(levels), lenient=True)
        columns = predictor.predict_frame(build_grid_frame(spec, {name: values}))[0]
        curve, bounds = columns["prediction"], (columns.get("conf_low"), columns.get("conf_high"))
        if levels:
            dodged = positions + (index - (len(models) - 1) / 2) * 0.15
            layers.append(Layer("points", dodged, curve, *bounds, label, index))
            continue
        if len(models) == 1:
            layers.append(Layer("band", positions, curve, *bounds, color_index=index))
        layers.append(Layer("line", positions, curve, label=label, color_index=index))
    if any(model.name == "lpm" for model in models.values()):
        layers.append(Layer("outside", np.zeros(0), np.array([0.0, 1.0]), label="outside [0, 1]"))
    suffix = ", others held typical" if len(variables) > 1 and not first_model.absorbed else ""
    subject, scale = first_model.subject, "date" if variable.kind == "date" and not levels else "linear"
    return Panel(f"{subject} by {name}{suffix}", name, subject, layers, list(levels), x_scale=scale)


def _sum_by_level(name: str, levels: Levels, rows: Observations) -> FloatArray:
    codes = levels.encode_categories(evaluate_categories(make_name_node(name), rows.frame)).astype(np.intp) + 2
    return rows.sum_by_code(codes, len(levels) + 2)[:, 2:]


def _build_data_layers(models: Mapping[str, FittedModel], sample: Sample, name: str, window: int | None) -> list[Layer]:
    """A scatter plot of a subsample, and rolling averages interpolated from the sums within narrow bins."""
    x, y = map_subsample(sample, 10 * _BIN_COUNT, lambda rows: np.array([rows.frame.get_value(name)[0], rows.y]))
    distinct = np.unique(x[~np.isnan(x)])
    averaged = {
        label: model
        for label, model in models.items()
        if model.absorbed or (len(model.spec.variables) > 1 and len(models) == 1)
    }
    edges = distinct[:: len(distinct) // _BIN_COUNT + 1]
    sums = sample.observations.sum(partial(_sum_by_bin, name, edges, list(averaged.values())))
    weights, *cumulative_sums = np.cumsum(np.pad(sums[:, sums[0] > 0], ((0, 0), (1, 0))), axis=1)
    width = min(window or max(1, round(weights[-1] ** 0.67)), weights[-1])
    starts = np.linspace(0, weights[-1] - width, 400)
    centers, observed, *fitted = (
        (np.interp(starts + width, weights, row) - np.interp(starts, weights, row)) / width for row in cumulative_sums
    )
    step = len(x) // SCATTER_POINT_COUNT + 1
    layers = [Layer("cloud", x[::step], y[::step])]
    layers.append(Layer("line", centers, observed, label=f"rolling average of {width:,.0f}"))
    for label, values in zip(averaged, fitted):
        index = list(models).index(label)
        layers.append(Layer("dashes", centers, values, label=f"{label}, averaged likewise", color_index=index))
    return layers


def _sum_by_bin(name: str, edges: FloatArray, models: Sequence[FittedModel], rows: Observations) -> FloatArray:
    x = rows.frame.get_value(name)[0]
    weight, bins = rows.weights * ~np.isnan(x), np.searchsorted(edges, x)
    predictions = (predict_mean(model, model.build_block(rows)) for model in models)
    columns = [get_ones(len(x)), np.nan_to_num(x), rows.y, *predictions]
    return np.array([np.bincount(bins, weight * column, len(edges) + 1) for column in columns])


def build_profile_panel(rows: Sequence[ProfileRow], level: float) -> Panel:
    key, label = get_profile_criterion(rows[0])
    x, y = extract_column(rows, "value"), extract_column(rows, key)
    layers = [Layer("line", x, y, color_index=0), *([Layer("points", x, y, color_index=0)] if len(x) < 20 else [])]
    if key != "sum_of_squares":
        threshold = y.max() - compute_critical_value(level) ** 2 / 2
        layers.append(Layer("level", x, np.array([threshold]), label=f"{level * 100:g}% limit"))
    label = "sum of squared residuals" if key == "sum_of_squares" else label
    return Panel(f"Profile of {rows[0].term}", f"coefficient of {rows[0].term}", label, layers)
