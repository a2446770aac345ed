"""The value of a variable at which a probability is reached:  η(x) = F⁻¹(p),  with standard error  sd(η) / |η′|."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from binfit.analysis.grid import Axes, complete_axes, format_value, list_points, resolve_name
from binfit.analysis.reports import Analysis, SolutionRow, SolutionsReport
from binfit.arrays import FloatArray
from binfit.design.build import build_offset, build_terms, find_defined_rows
from binfit.design.frame import Frame, Numbers, Scalar, make_grid_frame
from binfit.design.learn import has_slope
from binfit.design.observations import DesignBlock
from binfit.errors import EstimationError, InputError, UsageError, format_list, quote_text
from binfit.inference.distributions import compute_critical_value
from binfit.messages import Message, make_warning
from binfit.model.fitted_model import FittedModel


class _Curve(NamedTuple):
    """η along one variable, with the others constant."""

    model: FittedModel
    name: str
    constants: dict[str, Scalar]

    def build_frame(self, points: FloatArray) -> Frame:
        axes: Axes = {name: [value] for name, value in self.constants.items()}
        frame = make_grid_frame(self.model.spec.kinds, axes | {self.name: points.tolist()})
        return frame.with_values({self.name: Numbers(points, frame.schema[self.name].kind, np.ones(len(points)))})

    def compute_eta(self, points: FloatArray, draws: FloatArray | None = None) -> FloatArray:
        """NaN where a transform has no value. With `draws`, each point has its own β."""
        frame, eta = self.build_frame(points), np.full(len(points), np.nan)
        defined = find_defined_rows(self.model.spec, frame)
        if defined.any():
            x, offset, _ = self.model.build_design(self.build_frame(points[defined]))
            if draws is None:
                product = x.multiply_vector(self.model.coefficients)
            else:
                product = np.einsum("ji,ij->i", x.to_dense(), draws[defined])
            eta[defined] = product + (0 if offset is None else offset)
        return eta

    def compute_slope(self, point: float) -> float:
        spec, frame = self.model.spec, self.build_frame(np.array([point]))
        offset = build_offset(spec, frame, spec.formula.offsets, True)
        x = build_terms(spec, frame, spec.codings, True)
        slope = x.multiply_vector(self.model.coefficients[: len(spec.columns)])
        return float(slope[0] + (0 if offset is None else offset[0]))


def solve_for_probability(
    model: FittedModel, name: str, probabilities: Sequence[float], axes: Axes, level: float
) -> Analysis[SolutionsReport]:
    model.require_group_effects()
    spec, rows, messages = model.spec, [], []
    variable = spec.variables[name := resolve_name(name, spec.variables, "solve")]
    if name in axes or not has_slope(spec, name) or variable.kind not in ("number", "date"):
        requirement = "a numeric variable that <option:at> does not set"
        raise UsageError(f"<option:solve> needs {requirement}, and {quote_text(name)} is not one.")
    for point in list_points(complete_axes(spec, axes | {name: [0.0]})):
        at = {key: format_value(spec.kinds[key], value) for key, value in point.items() if key != name}
        for probability in probabilities:
            fields = _solve_curve(_Curve(model, name, point), probability, level)
            rows.append(SolutionRow(term=name, probability=probability, at=at or None, **fields))
    if variable.low is not None and variable.high is not None:
        outside = dict.fromkeys(
            f"{row.probability:g}" for row in rows if not variable.low <= row.estimate <= variable.high
        )
        if outside:
            text = f"The probability {format_list(outside)} is reached only outside the fitted range of {name}."
            messages.append(make_warning("extrapolation", text))
    if variable.kind == "date":
        messages.append(Message("date_units", f"{name} is a date, so the solutions are in days since 1970-01-01."))
    return Analysis(SolutionsReport(outcome=model.subject, level=level, solutions=rows), messages)


def _solve_curve(curve: _Curve, probability: float, level: float) -> dict[str, float]:
    model, target = curve.model, float(curve.model.link.inverse(np.array(probability)))
    low, high = model.spec.variables[curve.name].low, model.spec.variables[curve.name].high
    distances = np.geomspace(1e-12, 1e12, 2_401)
    grids = [np.concatenate([-distances[::-1], [0.0], distances])]
    if low is not None and high is not None:  # the fitted range first, so that a distant second root is ignored
        inside = np.linspace(low, high, 2_001)
        outside = [*(low - (high - low) * distances), *(high + (high - low) * distances)]
        grids = [inside, np.unique([*grids[0], *outside])]
    candidates = (_find_roots(lambda x: curve.compute_eta(x) - target, points) for points in grids)
    if len(roots := next(filter(len, candidates), np.zeros(0))) != 1:
        values = format_list(f"{root:.6g}" for root in roots)
        location = f"several values of {curve.name}: {values}" if values else f"no value of {curve.name}"
        text = f"The probability {probability:g} is reached at {location}. Inspect the curve with <option:at>."
        raise EstimationError(text, "root")
    x, _, has_no_effect = model.build_design(curve.build_frame(roots))
    if not model.find_estimable_rows(x).all() or has_no_effect.any():
        raise InputError(f"The solution for {curve.name} depends on a dropped column or group.", "not_identified")
    root, std_error = float(roots[0]), np.nan
    if model.draws is not None:
        return _solve_draws(curve, model.draws, target, root, level)
    if not model.absorbed:
        eta = model.get_uncertainty().predict_intervals(DesignBlock(x, np.zeros(1)), np.asarray, np.ones_like, level)
        std_error = float(eta["std_error"][0] / abs(np.float64(curve.compute_slope(root))))
    margin = compute_critical_value(level, model.df) * std_error
    return {"estimate": root, "std_error": std_error, "conf_low": root - margin, "conf_high": root + margin}


def _find_roots(function: Callable[[FloatArray], FloatArray], points: FloatArray) -> FloatArray:
    residuals = function(points)
    crossings = np.flatnonzero(np.sign(residuals[:-1]) * np.sign(residuals[1:]) < 0)
    roots = _bisect_roots(function, points[crossings], points[crossings + 1]) if len(crossings) else np.zeros(0)
    # A jump across the target is not a root.
    return np.sort([*points[residuals == 0], *(roots[np.abs(function(roots)) < 1e-6] if len(roots) else ())])


def _bisect_roots(function: Callable[[FloatArray], FloatArray], low: FloatArray, high: FloatArray) -> FloatArray:
    sign = np.sign(function(low))
    for _ in range(60):
        middle = (low + high) / 2
        has_same_sign = np.sign(function(middle)) == sign
        low, high = np.where(has_same_sign, middle, low), np.where(has_same_sign, high, middle)
    return np.asarray((low + high) / 2)


def _solve_draws(curve: _Curve, draws: FloatArray, target: float, root: float, level: float) -> dict[str, float]:
    """Each draw's root nearest to the central one. A ratio may have no mean, so the estimate is the median."""

    def compute_residual(points: FloatArray) -> FloatArray:
        return curve.compute_eta(points, draws) - target

    start = np.full(len(draws), root)
    residuals, bounds = compute_residual(start), np.full(len(draws), np.nan)
    step = np.abs(residuals).mean() / abs(curve.compute_slope(root)) / 64
    for distance in step * 1.5 ** np.arange(60):
        for side in (start - distance, start + distance):
            bounds = np.where(np.isnan(bounds) & (compute_residual(side) * residuals <= 0), side, bounds)
        if not np.isnan(bounds).any():
            break
    if (fraction := float(np.isnan(bounds).mean())) > (1 - level) / 10:
        text = f"In {fraction:.1%} of the draws, no value of {curve.name} gives that probability."
        raise EstimationError(text, "root")
    roots = _bisect_roots(compute_residual, start, np.nan_to_num(bounds, nan=root))[~np.isnan(bounds)]
    median, low, high = np.quantile(roots, [0.5, (1 - level) / 2, (1 + level) / 2]).tolist()
    return {"estimate": median, "std_error": float(roots.std(ddof=1)), "conf_low": low, "conf_high": high}
