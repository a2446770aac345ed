"""Maximum likelihood for a binary outcome. The result is a verified optimum or a proof of separation."""

from functools import partial
from typing import NamedTuple

import numpy as np

from binfit.arrays import FloatArray
from binfit.design.conditioning import Basis
from binfit.design.observations import DesignBlock
from binfit.errors import EstimationError
from binfit.estimators.likelihood import BinomialLikelihood
from binfit.estimators.separation import Separation, SeparationProgram, is_overlap_proved
from binfit.linalg.cholesky import Cholesky
from binfit.optimize.newton import Curvature, Evaluation, Objective, Optimum, maximize_objective

_MAX_INITIAL_ITERATIONS = 20  # enough for a regular fit; under separation, further iterations are wasted
_MIN_SUBSAMPLE_STRIDE = 8


class Separated(NamedTuple):
    separation: Separation
    program: SeparationProgram


def fit_binomial(
    likelihood: BinomialLikelihood, basis: Basis, total_weight: float, start: FloatArray, is_warm_start: bool = False
) -> Optimum | Separated:
    """Maximize `likelihood` from `start`. Raises EstimationError if it neither converges nor is separated.

    `weight` is the total weight. `warm` means that `start` is near the optimum, and skips the subsample fit.
    """
    initial_hessian = None
    if not is_warm_start and len(likelihood.blocks) >= 2 * _MIN_SUBSAMPLE_STRIDE:
        start, initial_hessian = _fit_subsample(likelihood, basis.compute_column_scales(total_weight), start)
    optimum = maximize_objective(likelihood, start, initial_hessian, _MAX_INITIAL_ITERATIONS)
    if is_overlap_proved(optimum, basis):
        return optimum
    program = SeparationProgram(likelihood.blocks, basis, total_weight)
    if separation := program.find_separation():
        return Separated(separation, program)
    observed = maximize_objective(likelihood._replace(information="observed"), optimum.beta)
    return require_optimum(likelihood, observed.beta)


def require_optimum(objective: Objective, start: FloatArray) -> Optimum:
    """Maximize an `objective` known to have an optimum. Raises EstimationError if that fails or is ill-conditioned."""
    optimum = maximize_objective(objective, start, max_iterations=500)
    curvature = optimum.point.curvature
    if not optimum.converged or (isinstance(curvature, Cholesky) and curvature.inflation.max(initial=0) > 1e11):
        raise EstimationError(
            "The fit did not converge to a well-determined optimum. Look for extreme values among the predictors "
            "and the offset, or for nearly collinear predictors.",
            "convergence",
        )
    return optimum


def _fit_subsample(
    likelihood: BinomialLikelihood, column_scales: FloatArray, start: FloatArray
) -> tuple[FloatArray, Curvature]:
    """Starting values and a Hessian from a subsample of every block, since files are often sorted.

    An L2 penalty regularizes coefficients that the subsample does not identify.
    """
    stride = max(_MIN_SUBSAMPLE_STRIDE, len(likelihood.blocks) // _MIN_SUBSAMPLE_STRIDE)
    subsample_likelihood = likelihood._replace(
        blocks=likelihood.blocks.map_to_memory(partial(_subsample_block, stride))
    )
    ridge = 0.25 * column_scales**2
    last_hessian: list[FloatArray] = []

    def evaluate_penalized(beta: FloatArray, with_curvature: bool) -> Evaluation:
        value, gradient, curvature, max_abs_eta = subsample_likelihood(beta, with_curvature)
        if isinstance(curvature, Cholesky):
            last_hessian[:] = [curvature.matrix + np.diag(ridge)]
            curvature = Cholesky(last_hessian[0])
        return Evaluation(
            value - ridge @ (beta - start) ** 2 / 2, gradient - ridge * (beta - start), curvature, max_abs_eta
        )

    optimum = maximize_objective(evaluate_penalized, start, max_iterations=12, decrement_tolerance=len(start))
    return optimum.beta + optimum.step * optimum.converged, Cholesky(last_hessian[0] * stride)


def _subsample_block(stride: int, block: DesignBlock) -> DesignBlock:
    """Take rows in sequences of seven, which share a cache line and avoid aliasing with most periodic files."""
    return block.take_rows(np.flatnonzero(np.arange(block.x.row_count) // 7 % stride == stride // 2))
