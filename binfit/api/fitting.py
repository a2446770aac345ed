"""From a request to a sample and fitted models."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from binfit.api.session import Session
from binfit.design.learn import learn_spec
from binfit.design.outcome import Outcome
from binfit.design.sample import ColumnRoles, Sample, build_sample, select_columns
from binfit.errors import InputError, UsageError, format_list
from binfit.estimators.base import ModelData, ModelOptions
from binfit.estimators.registry import select_estimator
from binfit.formula.parser import ABBREVIATIONS, Node, make_name_node, parse_tree
from binfit.formula.terms import Formula, parse_expression, parse_formula
from binfit.model.fit import Fit, fit_model
from binfit.options import check_rules
from binfit.readers.header import get_named_columns
from binfit.readers.selection import ColumnSelection


def parse_column(text: str) -> Node:
    """An option's column is a literal name, unless it is a call such as lower(x) or a condition in parentheses."""
    if not re.fullmatch(r"`.*`|(lower|factor|I|cut|year|month|is\.na)?\(.*\)", text):
        return make_name_node(text)
    tree = parse_expression(text)
    if constant := next((node for node in tree.iter_nodes() if node.kind == "logical" and len(node.text) == 1), None):
        raise constant.make_error(f"Write {constant.value} for the constant, or `{constant.text}` for a column.")
    return tree


def parse_roles(where: Node | None, weight_columns: Sequence[str | None], clusters: Sequence[str] = ()) -> ColumnRoles:
    """`weight_columns` names the trials, the frequency weights and the sampling weights."""
    if len(clusters) > 2 or len(set(clusters)) < len(clusters):
        raise UsageError("<option:cluster> takes one column, or two different ones.")
    trials, frequency, sampling = (parse_column(text) if text else None for text in weight_columns)
    return ColumnRoles(where, trials, frequency, sampling, tuple(map(parse_column, clusters)))


def build_model_options(session: Session, model: str) -> ModelOptions:
    options = session.options
    return ModelOptions(
        model=model,
        method="firth" if options.firth else options.fe_method,
        se=options.se,
        information=options.information,
        drop_separated=options.drop_separated,
        roles=parse_roles(
            session.parse_filter(),
            (options.trials, options.frequency_weights, options.sampling_weights),
            options.cluster,
        ),
        missing=options.na,
        seed=options.seed,
        features=options.features,
    )


def validate_model(session: Session, formula: Formula, options: ModelOptions) -> None:
    """Raise UsageError, before any data is read, if no estimator declares this combination."""
    structure = {"counts": formula.failures, "offset": formula.offsets, "multiple_absorbed": formula.absorbed[1:]}
    features = {
        *options.features,
        f"fitted={options.model}",
        *(f"formula:{name}" for name, nodes in structure.items() if nodes),
    }
    check_rules(session.options.command, features)
    select_estimator(formula, options.model, options.method).check_features(features)


def read_sample(
    session: Session,
    formula_texts: Sequence[str],
    models: Sequence[ModelOptions],
    by: Sequence[Node] = (),
    must_vary: bool = True,
) -> tuple[list[Formula], Sample]:
    """The rows that are complete for every formula. The columns of `by` are read too, but drop no row."""
    formulas, roles = [parse_formula(text) for text in formula_texts], models[0].roles
    for formula in formulas:
        for options in models:
            validate_model(session, formula, options)
        if [node.key for node in formula.outcomes] != [node.key for node in formulas[0].outcomes]:
            outcomes = format_list([formulas[0].outcome.text, formula.outcome.text])
            raise InputError(f"Models can be compared only on one outcome, and these have {outcomes}.", "outcome")

    def select_formula_columns() -> tuple[list[Node], ColumnSelection]:
        expressions = [node for formula in formulas for node in formula.expressions]
        absorbed = [node for formula in formulas for factor in formula.absorbed for node in factor]
        return expressions, select_columns(expressions, roles, [*absorbed, *by])

    expressions, selection = select_formula_columns()
    dot_trees = [parse_tree(formula.text) for formula in formulas if formula.dot_columns is not None]
    names = dict.fromkeys([*selection.names, *(name for tree in dot_trees for name in tree.get_names())])
    dataset = session.open_dataset(
        session.inputs, selection._replace(names=tuple(names)), [*expressions, *dot_trees, *filter(None, [roles.where])]
    )
    layout = dataset.first_source.layout
    if dot_trees or ABBREVIATIONS.keys() & layout.header:  # their meaning depends on the header
        roles = roles._replace(where=session.parse_filter(layout.header))
        reserved = {name for node in (*roles.weights, *roles.groups) for name in node.get_names()}
        spellings, named = (
            {index: name for name, index in reversed(layout.column_indices.items())},
            set(get_named_columns(layout.header)),
        )
        candidates = (spellings.get(index, name) for index, name in enumerate(layout.header) if name in named)
        dot_columns = [name for name in candidates if name not in reserved]
        formulas = [parse_formula(text, dot_columns, layout.header) for text in formula_texts]
        expressions, selection = select_formula_columns()
        dataset.select_columns(selection)
    is_grouped = formulas[0].failures or roles.trials
    outcome = Outcome("counts") if is_grouped else Outcome("continuous") if models[0].model == "ols" else None
    table, event = session.read_table(dataset), session.options.event
    sample = build_sample(
        table, formulas[0], expressions, roles, outcome, event, must_vary=must_vary, release_input=True
    )
    session.report_dropped_rows(sample)
    return formulas, sample


def fit_formula(session: Session, formula_text: str | None, options: ModelOptions, by: Sequence[Node] = ()) -> Fit:
    """The fit's messages start with those of reading the data."""
    assert formula_text is not None
    (formula,), sample = read_sample(session, [formula_text], [options], by)
    fit = fit_model(ModelData(learn_spec(formula, sample), sample), options)
    return replace(fit, messages=(*session.messages, *fit.messages))
