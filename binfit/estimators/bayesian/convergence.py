"""Rank-normalized split R-hat and effective sample sizes (Vehtari et al., 2021), as in R's posterior package."""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray


class Convergence(NamedTuple):
    rhat: FloatArray
    ess_bulk: FloatArray
    ess_tail: FloatArray


def compute_convergence(chains: FloatArray) -> Convergence:
    """The diagnostics of each parameter. `chains` is indexed by chain, iteration and parameter."""
    return Convergence(
        *np.array([_diagnose_parameter(np.ascontiguousarray(draws)) for draws in chains.transpose(2, 0, 1)]).T
    )


def _diagnose_parameter(x: FloatArray) -> tuple[float, float, float]:
    bulk = _normalize_ranks(_split_chains(x))
    rhat = max(_compute_rhat(bulk), _compute_rhat(_normalize_ranks(_split_chains(np.abs(x - np.median(x))))))
    tail_sizes = (_compute_ess(_split_chains(x <= quantile).astype(float)) for quantile in np.quantile(x, [0.05, 0.95]))
    return rhat, _compute_ess(bulk), float(np.min(list(tail_sizes)))


def _split_chains(x: FloatArray) -> FloatArray:
    half = x.shape[1] // 2
    return np.vstack([x[:, :half], x[:, -half:]])


@lru_cache(4)
def _compute_normal_scores(size: int) -> FloatArray:
    """Indexed by twice the rank, since ties get their mean rank. Cached across threads: do not mutate it."""
    inverse = NormalDist().inv_cdf
    return np.array(
        [0, 0, *(inverse((doubled_rank / 2 - 3 / 8) / (size + 1 / 4)) for doubled_rank in range(2, 2 * size + 1))]
    )


def _normalize_ranks(x: FloatArray) -> FloatArray:
    _, indices, counts = np.unique(x, return_inverse=True, return_counts=True)
    return _compute_normal_scores(x.size)[2 * np.cumsum(counts) - counts + 1][indices].reshape(x.shape)


def _compute_rhat(x: FloatArray) -> float:
    length = x.shape[1]
    return float(np.sqrt((length * x.mean(axis=1).var(ddof=1) / x.var(axis=1, ddof=1).mean() + length - 1) / length))


def _compute_ess(x: FloatArray) -> float:
    """Geyer's initial monotone sequence, on the autocorrelations pooled over chains."""
    length = x.shape[1]
    spectrum = np.fft.rfft(x - x.mean(axis=1, keepdims=True), 2 * length)
    covariances = np.fft.irfft(np.mean(np.abs(spectrum) ** 2, axis=0))[:length] / length
    within_variance = covariances[0] * length / (length - 1)
    rho = 1 - (within_variance - covariances) / (covariances[0] + x.mean(axis=1).var(ddof=1))
    if not np.isfinite(rho).all():
        return math.nan
    rho[0] = 1
    pairs = rho[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    limit = (length - 4) // 2
    last = int(np.argmax(pairs[:limit] <= 0)) if (pairs[:limit] <= 0).any() else limit
    final_term = rho[2 * last] if pairs[last] >= 0 or rho[2 * last] > 0 else 0.0
    autocorrelation_time = -1 + 2 * np.minimum.accumulate(pairs[:last]).sum() + final_term
    return float(x.size / max(autocorrelation_time, 1 / math.log10(x.size)))
