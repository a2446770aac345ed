"""A model from a published equation: a formula and its coefficients, without data."""

import math
from collections.abc import Sequence

import numpy as np

from binfit.design.evaluate import evaluate_expression
from binfit.design.frame import Categories, Numbers, make_empty_frame
from binfit.design.levels import Levels
from binfit.design.outcome import Outcome
from binfit.design.spec import Variable, make_spec
from binfit.design.transforms import TransformState, get_state_sizes
from binfit.errors import UsageError, format_count, format_list
from binfit.estimators.registry import PUBLISHED
from binfit.formula.functions import BASIS_FUNCTIONS, classify_column_uses
from binfit.formula.terms import Formula
from binfit.inference.wald import Covariance
from binfit.model.fitted_model import FittedModel, Settings
from binfit.model.statistics import Statistics
from binfit.readers.columns import Column

_NEEDS_DATA = "This needs the data that it was fitted to. Write its columns out, as in I(x^2) or I(group == 2)."


def build_published_model(formula: Formula, name: str, coefficients: Sequence[float]) -> FittedModel:
    """Raises InputError if `formula` has a term whose columns are learned from data."""
    if formula.absorbed or formula.endogenous or formula.dot_columns is not None:
        raise UsageError("With <option:coefficients>, the formula names each term: no `.` and no `|`.")
    names = list(dict.fromkeys(column for node in formula.predictors for column in node.get_names()))
    frame = make_empty_frame(0, dict.fromkeys(names, Column("number"))).with_values(
        dict.fromkeys(names, Numbers(np.zeros(0)))
    )
    states: dict[str, TransformState] = {}
    for call in (call for node in formula.predictors for call in node.iter_nodes() if call.is_call(*BASIS_FUNCTIONS)):
        if get_state_sizes(call):
            raise call.make_error(_NEEDS_DATA)
        states[call.text] = {}
    levels = {}
    for node in formula.components:
        if isinstance(value := evaluate_expression(node, frame, states), Categories):
            if not value.labels.ordered:
                raise node.make_error(_NEEDS_DATA)
            levels[node.text] = Levels(filter(None, value.labels.texts))
        elif value.kind == "logical":
            levels[node.text] = Levels(["false", "true"])
    text_columns = {column for node in formula.predictors for column in classify_column_uses(node)[0]}
    variables = {column: Variable("text" if column in text_columns else "number", math.nan) for column in names}
    spec = make_spec(formula, variables, states, levels)
    if len(coefficients) != (count := len(spec.columns)):
        raise UsageError(
            f"The formula has {format_count(count, 'coefficient')} ({format_list(spec.columns)}), "
            f"but <option:coefficients> gives {len(coefficients)}."
        )
    return FittedModel(
        name=name,
        estimator=PUBLISHED,
        spec=spec,
        outcome=Outcome("continuous" if name == "ols" else "binary"),
        coefficients=np.array(coefficients),
        kept=np.arange(count),
        aliases=np.zeros((0, count)),
        covariance=Covariance(np.full((count, count), np.nan)),
        statistics=Statistics(n=0),
        settings=Settings(se="classical"),
    )
