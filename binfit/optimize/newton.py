"""Maximize by Newton's method with a line search:  β ← β + t H⁻¹g,  until the decrement g′H⁻¹g vanishes.

A Hessian is reused, with secant corrections, while the decrement falls fast.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from binfit.arrays import FloatArray

# A decrement is a squared distance from the optimum, in standard errors. Relative to the objective, which grows with
# the row count, this tolerance makes the curvature accurate to about 1e-10.
_RELATIVE_TOLERANCE = 1e-19
_MAX_SECANTS = 12


class Curvature(Protocol):
    def solve(self, vector: FloatArray, /) -> FloatArray: ...


class Evaluation(NamedTuple):
    value: float
    gradient: FloatArray
    curvature: Curvature | None = None  # the negated Hessian, or an approximation such as the expected information
    max_abs_eta: float = 0.0  # the largest |η|


class Objective(Protocol):
    def __call__(self, beta: FloatArray, with_curvature: bool, /) -> Evaluation: ...


class Optimum(NamedTuple):
    beta: FloatArray
    point: Evaluation  # at β; on convergence its curvature is set, unless `decrement_tolerance` was given
    step: FloatArray  # the next Newton step, not applied to β
    converged: bool

    @property
    def value(self) -> float:
        return self.point.value + float(self.point.gradient @ self.step) / 2


def maximize_objective(
    objective: Objective,
    start: FloatArray,
    initial_hessian: Curvature | None = None,
    max_iterations: int = 300,
    decrement_tolerance: float = 0.0,
) -> Optimum:
    """Maximize `objective` from `start`. On failure the result has `converged` False; nothing is raised.

    `initial_hessian`, a negated Hessian, replaces the objective's at iteration 0. `max_iterations` limits the number of
    steps. A positive `decrement_tolerance` replaces the default relative tolerance, and skips the evaluation of the
    curvature at the optimum.
    """
    beta, point = start, objective(start, initial_hessian is None)
    curvature = point.curvature or initial_hessian
    assert curvature is not None
    secants: list[tuple[FloatArray, FloatArray]] = []
    previous_decrement, had_curvature = math.inf, False
    for remaining in range(max_iterations, -1, -1):
        step = _compute_direction(curvature, secants, point.gradient)
        decrement = float(point.gradient @ step)
        if not (math.isfinite(decrement) and math.isfinite(point.value)):
            break
        rate = decrement / previous_decrement
        tolerance = decrement_tolerance or _RELATIVE_TOLERANCE * (10 + abs(point.value))
        is_converged = decrement <= tolerance
        if is_converged and (decrement_tolerance or point.curvature is not None):
            return Optimum(beta, point, step, True)
        if not remaining:
            break
        is_far = initial_hessian is None and decrement > 1
        # Near the optimum, a curvature that was just recomputed gets one iteration before it counts as slow.
        is_slow = rate > 0.05 and (point.curvature is None or had_curvature or decrement > 1)
        had_curvature = point.curvature is not None
        with_curvature = is_slow or (
            not decrement_tolerance and (is_converged or is_far or 0 < decrement * rate < tolerance)
        )
        if (accepted := _search_line(objective, beta, point, step, decrement, with_curvature)) is None:
            if point.curvature is not None and not secants:
                break
            point, secants = objective(beta, True), []
        else:
            secant = accepted[0] - beta, point.gradient - accepted[1].gradient
            if with_curvature and decrement > 1e-2:
                secants = []
            elif secant[0] @ secant[1] > 1e-3 * float(secant[0] @ point.gradient) > 0:
                secants = [*secants[-_MAX_SECANTS:], secant]
            beta, point = accepted
        curvature, previous_decrement = point.curvature or curvature, max(decrement, 1e-300)
    return Optimum(beta, point, step, False)


def _compute_direction(
    curvature: Curvature, secants: list[tuple[FloatArray, FloatArray]], gradient: FloatArray
) -> FloatArray:
    """H⁻¹g, with H corrected as in limited-memory BFGS."""
    alphas = []
    for beta_change, gradient_change in reversed(secants):
        alphas.append(beta_change @ gradient / (beta_change @ gradient_change))
        gradient = gradient - alphas[-1] * gradient_change
    step = curvature.solve(gradient)
    for beta_change, gradient_change in secants:
        step = step + (alphas.pop() - gradient_change @ step / (beta_change @ gradient_change)) * beta_change
    return step


def _search_line(
    objective: Objective, beta: FloatArray, point: Evaluation, step: FloatArray, decrement: float, with_curvature: bool
) -> tuple[FloatArray, Evaluation] | None:
    """Backtrack until the Armijo condition holds. Returns the new β and its evaluation, or None."""
    # A rare level's η can overshoot by thousands with little effect on the total, and its curvature then underflows.
    eta_limit = 2 * point.max_abs_eta + 10
    step_size = 1.0
    for _ in range(50):
        trial = objective(trial_beta := beta + step_size * step, with_curvature)
        increase = trial.value - point.value + 1e-13 * (1 + abs(point.value))
        if (
            trial.max_abs_eta <= eta_limit
            and increase >= 1e-4 * step_size * decrement
            and np.isfinite(trial.gradient).all()
        ):
            return trial_beta, trial
        step_size *= min(0.4, 0.5 * eta_limit / trial.max_abs_eta) if math.inf > trial.max_abs_eta > eta_limit else 0.4
    return None


class ConstrainedCurvature(NamedTuple):
    """A curvature whose steps leave Aβ unchanged."""

    unconstrained: Curvature
    rows: FloatArray  # A
    sensitivity: FloatArray  # H⁻¹A′ (A H⁻¹ A′)⁻¹: the step of minimum H-norm per unit change in Aβ

    @staticmethod
    def from_constraints(curvature: Curvature, rows: FloatArray) -> ConstrainedCurvature:
        directions = np.array([curvature.solve(row) for row in rows]).T
        return ConstrainedCurvature(curvature, rows, np.linalg.solve(rows @ directions, directions.T).T)

    def solve(self, vector: FloatArray, /) -> FloatArray:
        step = self.unconstrained.solve(vector - self.rows.T @ (self.sensitivity.T @ vector))
        return np.asarray(step - self.sensitivity @ (self.rows @ step))


def constrain_objective(objective: Objective, rows: FloatArray) -> Objective:
    """Restrict `objective` so that the solver keeps Aβ at its starting value, where A is `rows`."""

    def evaluate_constrained(beta: FloatArray, with_curvature: bool) -> Evaluation:
        point = objective(beta, with_curvature)
        return (
            point._replace(curvature=ConstrainedCurvature.from_constraints(point.curvature, rows))
            if point.curvature
            else point
        )

    return evaluate_constrained
