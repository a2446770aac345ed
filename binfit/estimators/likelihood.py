"""The binomial log-likelihood:  ℓ(β) = Σ w [y log F(η) + (1 − y) log(1 − F(η))],  η = x′β + offset."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaln, xlogy

from binfit.arrays import FloatArray
from binfit.design.observations import DesignBlock
from binfit.execution.store import PartitionStore
from binfit.linalg.cholesky import Cholesky
from binfit.linalg.matrix import BlockMatrix, Gram, get_ones
from binfit.links import LikelihoodTerms, Link
from binfit.optimize.newton import Evaluation, maximize_objective

_CHUNK_ROWS = 16_384  # small enough that temporaries fit in the CPU cache


def compute_row_terms(
    link: Link, block: DesignBlock, eta: FloatArray, information: str | None = "expected"
) -> LikelihoodTerms:
    """Each row's weighted log-likelihood, score and curvature. `information` is expected, observed or None."""
    if len(eta) > 2 * _CHUNK_ROWS:
        chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, len(eta), _CHUNK_ROWS)]
        parts = [compute_row_terms(link, block.take_rows(chunk), eta[chunk], information) for chunk in chunks]
        return LikelihoodTerms(*map(np.concatenate, zip(*parts)))
    if block.is_grouped:
        event, non_event = link.likelihood_terms(eta, 1.0), link.likelihood_terms(eta, -1.0)
        log_likelihood, score, curvature = (block.y * a + (1 - block.y) * b for a, b in zip(event, non_event))
        terms = LikelihoodTerms(
            log_likelihood, score, -event.score * non_event.score if information == "expected" else curvature
        )
    else:
        terms = link.likelihood_terms(eta, 2 * block.y - 1)
        terms = terms._replace(curvature=link.compute_expected_curvature(terms)) if information == "expected" else terms
    return LikelihoodTerms(*map(block.apply_weights, terms))


def compute_row_log_likelihoods(link: Link, block: DesignBlock, eta: FloatArray) -> FloatArray:
    """The unweighted log-likelihoods alone. `eta` may have one row for each of several β."""
    if block.is_grouped:
        return np.asarray(block.y * link.log_probability(eta, 1.0) + (1 - block.y) * link.log_probability(eta, -1.0))
    return link.log_probability(eta, 2 * block.y - 1)


def get_max_abs(eta: FloatArray) -> float:
    return float(max(eta.max(initial=0), -eta.min(initial=0)))


class BinomialLikelihood(NamedTuple):
    blocks: PartitionStore[DesignBlock]
    link: Link
    information: str = "expected"

    def __call__(self, beta: FloatArray, with_curvature: bool) -> Evaluation:
        self.blocks.executor.report_progress("Fitting", None)
        function = partial(_evaluate_block, self.link, self.information if with_curvature else None, beta)
        value, gradient, gram, max_abs_etas = self.blocks.sum(function)
        return Evaluation(value, gradient, Cholesky(gram.to_dense()) if gram else None, max(max_abs_etas))


def _evaluate_block(
    link: Link, information: str | None, beta: FloatArray, block: DesignBlock
) -> tuple[float, FloatArray, Gram | None, list[float]]:
    eta = block.compute_eta(beta)
    log_likelihood, score, curvature = compute_row_terms(link, block, eta, information)
    return (
        float(log_likelihood.sum()),
        block.x.multiply_transpose(score),
        block.x.compute_gram(curvature) if information else None,
        [get_max_abs(eta)],
    )


class NullFit(NamedTuple):
    value: float
    intercept: float


def fit_null(
    blocks: PartitionStore[DesignBlock], link: Link, intercept: bool, offset: bool, weight: float, mean: float
) -> NullFit:
    """Fit the null model, with the full model's weights, `offset` and `intercept`.

    `weight` is the total weight, and `mean` the weighted mean outcome.
    """
    if intercept and not offset:
        value = weight * sum(proportion * math.log(proportion) for proportion in (mean, 1 - mean) if proportion > 0)
        return NullFit(value, float(link.inverse(np.array(mean))) if 0 < mean < 1 else 0.0)
    intercept_blocks = blocks.map_lazy(
        lambda block: block._replace(x=BlockMatrix.from_columns(get_ones(block.x.row_count)[None]))
    )
    likelihood = BinomialLikelihood(intercept_blocks, link, "observed")
    if not intercept:
        return NullFit(likelihood(np.zeros(1), False).value, 0.0)
    mean_offset = (
        blocks.sum(lambda block: 0.0 if block.offset is None else float(block.offset @ block.weights)) / weight
    )
    optimum = maximize_objective(likelihood, np.array([-mean_offset]), decrement_tolerance=1e-14)
    return NullFit(optimum.value, float(optimum.beta[0]))


def compute_grouped_terms(
    link: Link, block: DesignBlock, eta: FloatArray, trials: FloatArray
) -> tuple[float, float, float]:
    """For counts: the saturated log-likelihood, the binomial coefficients that ℓ omits, and Pearson's χ²."""
    y = block.y
    saturated = block.weights @ (xlogy(y, y) + xlogy(1 - y, 1 - y))
    log_binomial_coefficients = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
    event, non_event = np.exp(link.log_probability(eta, 1.0)), np.exp(link.log_probability(eta, -1.0))
    pearson = np.nan_to_num((y * non_event - (1 - y) * event) ** 2 / (event * non_event))
    return float(saturated), float(block.weights / trials @ log_binomial_coefficients), float(block.weights @ pearson)
