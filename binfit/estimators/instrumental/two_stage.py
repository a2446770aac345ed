"""Two-stage least squares:  β = (X̂′WX̂)⁻¹ X̂′Wy,  with X̂ the projection of X on the instruments."""

from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.conditioning import Basis
from binfit.design.spec import DesignSpec
from binfit.errors import EstimationError, InputError, format_count, format_list
from binfit.estimators.in_memory import InMemoryRows
from binfit.estimators.in_memory_scores import InMemoryScores
from binfit.inference.scores import Linearization
from binfit.linalg.cholesky import Cholesky


class InstrumentedDesign(NamedTuple):
    """Well-conditioned columns. The endogenous ones and the instruments are residuals on the exogenous ones."""

    exogenous: FloatArray
    endogenous: FloatArray
    instruments: FloatArray
    basis: Basis  # of the exogenous columns
    loadings: FloatArray  # from coefficients on these columns to the design's
    unmixed_endogenous: FloatArray  # before the columns were made orthogonal to each other


class Regression(NamedTuple):
    coefficients: FloatArray
    residuals: FloatArray
    linearization: Linearization


def project_columns(rows: InMemoryRows, x: FloatArray, targets: FloatArray) -> FloatArray:
    """The coefficients of each of `targets` on `x`."""
    weighted = x * rows.weights
    return Cholesky(weighted @ x.T).solve(weighted @ targets.T).T


def residualize_columns(rows: InMemoryRows, x: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The coefficients of `targets` on `x`, and their residuals."""
    coefficients = project_columns(rows, x, targets)
    coefficients += project_columns(rows, x, targets - coefficients @ x)
    residuals = targets - coefficients @ x
    rounding = np.maximum(1e-9 * targets.std(axis=1), 1e-14 * np.abs(targets).max(axis=1))
    residuals[np.sqrt(np.mean(residuals**2, axis=1)) <= rounding] = 0
    return coefficients, residuals


def build_instrumented_design(spec: DesignSpec, rows: InMemoryRows) -> InstrumentedDesign:
    """Raises InputError if the endogenous columns are collinear, or outnumber the instruments."""
    columns = np.arange(spec.codings[-len(spec.formula.endogenous)].column_range.start, len(spec.columns))
    basis, exogenous = rows.transform_columns(rows.x[: columns[0]], spec.formula.intercept, spec.pivot_order)
    regression, unmixed = residualize_columns(rows, exogenous, rows.x[columns])
    endogenous_basis, endogenous = rows.transform_columns(unmixed)
    if len(endogenous) < len(columns):
        names = format_list(spec.columns[column] for column in np.delete(columns, endogenous_basis.kept))
        raise InputError(f"The endogenous {names} is a combination of the other predictors. Remove it.", "instruments")
    instruments = rows.transform_columns(residualize_columns(rows, exogenous, rows.x[len(spec.columns) :])[1])[1]
    if len(instruments) < len(columns):
        raise InputError(
            f"The model has {format_count(len(columns), 'endogenous column')} but only "
            f"{format_count(len(instruments), 'instrument')} with variation beyond the other predictors. Name at least "
            "one instrument for each, as in 'y ~ x | a + b ~ z1 + z2'.",
            "instruments",
        )
    mixing = endogenous_basis.to_user(np.eye(len(columns)))
    exogenous_rows = [basis.to_user(np.eye(len(exogenous))), np.zeros((len(exogenous), len(columns)))]
    loadings = np.block([exogenous_rows, [-basis.to_user(mixing @ regression), mixing]])
    return InstrumentedDesign(exogenous, endogenous, instruments, basis, loadings, unmixed)


def project_design(rows: InMemoryRows, design: InstrumentedDesign) -> tuple[FloatArray, FloatArray]:
    """X̂ and X."""
    fitted = project_columns(rows, design.instruments, design.endogenous) @ design.instruments
    if (fitted**2 @ rows.weights < 1e-20 * (design.endogenous**2 @ rows.weights)).any():
        raise EstimationError("The instruments are unrelated to an endogenous variable. Use others.", "instruments")
    return np.vstack([design.exogenous, fitted]), np.vstack([design.exogenous, design.endogenous])


def fit_regression(
    rows: InMemoryRows, y: FloatArray, x: FloatArray, structural_x: FloatArray | None = None
) -> Regression:
    """Least squares of `y` on `x`. If `x` is the projection of `structural_x`, the residuals are on the latter."""
    designs, weighted = (
        [x] if structural_x is None else [x, structural_x],
        x if rows.weight is None else x * rows.weight,
    )
    gram = Cholesky(weighted @ x.T)
    if gram.inflation.max(initial=0) > 1e12:
        raise EstimationError("The instruments do not identify every endogenous variable. Add another.", "instruments")
    coefficients = gram.solve(weighted @ y)
    coefficients += gram.solve(weighted @ (y - coefficients @ designs[-1]))
    residuals = y - coefficients @ designs[-1]
    score = residuals if rows.weight is None else rows.weight * residuals
    scores = InMemoryScores(rows=rows, x=x, score=score, curvature=rows.weights, designs=designs)
    df = round(rows.counts.sum()) - scores.count_parameters(())
    variance = float(np.float64(score @ residuals) / df)
    return Regression(
        coefficients,
        residuals,
        Linearization(bread=gram.inverse, scores=scores, error_variance=variance, residual_df=df),
    )
