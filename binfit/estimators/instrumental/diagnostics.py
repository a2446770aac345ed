"""Tests of instruments: relevance, endogeneity and over-identification, under the fit's covariance estimator."""

import math
from collections.abc import Sequence

import numpy as np

from binfit.arrays import FloatArray
from binfit.estimators.base import InstrumentDiagnostics
from binfit.estimators.in_memory import InMemoryRows
from binfit.estimators.in_memory_scores import InMemoryScores
from binfit.estimators.instrumental.two_stage import (
    InstrumentedDesign,
    Regression,
    fit_regression,
    project_columns,
    residualize_columns,
)
from binfit.inference.covariance import ClusterCovariance, CovarianceEstimate, CovarianceEstimator
from binfit.inference.distributions import JointTest, TestFields, compute_joint_test
from binfit.inference.scores import Linearization
from binfit.inference.wald import Covariance


def compute_first_stages(
    rows: InMemoryRows, design: InstrumentedDesign, names: Sequence[str], estimator: CovarianceEstimator
) -> InstrumentDiagnostics:
    """The F of the excluded instruments; for several variables, Sanderson and Windmeijer's conditional F."""
    x, endogenous = np.vstack([design.exogenous, design.instruments]), design.unmixed_endogenous
    fitted = project_columns(rows, design.instruments, endogenous) @ design.instruments
    count, results = len(design.instruments), []
    for index, target in enumerate(endogenous):
        target = target - project_columns(rows, np.delete(fitted, index, 0), target) @ np.delete(endogenous, index, 0)
        results.append(
            _test_last_columns(fit_regression(rows, target, x), estimator, count, count - len(endogenous) + 1)
        )
    tests = [JointTest(test=f"first stage: {name}", **result) for name, result in zip(names, results)]
    return InstrumentDiagnostics(tests=tests, first_stage_f=float(np.min([result["statistic"] for result in results])))


def compute_endogeneity_test(
    rows: InMemoryRows, y: FloatArray, design: InstrumentedDesign, estimator: CovarianceEstimator
) -> JointTest:
    """Wu and Hausman's test: that of the first-stage residuals, added to the regression."""
    controls = rows.transform_columns(residualize_columns(rows, design.instruments, design.endogenous)[1])[1]
    result = compute_joint_test(math.nan, 0)
    if len(controls):
        regression = fit_regression(rows, y, np.vstack([design.exogenous, design.endogenous, controls]))
        result = _test_last_columns(regression, estimator, len(controls), len(controls))
    return JointTest(test="endogeneity (Wu-Hausman)", **result)


def compute_overidentification_test(
    rows: InMemoryRows,
    design: InstrumentedDesign,
    residuals: FloatArray,
    estimator: CovarianceEstimator,
    covariance: CovarianceEstimate,
) -> list[JointTest]:
    """The minimum of g′S⁻¹g over β, with g = Z′Wu. This is Sargan's nR², or Hansen's J under a robust S."""
    if not (df := len(design.instruments) - len(design.endogenous)):
        return []
    z, weights, n = np.vstack([design.exogenous, design.instruments]), rows.weights, float(rows.counts.sum())
    scores, meat = InMemoryScores(rows=rows, x=z, score=weights * residuals, curvature=weights), None
    if covariance.meat is not None:
        meat = estimator.estimate_covariance(Linearization(bread=np.eye(len(z)), scores=scores)).meat
    moment_covariance = z * weights @ z.T * (weights @ residuals**2 / n) if meat is None else meat
    # Only the moments that are orthogonal to every change of β count.
    norms = np.sqrt(z**2 @ weights)
    jacobian = z * weights @ np.vstack([design.exogenous, design.endogenous]).T / norms[:, None]
    restrictions = np.linalg.qr(jacobian, "complete")[0][:, -df:].T / norms
    statistic = Covariance(moment_covariance).compute_wald_statistic(restrictions, restrictions @ (z @ scores.score))
    # Demeaning shrinks the residuals. As in Sargan's nR², the constant costs no degree of freedom.
    absorbed_count = scores.count_parameters(
        estimator.clusters if isinstance(estimator, ClusterCovariance) else ()
    ) - len(z)
    statistic *= 1 - max(absorbed_count - 1, 0) / n
    name = "Sargan" if meat is None else "Hansen's J"
    return [JointTest(test=f"over-identification ({name})", **compute_joint_test(statistic, df))]


def _test_last_columns(regression: Regression, estimator: CovarianceEstimator, count: int, df: int) -> TestFields:
    covariance = estimator.estimate_covariance(regression.linearization)
    restrictions = np.eye(len(regression.coefficients))[-count:]
    checked = Covariance(covariance.matrix, None, covariance.single_cluster)
    return compute_joint_test(
        checked.compute_wald_statistic(restrictions, regression.coefficients[-count:]), df, covariance.df
    )
