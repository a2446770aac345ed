"""The design spec: the learned state needed to build a row of the design matrix, and R's coding rules."""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from binfit.arrays import IntArray
from binfit.design.frame import Scalar
from binfit.design.levels import Levels
from binfit.design.transforms import TransformStates, get_basis_width
from binfit.errors import InputError, quote_text
from binfit.formula.functions import BASIS_FUNCTIONS, FACTOR_FUNCTIONS, bind_arguments
from binfit.formula.parser import Node
from binfit.formula.terms import Formula, Term, format_term

MAX_COEFFICIENTS = 5_000
INTERCEPT = "(Intercept)"


class Variable(NamedTuple):
    """The summary of an input column over the estimation sample."""

    kind: str
    typical: Scalar  # the mean, or the most frequent level
    low: float | None = None
    high: float | None = None
    is_binary: bool = False
    # If the model uses only categories of the variable: each category's label, and a value in it.
    levels: Mapping[str, Scalar] | None = None


class TermCoding(NamedTuple):
    """The mapping from a term to design columns."""

    term: Term
    numeric: tuple[Node, ...]
    factors: tuple[Node, ...]
    columns: IntArray  # by numeric column and cell; the design's column count marks a cell with no column
    column_range: range

    @property
    def label(self) -> str:
        return format_term(self.term)


class DesignSpec(NamedTuple):
    formula: Formula
    variables: Mapping[str, Variable]
    states: TransformStates
    levels: Mapping[str, Levels]  # of each component that is a factor, by its text
    codings: tuple[TermCoding, ...]
    columns: tuple[str, ...]

    @property
    def kinds(self) -> dict[str, str]:
        return {name: variable.kind for name, variable in self.variables.items()}

    def get_reference_levels(self) -> dict[str, str]:
        """The reference level of each factor that has one."""
        terms = zip(self.formula.terms, _assign_contrasts(self.formula, self.levels))
        nodes = (node for term, contrasts in terms for node, is_contrast in zip(term, contrasts) if is_contrast)
        return {node.text: self.levels[node.text].labels[0] for node in nodes}

    @property
    def pivot_order(self) -> IntArray:
        """The columns by priority under collinearity. Within a term, those of an explicit `ref=` level come last."""
        order = np.arange(len(self.columns))
        for coding in self.codings:
            cells = coding.columns.reshape(-1, *(len(self.levels[node.text]) for node in coding.factors))
            for axis, node in enumerate(coding.factors, 1):
                if node.is_call(*FACTOR_FUNCTIONS) and "ref" in bind_arguments(node):
                    columns = order[coding.column_range]
                    order[coding.column_range] = columns[
                        np.argsort(np.isin(columns, cells.take(0, axis)), kind="stable")
                    ]
        return order


def make_spec(
    formula: Formula, variables: Mapping[str, Variable], states: TransformStates, levels: Mapping[str, Levels]
) -> DesignSpec:
    """Assign design columns to the terms of `formula`. Raises InputError beyond MAX_COEFFICIENTS."""
    names = [INTERCEPT] if formula.intercept else []
    codings = []
    for term, contrasts in zip(formula.terms, _assign_contrasts(formula, levels)):
        labels = [_make_column_labels(node, levels) for node in term]
        skipped = [int(contrast) for contrast in contrasts]
        shape = [len(component_labels) for component_labels in labels]
        kept_shape = [size - skip for size, skip in zip(shape, skipped)]
        if len(names) + math.prod(kept_shape) > MAX_COEFFICIENTS or math.prod(shape) > 20 * MAX_COEFFICIENTS:
            raise make_column_limit_error(format_term(term))
        column_range = range(len(names), len(names) + math.prod(kept_shape))
        columns = np.full(shape, -1)
        columns[tuple(slice(skip, None) for skip in skipped)] = np.reshape(column_range, kept_shape, order="F")
        combinations = product(
            *(component_labels[skip:] for component_labels, skip in zip(labels[::-1], skipped[::-1]))
        )
        names += [":".join(reversed(parts)) for parts in combinations]  # the first component varies fastest
        axes = sorted(range(len(term)), key=lambda axis: term[axis].text in levels)
        factors = tuple(node for node in term if node.text in levels)
        cell_count = math.prod(len(levels[node.text]) for node in factors)
        numeric = tuple(node for node in term if node.text not in levels)
        codings.append(
            TermCoding(term, numeric, factors, columns.transpose(axes).reshape(-1, cell_count), column_range)
        )
    for coding in codings:
        coding.columns[coding.columns < 0] = len(names)
    return DesignSpec(formula, variables, states, levels, tuple(codings), tuple(names))


def make_column_limit_error(term: str) -> InputError:
    return InputError(
        f"With {quote_text(term)}, the model has more than {MAX_COEFFICIENTS:,} coefficients. "
        f"If that is an id, remove it, or absorb it as in 'y ~ x | {term}'.",
        "limit",
    )


def _make_column_labels(node: Node, levels: Mapping[str, Levels]) -> list[str]:
    if node.text in levels:
        return [f"{node.text}[{label}]" for label in levels[node.text].labels]
    width = get_basis_width(node) if node.is_call(*BASIS_FUNCTIONS) else 1
    return [f"{node.text}[{column + 1}]" for column in range(width)] if width > 1 else [node.text]


def _assign_contrasts(formula: Formula, levels: Mapping[str, Levels]) -> list[list[bool]]:
    """A factor drops its first level if the rest of its term is contained in an earlier term."""
    earlier_terms: list[set[str]] = [set()]
    result = []
    for term in formula.terms:
        keys = {node.text for node in term}
        result.append(
            [node.text in levels and any(keys - {node.text} <= other for other in earlier_terms) for node in term]
        )
        earlier_terms.append(keys)
    if not (formula.intercept or formula.absorbed):  # the first factor keeps all levels, replacing the intercept
        for contrasts in (contrasts for contrasts in result if any(contrasts)):
            contrasts[contrasts.index(True)] = False
            break
    return result
