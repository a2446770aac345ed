"""Tests of whole terms (type II), and of linear hypotheses."""

import math
import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from binfit.analysis.profile import fit_restricted
from binfit.analysis.reports import HypothesisRow
from binfit.arrays import FloatArray, IntArray
from binfit.errors import InputError, UsageError, format_list, quote_text, suggest_choice
from binfit.formula.parser import Node, check_depth, parse_tree
from binfit.inference.distributions import compute_joint_test
from binfit.messages import Message, make_warning
from binfit.model.fit import Fit
from binfit.model.fitted_model import FittedModel


def _build_restrictions(model: FittedModel, columns: IntArray) -> FloatArray:
    """Independent rows A such that Aβ = 0 is the model without `columns`, which dropped columns may replace."""
    rows = (columns[:, None] == np.arange(len(model.spec.columns))).astype(float)
    if not (aliases := model.aliases[:, columns]).any():
        return np.asarray(rows)
    scale = np.where(aliases.any(axis=0), np.abs(aliases).max(axis=0), 1.0)
    _, singular_values, directions = np.linalg.svd(aliases / scale)
    return np.asarray(directions[np.count_nonzero(singular_values > 1e-8) :] / scale @ rows)


def compute_anova(fit: Fit) -> list[HypothesisRow]:
    """Each term is tested after all others but those that contain it."""
    model, codings = fit.model, fit.model.spec.codings
    maximization = fit.estimate.maximization if fit.estimate and model.settings.se == "classical" else None

    @cache
    def compute_statistic(terms: tuple[int, ...]) -> tuple[float, int]:
        rows = _build_restrictions(
            model, np.array([column for term in terms for column in codings[term].column_range], np.intp)
        )
        if maximization:
            return 2 * (maximization.optimum.value - fit_restricted(maximization, rows).value), len(rows)
        return model.covariance.compute_wald_statistic(rows, rows @ model.coefficients[: rows.shape[1]]), len(rows)

    keys, table = [{node.key for node in coding.term} for coding in codings], []
    for index, coding in enumerate(codings):
        fit.sample.observations.executor.report_progress("Testing terms", index / len(codings))
        containing = tuple(other for other in range(len(codings)) if keys[index] < keys[other])
        (joint, joint_df), (base, base_df) = compute_statistic((index, *containing)), compute_statistic(containing)
        test = compute_joint_test(float(np.maximum(joint - base, 0)), joint_df - base_df, model.df)
        name = "likelihood-ratio" if maximization else _get_wald_name(model)
        table.append(HypothesisRow(term=coding.label, **test, test=name))
    return table


def _get_wald_name(model: FittedModel) -> str:
    return "Wald" if model.df is None else "F"


def describe_missing_tests(rows: Sequence[HypothesisRow]) -> list[Message]:
    names = [row.term or row.hypothesis for row in rows if math.isnan(row.statistic)]
    reason = (
        "it has no estimate, one cluster or row determines its estimate, or it has more restrictions than the "
        "covariance's rank"
    )
    return [make_warning("no_test", f"No test of {format_list(names)}: {reason}.")] if names else []


def compute_wald_test(model: FittedModel, text: str) -> HypothesisRow:
    """Equations such as 'a = b', 'a + 2*b = 1' or 'a = b = 0'; commas join several. A term alone is tested whole."""
    system = np.array(_parse_equations(model, text))
    rows, constants = system[:, :-1], system[:, -1]
    if dropped := [model.spec.columns[column] for column in model.dropped if rows[:, column].any()]:
        raise UsageError(f"<option:test> {quote_text(text)} uses {format_list(dropped)}, which has no estimate.")
    independent: list[int] = []
    for index in range(len(rows)):
        if np.linalg.matrix_rank(rows[[*independent, index]]) > len(independent):
            independent.append(index)
    scaled = system / np.append(np.ones(rows.shape[1]), 1 + np.abs(constants).max())
    if not independent or np.linalg.matrix_rank(scaled) > len(independent):
        raise UsageError(f"<option:test> {quote_text(text)} restricts no coefficient, or contradicts itself.")
    rows, deviations = rows[independent], (rows @ model.coefficients[: rows.shape[1]] + constants)[independent]
    test = compute_joint_test(model.covariance.compute_wald_statistic(rows, deviations), len(rows), model.df)
    return HypothesisRow(hypothesis=text, **test, test=_get_wald_name(model))


def _parse_equations(model: FittedModel, text: str) -> list[FloatArray]:
    """Each equation is the coefficients' weights, followed by a constant."""
    size = len(model.spec.columns)
    names: dict[str, Sequence[int]] = {coding.label: coding.column_range for coding in model.spec.codings}
    names |= {name: [column] for column, name in enumerate(model.spec.columns)}
    order = sorted(names, key=len, reverse=True)
    name_patterns = (r"\s*".join(map(re.escape, "".join(name.split()))) for name in order)
    pattern = r"(?<![\w.])(?:" + "|".join(f"({name})" for name in name_patterns) + r")(?![\w.\[])"
    substituted = re.sub(pattern, lambda match: f"`{int(match.lastindex or 1) - 1}`", text.replace("`", ""))
    if unknown := re.search(r"(?<![\w.])[^\W\d][\w.]*(\[[^\]]*\])?", substituted):
        suggestion = suggest_choice(unknown[0], names)
        raise UsageError(f"<option:test> names {quote_text(unknown[0])}, which is not a coefficient. {suggestion}")

    def evaluate_node(node: Node, index: int) -> FloatArray:
        if node.kind == "name":
            columns = names[order[int(node.value)]]
            return np.asarray(np.eye(1, size + 1, columns[index if len(columns) > 1 else 0])[0])
        if node.kind == "number":
            return np.asarray(np.eye(1, size + 1, size)[0] * float(node.value))
        parts = [evaluate_node(child, index) for child in node.children]
        if node.kind == "group" or (node.kind in ("prefix", "binary") and node.value in ("+", "-")):
            return np.asarray(sum(parts[:-1]) + (-1 if node.value == "-" else 1) * parts[-1])
        if node.is_binary("*", "/") and not parts[1][:-1].any():
            return np.asarray(parts[0] * parts[1][-1] ** (1 if node.value == "*" else -1))
        if node.is_binary("*") and not parts[0][:-1].any():
            return np.asarray(parts[1] * parts[0][-1])
        raise ValueError

    equations = []
    try:
        for equation in substituted.split(","):
            texts = re.split("==?", equation if "=" in equation else f"{equation}=0")
            sides = [check_depth(parse_tree(side)) for side in texts]
            widths = {len(names[order[int(name)]]) for side in sides for name in side.get_names()}
            if len(widths - {1}) > 1:
                raise ValueError
            for index in range(max(widths, default=1)):
                equations += [
                    evaluate_node(left, index) - evaluate_node(right, index) for left, right in pairwise(sides)
                ]
        if np.isfinite(np.array(equations)).all():
            return equations
    except InputError, ValueError:
        pass
    examples = "'a = b' or 'a + 2*b = 0, c = 0'"
    raise UsageError(f"<option:test> {quote_text(text)} is not a linear hypothesis such as {examples}.")
