"""Links: Pr(event) = F(η), with density f = F′.

Everything is computed from the smaller tail, in log space, and never clipped.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_ndtr, ndtr, ndtri

from binfit.arrays import FloatArray


class LikelihoodTerms(NamedTuple):
    """log Pr(outcome), with its first derivative and its negated second derivative in η."""

    log_likelihood: FloatArray
    score: FloatArray
    curvature: FloatArray


class Link(NamedTuple):
    name: str
    mean: Callable[[FloatArray], FloatArray]  # F
    inverse: Callable[[FloatArray], FloatArray]
    mean_and_density: Callable[[FloatArray], tuple[FloatArray, FloatArray]]  # F and f
    log_density_derivative: Callable[[FloatArray], FloatArray]  # f′/f
    # Both take η and the outcome's sign: +1 for an event, −1 otherwise.
    log_probability: Callable[[FloatArray, FloatArray | float], FloatArray]
    likelihood_terms: Callable[[FloatArray, FloatArray | float], LikelihoodTerms]

    def compute_expected_curvature(self, terms: LikelihoodTerms) -> FloatArray:
        """The expected curvature f² / (F (1 − F)), from the `terms` of either outcome."""
        if self.name == "logit":
            return terms.curvature
        return np.asarray(
            np.where(terms.log_likelihood < -1e-300, terms.score * (terms.score / np.expm1(-terms.log_likelihood)), 0.0)
        )


def _compute_logit_mean(eta: FloatArray) -> FloatArray:
    return np.asarray(1 / (1 + np.exp(-eta)))


def _compute_logit_mean_and_density(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    odds = np.exp(np.minimum(eta, 700))
    complement = 1 / (1 + odds)
    odds *= complement
    complement *= odds
    return odds, complement


def _compute_logit_log_probability(eta: FloatArray, sign: FloatArray | float) -> FloatArray:
    correction = np.abs(eta)
    np.log1p(np.exp(np.negative(correction, out=correction), out=correction), out=correction)
    margin = eta * sign
    np.minimum(margin, 0, out=margin)
    margin -= correction
    return margin


def _compute_logit_terms(eta: FloatArray, sign: FloatArray | float) -> LikelihoodTerms:
    margin = eta * sign
    log_probability = np.minimum(margin, 0)
    odds = np.exp(np.negative(np.abs(margin)))
    max_probability = 1 / (1 + odds)
    log_probability -= np.log1p(odds)
    score = np.exp(log_probability - margin)
    score *= sign
    odds *= max_probability
    odds *= max_probability
    return LikelihoodTerms(log_probability, score, odds)


def _compute_normal_density(eta: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-0.5 * eta * eta) * (1 / math.sqrt(2 * math.pi)))


def _compute_probit_mean(eta: FloatArray) -> FloatArray:
    return ndtr(eta)


def _compute_probit_inverse(probability: FloatArray) -> FloatArray:
    return ndtri(probability)


def _compute_probit_log_probability(eta: FloatArray, sign: FloatArray | float) -> FloatArray:
    margin = eta * sign
    tail_probability = ndtr(-np.abs(margin))  # twice as fast as log_ndtr, which only the far tail needs
    log_probability = np.where(margin > 0, np.log1p(-tail_probability), np.log(tail_probability))
    if margin.min(initial=0) < -30:
        log_probability[margin < -30] = log_ndtr(margin[margin < -30])
    return np.asarray(log_probability)


def _compute_probit_terms(eta: FloatArray, sign: FloatArray | float) -> LikelihoodTerms:
    margin = eta * sign
    log_probability = _compute_probit_log_probability(margin, 1.0)
    hazard = np.exp(-0.5 * margin * margin - log_probability) * (1 / math.sqrt(2 * math.pi))
    excess = hazard + margin
    if margin.min(initial=0) < -30:
        # Both differences cancel catastrophically here, and Laplace's continued fraction has converged.
        is_extreme = margin < -30
        abs_margin, fraction = -margin[is_extreme], np.zeros(np.count_nonzero(is_extreme))
        for index in range(10, 0, -1):
            fraction = index / (abs_margin + fraction)
        excess[is_extreme], hazard[is_extreme] = fraction, abs_margin + fraction
    return LikelihoodTerms(log_probability, hazard * sign, hazard * excess)


def _compute_rate(eta: FloatArray) -> FloatArray:
    """exp(η), capped below overflow so that 0 × rate is 0."""
    return np.asarray(np.exp(np.minimum(eta, 700)))


def _compute_cloglog_mean(eta: FloatArray) -> FloatArray:
    return -np.expm1(-_compute_rate(eta))


def _compute_cloglog_log_probability(eta: FloatArray, sign: FloatArray | float) -> FloatArray:
    rate = _compute_rate(eta)
    log_event = np.where(rate > 1, np.log1p(-np.exp(-rate)), np.log(-np.expm1(-rate)))
    return np.where(np.greater(sign, 0), np.where(eta < -37, eta, log_event), -rate)


def _compute_cloglog_terms(eta: FloatArray, sign: FloatArray | float) -> LikelihoodTerms:
    rate = _compute_rate(eta)
    is_small = rate < 1e-5  # series where the closed forms cancel
    excess = np.where(is_small, rate * (0.5 + rate / 12), rate / -np.expm1(-rate) - 1)
    hazard = np.where(is_small, 1 - rate + excess, rate / np.expm1(rate))
    is_event = np.greater(sign, 0)
    return LikelihoodTerms(
        _compute_cloglog_log_probability(eta, sign),
        np.where(is_event, hazard, -rate),
        np.where(is_event, hazard * excess, rate),
    )


def _raise_no_likelihood(eta: FloatArray, sign: FloatArray | float) -> LikelihoodTerms:
    raise TypeError("least squares has no binomial likelihood")


LOGIT = Link(
    "logit",
    mean=_compute_logit_mean,
    inverse=lambda probability: np.log(probability) - np.log1p(-probability),
    mean_and_density=_compute_logit_mean_and_density,
    log_density_derivative=lambda eta: -np.tanh(eta / 2),
    log_probability=_compute_logit_log_probability,
    likelihood_terms=_compute_logit_terms,
)
PROBIT = Link(
    "probit",
    mean=_compute_probit_mean,
    inverse=_compute_probit_inverse,
    mean_and_density=lambda eta: (_compute_probit_mean(eta), _compute_normal_density(eta)),
    log_density_derivative=np.negative,
    log_probability=_compute_probit_log_probability,
    likelihood_terms=_compute_probit_terms,
)
CLOGLOG = Link(
    "cloglog",
    mean=_compute_cloglog_mean,
    inverse=lambda probability: np.log(-np.log1p(-probability)),
    mean_and_density=lambda eta: (_compute_cloglog_mean(eta), np.exp(eta - _compute_rate(eta))),
    log_density_derivative=lambda eta: 1 - _compute_rate(eta),
    log_probability=_compute_cloglog_log_probability,
    likelihood_terms=_compute_cloglog_terms,
)
IDENTITY = Link(
    "identity",
    mean=np.asarray,
    inverse=np.asarray,
    mean_and_density=lambda eta: (eta, np.ones_like(eta)),
    log_density_derivative=np.zeros_like,
    log_probability=lambda eta, sign: _raise_no_likelihood(eta, sign).log_likelihood,
    likelihood_terms=_raise_no_likelihood,
)
LINKS = {"logit": LOGIT, "probit": PROBIT, "cloglog": CLOGLOG, "lpm": IDENTITY, "ols": IDENTITY}
