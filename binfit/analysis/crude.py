"""Each term's unadjusted estimate on the same rows, beside its adjusted one."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from binfit.analysis.result import Row
from binfit.arrays import Floats
from binfit.design.build import level_codes
from binfit.design.cases import Cases
from binfit.design.evaluate import categories
from binfit.design.spec import Coding, Spec, make_spec
from binfit.errors import EstimationError, InputError, UsageError, listing
from binfit.estimate.least_squares import regress_constant
from binfit.messages import Message
from binfit.model.estimators import fit_model
from binfit.model.fit import Design, Fit, Method


def crude_rows(
    fit: Fit, method: Method, tabulate: Callable[[Fit], list[Row]], adjusted: list[Row]
) -> tuple[list[Row], list[Message]]:
    """An interaction is fitted with the terms that it contains. `tabulate` gives a fit's coefficients."""
    spec, sample, table, failed, conditional = fit.model.spec, fit.sample, [], [], []
    if spec.formula.endogenous:
        raise UsageError("--crude takes no instruments.")
    if spec.formula.absorbed and not method.is_linear:
        method = method._replace(fe_method=fit.model.estimator)
    has_constant = spec.formula.intercept or bool(
        fit.design and not regress_constant(fit.design.blocks, fit.design.basis.gram)
    )
    for coding in spec.codings:
        try:
            alone = Design(_make_crude_spec(spec, coding, has_constant), sample)
            crude = {row["term"]: row for row in tabulate(fit_model(alone, method))}
        except (EstimationError, InputError) as error:
            if isinstance(error, InputError) and error.kind not in ("constant", "no_rows", "fe_method"):
                raise
            crude = {}
            failed.append(coding.label)
        if is_conditional := _is_conditional(spec, coding):
            conditional.append(coding.label)
        counts = _counts(fit, coding)
        own = {spec.columns[column]: {} if is_conditional else adjusted[column] for column in coding.own}
        for name in counts | own:
            events, n = counts.get(name, (math.nan, math.nan))
            blank = dict.fromkeys(adjusted[0], math.nan)
            table.append(
                {"term": name, "reference": name not in own, "events": events, "n": n}
                | {key: value for key, value in (blank | crude.get(name, {})).items() if key != "term"}
                | {f"adjusted_{key}": value for key, value in (blank | own.get(name, {})).items() if key != "term"}
            )
    notes = [Message("no_crude_estimate", f"No crude estimate exists for {listing(failed)}.")] if failed else []
    if conditional:
        text = (
            f"No adjusted estimate for {listing(conditional)}: beside an interaction or a power, a coefficient holds "
            "only at a reference level or at 0. binfit effects averages over the rows."
        )
        notes.append(Message("no_adjusted_estimate", text))
    return table, notes


def _make_crude_spec(spec: Spec, coding: Coding, has_constant: bool) -> Spec:
    """If the full model spans a constant, the crude one does too: by an intercept, or by a factor's every level."""
    keys = {node.key for node in coding.term}
    terms = tuple(term for term in spec.formula.terms if {node.key for node in term} <= keys)
    alone = make_spec(
        spec.formula._replace(terms=terms, intercept=has_constant), spec.variables, spec.states, spec.levels
    )
    if len(alone.codings[-1].own) == len(coding.own):
        return alone
    return make_spec(spec.formula._replace(terms=terms), spec.variables, spec.states, spec.levels)


def _is_conditional(spec: Spec, coding: Coding) -> bool:
    """Whether the term's variables cannot change while the other terms stay fixed, as in x + x:g or x + I(x^2)."""
    keys, names = {node.key for node in coding.term}, {name for node in coding.term for name in node.names()}
    for other in spec.codings:
        other_keys = {node.key for node in other.term}
        other_names = {name for node in other.term for name in node.names()}
        is_numeric = bool(coding.numeric and other.numeric)
        if keys < other_keys or (
            not other_keys <= keys and (names < other_names or (names == other_names and is_numeric))
        ):
            return True
    return False


def _counts(fit: Fit, coding: Coding) -> dict[str, tuple[float, float]]:
    """Events and observations by level, for a factor or a 0/1 column."""
    spec, node = fit.model.spec, coding.term[0]
    if len(coding.term) > 1 or not (coding.factors or (node.kind == "name" and spec.variables[node.word].is_binary)):
        return {}
    names = (
        [f"{node.text}[{label}]" for label in spec.levels[node.text].labels]
        if coding.factors
        else [f"{node.text}[0]", node.text]
    )
    events, n = np.rint(fit.sample.cases.sum(partial(_tally, spec, coding, len(names)))).astype(np.int64).tolist()
    is_binary = fit.model.outcome.kind != "continuous"
    return {name: (some if is_binary else math.nan, total) for name, some, total in zip(names, events, n)}


def _tally(spec: Spec, coding: Coding, size: int, cases: Cases) -> Floats:
    node, frame = coding.term[0], cases.frame
    if coding.factors:
        codes = level_codes(node, spec.levels[node.text], categories(node, frame, spec.states), frame)
    else:
        codes = frame.value(node.word)[0].astype(np.intp)
    return cases._replace(survey=None).tally(codes, size)
