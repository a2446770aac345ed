"""Weighted least squares:  β = (X′WX)⁻¹ X′W (y − offset),  with one step of iterative refinement."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from binfit.arrays import FloatArray
from binfit.design.observations import DesignBlock
from binfit.errors import EstimationError, format_count
from binfit.estimators.base import Estimate, LeastSquaresSummary, ModelData, ModelOptions, make_pooled_estimate
from binfit.execution.store import PartitionStore
from binfit.inference.identification import BlockScores
from binfit.inference.scores import Linearization
from binfit.linalg.cholesky import Cholesky


def fit_least_squares(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    data = data.expand_counts()
    gram, intercept = data.basis.gram, data.spec.formula.intercept
    df = compute_residual_df(data.sample.n, len(data.basis.kept))
    parameters, squares = solve_least_squares(data.merged_blocks, gram)
    scores = BlockScores(
        blocks=data.blocks,
        compute_terms=lambda block: (block.apply_weights(block.y - block.compute_eta(parameters)), block.weights),
        parameter_count=len(parameters),
    )
    summary = LeastSquaresSummary(
        residual_squares=squares,
        total_squares=_compute_total_squares(data.merged_blocks, intercept),
        is_centered=intercept,
        residual_df=df,
        fitted=data.blocks.map_lazy(lambda block: (block.compute_eta(parameters), block.y, block.observations.counts)),
    )
    linearization = Linearization(bread=gram.inverse, scores=scores, error_variance=squares / df, residual_df=df)
    return replace(make_pooled_estimate(data, parameters), linearization=linearization, summary=summary)


def compute_residual_df(n: float, parameter_count: int) -> int:
    if n <= parameter_count:
        counts = format_count(n, "row"), format_count(parameter_count, "coefficient")
        raise EstimationError(
            "{} cannot give standard errors for {}. Use fewer predictors.".format(*counts), "too_few_rows"
        )
    return round(n) - parameter_count


def solve_least_squares(blocks: PartitionStore[DesignBlock], gram: Cholesky) -> tuple[FloatArray, float]:
    """β and the residual sum of squares, which is exactly 0 for a fit that is perfect up to rounding."""
    gradient, outcome_squares = blocks.sum(partial(_sum_residual_products, np.zeros(len(gram.matrix))))
    beta = gram.solve(gradient)
    gradient, squares = blocks.sum(partial(_sum_residual_products, beta))
    step = gram.solve(gradient)
    squares -= float(gradient @ step)
    return beta + step, squares if squares > 1e-28 * outcome_squares else 0.0


def _sum_residual_products(beta: FloatArray, block: DesignBlock) -> tuple[FloatArray, float]:
    residuals = block.y - block.compute_eta(beta)
    weighted = block.apply_weights(residuals)
    return block.x.multiply_transpose(weighted), float(weighted @ residuals)


def compute_constant_residual(blocks: PartitionStore[DesignBlock], gram: Cholesky) -> float:
    """The residual sum of squares of a constant on the columns: 0 if they span an intercept."""
    constant = blocks.map_lazy(lambda block: DesignBlock(block.x, np.ones(block.x.row_count), block.weight))
    squares = solve_least_squares(constant, gram)[1]
    return squares if squares > 1e-14 else 0.0


def _compute_total_squares(blocks: PartitionStore[DesignBlock], is_centered: bool) -> float:
    def sum_powers(center: float, block: DesignBlock) -> tuple[float, float, float]:
        deviations = block.y - center - (0 if block.offset is None else block.offset)
        return float(block.weights.sum()), float(block.weights @ deviations), float(block.weights @ deviations**2)

    weight, total, squares = blocks.sum(partial(sum_powers, 0.0))
    return blocks.sum(partial(sum_powers, total / weight))[2] if is_centered else squares


def count_outside_unit_interval(fitted: FloatArray, counts: FloatArray | None) -> tuple[float, float]:
    """How many fitted values lie below 0 and above 1, by more than rounding."""
    below, above = fitted < -1e-12, fitted > 1 + 1e-12
    return (
        (float(below.sum()), float(above.sum())) if counts is None else (float(below @ counts), float(above @ counts))
    )
