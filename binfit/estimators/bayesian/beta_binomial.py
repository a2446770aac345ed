"""A proportion θ, after k successes in n trials:  Beta(a, b) → Beta(a + k, b + n − k), exactly or on a grid."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import betainc, betaincc, betaincinv, betaln, xlog1py, xlogy

from binfit.arrays import FloatArray
from binfit.errors import EstimationError, UsageError, quote_text
from binfit.estimators.bayesian.priors import parse_call


def _compute_log_choose(n: float, k: FloatArray | float) -> FloatArray:
    return np.asarray(-np.log1p(n) - betaln(k + 1, n - k + 1))


def compute_log_binomial(k: FloatArray | float, n: float, theta: FloatArray | float) -> FloatArray:
    return np.asarray(_compute_log_choose(n, k) + xlogy(k, theta) + xlog1py(n - k, -theta))


class Beta(NamedTuple):
    a: float
    b: float

    @property
    def mean(self) -> float:
        return self.a / (self.a + self.b)

    @property
    def sd(self) -> float:
        return math.sqrt(self.a * self.b / (self.a + self.b + 1)) / (self.a + self.b)

    @property
    def mode(self) -> float:
        a, b = max(self.a - 1, 0), max(self.b - 1, 0)
        return a / (a + b) if a + b else math.nan

    def add_counts(self, successes: float, trials: float) -> Beta:
        return Beta(self.a + successes, self.b + trials - successes)

    def compute_log_density(self, theta: FloatArray) -> FloatArray:
        return np.asarray(xlogy(self.a - 1, theta) + xlog1py(self.b - 1, -theta) - betaln(self.a, self.b))

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        return np.asarray(betaincinv(self.a, self.b, probabilities))

    def compute_upper_tail(self, threshold: float) -> float:
        return float(betaincc(self.a, self.b, threshold))

    def draw_samples(self, count: int, rng: Generator) -> FloatArray:
        return rng.beta(self.a, self.b, count)

    def compute_predictive(self, trials: int) -> FloatArray:
        """The beta-binomial, from the ratios of consecutive terms, which stay exact after a billion trials."""
        k = np.arange(trials, dtype=float)
        ratios = np.log((trials - k) / (k + 1)) + np.log((self.a + k) / (self.b + trials - k - 1))
        return _normalize_log_weights(np.concatenate([[0], np.cumsum(ratios)]))


class Grid(NamedTuple):
    theta: FloatArray
    prior: FloatArray
    log_likelihood: FloatArray
    posterior: FloatArray

    @staticmethod
    def from_counts(prior: Beta, successes: float, trials: float, point_count: int) -> Grid:
        theta = np.arange(point_count) / (point_count - 1)
        log_prior, half_width = prior.compute_log_density(theta), 0.5 / (point_count - 1)
        for end, shape in ((0, prior), (-1, prior[::-1])):
            if shape[0] < 1:  # replace an infinite density at an endpoint by the mass of its half cell
                log_prior[end] = np.log(betainc(shape[0], shape[1], half_width) / (2 * half_width))
        log_likelihood = compute_log_binomial(successes, trials, theta)
        if not np.isfinite(log_prior + log_likelihood).any():
            raise EstimationError("The posterior is zero at every grid point. Use a larger <option:grid>.", "grid")
        return Grid(
            theta, _normalize_log_weights(log_prior), log_likelihood, _normalize_log_weights(log_prior + log_likelihood)
        )

    @property
    def mean(self) -> float:
        return float(self.theta @ self.posterior)

    @property
    def sd(self) -> float:
        return math.sqrt((self.theta - self.mean) ** 2 @ self.posterior)

    @property
    def mode(self) -> float:
        return float(self.theta[self.posterior.argmax()])

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        return self.theta.take(np.searchsorted(np.cumsum(self.posterior), probabilities), mode="clip")

    def compute_upper_tail(self, threshold: float) -> float:
        return float(self.posterior[self.theta > threshold].sum())

    def draw_samples(self, count: int, rng: Generator) -> FloatArray:
        return rng.choice(self.theta, count, p=self.posterior)

    def compute_predictive(self, trials: int) -> FloatArray:
        support = np.flatnonzero(self.posterior > 0)
        if len(support) * trials > 1e8:
            raise UsageError(
                "<option:grid> times <option:predictive> is too large. Omit <option:grid> for the exact result."
            )
        result = np.zeros(trials + 1)
        for indices in np.array_split(support, len(support) * trials // 1_000_000 + 1):
            result += self.posterior[indices] @ np.exp(
                compute_log_binomial(np.arange(trials + 1.0), trials, self.theta[indices, None])
            )
        return result


def _normalize_log_weights(log_weights: FloatArray) -> FloatArray:
    values = np.exp(log_weights - log_weights.max())
    return np.asarray(values / values.sum())


def parse_beta(text: str) -> Beta:
    match parse_call(text):
        case "uniform", []:
            return Beta(1, 1)
        case "jeffreys", []:
            return Beta(0.5, 0.5)
        case "beta", [a, b] if min(a, b) > 0:
            return Beta(a, b)
    raise UsageError(
        f"For a proportion, <option:prior> is uniform, jeffreys or 'beta(A, B)' with A, B > 0, not {quote_text(text)}."
    )


def summarize_distribution(posterior: Beta | Grid, level: float) -> dict[str, Any]:
    median, low, high = posterior.compute_quantiles(np.array([0.5, (1 - level) / 2, (1 + level) / 2])).tolist()
    return {
        "mean": posterior.mean,
        "sd": posterior.sd,
        "median": median,
        "conf_low": low,
        "conf_high": high,
        "mode": posterior.mode,
    }
