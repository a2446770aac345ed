"""Select a sampler, and run it until the convergence diagnostics pass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from binfit.arrays import FloatArray
from binfit.errors import EstimationError
from binfit.estimators.bayesian.convergence import Convergence, compute_convergence
from binfit.estimators.bayesian.hamiltonian import Hamiltonian
from binfit.estimators.bayesian.independence import Independence, tune_proposal
from binfit.estimators.bayesian.target import Target

MAX_RHAT = 1.01
MIN_ESS = 1_000
MAX_THINNING = 64
_PROGRESS_STEPS = 10


class SamplerRun(NamedTuple):
    chains: FloatArray  # of β: by chain, iteration and coefficient
    convergence: Convergence
    sampler: str
    thinning: int


def sample_posterior(
    target: Target, to_user: Callable[[FloatArray], FloatArray], draw_count: int, rng: Generator
) -> SamplerRun:
    """Take `draws` draws from `target`, mapped to β by `to_user`. Raises EstimationError if they do not converge."""
    min_ess = min(MIN_ESS, draw_count / 4)

    def run_sampler(sampler: Independence | Hamiltonian, thinning: int, max_thinning: int) -> tuple[SamplerRun, bool]:
        length = math.ceil(draw_count / sampler.chains)
        chains = np.zeros((sampler.chains, 0, len(target.origin)))
        while True:
            parts = [chains]
            for batch_size in map(len, np.array_split(range(length - chains.shape[1]), _PROGRESS_STEPS)):
                target.executor.report_progress("Sampling", (len(parts) - 1) / _PROGRESS_STEPS)
                parts.append(sampler.draw_samples(batch_size, thinning))
            chains = np.concatenate(parts, axis=1)
            convergence = compute_convergence(beta := to_user(chains))
            is_converged = bool((convergence.rhat < MAX_RHAT).all() and (np.array(convergence[1:]) > min_ess).all())
            if is_converged or 2 * thinning > max_thinning:
                return SamplerRun(beta, convergence, type(sampler).__name__.lower(), thinning), is_converged
            chains, thinning = chains[:, 1::2], 2 * thinning  # keep every second draw, and double the run

    proposal, efficiency = tune_proposal(target, rng)
    if efficiency > 0.2:
        # With few rows proposals are cheap, so use more per draw.
        thinning = math.ceil(max(0.75 / efficiency**2, min(8, 4e6 / (target.row_count * draw_count))))
        result, is_converged = run_sampler(Independence(target, proposal, rng), thinning, 4 * thinning)
        if is_converged:
            return result
    result, is_converged = run_sampler(Hamiltonian(target, 8 if draw_count >= 4_000 else 4, rng), 1, MAX_THINNING)
    if not is_converged:
        raise EstimationError(
            f"The sampler did not converge in {MAX_THINNING} steps for each draw: the largest R-hat is "
            f"{result.convergence.rhat.max():.3f} (it must be under {MAX_RHAT}) and the smallest effective "
            f"sample size is {np.min(result.convergence[1:]):,.0f} (it must be over {min_ess:,.0f}). "
            "Use tighter priors, such as the defaults.",
            "sampler",
        )
    return result
