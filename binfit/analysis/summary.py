"""The report of `fit`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from binfit import __version__
from binfit.analysis.coefficients import build_coefficient_rows, compute_coefficient_columns
from binfit.analysis.grid import AxisValues
from binfit.analysis.plot_specs import Panel
from binfit.analysis.profile import check_hauck_donner, compute_profile, compute_profile_columns
from binfit.analysis.reports import Analysis, CoefficientRow, FitReport
from binfit.estimators.base import ModelOptions
from binfit.model.fit import Fit
from binfit.model.fitted_model import FittedModel
from binfit.model.saved_model import FORMAT_VERSION, build_covariance_table, build_saved_state
lazy from binfit.analysis.crude import compute_crude_rows
lazy from binfit.analysis.diagnostic_plots import build_diagnostic_panels
lazy from binfit.analysis.diagnostics import diagnose_fit
lazy from binfit.analysis.fit_plots import build_fit_panels, build_profile_panel
lazy from binfit.analysis.hypotheses import compute_anova, compute_wald_test, describe_missing_tests


class FitAnalysisOptions(Struct, frozen=True, kw_only=True):
    level: float = 0.95
    ci: str = "wald"
    anova: bool = False
    tests: Sequence[str] = ()
    crude: bool = False
    diagnostics: bool = False
    profile: tuple[str, AxisValues | None] | str | None = None
    along: str | None = None
    window: int | None = None
    save_groups: bool = False


def build_header(model: FittedModel, level: float) -> dict[str, Any]:
    """The fields of ModelHeader."""
    return {
        "format_version": FORMAT_VERSION,
        "binfit_version": __version__,
        "model": model.name,
        "estimator": model.estimator.name,
        "formula": model.spec.formula.text,
        "outcome": model.subject,
        "event": model.outcome.event,
        "reference_levels": model.spec.get_reference_levels(),
        "settings": model.settings,
        "level": level,
    }


def summarize_fit(fit: Fit, options: ModelOptions, analysis: FitAnalysisOptions) -> Analysis[FitReport]:
    model, messages, level = fit.model, list(fit.messages), analysis.level
    select_rows = cache(lambda: replace(fit, sample=fit.select_fitted_rows()))

    def tabulate_fit(fit: Fit) -> list[CoefficientRow]:
        columns = compute_coefficient_columns(fit.model, level)
        columns = compute_profile_columns(fit, columns, level) if analysis.ci == "profile" else columns
        return build_coefficient_rows(fit.model, columns)

    rows, crude = tabulate_fit(fit), None
    if analysis.ci == "wald":
        messages += check_hauck_donner(fit, compute_coefficient_columns(model, level))
    tests = [compute_wald_test(model, text) for text in analysis.tests]
    anova = compute_anova(fit) if analysis.anova else None
    if anova or tests:
        messages += describe_missing_tests([*(anova or ()), *tests])
    if analysis.crude:
        crude, crude_messages = compute_crude_rows(select_rows(), options, tabulate_fit, rows)
        messages += crude_messages
    profile = compute_profile(fit, analysis.profile) if analysis.profile else None
    diagnosis = diagnose_fit(select_rows(), options) if analysis.diagnostics else None

    def build_panels() -> list[Panel]:
        panels = [build_profile_panel(profile, level)] if profile else []
        panels += build_diagnostic_panels(select_rows(), diagnosis) if diagnosis else []
        if not panels or analysis.along or analysis.window:
            panels += build_fit_panels(select_rows(), rows, level, analysis.along, analysis.window)
        return panels

    report = FitReport(
        **build_header(model, level),
        ci=analysis.ci,
        coefficients=rows,
        statistics=model.statistics,
        instrument_tests=fit.instrument_tests,
        tests=tests or None,
        anova=anova,
        crude=crude,
        profile=profile,
        diagnostics=diagnosis.report if diagnosis else None,
        covariance=build_covariance_table(model),
        state=build_saved_state(model, analysis.save_groups),
    )
    return Analysis(report, [*messages, *(diagnosis.messages if diagnosis else ())], build_panels)
