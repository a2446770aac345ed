"""Hamiltonian Monte Carlo on all chains at once, for skewed and heavy-tailed posteriors."""

import math

import numpy as np
from numpy.random import Generator

from binfit.arrays import FloatArray
from binfit.estimators.bayesian.target import Target

_WARMUP_WINDOWS = (40, 60, 120)
_MAX_LEAPFROG_STEPS = 64


class Hamiltonian:
    def __init__(self, target: Target, chains: int, rng: Generator) -> None:
        self.target, self.chains, self.rng = target, chains, rng
        size = len(target.origin)
        self.points = rng.standard_normal((chains, size)) / 2
        self.log_densities = target.compute_log_densities(self.points)
        self.root, self.step_size = np.eye(size), size**-0.25
        self.heavy_tailed_columns = np.flatnonzero(target.priors.df < 5)
        self.inverse_loadings = np.linalg.inv(target.loadings)
        for window in _WARMUP_WINDOWS:
            self._update_metric(np.vstack([self._adapt_step_size(iteration) for iteration in range(window)]))
        for iteration in range(50):
            self._adapt_step_size(iteration)

    def _adapt_step_size(self, iteration: int) -> FloatArray:
        self.step_size *= math.exp(2 * (self._run_transition() - 0.8) / math.sqrt(iteration + 2))
        return self.points

    def _update_metric(self, points: FloatArray) -> None:
        """Use the covariance of the winsorized `points`, shrunk toward that of the Laplace approximation."""
        deviations = points - np.median(points, axis=0)
        norms = np.linalg.norm(deviations, axis=1)
        deviations *= np.minimum(1, 2 * np.median(norms) / (norms + 1e-300))[:, None]
        sample_fraction = len(points) / (len(points) + 10 * len(self.root))
        self.root = np.linalg.cholesky(
            sample_fraction * deviations.T @ deviations / len(deviations)
            + (1 - sample_fraction) * np.eye(len(self.root))
        ).T

    def _apply_metropolis_step(self, points: FloatArray, log_correction: FloatArray) -> float:
        log_densities = self.target.compute_log_densities(points)
        acceptance = np.exp(
            np.minimum(np.nan_to_num(log_densities - self.log_densities + log_correction, nan=-np.inf), 0)
        )
        is_accepted = self.rng.random(self.chains) < acceptance
        self.points, self.log_densities = (
            np.where(is_accepted[:, None], points, self.points),
            np.where(is_accepted, log_densities, self.log_densities),
        )
        return float(acceptance.mean())

    def _run_transition(self) -> float:
        rng, root = self.rng, self.root
        # Jittered step sizes handle regions of both low and high curvature.
        step_sizes = self.step_size * rng.uniform(0.5, 1.3, (self.chains, 1))
        initial_momentum = rng.standard_normal(self.points.shape)
        points, leapfrog_count = (
            self.points,
            min(_MAX_LEAPFROG_STEPS, math.ceil(rng.uniform(1.2, 2.4) / self.step_size)),
        )
        momentum = initial_momentum + step_sizes / 2 * (self.target.compute_gradients(points) @ root.T)
        for remaining in range(leapfrog_count, 0, -1):
            points = points + step_sizes * (momentum @ root)
            momentum += (step_sizes if remaining > 1 else step_sizes / 2) * (
                self.target.compute_gradients(points) @ root.T
            )
        acceptance = self._apply_metropolis_step(points, np.sum(initial_momentum**2 - momentum**2, axis=1) / 2)
        if len(self.heavy_tailed_columns):
            self._propose_rescaling(rng.choice(self.heavy_tailed_columns, 1))
            self._propose_rescaling(self.heavy_tailed_columns)
        return acceptance

    def _propose_rescaling(self, columns: FloatArray) -> None:
        """Propose scaling the coefficients in `columns` by a random factor, to traverse polynomial tails quickly."""
        gamma = self.target.to_gamma(self.points)
        log_factor = self.rng.standard_normal(self.chains) * 1.5 / math.sqrt(len(columns))
        gamma[:, columns] *= np.exp(log_factor)[:, None]
        self._apply_metropolis_step((gamma - self.target.origin) @ self.inverse_loadings, len(columns) * log_factor)

    def draw_samples(self, draw_count: int, thinning: int) -> FloatArray:
        draws = np.empty((self.chains, draw_count, len(self.root)))
        for index in range(draw_count):
            for _ in range(thinning):
                self._run_transition()
            draws[:, index] = self.points
        return draws
