"""Independence Metropolis-Hastings, for approximately normal posteriors, at about one pass over the data per draw."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from binfit.arrays import FloatArray
from binfit.estimators.bayesian.target import Target

_PROPOSAL_DF = 3


class Proposal(NamedTuple):
    """A mixture of a normal and a t₃, whose tails keep the importance weights bounded."""

    center: FloatArray
    root: FloatArray
    t_fraction: float

    def draw_points(self, target: Target, count: int, rng: Generator) -> tuple[FloatArray, FloatArray]:
        """Points and their log importance weights."""
        size = len(self.center)
        z = rng.standard_normal((count, size))
        z *= np.where(
            rng.random(count) < self.t_fraction, np.sqrt(_PROPOSAL_DF / rng.chisquare(_PROPOSAL_DF, count)), 1.0
        )[:, None]
        squared_radius = np.einsum("ij,ij->i", z, z)
        constant = (
            math.lgamma((_PROPOSAL_DF + size) / 2)
            - math.lgamma(_PROPOSAL_DF / 2)
            - size / 2 * math.log(_PROPOSAL_DF / 2)
        )
        log_t_density = (
            math.log(self.t_fraction) + constant - (_PROPOSAL_DF + size) / 2 * np.log1p(squared_radius / _PROPOSAL_DF)
        )
        points = self.center + z @ self.root
        return points, target.compute_log_densities(points) - np.logaddexp(
            math.log1p(-self.t_fraction) - squared_radius / 2, log_t_density
        )


def _normalize_weights(log_weights: FloatArray) -> tuple[FloatArray, float]:
    """The normalized weights, and their effective sample size as a fraction of their count."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    return weights, 1 / float(weights @ weights) / len(weights)


def tune_proposal(target: Target, rng: Generator) -> tuple[Proposal, float]:
    """The best proposal from a few pilot runs, and its importance sampling efficiency."""
    size, pilot_count = len(target.origin), int(np.clip(4e6 / target.row_count, 200, 8_000))
    best = Proposal(np.zeros(size), np.eye(size), 0.03)
    points, log_weights = best.draw_points(target, pilot_count, rng)
    weights, efficiency = _normalize_weights(log_weights)
    for attempt in range(5):
        if efficiency > 0.9 and attempt == 0:
            break
        if attempt == 0:  # skew moves the mean from the mode, by about the mean gradient
            z = rng.standard_normal((4, 16, size))
            shift = np.mean([target.compute_gradients(sign * batch) for batch in z for sign in (1, -1)], axis=(0, 1))
            trial = best._replace(center=np.clip(np.nan_to_num(shift), -1, 1))
        elif efficiency < 0.8 and (weights @ weights) * 5 * size < 1:
            center = weights @ points
            covariance = (points - center).T * weights @ (points - center)
            trial = Proposal(center, np.linalg.cholesky(covariance + 1e-3 * np.eye(size)).T, 0.3)
        else:
            break
        trial_points, log_weights = trial.draw_points(target, pilot_count, rng)
        trial_weights, trial_efficiency = _normalize_weights(log_weights)
        if trial_efficiency > efficiency or attempt == 1:
            best, points, weights, efficiency = trial, trial_points, trial_weights, trial_efficiency
    return best, efficiency


class Independence:
    chains = 4

    def __init__(self, target: Target, proposal: Proposal, rng: Generator) -> None:
        self.target, self.proposal, self.rng = target, proposal, rng
        points, log_weights = proposal.draw_points(target, 16 * self.chains, rng)
        starts = rng.choice(len(points), self.chains, p=_normalize_weights(log_weights)[0])
        self.points, self.log_weights = points[starts], log_weights[starts]

    def draw_samples(self, draw_count: int, thinning: int) -> FloatArray:
        """The next draws, by chain."""
        points, log_weights = self.proposal.draw_points(self.target, self.chains * draw_count * thinning, self.rng)
        points, log_weights = np.vstack([self.points, points]), np.concatenate([self.log_weights, log_weights])
        weights = log_weights.tolist()
        thresholds = (log_weights + self.rng.standard_exponential(len(weights))).tolist()
        state_indices = list(range(len(weights)))
        for index in range(self.chains, len(weights)):
            if thresholds[index] <= weights[current := state_indices[index - self.chains]]:
                state_indices[index] = current
        path = np.reshape(state_indices, (-1, self.chains))[thinning::thinning]
        self.points, self.log_weights = points[path[-1]], log_weights[path[-1]]
        return np.asarray(points[path.T])
