"""Exact comparisons of integers beyond 2⁵³, such as ids, where adjacent values round to the same double."""

lazy from decimal import Decimal

import numpy as np

from binfit.arrays import BoolArray, FloatArray, IntArray
from binfit.design.frame import Categories, Frame
from binfit.errors import InputError
from binfit.formula.functions import strip_parentheses
from binfit.formula.parser import Node


def compare_exactly(
    comparison: Node, compare: np.ufunc, left: FloatArray, right: FloatArray, frame: Frame
) -> BoolArray:
    """`compare(left, right)`, with ties beyond 2⁵³ resolved from the raw text, or InputError if there is none."""
    result: BoolArray = compare(left, right)
    ties = np.flatnonzero(left == right)
    ties = ties[(np.abs(left[ties]) >= 2.0**53) & np.isfinite(left[ties])]
    if len(ties):
        operands = [_read_exact_values(operand, frame, ties) for operand in comparison.children]
        if operands[0] is not None and operands[1] is not None:
            result[ties] = compare(*operands)
        elif not any(
            descendant.kind == "number" and not descendant.value.isdecimal() for descendant in comparison.iter_nodes()
        ):
            raise _make_precision_error(comparison)
    return result


def match_exactly(membership: Node, frame: Frame) -> BoolArray:
    """`x %in% c(...)`, where the list has a long integer."""
    operand, choices = membership.children
    values = _read_exact_values(operand, frame, np.arange(frame.row_count))
    literals = [_parse_literal(child) for child in (choices.children if choices.is_call("c") else [choices])]
    if values is None or None in literals:
        raise _make_precision_error(membership)
    expected = set(literals)
    return np.fromiter((value is not None and value in expected for value in values), bool, frame.row_count)


def _parse_literal(node: Node) -> Decimal | None:
    if node[:2] == ("prefix", "-") and node.children[0].kind == "number":
        return Decimal(f"-{node.children[0].value}")
    return Decimal(node.value) if node.kind == "number" else None


def _read_exact_values(node: Node, frame: Frame, rows: IntArray) -> FloatArray | None:
    """An object array of decimals, or None if the digits of `node` were not kept."""
    node = strip_parentheses(node)
    if (literal := _parse_literal(node)) is not None:
        return np.full(len(rows), literal, object)
    if node.kind != "name" or frame.schema[node.value].kind != "number":
        return None
    if not isinstance(column := frame.get_stored_value(node.value), Categories):
        return (
            np.array([*map(Decimal, column.values[rows].tolist())], object) if node.value in frame.overrides else None
        )
    codes, inverse = np.unique(column.codes[rows], return_inverse=True)
    texts = (column.labels.texts[code] for code in codes.tolist())
    return np.asarray(np.take(np.array([text and Decimal(text) for text in texts], object), inverse))


def _make_precision_error(node: Node) -> InputError:
    return node.make_error(
        "These numbers have more than 15 digits, so floating point cannot distinguish neighbouring values. "
        'Compare them as text, as in id == "912345678901234561" or factor(a) == factor(b).'
    )
