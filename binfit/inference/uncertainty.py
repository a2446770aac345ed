"""The uncertainty of any estimand: by the delta method, or from a posterior's draws.

Coefficients, predictions and effects all get their standard errors, degrees of freedom and intervals here.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from binfit.arrays import BoolArray, FloatArray
from binfit.design.observations import DesignBlock
from binfit.inference.distributions import compute_critical_value
from binfit.inference.wald import NEGLIGIBLE_FRACTION, Covariance, EstimateColumns, compute_wald_columns
from binfit.linalg.matrix import BlockMatrix
from binfit.links import LOGIT

type Transform = Callable[[FloatArray], FloatArray]

_ROUNDING = 1e-10
# The largest fraction of an average's model-based variance that single clusters may determine.
_MAX_EFFECT_FRACTION, _MAX_PREDICTION_FRACTION = 0.5, 0.05


class Estimand(Struct, frozen=True, kw_only=True):
    """Averages over rows. Each row of `values` is a value followed by its gradient, or one value for each draw."""

    values: FloatArray
    term_columns: BoolArray  # for each row, the coefficients of the variables that it changes
    scale: Literal["identity", "log", "logit"] = "identity"  # of the interval; with "log", `values` are logs
    is_prediction: bool = False


class VarianceParts(NamedTuple):
    variances: FloatArray
    omitted: FloatArray  # the model-based variance that single clusters determine, at an error variance of 1
    omitted_fractions: FloatArray


class Uncertainty(Protocol):
    def summarize_coefficients(self, level: float) -> EstimateColumns: ...

    def summarize_estimand(self, estimand: Estimand, level: float) -> EstimateColumns: ...

    def subtract_values(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """The difference of two estimands' `values`, with exact zeros where they are equal by construction."""

    def transform_values(self, values: FloatArray, function: Transform, derivative: Transform) -> FloatArray:
        """`function` of an estimand's `values`."""

    def predict_mean(self, block: DesignBlock, transform: Transform) -> FloatArray:
        """The point prediction of `transform`(η) for each row."""

    def predict_intervals(
        self, block: DesignBlock, transform: Transform, derivative: Transform, level: float
    ) -> EstimateColumns:
        """For an increasing `transform` of η: prediction, std_error, conf_low and conf_high."""


class WaldUncertainty:
    def __init__(
        self,
        coefficients: FloatArray,  # followed by any absorbed effects
        covariance: Covariance,
        df: float | None,
        se: str,
        error_variance: float = 1.0,
        compute_influence: Callable[[FloatArray], VarianceParts] | None = None,  # for gradients in absorbed effects
    ) -> None:
        self.coefficients, self.covariance, self.df, self.se = coefficients, covariance, df, se
        self.error_variance, self._compute_influence = error_variance, compute_influence

    @property
    def coefficient_variances(self) -> FloatArray:
        """Unless the fit is perfect, a variance of zero comes from a level whose residuals are all zero."""
        variances = self.covariance.diagonal
        return np.where(variances == 0, np.nan, variances) if self.covariance.inner.any() else variances

    def summarize_coefficients(self, level: float) -> EstimateColumns:
        variances = self.coefficient_variances
        return compute_wald_columns(self.coefficients[: len(variances)].copy(), variances, level, self.df)

    def summarize_estimand(self, estimand: Estimand, level: float) -> EstimateColumns:
        is_known = np.isfinite(estimand.values).all(axis=1)
        variances = self._compute_variances(np.where(is_known[:, None], estimand.values[:, 1:], 0.0), estimand)
        estimates = np.where(is_known, estimand.values[:, 0], np.nan)
        columns = compute_wald_columns(estimates, np.where(is_known, variances, np.nan), level, self.df)
        if estimand.scale == "log":
            columns |= {key: np.exp(columns[key]) for key in ("estimate", "conf_low", "conf_high")}
            columns["std_error"] *= columns["estimate"]
        elif estimand.scale == "logit":
            margin = compute_critical_value(level, self.df) * columns["std_error"] / (estimates * (1 - estimates))
            columns["conf_low"], columns["conf_high"] = LOGIT.mean(LOGIT.inverse(estimates) + np.outer([-1, 1], margin))
        return columns

    def _compute_variances(self, gradients: FloatArray, estimand: Estimand) -> FloatArray:
        """NaN where one cluster determines an effect's own coefficients, or single clusters much of its variance.

        Every average depends slightly on all coefficients, so the strict rule for coefficients would leave it no
        standard error. A small part that the clustered sandwich omits is replaced by its model-based value.
        """
        covariance, slope_gradients = self.covariance, gradients[:, : estimand.term_columns.shape[1]]
        if self._compute_influence:
            variances, omitted, fractions = self._compute_influence(gradients)
        else:
            variances, omitted = covariance.unchecked.compute_variances(gradients), np.zeros(len(gradients))
            fractions = covariance.compute_single_cluster_fractions(gradients)
            if covariance.single_cluster:
                omitted = covariance.single_cluster.compute_omitted_variances(covariance.to_inner(gradients))
        if self.se == "cluster":
            variances = variances + omitted * self.error_variance
        term_fractions = covariance.compute_single_cluster_fractions(slope_gradients * estimand.term_columns)
        is_determined = np.minimum(fractions, term_fractions) > NEGLIGIBLE_FRACTION
        is_determined |= fractions > (_MAX_PREDICTION_FRACTION if estimand.is_prediction else _MAX_EFFECT_FRACTION)
        if self.se != "classical" and covariance.inner.any():  # all residuals of a level may be zero
            magnitudes = np.square(slope_gradients) @ np.abs(covariance.unchecked.diagonal)
            is_determined |= (variances <= 1e-14 * magnitudes * (covariance.loadings is None)) & gradients.any(axis=1)
        return np.where(is_determined, np.nan, variances)

    def subtract_values(self, left: FloatArray, right: FloatArray) -> FloatArray:
        std_errors, scale = np.sqrt(np.abs(self.covariance.unchecked.diagonal)), np.ones(left.shape[-1])
        scale[1 : 1 + len(std_errors)] = std_errors  # so that the gradient's entries have comparable units
        return _subtract_without_noise(left, right, scale)

    def transform_values(self, values: FloatArray, function: Transform, derivative: Transform) -> FloatArray:
        return np.hstack([function(values[:, :1]), values[:, 1:] * derivative(values[:, :1])])

    def predict_mean(self, block: DesignBlock, transform: Transform) -> FloatArray:
        return transform(block.compute_eta(self.coefficients))

    @cached_property
    def compute_row_variances(self) -> Callable[[BlockMatrix], FloatArray]:
        return self.covariance.make_row_variance_function()

    def predict_intervals(
        self, block: DesignBlock, transform: Transform, derivative: Transform, level: float
    ) -> EstimateColumns:
        eta, std_errors = block.compute_eta(self.coefficients), np.sqrt(self.compute_row_variances(block.x))
        margin = compute_critical_value(level, self.df) * std_errors
        return {
            "prediction": transform(eta),
            "std_error": std_errors * derivative(eta),
            "conf_low": transform(eta - margin),
            "conf_high": transform(eta + margin),
        }


class PosteriorUncertainty(Struct, frozen=True):
    coefficients: FloatArray
    draws: FloatArray

    def summarize_coefficients(self, level: float) -> EstimateColumns:
        return _summarize_draws(self.draws.T, level) | {"estimate": self.coefficients.copy()}

    def summarize_estimand(self, estimand: Estimand, level: float) -> EstimateColumns:
        values = estimand.values
        positive = np.where(np.nan_to_num(values).any(axis=1), (values > 0).mean(axis=1), np.nan)
        return _summarize_draws(np.exp(values) if estimand.scale == "log" else values, level) | {
            "probability_positive": positive
        }

    def subtract_values(self, left: FloatArray, right: FloatArray) -> FloatArray:
        return _subtract_without_noise(left, right, np.ones(left.shape[-1]))

    def transform_values(self, values: FloatArray, function: Transform, derivative: Transform) -> FloatArray:
        return function(values)

    def predict_mean(self, block: DesignBlock, transform: Transform) -> FloatArray:
        chunks = (block.take_rows(rows) for rows, _ in block.x.iter_row_chunks(len(self.draws)))
        return np.concatenate(
            [np.zeros(0), *(transform(chunk.compute_eta(self.draws)).mean(axis=0) for chunk in chunks)]
        )

    def predict_intervals(
        self, block: DesignBlock, transform: Transform, derivative: Transform, level: float
    ) -> EstimateColumns:
        draws, table = self.draws, np.empty((4, block.x.row_count))
        positions = (len(draws) - 1) * np.array([1 - level, 1 + level]) / 2
        lower = positions.astype(np.intp)
        for rows, x in block.x.iter_row_chunks(len(draws)):
            eta = x.to_dense().T @ draws.T if x.column_count < 64 else np.ascontiguousarray(x.multiply_vector(draws).T)
            values = transform(eta if block.offset is None else eta + block.offset[rows, None])
            table[0, rows] = mean = values.mean(axis=1)
            values.sort(axis=1)
            table[2:, rows] = (values[:, lower] + (positions - lower) * (values[:, lower + 1] - values[:, lower])).T
            values -= mean[:, None]
            table[1, rows] = np.sqrt(np.einsum("ij,ij->i", values, values) / (len(draws) - 1))
        return dict(zip(("prediction", "std_error", "conf_low", "conf_high"), table))


def _summarize_draws(draws: FloatArray, level: float) -> EstimateColumns:
    """`draws` has one row for each estimand."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return {"estimate": draws.mean(axis=1), "std_error": draws.std(axis=1, ddof=1), "conf_low": low, "conf_high": high}


def _subtract_without_noise(left: FloatArray, right: FloatArray, scale: FloatArray) -> FloatArray:
    difference = left - right
    noise = _ROUNDING * ((np.abs(left) + np.abs(right)) * scale).max(axis=-1, keepdims=True)
    is_noise = (np.abs(difference) * scale <= noise).all(axis=-1, keepdims=True) & np.isfinite(noise)
    return np.where(is_noise, 0.0, difference)
