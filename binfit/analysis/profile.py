"""The profile likelihood:  ℓₚ(b) = max ℓ(β) over βⱼ = b,  with the signed root  r = ±√(2 (ℓ̂ − ℓₚ))."""

import math

import numpy as np

from binfit.analysis.grid import AxisValues, resolve_name, resolve_values
from binfit.analysis.reports import ProfileRow, build_rows
from binfit.arrays import FloatArray
from binfit.design.spec import Variable
from binfit.errors import EstimationError, InputError, UsageError, format_list, quote_text
from binfit.estimators.base import Maximization
from binfit.estimators.capabilities import Capability
from binfit.inference.distributions import compute_critical_value, compute_two_sided_p
from binfit.inference.wald import Covariance, EstimateColumns, transform_covariance
from binfit.messages import Message, make_warning
from binfit.model.fit import Fit
from binfit.optimize.newton import ConstrainedCurvature, Optimum, constrain_objective, maximize_objective

_MAX_POINTS = 2_000
_MAX_REFITS = 3


def fit_restricted(
    maximization: Maximization,
    rows: FloatArray,
    targets: FloatArray | float = 0.0,
    warm_start: FloatArray | None = None,
) -> Optimum:
    """The maximum under Aβ = c, with A in the user's coordinates."""
    optimum = maximization.optimum
    if not len(rows):
        return optimum
    curvature = _constrain_curvature(maximization, rows)
    start = optimum.beta if warm_start is None else warm_start
    violation = targets - curvature.rows @ start
    covariance = curvature.rows @ np.array([*map(curvature.unconstrained.solve, curvature.rows)]).T
    tolerance = 1e-7 * max(1.0, float(violation @ np.linalg.solve(covariance, violation)) / 100)
    objective = constrain_objective(maximization.objective, curvature.rows)
    # Start at the quadratic approximation's solution. If that fails, start at the minimum-norm solution.
    for initial in (
        start + curvature.sensitivity @ violation,
        np.linalg.lstsq(curvature.rows, targets + 0 * violation)[0],
    ):
        if (result := maximize_objective(objective, initial, curvature, 100, tolerance)).converged:
            return result
    raise EstimationError("A restricted fit did not converge. Use Wald intervals and tests.", "convergence")


def _constrain_curvature(maximization: Maximization, rows: FloatArray) -> ConstrainedCurvature:
    optimum, restrictions = maximization.optimum, maximization.basis.transform_restrictions(rows)
    assert optimum.point.curvature is not None
    padded = np.pad(restrictions, ((0, 0), (0, len(optimum.beta) - restrictions.shape[1])))
    return ConstrainedCurvature.from_constraints(optimum.point.curvature, padded)


def _get_maximization(fit: Fit) -> Maximization:
    assert fit.estimate and fit.estimate.maximization
    return fit.estimate.maximization


def _compute_signed_root(fit: Fit, maximization: Maximization, column: int) -> float:
    rows = np.eye(1, maximization.basis.column_count, column)
    ratio = 2 * (maximization.optimum.value - fit_restricted(maximization, rows).value)
    return math.copysign(math.sqrt(max(ratio, 0)), fit.model.coefficients[column])


def _find_bound(maximization: Maximization, column: int, estimate: float, margin: float, quantile: float) -> float:
    """Newton's method on r, in units of the Wald margin, within a bracket."""
    rows = np.eye(1, maximization.basis.column_count, column)
    sensitivity = _constrain_curvature(maximization, rows).sensitivity[:, 0]
    lower, upper, position, warm_start = 0.0, math.inf, 1.0, None
    for _ in range(60):
        result = fit_restricted(maximization, rows, estimate + position * margin, warm_start)
        root = math.sqrt(max(2 * (maximization.optimum.value - result.value), 1e-300))
        warm_start = result.beta + result.step
        if isinstance(result.point.curvature, ConstrainedCurvature):
            sensitivity = result.point.curvature.sensitivity[:, 0]
        slope = -float(sensitivity @ result.point.gradient) * margin / root
        lower, upper = (position, upper) if root < quantile else (lower, position)
        step = (quantile - root) / slope if slope > 0 else math.inf
        if abs(step) < 2e-4 * position or upper - lower < 1e-9:
            return estimate + min(max(position + step, lower), upper) * margin
        position += step
        if not lower < position < min(upper, 4 * max(lower, 1)):
            position = min((lower + upper) / 2, 4 * max(lower, 1))
    return math.copysign(math.inf, margin)


def compute_profile_columns(fit: Fit, columns: EstimateColumns, level: float) -> EstimateColumns:
    """Replace the Wald tests and intervals in `columns` by likelihood-ratio ones."""
    maximization, quantile = _get_maximization(fit), compute_critical_value(level)
    roots, low, high = np.full((3, maximization.basis.column_count), np.nan)
    for index, column in enumerate(fit.model.kept.tolist()):
        fit.sample.observations.executor.report_progress("Profiling", index / len(fit.model.kept))
        estimate, margin = columns["estimate"][column], quantile * columns["std_error"][column]
        low[column] = _find_bound(maximization, column, estimate, -margin, quantile)
        high[column] = _find_bound(maximization, column, estimate, margin, quantile)
        roots[column] = _compute_signed_root(fit, maximization, column)
    return columns | {"statistic": roots, "p_value": compute_two_sided_p(roots), "conf_low": low, "conf_high": high}


def check_hauck_donner(fit: Fit, columns: EstimateColumns) -> list[Message]:
    """A Wald test can fail only if one standard error changes η substantially, so only those columns are refitted."""
    model, maximization, names = fit.model, fit.estimate.maximization if fit.estimate else None, []
    if maximization is None or not model.has_capability(Capability.PLAIN_DESIGN) or model.settings.se != "classical":
        return []
    basis = maximization.basis
    scales = 1 / np.sqrt(transform_covariance(Covariance(basis.gram.inverse), basis).diagonal * fit.sample.weight)
    scales[basis.kept[basis.is_indicator]] = 1
    scales[0] *= not model.spec.formula.intercept
    eta_errors = np.nan_to_num(columns["std_error"] * scales * (np.abs(columns["estimate"]) * scales > 2))
    for column in np.argsort(-eta_errors)[:_MAX_REFITS].tolist():
        if eta_errors[column] > 0.5:
            try:
                ratio = _compute_signed_root(fit, maximization, column) ** 2
            except EstimationError:
                ratio = math.inf
            if ratio > max(3.84, 2 * columns["statistic"][column] ** 2):
                names.append(model.spec.columns[column])
    text = (
        f"For {format_list(names)}, the Wald test is far weaker than the likelihood ratio (the Hauck-Donner effect), "
        "so its p-value and interval are unreliable. Use <option:ci=profile>."
    )
    return [make_warning("hauck_donner", text)] if names else []


def compute_profile(fit: Fit, request: tuple[str, AxisValues | None] | str) -> list[ProfileRow]:
    """Refit the other coefficients at each value of one. A str `request` is NAME or NAME=VALUES."""
    model, names = fit.model, fit.model.spec.columns
    if isinstance(request, str):
        name, separator, text = request.rpartition("=")
        request = (name, text or None) if separator and request not in names else (request, None)
    column = names.index(name := resolve_name(request[0], names, "profile"))
    if column not in model.kept:
        raise UsageError(f"<option:profile> names {quote_text(name)}, which has no estimate.")
    estimate, std_error = model.coefficients[column], math.sqrt(abs(model.covariance.unchecked.diagonal[column]))
    points = estimate + np.linspace(-4, 4, 33) * (std_error or max(abs(estimate), 1) / 2)
    if request[1] is not None:
        points = np.array(resolve_values(request[1], Variable("number", 0.0), "<option:profile>"), float)
    if len(points) > _MAX_POINTS:
        raise InputError(f"<option:profile> takes at most {_MAX_POINTS:,} values. Use a larger step.", "limit")
    if model.is_linear and model.bread:
        key = "sum_of_squares"
        values = model.statistics.sum_of_squares + (points - estimate) ** 2 / model.bread.diagonal[column]
    else:
        maximization, rows = _get_maximization(fit), np.eye(1, len(names), column)
        key = "log_likelihood" if model.statistics.penalised_log_likelihood is None else "penalised_log_likelihood"
        values = np.array([fit_restricted(maximization, rows, point).value for point in points])
        values += getattr(model.statistics, key) - maximization.optimum.value
    return build_rows(ProfileRow, {"term": [name] * len(points), "value": points, key: values})
