"""The Newton solver, against objectives with closed-form optima."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from binfit.linalg.cholesky import Cholesky
from binfit.optimize.newton import ConstrainedCurvature, Evaluation, constrain_objective, maximize_objective

HESSIAN = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 2.0]])
MAXIMIZER = np.array([1.0, -2.0, 3.0])
# A saturated logit on two groups, whose coefficients are a log odds and a log odds ratio.
DESIGN, EVENTS, TRIALS = np.array([[1.0, 0.0], [1.0, 1.0]]), np.array([30.0, 45.0]), np.array([100.0, 60.0])
LOGIT_MAXIMIZER = np.log([3 / 7, 7])


class RecordingObjective:
    """Records the arguments of each call to `objective`."""

    def __init__(self, objective):
        self.objective, self.betas, self.curvature_requests = objective, [], []

    def __call__(self, beta, with_curvature):
        self.betas.append(beta)
        self.curvature_requests.append(with_curvature)
        return self.objective(beta, with_curvature)


def make_evaluation(value, gradient, negated_hessian, with_curvature):
    curvature = Cholesky(np.atleast_2d(negated_hessian)) if with_curvature else None
    return Evaluation(float(value), np.atleast_1d(gradient), curvature)


def evaluate_quadratic(beta, with_curvature):
    error = beta - MAXIMIZER
    return make_evaluation(7 - error @ HESSIAN @ error / 2, -HESSIAN @ error, HESSIAN, with_curvature)


def evaluate_rosenbrock(beta, with_curvature):
    x, y = beta
    gradient = [400 * x * (y - x * x) + 2 * (1 - x), -200 * (y - x * x)]
    hessian = [[1200 * x * x - 400 * y + 2, -400 * x], [-400 * x, 200]]
    return make_evaluation(-100 * (y - x * x) ** 2 - (1 - x) ** 2, gradient, hessian, with_curvature)


def evaluate_logit(beta, with_curvature):
    eta = DESIGN @ beta
    log_event, log_non_event = -np.logaddexp(0, -eta), -np.logaddexp(0, eta)
    value = EVENTS @ log_event + (TRIALS - EVENTS) @ log_non_event
    gradient = (EVENTS - TRIALS * np.exp(log_event)) @ DESIGN
    hessian = DESIGN.T * (TRIALS * np.exp(log_event + log_non_event)) @ DESIGN
    return make_evaluation(value, gradient, hessian, with_curvature)._replace(max_abs_eta=np.abs(eta).max())


def evaluate_hyperbola(beta, with_curvature):
    """−√(1 + x²), on which the full Newton step x → −x³ diverges for |x| > 1."""
    norm = math.hypot(1, beta[0])
    return make_evaluation(-norm, -beta / norm, norm**-3, with_curvature)


def test_quadratic_converges_in_one_step():
    objective = RecordingObjective(evaluate_quadratic)
    optimum = maximize_objective(objective, start := np.zeros(3))
    assert optimum.converged
    assert len(objective.betas) == 2
    assert_allclose(optimum.beta, MAXIMIZER, rtol=1e-14)
    assert optimum.value == pytest.approx(7, rel=1e-14)
    assert not start.any()


@pytest.mark.parametrize("start", [(-1.2, 1.0), (0.0, 1.0), (10.0, -10.0)], ids=["standard", "indefinite", "far"])
def test_rosenbrock_converges(start):
    optimum = maximize_objective(evaluate_rosenbrock, np.array(start))
    assert optimum.converged
    assert_allclose(optimum.beta, [1, 1], atol=1e-8)


@pytest.mark.parametrize("start", [(0.0, 0.0), (15.0, -5.0), (-20.0, 35.0)])
def test_logit_matches_log_odds_and_woolf_variance(start):
    optimum = maximize_objective(evaluate_logit, np.array(start))
    assert optimum.converged
    assert_allclose(optimum.beta, LOGIT_MAXIMIZER, rtol=1e-8)
    assert optimum.point.curvature.inverse[1, 1] == pytest.approx(1 / 30 + 1 / 70 + 1 / 45 + 1 / 15, rel=1e-8)


def test_line_search_backtracks_from_divergent_step():
    objective = RecordingObjective(evaluate_hyperbola)
    optimum = maximize_objective(objective, np.array([3.0]))
    assert objective.betas[1] == pytest.approx([-27])
    assert optimum.converged
    assert_allclose(optimum.beta, [0], atol=1e-8)


def test_line_search_limits_eta():
    def evaluate_with_eta(beta, with_curvature):
        return evaluate_quadratic(beta, with_curvature)._replace(max_abs_eta=100 * np.abs(beta).max())

    assert 0 < maximize_objective(evaluate_with_eta, np.zeros(3), max_iterations=1).point.max_abs_eta <= 10
    assert_allclose(maximize_objective(evaluate_with_eta, np.zeros(3)).beta, MAXIMIZER, rtol=1e-8)


def test_line_search_failure_returns_start():
    def evaluate_with_negated_gradient(beta, with_curvature):
        point = evaluate_quadratic(beta, with_curvature)
        return point._replace(gradient=-point.gradient)

    optimum = maximize_objective(evaluate_with_negated_gradient, np.zeros(3), max_iterations=5)
    assert not optimum.converged
    assert_allclose(optimum.beta, np.zeros(3), atol=1e-10)


@pytest.mark.parametrize("scale", [0.01, 2, 100])
def test_initial_hessian_replaces_only_first_curvature(scale):
    objective = RecordingObjective(evaluate_quadratic)
    optimum = maximize_objective(objective, np.zeros(3), initial_hessian=Cholesky(scale * HESSIAN))
    assert not objective.curvature_requests[0]
    assert_allclose(objective.betas[1], MAXIMIZER / scale)
    assert optimum.converged
    assert_allclose(optimum.beta, MAXIMIZER, rtol=1e-8)
    assert_array_equal(optimum.point.curvature.matrix, HESSIAN)


def test_decrement_tolerance_skips_final_curvature():
    objective = RecordingObjective(evaluate_quadratic)
    optimum = maximize_objective(objective, np.zeros(3), initial_hessian=Cholesky(HESSIAN), decrement_tolerance=1e-6)
    assert optimum.converged
    assert objective.curvature_requests == [False, False]


def test_value_includes_gain_of_pending_step():
    optimum = maximize_objective(evaluate_quadratic, np.zeros(3), decrement_tolerance=1e3)
    assert_array_equal(optimum.beta, np.zeros(3))
    assert_allclose(optimum.step, MAXIMIZER)
    assert optimum.value == pytest.approx(7)


def test_exhausted_iterations_return_last_iterate():
    start = np.array([-1.2, 1.0])
    results = [maximize_objective(evaluate_rosenbrock, start, max_iterations=count) for count in range(5)]
    assert not any(result.converged for result in results)
    assert_array_equal(results[0].beta, start)
    assert (np.diff([result.point.value for result in results]) > 0).all()


@pytest.mark.parametrize(
    "objective",
    [
        lambda beta, with_curvature: make_evaluation(beta[0], 1.0, 0.0, with_curvature),
        lambda beta, with_curvature: make_evaluation(math.log(beta[0]), 1 / beta, beta**-2, with_curvature),
    ],
    ids=["linear", "logarithm"],
)
def test_unbounded_objective_does_not_converge(objective):
    optimum = maximize_objective(objective, np.ones(1), max_iterations=50)
    assert not optimum.converged
    assert optimum.beta[0] > 1e6


@pytest.mark.parametrize(("value", "gradient"), [(math.nan, 1.0), (-math.inf, 1.0), (0.0, math.nan), (0.0, math.inf)])
def test_nonfinite_start_does_not_converge(value, gradient):
    objective = RecordingObjective(lambda beta, with_curvature: make_evaluation(value, gradient, 1.0, with_curvature))
    with np.errstate(invalid="ignore"):
        assert not maximize_objective(objective, np.zeros(1)).converged
    assert len(objective.betas) == 1


@pytest.mark.parametrize(("value", "gradient"), [(math.nan, 1.0), (-math.inf, 1.0), (0.0, math.nan)])
def test_line_search_rejects_nonfinite_trial(value, gradient):
    def evaluate_on_positive_domain(beta, with_curvature):
        if beta[0] <= 0:
            return make_evaluation(value, gradient, 1.0, with_curvature)
        return make_evaluation(math.log(beta[0]) - beta[0], 1 / beta - 1, beta**-2, with_curvature)

    objective = RecordingObjective(evaluate_on_positive_domain)
    optimum = maximize_objective(objective, np.array([5.0]))
    assert objective.betas[1][0] < 0
    assert optimum.converged
    assert_allclose(optimum.beta, [1], rtol=1e-8)


@pytest.mark.parametrize("constraints", [[[1.0, 1.0, 1.0]], [[1.0, 0.0, 0.0], [0.0, 1.0, -2.0]]])
def test_constrained_quadratic_matches_kkt_solution(constraints):
    constraints, start = np.array(constraints), np.array([0.5, 4.0, -1.0])
    kkt_matrix = np.block([[HESSIAN, constraints.T], [constraints, np.zeros((len(constraints),) * 2)]])
    expected = np.linalg.solve(kkt_matrix, np.concatenate([HESSIAN @ MAXIMIZER, constraints @ start]))[:3]
    optimum = maximize_objective(constrain_objective(evaluate_quadratic, constraints), start)
    assert optimum.converged
    assert_allclose(optimum.beta, expected, rtol=1e-12)
    sensitivity = ConstrainedCurvature.from_constraints(Cholesky(HESSIAN), constraints).sensitivity
    assert_allclose(sensitivity, np.linalg.inv(kkt_matrix)[:3, 3:], atol=1e-12)


def test_logit_with_zero_slope_matches_pooled_log_odds():
    optimum = maximize_objective(constrain_objective(evaluate_logit, np.array([[0.0, 1.0]])), np.array([4.0, 0.0]))
    assert optimum.converged
    assert_allclose(optimum.beta, [math.log(75 / 85), 0], atol=1e-9)
