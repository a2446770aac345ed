"""Leave-one-out by Pareto-smoothed importance sampling (Vehtari et al., 2024), in row chunks.

elpdᵢ = log Σₛ wᵢₛ p(yᵢ | βₛ) − log Σₛ wᵢₛ,  with w = 1/p, its largest values replaced by a Pareto's quantiles.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.observations import DesignBlock
from binfit.execution.store import PartitionStore
from binfit.links import Link

MAX_PARETO_K = 0.7


def compute_leave_one_out(blocks: PartitionStore[DesignBlock], link: Link, draws: FloatArray) -> dict[str, Any]:
    """The leave-one-out statistics from `draws` of β. Each observation counts once, however rows are grouped."""
    chunk_rows = 256
    chunk_lists = blocks.map_lazy(
        lambda block: [
            block.take_rows(slice(start, start + chunk_rows)) for start in range(0, block.x.row_count, chunk_rows)
        ]
    )
    parts = []
    for block_index, block_chunks in enumerate(chunk_lists.map(lambda chunks: chunks)):
        blocks.executor.report_progress("Leaving one out", block_index / len(blocks))
        parts += list(blocks.executor.map(partial(_sum_elpd_terms, link, draws), block_chunks))
    n, total, squares, log_score, high_k_count = np.sum([part[:-1] for part in parts], axis=0)
    return {
        "elpd_loo": total,
        "elpd_loo_std_error": math.sqrt(max(0, squares - total**2 / n) * n / (n - 1)),
        "p_loo": log_score - total,
        "pareto_k_max": max(part[-1] for part in parts),
        "pareto_k_high": round(high_k_count),
    }


def _sum_elpd_terms(link: Link, draws: FloatArray, block: DesignBlock) -> tuple[float, ...]:
    eta = np.ascontiguousarray(block.compute_eta(draws).T)
    sums, max_shape = np.zeros(5), -np.inf
    for sign, proportion in ((1.0, block.y), (-1.0, 1 - block.y)):
        rows = np.flatnonzero(proportion)
        for indices in np.array_split(rows, -(-len(rows) // 16)) if len(rows) else ():
            elpd, log_score, shape = compute_pointwise_elpd(link.log_probability(eta[indices], sign))
            sums += (
                np.array([np.ones(len(indices)), elpd, elpd**2, log_score, shape > MAX_PARETO_K])
                @ block.apply_weights(proportion)[indices]
            )
            max_shape = max(max_shape, shape.max())
    return *sums.tolist(), float(max_shape)


def compute_pointwise_elpd(log_likelihoods: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """From log-likelihoods by row and draw: each row's elpd, its in-sample log score, and its Pareto k."""
    count = log_likelihoods.shape[1]
    tail_length = math.ceil(min(0.2 * count, 3 * math.sqrt(count)))
    log_likelihoods = np.sort(log_likelihoods, axis=1)
    minimum = log_likelihoods[:, :1]
    ratios = np.exp(minimum - log_likelihoods)
    cutoff, raw_tail = ratios[:, tail_length : tail_length + 1], ratios[:, tail_length - 1 :: -1]
    shape, scale = _fit_pareto(raw_tail - cutoff)
    probabilities = (np.arange(tail_length) + 0.5) / tail_length
    smoothed = np.minimum(
        cutoff + scale[:, None] * np.expm1(-shape[:, None] * np.log1p(-probabilities)) / shape[:, None], 1
    )
    is_smoothed = np.isfinite(smoothed).all(
        axis=1
    )  # false where the likelihood is nearly constant, which needs no smoothing
    smoothed = np.where(is_smoothed[:, None], smoothed, raw_tail)
    weighted = (
        count - tail_length + np.sum(smoothed * np.exp(log_likelihoods[:, tail_length - 1 :: -1] - minimum), axis=1)
    )
    elpd = minimum[:, 0] + np.log(weighted / (ratios[:, tail_length:].sum(axis=1) + smoothed.sum(axis=1)))
    log_score = log_likelihoods[:, -1] + np.log(np.exp(log_likelihoods - log_likelihoods[:, -1:]).mean(axis=1))
    return elpd, log_score, np.where(is_smoothed, shape, np.where(cutoff[:, 0] > 0.5, 0.0, np.inf))


def _fit_pareto(excess: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Zhang and Stephens's estimate for each row of ascending `excess`, with the usual weak prior on k."""
    count = excess.shape[1]
    grid_size = 30 + math.isqrt(count)
    grid_offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    theta = 1 / excess[:, -1:] + grid_offsets / (3 * excess[:, int(count / 4 + 0.5) - 1, None])
    shapes = np.log1p(-theta[:, :, None] * excess[:, None]).mean(axis=2)
    profile = count * (np.log(-theta / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    theta_mean = np.sum(theta * weights, axis=1) / weights.sum(axis=1)
    shape = np.log1p(-theta_mean[:, None] * excess).mean(axis=1)
    return (shape * count + 5) / (count + 10), -shape / theta_mean
