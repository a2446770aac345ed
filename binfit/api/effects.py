"""The effects command."""

from binfit.analysis.effects import EffectsQuery, compute_effects
from binfit.api.fitting import build_model_options, fit_formula, parse_column
from binfit.api.results import EffectsResult
from binfit.api.session import Session
from binfit.options import EffectsOptions
from binfit.report.effects_page import build_effects_page
lazy from binfit.analysis.result_plots import build_effect_panels
lazy from binfit.api.saved import attach_sample, describe_other_rows, has_fitted_rows, read_model_sample, resolve_model


def run_effects(session: Session, options: EffectsOptions) -> EffectsResult:
    by = [parse_column(text) for text in options.by]
    if options.from_ is None:
        fit = fit_formula(session, options.formula, build_model_options(session, options.model), by)
        messages = list(fit.messages)
    else:
        model = resolve_model(session, options.from_)
        sample = read_model_sample(session, session.inputs, [model], by, needs_outcome=False)
        fit = attach_sample(session, model, sample, is_fitted_sample := has_fitted_rows(model, sample))
        messages = [
            *session.messages,
            *fit.messages,
            *([] if is_fitted_sample else [describe_other_rows(model, sample)]),
        ]
    query = EffectsQuery(
        level=options.level,
        terms=options.terms,
        change=options.change,
        scale=options.scale,
        at=options.at,
        by=by,
        at_means=options.at_means,
        difference=options.difference,
        pairwise=options.pairwise,
        predictions=options.predictions,
    )
    analysis = compute_effects(fit, query)
    date_names = [name for name, column in fit.sample.schema.items() if column.kind == "date"]
    result = EffectsResult(analysis.report, [*messages, *analysis.messages], build_effects_page, "effects")
    return session.write_result(result, lambda: build_effect_panels(analysis.report, date_names))
