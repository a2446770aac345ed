"""Expressions on a frame, with R's rules for missing values. Slopes ride along by the chain rule."""

import math
import unicodedata
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from itertools import pairwise

import numpy as np

from binfit.arrays import Floats
from binfit.data.columns import Labels, number_label
from binfit.design.bases import States, apply_basis
from binfit.design.frame import Categories, Frame, Numbers, Value, as_categories, is_missing, label_value, value_label
from binfit.design.long_integers import compare_exactly, match_exactly
from binfit.errors import InputError, listing, quoted
from binfit.formula.functions import BASES, FACTORS, arguments, breaks, constants, has_long_integer, number
from binfit.formula.syntax import COMPARISONS, Node

_Map = Callable[[Floats], Floats]
_SMOOTH: dict[str, tuple[_Map, _Map]] = {  # each with its derivative
    "log": (np.log, np.reciprocal),
    "log2": (np.log2, lambda x: 1 / (x * math.log(2))),
    "log10": (np.log10, lambda x: 1 / (x * math.log(10))),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "exp": (np.exp, np.exp),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
}
_COMPARE: dict[str, np.ufunc] = dict(
    zip(COMPARISONS, (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal))
)


def evaluate(node: Node, frame: Frame, states: States | None = None) -> Value:
    """Without `states`, a learned transform passes its argument through, which still shows what is missing."""
    if node.kind == "name":
        return frame.value(node.word)
    if node.kind == "group":
        return evaluate(node.children[0], frame, states)
    if node.kind == "call":
        return _call(node, frame, states)
    if node.kind == "prefix":
        x = numbers(node.children[0], frame, states)
        if node.word == "!":
            return _logical(x.values == 0, np.isnan(x.values))
        return x if node.word == "+" else Numbers(-x.values, slope=None if x.slope is None else -x.slope)
    if node.is_binary("%in%", *COMPARISONS):
        return _compare(node, frame, states)
    if node.kind == "binary":
        return _combine(node.word, *(numbers(child, frame, states) for child in node.children))
    if node.kind == "string":
        return Categories(np.zeros(frame.rows, np.uint8), Labels([node.word]))
    value = math.nan if node.kind == "missing" else number(node)
    return Numbers(np.broadcast_to(value, frame.rows), "number" if node.kind == "number" else "logical")


def numbers(node: Node, frame: Frame, states: States | None = None) -> Numbers:
    return _as_numbers(node, evaluate(node, frame, states))


def _as_numbers(node: Node, value: Value) -> Numbers:
    if isinstance(value, Categories):
        example = min((text for text in value.labels.texts if text), default="")
        raise node.error(f"Numbers are needed here, but {quoted(node.text)} is text, such as {quoted(example)}.")
    if value.values.ndim > 1:
        raise node.error("This gives several columns, so it can only be a term of its own.")
    return value


def categories(node: Node, frame: Frame, states: States | None = None) -> Categories:
    value = frame.stored(node.word) if node.kind == "name" else evaluate(node, frame, states)
    return _as_categories(node, value)


def _as_categories(node: Node, value: Value) -> Categories:
    return value if isinstance(value, Categories) else as_categories(_as_numbers(node, value))


def undefined(node: Node, frame: Frame, row: int) -> InputError:
    """The refusal of a row at which an expression has no finite value."""
    cells = []
    for name in node.names():
        cell = as_categories(frame.take(np.array([row])).stored(name))
        cells.append(f"{name} = {cell.labels.texts[cell.codes[0]]}")
    problem = "falls outside its breaks" if any(part.is_call("cut") for part in node.walk()) else "is not finite"
    place = "" if frame.changes else f"{frame.slice.place(row)}: "
    remedy = "Choose other values" if frame.changes else "Change the transform, or leave such rows out with --where"
    return InputError(f"{place}{node.text} {problem} at {listing(cells)}. {remedy}.", "not_finite")


def finite(node: Node, value: Numbers, frame: Frame) -> Numbers:
    # The reader has checked plain columns.
    if node.kind != "name" and not (good := np.isfinite(value.values)).all():
        raise undefined(node, frame, int(np.argmin(good.reshape(-1, frame.rows).all(axis=0))))
    return value


def _logical(truth: Floats, unknown: Floats) -> Numbers:
    return Numbers(np.where(unknown, np.nan, truth), "logical")


def _chain(*parts: tuple[Floats | None, Callable[[], Floats | float]]) -> Floats | None:
    """Σ slope × partial derivative, over the arguments that have a slope."""
    terms = [np.where(slope == 0, 0.0, slope * partial()) for slope, partial in parts if slope is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _combine(operator: str, left: Numbers, right: Numbers) -> Numbers:
    a, b = left.values, right.values
    if operator in "&|":
        decisive = operator == "|"  # one side with this truth value settles the result, even if the other is missing
        settled = ((a != 0) == decisive) & ~np.isnan(a) | ((b != 0) == decisive) & ~np.isnan(b)
        return _logical(settled == decisive, ~settled & np.isnan(a + b))
    if operator in "+-":
        sign = 1.0 if operator == "+" else -1.0
        kind = "date" if [left.kind, right.kind].count("date") == 1 else "number"
        utc_offset = (left if left.kind == "date" else right).utc_offset if kind == "date" else None
        return Numbers(a + sign * b, kind, _chain((left.slope, lambda: 1.0), (right.slope, lambda: sign)), utc_offset)
    if operator == "*":
        return Numbers(a * b, slope=_chain((left.slope, lambda: b), (right.slope, lambda: a)))
    if operator == "/":
        return Numbers(a / b, slope=_chain((left.slope, lambda: 1 / b), (right.slope, lambda: -a / b / b)))
    power = a * a if len(b) and b.strides == (0,) and b[0] == 2 else np.where(np.isnan(a + b), np.nan, a**b)
    return Numbers(
        power, slope=_chain((left.slope, lambda: b * a ** (b - 1)), (right.slope, lambda: power * np.log(a)))
    )


def _compare(node: Node, frame: Frame, states: States | None) -> Numbers:
    left, right = node.children
    if node.word == "%in%":
        if has_long_integer(right):
            return Numbers(match_exactly(node, frame).astype(float), "logical")
        choices = constants(right)
        matches, unknown = _among(left, choices, frame, states)
        return Numbers((matches | (unknown & ("" in choices))).astype(float), "logical")
    for side, other in ((left, right), (right, left)):
        if other.kind == "string" and node.word in ("==", "!="):
            if not other.word:  # an empty cell is read as missing
                is_empty = is_missing(evaluate(side, frame, states))
                return Numbers((is_empty == (node.word == "==")).astype(float), "logical")
            equal, unknown = _among(side, [other.word], frame, states)
            return _logical(equal == (node.word == "=="), unknown)
    values = [evaluate(side, frame, states) for side in node.children]
    compare = _COMPARE[node.word]
    if all(isinstance(value, Categories) for value in values) and node.word in ("==", "!="):
        result = compare(*(np.array(each.labels.texts, object).take(each.codes) for each in map(as_categories, values)))
    elif "string" in (left.kind, right.kind) and any(
        isinstance(each, Numbers) and each.kind == "date" for each in values
    ):
        literal_index = int(right.kind == "string")
        literal, times = (
            node.children[literal_index],
            _as_numbers(node.children[1 - literal_index], values[1 - literal_index]),
        )
        result = compare(_subtract_date(times, literal, literal.word) * (1 if literal_index else -1), 0)
    else:
        a, b = (_as_numbers(side, value).values for side, value in zip(node.children, values))
        result = compare_exactly(node, compare, a, b, frame)
    return _logical(result, is_missing(values[0]) | is_missing(values[1]))


def _subtract_date(times: Numbers, node: Node, text: str) -> Floats:
    """`times` less the date `text`, in whole milliseconds. A `text` without a zone is in each row's local time."""
    try:
        moment = datetime.fromisoformat(text) if ":" in text else None
        if moment and moment.tzinfo:
            return np.asarray(np.rint(times.values * 864e5 - moment.timestamp() * 1e3))
        return np.asarray(np.rint((times.local_values - label_value("date", text)) * 864e5))
    except ValueError:
        raise node.error(f"{quoted(text)} is not a date such as '2024-03-31'.") from None


def _among(node: Node, choices: list[float | str], frame: Frame, states: States | None) -> tuple[Floats, Floats]:
    """Which rows equal one of the choices, and which are missing."""
    if not isinstance(choices[0], str):
        values = numbers(node, frame, states).values
        return np.isin(values, [choice for choice in choices if not isinstance(choice, str)]), np.isnan(values)
    kind = frame.schema[node.word].kind if node.kind == "name" else "text"
    texts = [unicodedata.normalize("NFC", value_label("number", choice)) for choice in choices if choice != ""]
    if kind == "date":
        times = numbers(node, frame, states)
        is_equal = [_subtract_date(times, node, text) // 1_000 == 0 for text in texts]
        return np.logical_or.reduce([np.zeros(frame.rows, bool), *is_equal]), np.isnan(times.values)
    found = categories(node, frame, states)
    if kind != "text":
        texts = [_canonical(kind, text) for text in texts]
    matches, variant = _matches(found.labels, tuple(texts))
    if variant and node.kind == "name":
        raise node.error(
            f"Column {quoted(node.word)} also holds {quoted(variant)}, which differs only in letter case. "
            f"Compare lower({node.word}) to take in every case, or factor({node.word}) to match exactly."
        )
    return matches.take(found.codes), is_missing(found)


def _canonical(kind: str, text: str) -> str:
    """A quoted value as a column of this kind labels it."""
    is_decimal = "." in text and text.replace(".", "", 1).isdecimal()
    return number_label(float(text)) if kind == "number" and is_decimal else text.lower()


@lru_cache(64)
def _matches(labels: Labels, texts: tuple[str, ...]) -> tuple[Floats, str | None]:
    exact, folded = set(texts), {text.casefold() for text in texts}
    variants = (text for text in labels.texts if text and text not in exact and text.casefold() in folded)
    return np.array([text in exact for text in labels.texts], bool), min(variants, default=None)


@lru_cache(64)
def _lowered(labels: Labels) -> Labels:
    return Labels([text and text.lower() for text in labels.texts], labels.values)


def _call(node: Node, frame: Frame, states: States | None) -> Value:
    function, given = node.word, arguments(node)
    if function == "ifelse":
        return _choose(given, frame, states)
    if function == "I":
        return evaluate(given["x"], frame, states)
    if function in (*FACTORS, "lower"):
        found = categories(given["x"], frame, states)
        return Categories(found.codes, _lowered(found.labels)) if function == "lower" else found
    if function == "is.na":
        return Numbers(is_missing(evaluate(given["x"], frame, states)).astype(float), "logical")
    x = numbers(given["x"], frame, states)
    if function in BASES:
        return Numbers(x.values) if states is None else apply_basis(node, states[node.text], x)
    if function == "cut":
        points = breaks(node)
        ends = [number_label(point).replace("inf", "Inf") for point in points]
        labels = Labels([None, *(f"({low},{high}]" for low, high in pairwise(ends)), None], ordered=True)
        return Categories(np.searchsorted(points, x.values), labels)
    if function in ("year", "month"):
        if x.kind != "date" and not np.isnan(x.values).all():
            raise given["x"].error(f"{function}() needs dates such as 2024-03-31.")
        months = np.floor(np.nan_to_num(x.local_values)).astype("datetime64[D]").astype("datetime64[M]").astype(float)
        return Numbers((months // 12 + 1970 if function == "year" else months % 12 + 1) + 0 * x.values)
    forward, derivative = _SMOOTH[function]
    unit = np.log(number(given["base"])) if "base" in given else 1.0
    return Numbers(forward(x.values) / unit, slope=_chain((x.slope, lambda: derivative(x.values) / unit)))


def _choose(given: dict[str, Node], frame: Frame, states: States | None) -> Value:
    test = numbers(given["test"], frame, states).values
    chosen, unknown = test != 0, np.isnan(test)
    branches = given["yes"], given["no"]
    results = [evaluate(branch, frame, states) for branch in branches]
    if any(isinstance(result, Categories) for result in results):
        first, second = map(_as_categories, branches, results, strict=True)
        texts = [*first.labels.texts, *second.labels.texts, None]
        codes = np.where(chosen, first.codes, second.codes.astype(np.intp) + len(first.labels.texts))
        return Categories(np.where(unknown, len(texts) - 1, codes), Labels(texts))
    yes, no = map(_as_numbers, branches, results, strict=True)
    slope = None
    if yes.slope is not None or no.slope is not None:
        slope = np.where(chosen, 0.0 if yes.slope is None else yes.slope, 0.0 if no.slope is None else no.slope)
    kinds = {value.kind for value, branch in zip((yes, no), branches) if branch.kind != "missing"}
    values = np.where(unknown, np.nan, np.where(chosen, yes.values, no.values))
    utc_offset = None
    if yes.utc_offset is not None or no.utc_offset is not None:
        utc_offset = np.where(chosen, *(0.0 if each.utc_offset is None else each.utc_offset for each in (yes, no)))
    return Numbers(values, kinds.pop() if len(kinds) == 1 else "number", slope, utc_offset)
