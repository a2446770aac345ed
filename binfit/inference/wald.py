"""The delta method and Wald tests:  Var g(β) ≈ ∇g′ V ∇g,   W = (Aβ − c)′ (A V A′)⁻¹ (Aβ − c)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from binfit.arrays import Floats, Mask
from binfit.design.matrix import Matrix, bordered
from binfit.inference.distributions import critical_value, two_sided

NEGLIGIBLE_FRACTION = 1e-10


class SingleClusterSpace(NamedTuple):
    """The directions of β that one cluster, or one row, determines. Its residuals are orthogonal to them, so a
    sandwich estimate omits their variance."""

    directions: Floats  # as rows, orthonormal under the information matrix
    bread: Floats

    def compute_fractions(self, gradients: Floats) -> Floats:
        """For each row of `gradients`, the fraction of its model-based variance that lies in these directions."""
        total = np.einsum("ij,ij->i", gradients @ self.bread, gradients)
        return np.asarray(self.compute_omitted_variances(gradients) / np.maximum(total, 1e-300))

    def compute_omitted_variances(self, gradients: Floats) -> Floats:
        return np.asarray(np.square(gradients @ self.directions.T).sum(axis=1))


class Covariance(NamedTuple):
    """V = L′ inner L. An ill-conditioned design keeps L apart, since x′Vx would cancel to noise.

    A variance or test that depends on `single_cluster`, which is in the coordinates of `inner`, is NaN.
    """

    inner: Floats
    loadings: Floats | None = None  # L
    single_cluster: SingleClusterSpace | None = None

    @property
    def matrix(self) -> Floats:
        return self.inner if self.loadings is None else self.loadings.T @ self.inner @ self.loadings

    @property
    def unchecked(self) -> Covariance:
        return self._replace(single_cluster=None)

    @property
    def diagonal(self) -> Floats:
        if self.loadings is not None:
            return self.variances(np.eye(self.loadings.shape[1]))
        if self.single_cluster is None:
            return np.diag(self.inner)
        directions, bread = self.single_cluster
        is_identified = np.square(directions).sum(axis=0) <= NEGLIGIBLE_FRACTION * np.diag(bread)
        return np.where(is_identified, np.diag(self.inner), np.nan)

    def to_inner(self, gradients: Floats) -> Floats:
        return gradients if self.loadings is None else gradients @ self.loadings.T

    def compute_single_cluster_fractions(self, gradients: Floats) -> Floats:
        if self.single_cluster is None:
            return np.zeros(len(gradients))
        return self.single_cluster.compute_fractions(self.to_inner(gradients))

    def variances(self, gradients: Floats) -> Floats:
        """One for each row of gradients."""
        rows = self.to_inner(gradients)
        is_identified = self.compute_single_cluster_fractions(gradients) <= NEGLIGIBLE_FRACTION
        return np.where(is_identified, np.einsum("ij,ij->i", rows @ self.inner, rows), np.nan)

    def of_rows(self) -> Callable[[Matrix], Floats]:
        """x′Vx for each row of a design."""
        inner, loadings = bordered(self.inner), self.loadings
        if self.single_cluster is None:
            return lambda x: (x if loadings is None else Matrix.of(x.times(loadings))).quadratic(inner)
        # A row that is orthogonal to a few random combinations of the directions is orthogonal to all of them.
        directions, bread = self.single_cluster.directions, bordered(self.single_cluster.bread)
        probes = np.random.default_rng(0).standard_normal((4, len(directions))) @ directions

        def compute_variances(x: Matrix) -> Floats:
            x = x if loadings is None else Matrix.of(x.times(loadings))
            is_identified = np.square(x.times(probes)).mean(axis=0) <= NEGLIGIBLE_FRACTION * x.quadratic(bread)
            return np.where(is_identified, x.quadratic(inner), np.nan)

        return compute_variances

    def wald(self, rows: Floats, gaps: Floats) -> float:
        """NaN where the covariance cannot tell that many restrictions apart, as with few clusters."""
        if not len(rows):
            return 0.0
        if (self.compute_single_cluster_fractions(rows) > NEGLIGIBLE_FRACTION).any():
            return math.nan
        rows = self.to_inner(rows)
        spread = np.sqrt(np.abs(np.diag(self.inner)))
        spread[spread == 0] = 1
        q, r = np.linalg.qr((rows * spread).T)
        values, vectors = np.linalg.eigh(q.T @ (self.inner / spread / spread[:, None]) @ q)
        if len(r) < len(rows) or not np.diag(r).all() or not values[0] > 1e-12 * values[-1]:
            return math.nan
        return float(np.sum((vectors.T @ np.linalg.solve(r.T, gaps)) ** 2 / values))


def wald_columns(estimates: Floats, variances: Floats, level: float, df: float | None) -> dict[str, Floats]:
    """Errors, tests against zero and intervals. A variance of zero leaves no test."""
    errors = np.sqrt(variances)
    statistics = np.where(errors > 0, estimates / errors, np.nan)
    margin = critical_value(level, df) * errors
    return {
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "p_value": two_sided(statistics, df),
        "conf_low": estimates - margin,
        "conf_high": estimates + margin,
    }


def draw_columns(draws: Floats, level: float) -> dict[str, Floats]:
    """The same from a posterior: one row of draws for each quantity."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return {"estimate": draws.mean(axis=1), "std_error": draws.std(axis=1, ddof=1), "conf_low": low, "conf_high": high}


def estimable(along: Floats, size: Floats) -> Mask:
    """Whether x′a vanishes for every alias a, given x′a and |x|′|a| with one row for each alias."""
    return np.asarray((np.abs(along) <= 1e-7 * size).all(axis=0))
