"""Separation: a direction b with sᵢxᵢ′b ≥ 0 in every row and > 0 in some, where s is +1 for an event and −1 otherwise.

The likelihood increases monotonically along b. Most fits rule it out from their last Newton step. The others
solve the linear program  max Σ sᵢxᵢ′b,  |b| ≤ 1,  by constraint generation: violated rows are added until none remains.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import linprog
lazy from scipy.sparse import csr_array

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.conditioning import Basis
from binfit.design.observations import DesignBlock
from binfit.errors import EstimationError, format_count, format_list
from binfit.execution.store import PartitionStore
from binfit.linalg.cholesky import Cholesky
from binfit.optimize.newton import Optimum

# Overlap is proved if wᵢ|xᵢ′d| < ½|scoreᵢ| in every row. Under no link does w/|score| pass 745 before it underflows.
OVERLAP_TOLERANCE = 1 / 1_500
_VIOLATION_TOLERANCE, _SEPARATION_TOLERANCE = 1e-9, 1e-7
_MAX_ELIMINATION_TESTS = 40


class Separation(NamedTuple):
    directions: FloatArray  # each separates rows that the earlier ones do not
    row_count: float

    def find_separated_rows(self, block: DesignBlock) -> BoolArray:
        return _find_separated_rows(self.directions, block)


def is_overlap_proved(optimum: Optimum, basis: Basis) -> bool:
    curvature = optimum.point.curvature
    if not (optimum.converged and isinstance(curvature, Cholesky) and curvature.inflation.max(initial=0) < 1e10):
        return False
    column_bounds = np.sqrt(np.diag(basis.gram.matrix) / basis.min_weight)  # no |xᵢⱼ| is larger
    return bool(column_bounds @ np.abs(curvature.solve(optimum.point.gradient)) < OVERLAP_TOLERANCE)


def _compute_signs(block: DesignBlock) -> FloatArray:
    """+1 for an event, −1 for a non-event, and 0 for a row of counts with both."""
    return np.asarray((block.y == 1).astype(float) - (block.y == 0))


def _find_separated_rows(directions: FloatArray, block: DesignBlock) -> BoolArray:
    return np.asarray((block.x.multiply_vector(directions) * _compute_signs(block) > _SEPARATION_TOLERANCE).any(axis=0))


class SeparationProgram:
    """The linear program. Generated constraints are kept, to warm-start later solves."""

    def __init__(self, blocks: PartitionStore[DesignBlock], basis: Basis, total_weight: float) -> None:
        self.blocks = blocks
        self.column_scales = basis.compute_column_scales(total_weight)
        self.constraints = np.zeros((0, len(self.column_scales)))

    def find_separation(self, restrictions: FloatArray | None = None) -> Separation | None:
        """The maximal separation, or None. `fixed` is a matrix A that restricts the directions to Ab = 0."""
        self.blocks.executor.report_progress("Looking for separation", None)
        directions, row_count = np.zeros((0, len(self.column_scales))), 0.0
        while True:
            objective = self.blocks.sum(partial(_compute_objective, directions)) / self.column_scales
            trial = np.vstack([directions, self._solve_program(objective, restrictions)])
            separated_count = self.blocks.sum(partial(_count_separated_rows, trial))
            if separated_count <= row_count:
                return Separation(directions, row_count) if row_count else None
            directions, row_count = trial, separated_count

    def _solve_program(self, objective: FloatArray, restrictions: FloatArray | None) -> FloatArray:
        if not objective.any():
            return objective
        equalities = (
            None
            if restrictions is None or not len(restrictions)
            else _normalize_rows(restrictions / self.column_scales)
        )
        batch_size = max(32, 2 * len(objective))
        while True:
            constraints: Any = csr_array(-self.constraints)
            solution = linprog(
                -objective / np.abs(objective).max(),
                A_ub=constraints,
                b_ub=np.zeros(len(self.constraints)),
                A_eq=equalities,
                b_eq=None if equalities is None else np.zeros(len(equalities)),
                bounds=(-1, 1),
                options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
            )
            if solution.x is None:
                raise EstimationError(
                    f"The check for separation failed: {solution.message} Rescale the predictors.", "convergence"
                )
            direction = solution.x / self.column_scales
            max_rows = -(-batch_size // len(self.blocks)) + 4
            rows = (
                np.vstack(list(self.blocks.map(partial(_find_violated_constraints, direction, max_rows))))
                / self.column_scales
            )
            previous_count = len(self.constraints)
            self.constraints = np.unique(np.vstack([self.constraints, rows]), axis=0)
            if len(self.constraints) == previous_count:
                return np.asarray(direction)

    def find_separating_terms(self, separation: Separation, terms: Sequence[FloatArray]) -> list[int]:
        """Indices of a minimal subset of `terms` that gives `separation`. Each term is a matrix selecting
        its β.
        """
        magnitudes = [
            np.abs(_normalize_rows(rows / self.column_scales) @ (separation.directions * self.column_scales).T).max(
                initial=0
            )
            for rows in terms
        ]
        required = [index for index in np.argsort(magnitudes).tolist() if magnitudes[index] > _SEPARATION_TOLERANCE]
        for index in required[:_MAX_ELIMINATION_TESTS]:
            remaining = [other for other in required if other != index]
            reduced_separation = self.find_separation(
                np.vstack([rows for other, rows in enumerate(terms) if other not in remaining])
            )
            if reduced_separation and reduced_separation.row_count >= separation.row_count:
                required = remaining
        return sorted(required)


def _normalize_rows(rows: FloatArray) -> FloatArray:
    rows = rows[rows.any(axis=1)]
    return np.asarray(rows / np.abs(rows).max(axis=1, initial=0, keepdims=True))


def _compute_objective(directions: FloatArray, block: DesignBlock) -> FloatArray:
    return block.x.multiply_transpose(_compute_signs(block) * ~_find_separated_rows(directions, block))


def _count_separated_rows(directions: FloatArray, block: DesignBlock) -> float:
    return float(np.count_nonzero(_find_separated_rows(directions, block)))


def _find_violated_constraints(direction: FloatArray, max_rows: int, block: DesignBlock) -> FloatArray:
    """The most violated rows, as sᵢxᵢ, plus evenly spaced ones, since the most violated tend to be similar."""
    eta, signs = block.x.multiply_vector(direction), _compute_signs(block)
    signs = np.where(signs == 0, -np.sign(eta), signs)
    margin = eta * signs
    rows: IntArray = np.flatnonzero(margin < -_VIOLATION_TOLERANCE)
    if len(rows) > max_rows:
        rows = np.union1d(
            rows[np.argpartition(margin[rows], max_rows // 2)[: max_rows // 2]], rows[:: 2 * len(rows) // max_rows]
        )
    return np.asarray((block.x.take_rows(rows).to_dense() * signs[rows]).T)


def make_separation_error(
    terms: Sequence[str], separated_rows: float, total_rows: float, remedy: str
) -> EstimationError:
    subject = f"A combination of {format_list(terms)}" if len(terms) > 1 else terms[0] if terms else "The intercept"
    extent = "complete" if separated_rows >= total_rows else "quasi-complete"
    return EstimationError(
        f"{subject} predicts the outcome perfectly in {separated_rows:,.0f} of {format_count(total_rows, 'row')} "
        f"({extent} separation), so no finite maximum-likelihood estimate exists. {remedy}",
        "separation",
        terms=list(terms),
        rows=int(separated_rows),
    )
