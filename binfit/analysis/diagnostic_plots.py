"""The diagnostic plots of a fit."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from binfit.analysis.diagnostics import Diagnosis, sum_by_quantile
from binfit.analysis.fit_plots import SCATTER_POINT_COUNT, map_subsample
from binfit.analysis.plot_specs import Layer, Panel, extract_column
from binfit.analysis.predictions import make_influence_function, predict_mean
from binfit.analysis.reports import InfluenceRow
from binfit.arrays import FloatArray
from binfit.design.observations import Observations
from binfit.execution.quantiles import compute_quantiles
from binfit.model.fit import Fit

_ZERO_LINE = Layer("level", np.zeros(0), np.zeros(1))


def build_diagnostic_panels(fit: Fit, diagnosis: Diagnosis) -> list[Panel]:
    if diagnosis.roc_curve is None:
        panels = [_build_residual_panel(fit)]
    else:
        panels = [_build_binned_residual_panel(fit, diagnosis), _build_calibration_panel(fit, diagnosis)]
        panels.append(_build_roc_panel(diagnosis.roc_curve, diagnosis.report.auc))
    if fit.model.is_linear:
        panels.append(_build_normal_quantile_panel(fit, diagnosis))
    if rows := diagnosis.report.influential:
        panels.append(_build_influence_panel(fit, rows))
    return panels


def _build_residual_panel(fit: Fit) -> Panel:
    def predict_rows(rows: Observations) -> FloatArray:
        return np.array([predict_mean(fit.model, fit.model.build_block(rows)), rows.y])

    p, y = map_subsample(fit.sample, SCATTER_POINT_COUNT, predict_rows)
    layers = [_ZERO_LINE, Layer("cloud", p, y - p, color_index=0)]
    return Panel("Residuals", f"fitted {fit.model.subject}", "residual", layers)


def _build_binned_residual_panel(fit: Fit, diagnosis: Diagnosis) -> Panel:
    bin_count = int(np.clip(np.sqrt(fit.sample.weight), 4, 50))
    n, events, expected, squares = sum_by_quantile(diagnosis.scored, bin_count, diagnosis.is_weighted)
    p, margin = expected / n, 2 * np.sqrt(squares) / n
    layers = [Layer("band", p, 0 * p, -margin, margin), _ZERO_LINE, Layer("points", p, events / n - p, color_index=0)]
    return Panel("Binned residuals, with ±2 standard errors", f"fitted {fit.model.subject}", "mean residual", layers)


def _build_calibration_panel(fit: Fit, diagnosis: Diagnosis) -> Panel:
    if (test := diagnosis.report.hosmer_lemeshow) and test.groups:
        n, events, expected = (extract_column(test.groups, key) for key in ("n", "observed", "expected"))
    else:
        n, events, expected, _ = sum_by_quantile(diagnosis.scored, 10, diagnosis.is_weighted)
    p, rate = expected / n, events / n
    margin, limits = 2 * np.sqrt(rate * (1 - rate) / n), np.array([min(p[0], rate.min()), max(p[-1], rate.max())])
    points = Layer("points", p, rate, np.maximum(rate - margin, 0), np.minimum(rate + margin, 1), color_index=0)
    layers = [Layer("dashes", limits, limits), points]
    return Panel("Calibration, by decile", f"fitted {fit.model.subject}", "observed share", layers)


def _build_roc_panel(curve: FloatArray, auc: float | None) -> Panel:
    layers = [Layer("dashes", np.arange(2.0), np.arange(2.0)), Layer("line", curve[0], curve[1], color_index=0)]
    return Panel(f"ROC curve (AUC {auc:.3f})", "false positive rate", "true positive rate", layers)


def _build_normal_quantile_panel(fit: Fit, diagnosis: Diagnosis) -> Panel:
    count = int(min(fit.sample.n, 400))
    midpoints = (np.arange(count) + 0.5) / count
    normal = np.array([NormalDist().inv_cdf(probability) for probability in midpoints])
    levels = np.linspace(0, 1, count) if count == fit.sample.n else midpoints
    quantiles = compute_quantiles(
        diagnosis.scored.map_lazy(lambda rows: (rows.y - rows.prediction, rows.weight)), levels
    )
    line = Layer("dashes", normal[[0, -1]], normal[[0, -1]] * (fit.model.statistics.sigma or 0.0))
    layers = [line, Layer("cloud", normal, quantiles, color_index=0)]
    return Panel("Normal quantile plot", "normal quantile", "residual", layers)


def _build_influence_panel(fit: Fit, influential: Sequence[InfluenceRow]) -> Panel:
    compute_influence = make_influence_function(fit.model)

    def compute_coordinates(rows: Observations) -> FloatArray:
        columns = compute_influence(fit.model.build_block(rows))
        return np.array([columns["leverage"], columns["cooks_distance"]])

    leverage, distance = map_subsample(fit.sample, SCATTER_POINT_COUNT, compute_coordinates)
    layers = [Layer("cloud", leverage, distance, color_index=0)]
    for row in influential[:3]:
        x, y = np.array([row.leverage]), np.array([row.cooks_distance])
        layers.append(Layer("mark", x, y, label=f"line {row.line}", color_index=1))
    return Panel("Influence", "leverage", "Cook's distance", layers)
