"""The fit command."""

from binfit.analysis.summary import FitAnalysisOptions, summarize_fit
from binfit.api.fitting import build_model_options, fit_formula
from binfit.api.results import FitResult
from binfit.api.session import Session
from binfit.options import FitOptions
from binfit.report.fit_page import build_fit_page


def run_fit(session: Session, options: FitOptions) -> FitResult:
    model_options = build_model_options(session, options.model)
    fit = fit_formula(session, options.formula, model_options)
    analysis_options = FitAnalysisOptions(
        level=options.level,
        ci=options.ci,
        anova=options.anova,
        tests=options.test,
        crude=options.crude,
        diagnostics=options.diagnostics,
        profile=options.profile,
        along=options.along,
        window=options.window,
        save_groups=options.save_groups,
    )
    report, messages, build_panels = summarize_fit(fit, model_options, analysis_options)
    result = FitResult(report, messages, build_fit_page, "coefficients")
    result.fitted_model = fit.model
    return session.write_result(result, build_panels)
