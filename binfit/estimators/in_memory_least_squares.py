"""Least squares with absorbed effects, instruments or both."""

import numpy as np
from msgspec.structs import replace

from binfit.arrays import FloatArray
from binfit.estimators.base import (
    Estimate,
    InstrumentDiagnostics,
    LeastSquaresSummary,
    ModelData,
    ModelOptions,
    describe_dropped_columns,
)
from binfit.estimators.fixed_effects.influence import Influence
from binfit.estimators.fixed_effects.panel import build_panel, require_variation
from binfit.estimators.in_memory import gather_rows
from binfit.estimators.instrumental.diagnostics import (
    compute_endogeneity_test,
    compute_first_stages,
    compute_overidentification_test,
)
from binfit.estimators.instrumental.two_stage import build_instrumented_design, fit_regression, project_design
from binfit.estimators.least_squares import compute_residual_df
from binfit.execution.store import PartitionStore
from binfit.inference.covariance import CovarianceEstimate, CovarianceEstimator
from binfit.inference.uncertainty import VarianceParts


def fit_in_memory(data: ModelData, options: ModelOptions, start: FloatArray | None) -> Estimate:
    data = data.expand_counts()
    spec, formula, rows = data.spec, data.spec.formula, gather_rows(data)
    panel = build_panel(data, rows, is_binomial=False) if formula.absorbed else None
    rows, is_centered = panel.rows if panel else rows, formula.intercept or bool(panel)
    y = rows.y - (0 if rows.offset is None else rows.offset)
    total_squares = float(rows.weights @ (y - is_centered * np.average(y, weights=rows.weights)) ** 2)
    outcome_effects = panel.projection.demean_columns(y[None])[0] if panel else 0.0
    if design := build_instrumented_design(spec, rows) if formula.endogenous else None:
        basis, loadings, (x, structural_x) = design.basis, design.loadings, project_design(rows, design)
    else:
        basis, x = rows.transform_columns(rows.x, formula.intercept, spec.pivot_order)
        loadings, structural_x = basis.to_user(np.eye(len(x))), None
    require_variation(x)
    df = compute_residual_df(float(rows.counts.sum()), len(x) + (panel.parameter_count if panel else 0))
    parameters, residuals, linearization = fit_regression(rows, y, x, structural_x)
    squares = float(rows.weights @ residuals**2)
    if squares <= 1e-24 * total_squares:
        squares, linearization = 0.0, replace(linearization, error_variance=0.0)

    def test_instruments(estimator: CovarianceEstimator, covariance: CovarianceEstimate) -> InstrumentDiagnostics:
        assert design is not None
        diagnostics = compute_first_stages(rows, design, spec.columns[basis.column_count :], estimator)
        endogeneity = compute_endogeneity_test(rows, y, design, estimator)
        overidentification = compute_overidentification_test(rows, design, residuals, estimator, covariance)
        return replace(diagnostics, tests=[*diagnostics.tests, endogeneity, *overidentification])

    fitted = rows.y - residuals, rows.y, None if rows.frequency_weights is None else rows.counts
    kept = np.concatenate([basis.kept, np.arange(basis.column_count, len(spec.columns))])
    estimate = Estimate(
        data=data,
        coefficients=parameters @ loadings,
        kept=kept,
        aliases=np.pad(basis.aliases, ((0, 0), (0, len(spec.columns) - basis.column_count))),
        parameters=parameters,
        coordinates=loadings,
        linearization=linearization,
        summary=LeastSquaresSummary(
            residual_squares=squares,
            total_squares=total_squares,
            is_centered=is_centered,
            residual_df=df,
            fitted=PartitionStore.from_items(rows.executor, [fitted]),
            within_squares=float(rows.weights @ y**2) if panel else None,
        ),
        test_instruments=test_instruments if design else None,
        messages=panel.describe_dropped(spec, kept) if panel else describe_dropped_columns(spec, kept),
    )
    if panel is None:
        return estimate

    def compute_influence(
        estimator: CovarianceEstimator, covariance: CovarianceEstimate, gradients: FloatArray
    ) -> VarianceParts:
        effect_loadings = panel.append_effects(linearization.bread @ loadings)
        influence = Influence(
            panel=panel, projection=panel.projection, linearization=linearization, loadings=effect_loadings
        )
        return influence.compute_variances(estimator, covariance, gradients)

    return replace(
        estimate,
        coefficients=panel.append_effects(estimate.coefficients, outcome_effects),
        aliases=panel.append_effects(estimate.aliases),
        absorbed=replace(panel.to_absorbed_estimate(), compute_influence=compute_influence),
    )
