"""The log posterior, in coordinates u that the Laplace fit makes standard normal:  θ = mode + u R."""

from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.observations import DesignBlock
from binfit.estimators.bayesian.priors import Priors
from binfit.estimators.likelihood import BinomialLikelihood, compute_row_log_likelihoods
from binfit.execution.executor import Executor
from binfit.linalg.cholesky import Cholesky
from binfit.linalg.matrix import BlockMatrix
from binfit.links import Link
from binfit.optimize.newton import Evaluation

_CHUNK_ROWS, _BATCH_CELLS = 2_048, 1 << 15


class LogPosterior(NamedTuple):
    """The objective whose maximum is the mode."""

    likelihood: BinomialLikelihood
    priors: Priors
    centering: FloatArray  # γ = centering · θ, where the priors are independent

    def __call__(self, theta: FloatArray, with_curvature: bool) -> Evaluation:
        value, gradient, curvature, max_abs_eta = self.likelihood(theta, with_curvature)
        gamma = self.centering @ theta
        if isinstance(curvature, Cholesky):
            curvature = Cholesky(
                curvature.matrix + self.centering.T * self.priors.compute_precision(gamma) @ self.centering
            )
        gradient = gradient + self.priors.compute_gradient(gamma) @ self.centering
        return Evaluation(value + float(self.priors.compute_log_density(gamma)), gradient, curvature, max_abs_eta)


class Target(NamedTuple):
    """The log posterior in u. It evaluates many points, one per row, in one matrix product."""

    executor: Executor
    link: Link
    blocks: list[DesignBlock]  # dense, with η at the mode as their offset
    priors: Priors
    origin: FloatArray  # γ at the mode
    loadings: FloatArray  # γ = origin + u · loadings

    @staticmethod
    def from_mode(posterior: LogPosterior, mode: FloatArray, root: FloatArray, row_count: int) -> Target:
        blocks = posterior.likelihood.blocks
        blocks.executor.require_memory(
            8 * row_count * (len(mode) + 3), "The sampler's rows", "use <option:method=laplace>"
        )
        whitened = [chunk for chunks in blocks.map(partial(_whiten_block, mode, root)) for chunk in chunks]
        link, centering = posterior.likelihood.link, posterior.centering
        return Target(blocks.executor, link, whitened, posterior.priors, centering @ mode, root @ centering.T)

    @property
    def row_count(self) -> int:
        return sum(block.x.row_count for block in self.blocks)

    def to_gamma(self, u: FloatArray) -> FloatArray:
        return np.asarray(self.origin + u @ self.loadings)

    def compute_log_densities(self, u: FloatArray) -> FloatArray:
        batch_size = max(1, _BATCH_CELLS // min(_CHUNK_ROWS, self.row_count))
        task_size = batch_size * max(1, (1 << 21) // (batch_size * self.row_count))

        def evaluate_task(start: int) -> FloatArray:
            batches = np.array_split(u[start : start + task_size], -(-len(u[start : start + task_size]) // batch_size))
            return np.concatenate(
                [sum(self._compute_log_likelihood(batch, block) for block in self.blocks) for batch in batches]
            )

        likelihood = np.concatenate(list(self.executor.map(evaluate_task, range(0, len(u), task_size))))
        return np.asarray(
            np.nan_to_num(likelihood + self.priors.compute_log_density(self.to_gamma(u)), nan=-np.inf, neginf=-np.inf)
        )

    def _compute_log_likelihood(self, u: FloatArray, block: DesignBlock) -> FloatArray:
        return np.asarray(compute_row_log_likelihoods(self.link, block, _compute_eta(u, block)) @ block.weights)

    def compute_gradients(self, u: FloatArray) -> FloatArray:
        def sum_gradients(blocks: list[DesignBlock]) -> FloatArray:
            return np.asarray(sum(self._compute_block_gradient(u, block) for block in blocks))

        tasks = (self.blocks[start : start + 8] for start in range(0, len(self.blocks), 8))
        likelihood = (
            sum_gradients(self.blocks) if len(self.blocks) <= 8 else sum(self.executor.map(sum_gradients, tasks))
        )
        return np.asarray(likelihood + self.priors.compute_gradient(self.to_gamma(u)) @ self.loadings.T)

    def _compute_block_gradient(self, u: FloatArray, block: DesignBlock) -> FloatArray:
        eta = _compute_eta(u, block)
        if self.link.name == "logit":
            score = block.y - self.link.mean(eta)
        elif block.is_grouped:
            score = (
                block.y * self.link.likelihood_terms(eta, 1.0).score
                + (1 - block.y) * self.link.likelihood_terms(eta, -1.0).score
            )
        else:
            score = self.link.likelihood_terms(eta, 2 * block.y - 1).score
        return np.asarray(block.apply_weights(score) @ block.x.dense[0].values.T)


def _compute_eta(u: FloatArray, block: DesignBlock) -> FloatArray:
    eta = u @ block.x.dense[0].values
    eta += block.offset
    return np.asarray(eta)


def _whiten_block(mode: FloatArray, root: FloatArray, block: DesignBlock) -> list[DesignBlock]:
    parts = (block.take_rows(slice(start, start + _CHUNK_ROWS)) for start in range(0, block.x.row_count, _CHUNK_ROWS))
    return [
        part._replace(x=BlockMatrix.from_columns(part.x.multiply_vector(root)), offset=part.compute_eta(mode))
        for part in parts
    ]
