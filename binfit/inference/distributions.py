"""Tail probabilities and quantiles of the normal, t, F and χ² distributions.

The incomplete beta function is implemented here because importing scipy.special would add about 0.27 s to a small
least-squares run of 0.41 s, which otherwise never imports scipy.
"""

import math
from statistics import NormalDist
from typing import TypedDict

import numpy as np
from msgspec import Struct
lazy from scipy.special import chdtrc

from binfit.arrays import FloatArray

_LARGE_DF = 1e7  # beyond this, rounding in the continued fraction exceeds the distance from the limit


def compute_critical_value(level: float, df: float | None = None) -> float:
    """The two-sided critical value at confidence `level`: of t with `df`, or of the normal without."""
    t = -NormalDist().inv_cdf((1 - level) / 2)
    if df is None or df > 1e5:
        return t if df is None else t + (t**3 + t) / (4 * df) + (5 * t**5 + 16 * t**3 + 3 * t) / (96 * df**2)
    for _ in range(200):  # the tail is convex, so Newton's method converges monotonically
        density = math.exp(-_compute_log_beta(df / 2, 0.5) - (df + 1) / 2 * math.log1p(t * t / df)) / math.sqrt(df)
        t += (step := (compute_f_tail(t * t, 1, df) - (1 - level)) / (2 * density))
        if step < 1e-9 * t:
            break
    return t


def compute_two_sided_p(statistics: FloatArray, df: float | None = None) -> FloatArray:
    if df is None:
        return np.array([math.erfc(abs(z) / math.sqrt(2)) for z in statistics.tolist()])
    return np.array([compute_f_tail(t * t, 1, df) for t in statistics.tolist()])


def _compute_log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if large < 1_000:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    # Stirling's series for the two terms that would cancel.
    log_gamma_ratio = (
        (large - 0.5) * math.log1p(small / large) + small * (math.log(a + b) - 1) - small / (12 * large * (a + b))
    )
    return math.lgamma(small) - log_gamma_ratio


def compute_f_tail(statistic: float, df: int, df_residual: float) -> float:
    """The incomplete beta function Iₓ(a, b), from its continued fraction by Lentz's method."""
    if df_residual > _LARGE_DF or not 0 < statistic < math.inf:
        return 0.0 if statistic == math.inf else compute_chi_squared_tail(statistic * df, df)
    a, b, odds = df_residual / 2, df / 2, df * statistic / df_residual
    prefactor = math.exp(b * math.log(odds) - (a + b) * math.log1p(odds) - _compute_log_beta(a, b))
    x = 1 / (1 + odds)
    if is_reflected := x > (a + 1) / (a + b + 2):
        a, b, x = b, a, odds * x
    value, numerator_ratio, denominator_ratio = 1.0, 1.0, 0.0
    for step in range(1, 100_000):
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        numerator_ratio, denominator_ratio = (
            1 + term / numerator_ratio or 1e-300,
            1 / (1 + term * denominator_ratio or 1e-300),
        )
        value *= numerator_ratio * denominator_ratio
        if step % 2 and abs(numerator_ratio * denominator_ratio - 1) < 1e-15:
            break
    return 1 - prefactor / (a * value) if is_reflected else prefactor / (a * value)


def compute_chi_squared_tail(statistic: float, df: int) -> float:
    """The upper tail at `statistic`, from the finite series for an integer `df`."""
    if df < 1 or not math.isfinite(statistic):
        return math.nan
    if (half := statistic / 2) <= 0:
        return 1.0
    if df > 10_000:
        return float(chdtrc(df, statistic))
    powers = (k + df % 2 / 2 for k in range(df // 2))
    series = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(1.0, series + df % 2 * math.erfc(math.sqrt(half)))


class TestFields(TypedDict):
    statistic: float
    df: int
    df_residual: float | None
    p_value: float


def compute_joint_test(chi_squared: float, df: int, df_residual: float | None = None) -> TestFields:
    """A χ² test, or its F form if `df_residual` is given."""
    statistic = float(chi_squared) / (1 if df_residual is None else df) if df else math.nan
    p_value = (
        compute_chi_squared_tail(chi_squared, df) if df_residual is None else compute_f_tail(statistic, df, df_residual)
    )
    return {"statistic": statistic, "df": df, "df_residual": df_residual, "p_value": p_value}


class JointTest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    test: str | None = None
    statistic: float | None
    df: int
    df_residual: float | None = None
    p_value: float | None
