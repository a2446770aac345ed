"""The compare command."""

import os

from msgspec.structs import replace

from binfit.analysis.compare import Candidate, ComparisonQuery, check_outcomes, compare_models
from binfit.analysis.plot_specs import Panel
from binfit.api.fitting import build_model_options, read_sample
from binfit.api.results import CompareResult
from binfit.api.saved import attach_sample, describe_other_rows, has_fitted_rows, read_model_sample, resolve_model
from binfit.api.session import Session, convert_inputs
from binfit.design.learn import learn_spec
from binfit.design.sample import Sample
from binfit.errors import BinfitError
from binfit.estimators.base import ModelData
from binfit.model.fit import fit_model
from binfit.options import LINEAR_MODELS, CompareOptions
from binfit.report.compare_page import build_compare_page
lazy from binfit.analysis.fit_plots import build_curve_panel


def run_compare(session: Session, options: CompareOptions) -> CompareResult:
    candidates, sample = _load_candidates(session, options) if options.from_ else _fit_candidates(session, options)
    models, holdout = {candidate.name: candidate.model for candidate in candidates}, None
    if inputs := convert_inputs(options.holdout):
        name = inputs[0] if isinstance(inputs[0], str) else "the DataFrame"
        holdout = name, read_model_sample(session, inputs, list(models.values()))
    query = ComparisonQuery(
        level=options.level,
        exponentiate=options.exponentiate,
        fold_count=options.cv,
        seed=options.seed,
        at=options.at,
        holdout=holdout,
    )
    analysis = compare_models(candidates, sample, query)

    def build_panels() -> list[Panel]:
        assert sample is not None
        return [build_curve_panel(models, sample, options.level, options.along, options.window)]

    result = CompareResult(analysis.report, [*session.messages, *analysis.messages], build_compare_page, "models")
    return session.write_result(result, build_panels)


def _fit_candidates(session: Session, options: CompareOptions) -> tuple[list[Candidate], Sample | None]:
    names = dict.fromkeys(options.model or (("lpm", "logit", "probit") if len(options.formula) == 1 else ("logit",)))
    models = [build_model_options(session, name) for name in names]
    if names.keys() - LINEAR_MODELS:  # the options of a likelihood then apply to those models alone
        features = frozenset(feature for feature in options.features if not feature.startswith("information"))
        models = [
            replace(model, method=None, information=None, features=features) if model.model in LINEAR_MODELS else model
            for model in models
        ]
    formulas, sample = read_sample(session, options.formula, models)
    candidates, fits = [], []
    for number, formula in enumerate(formulas, 1):
        data = ModelData(learn_spec(formula, sample), sample)
        for model in models:
            name = model.model if len(formulas) == 1 else f"{model.model} {number}"
            try:
                fits.append(fit := fit_model(data, model))
            except BinfitError as error:
                error.add_context(f"In the model {name}: ")
                raise
            candidates.append(Candidate(name, fit.model, fit, True, model))
    for candidate, fit in zip(candidates, fits):  # a message that applies to every model is given once
        for message in fit.messages:
            is_shared = all(message in other.messages for other in fits)
            session.messages.append(message if is_shared else message.with_prefix(candidate.name))
    return candidates, sample


def _load_candidates(session: Session, options: CompareOptions) -> tuple[list[Candidate], Sample | None]:
    models = [resolve_model(session, source) for source in options.from_]
    check_outcomes(models)
    names = [
        os.path.splitext(os.path.basename(source))[0] if isinstance(source, str | os.PathLike) else model.name
        for source, model in zip(options.from_, models)
    ]
    if len(set(names)) < len(names):
        names = [f"{name} {number}" for number, name in enumerate(names, 1)]
    session.messages += [warning.with_prefix(name) for name, model in zip(names, models) for warning in model.warnings]
    if not session.inputs:
        has_same_rows = len({(model.statistics.n, model.statistics.outcome_mean) for model in models}) == 1
        return [Candidate(name, model, None, has_same_rows) for name, model in zip(names, models)], None
    sample, candidates = read_model_sample(session, session.inputs, models), []
    for name, model in zip(names, models):
        fit = attach_sample(session, model, sample, is_fitted_sample := has_fitted_rows(model, sample))
        if not is_fitted_sample:
            session.messages.append(describe_other_rows(model, sample).with_prefix(name))
        candidates.append(Candidate(name, fit.model, fit, is_fitted_sample))
    return candidates, sample
