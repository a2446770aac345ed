"""Apply saved models to the rows of new data."""

import math
import os
from collections.abc import Sequence
from functools import partial

import numpy as np

from binfit.analysis.validation import find_predictable_rows
from binfit.api.fitting import parse_roles
from binfit.api.results import ModelResult
from binfit.api.session import Session
from binfit.design.learn import learn_spec
from binfit.design.outcome import Outcome
from binfit.design.sample import ColumnRoles, Sample, build_sample, select_columns
from binfit.errors import InputError, UsageError, format_count
from binfit.estimators.base import ModelData, ModelOptions
from binfit.formula.parser import Node
from binfit.messages import Message
from binfit.model.fit import Fit, fit_model
from binfit.model.fitted_model import FittedModel
from binfit.model.serialization import load_model
from binfit.options import check_rules
from binfit.readers.dataset import DataInput
from binfit.readers.selection import ColumnSelection


def resolve_model(session: Session, source: object) -> FittedModel:
    """`source` is a path, a model or a result. Raises UsageError if the model does not support the request."""
    model = source.fitted_model if isinstance(source, ModelResult) else source
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    if not isinstance(model, FittedModel):
        raise UsageError(
            f"<option:from_> takes a model's path or a regression's result, not a {type(source).__name__}."
        )
    features = {*session.options.features, f"fitted={model.name}"}
    check_rules(session.options.command, features)
    model.estimator.check_features(features)
    session.add_missing_rules(model.settings.na)
    return model


def parse_saved_roles(session: Session, model: FittedModel, with_clusters: bool = False) -> ColumnRoles:
    settings = model.settings
    weight_columns = settings.trials, settings.frequency_weights, settings.sampling_weights
    return parse_roles(session.parse_filter(), weight_columns, settings.cluster if with_clusters else ())


def read_model_sample(
    session: Session,
    inputs: Sequence[DataInput],
    models: Sequence[FittedModel],
    by: Sequence[Node] = (),
    needs_outcome: bool = True,
) -> Sample:
    """The rows that every model can predict.

    Columns that only the fit used are read if the data has them, so that the fitted data gives the fitted rows.
    """
    first, formulas, roles = models[0], [model.spec.formula for model in models], parse_saved_roles(session, models[0])
    required = [node for formula in formulas for node in formula.predictors]
    required += formulas[0].outcomes if needs_outcome or first.outcome.kind == "counts" else []
    clusters = [node for model in models for node in parse_saved_roles(session, model, True).groups]
    optional = [*(node for formula in formulas for node in formula.expressions), *clusters]
    groups = [*by, *(node for formula in formulas for factor in formula.absorbed for node in factor)]
    kinds = {name: kind for model in models for name, kind in model.spec.kinds.items()}

    def select_model_columns() -> ColumnSelection:
        names = select_columns(required, roles, groups).names
        selection = select_columns([*required, *optional], roles, [*groups, *clusters])
        return selection._replace(
            names=names, optional=tuple(name for name in selection.names if name not in names), kinds=kinds
        )

    dataset = session.open_dataset(inputs, select_model_columns())
    roles = roles._replace(where=session.parse_filter(dataset.first_source.layout.header))
    dataset.select_columns(select_model_columns())
    layout = dataset.first_source.layout
    expressions = [*required, *(node for node in optional if layout.column_indices.keys() >= set(node.get_names()))]
    outcome = first.outcome if formulas[0].outcome in expressions else Outcome("absent")
    table = session.read_table(dataset)
    sample = build_sample(table, formulas[0], expressions, roles, outcome, states=first.spec.states, release_input=True)
    session.report_dropped_rows(sample)
    # A model with absorbed effects is fitted again, and that fit needs the rows of its dropped groups too.
    sample = _select_predictable(session, [model for model in models if not model.spec.formula.absorbed], sample)
    if needs_outcome and outcome.kind != "continuous" and sample.mean in (0, 1):
        raise InputError(
            f"{layout.name} has {'only' if sample.mean else 'no'} events of {first.subject} in the rows used, so it "
            "cannot score a model. Check the outcome's coding, or use more rows.",
            "constant",
        )
    return sample


def _select_predictable(session: Session, models: Sequence[FittedModel], sample: Sample) -> Sample:
    is_predictable, incomplete = partial(find_predictable_rows, models), sample.dropped.incomplete
    if not (count := sample.observations.sum(lambda rows: int(np.count_nonzero(~is_predictable(rows))))):
        return sample
    cause = "a level or value that the fitted rows did not cover"
    if count == sample.row_count:
        raise InputError(f"No row can be predicted: each has {cause}.", "no_rows")
    session.messages.append(Message("dropped_rows", f"Dropped {format_count(count, 'row')} with {cause}."))
    session.check_missing_limit(count + incomplete, sample.row_count + incomplete, "cannot be predicted")
    return sample.filter_rows(is_predictable)


def has_fitted_rows(model: FittedModel, sample: Sample) -> bool:
    """A model holds no rows, so they are recognized by their count and means."""
    if not model.spec.formula.absorbed and round(sample.n) != model.statistics.n:
        return False
    if sample.outcome.kind != "absent" and not math.isclose(
        sample.mean, model.statistics.outcome_mean or 0, rel_tol=1e-9, abs_tol=1e-12
    ):
        return False
    variables = learn_spec(model.spec.formula, sample, model.spec).variables
    for name, variable in model.spec.variables.items():
        expected, actual = variable.typical, variables[name].typical
        tolerance = 1e-9 * (abs(variable.low or 0) + abs(variable.high or 0))
        if expected != actual and (
            isinstance(expected, str) or isinstance(actual, str) or abs(expected - actual) > tolerance
        ):
            return False
    return True


def describe_other_rows(model: FittedModel, sample: Sample) -> Message:
    text = (
        f"These {format_count(sample.n, 'observation')} differ from "
        f"the {model.statistics.n:,} that the model was fitted to."
    )
    if model.settings.where:
        text += f" It was fitted with <option:where> '{model.settings.where}', which is not applied again."
    return Message("other_rows", text)


def attach_sample(session: Session, model: FittedModel, sample: Sample, is_fitted_sample: bool) -> Fit:
    """With absorbed effects, standard errors need every row's score, so the model is fitted again.

    Raises InputError if `sample` does not then give the saved estimates.
    """
    if not model.spec.formula.absorbed:
        return Fit(model=model, sample=sample, uncertainty=model.get_uncertainty(), messages=model.warnings)
    settings, roles, count = model.settings, parse_saved_roles(session, model, True), len(model.spec.columns)
    names = {name for node in (*roles.groups, *model.spec.formula.expressions) for name in node.get_names()}
    if is_fitted_sample and sample.outcome.kind != "absent" and sample.schema.keys() >= names:
        options = ModelOptions(
            model=model.name,
            method=model.estimator.method,
            se=None if roles.groups else settings.se,
            information=settings.information,
            drop_separated=settings.drop_separated,
            roles=roles,
            missing=settings.na,
        )
        fit, expected = fit_model(ModelData(model.spec, sample), options), model.coefficients[:count]
        tolerance = 1e-6 * np.sqrt(np.abs(model.covariance.unchecked.diagonal)) + 1e-9 * np.abs(expected)
        if (np.abs(fit.model.coefficients[:count] - expected) <= tolerance).all():
            return fit
    raise InputError(
        f"A model with absorbed effects needs the fitted rows. {describe_other_rows(model, sample).template}",
        "other_rows",
    )
