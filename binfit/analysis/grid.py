"""Grids of variable values, from the `at` option."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from itertools import product
from numbers import Real
lazy import csv

import numpy as np

from binfit.design.frame import Frame, Scalar, format_label, make_grid_frame, parse_label
from binfit.design.spec import DesignSpec, Variable
from binfit.errors import InputError, UsageError, format_list, quote_text, suggest_choice

MAX_POINTS = 1_000_000
_PYTHON_TYPES = {"number": (Real,), "date": (date, np.datetime64), "logical": (bool, np.bool_), "text": (str,)}
_EXPECTED = {"number": "a number", "date": "a date such as 2024-03-31", "logical": "true or false", "text": "a string"}

type Axes = dict[str, list[Scalar]]
type AxisValues = str | Sequence[float | str | bool | date]  # a str is command-line text: "1,2" or "20:80:10"


def resolve_name(name: str, names: Iterable[str], parameter: str) -> str:
    """As in a formula, matching is case-insensitive if the match is unique."""
    names, name = list(names), name.strip().strip("`")
    matches = [name] if name in names else [other for other in names if other.casefold() == name.casefold()]
    if len(matches) != 1:
        suggestion = suggest_choice(name, names)
        raise UsageError(f"<option:{parameter}> names {quote_text(name)}, which the model does not use. {suggestion}")
    return matches[0]


def resolve_axes(
    at: Sequence[tuple[str, AxisValues]], variables: Mapping[str, Variable], limit: int = MAX_POINTS
) -> Axes:
    axes: Axes = {}
    for raw_name, values in at:
        if (name := resolve_name(raw_name, variables, "at")) in axes:
            raise UsageError(f"<option:at> names {quote_text(name)} twice. List its values together.")
        axes[name] = resolve_values(values, variables[name], f"<option:at> {name}")
        if math.prod(map(len, axes.values())) > limit:
            raise InputError(f"<option:at> gives more than {limit:,} combinations. Use fewer values.", "limit")
    return axes


def resolve_values(values: AxisValues, variable: Variable, context: str) -> list[Scalar]:
    """`context` is the prefix of error messages."""
    if not len(values.strip() if isinstance(values, str) else values):
        raise UsageError(f"{context} has no values.")
    if not isinstance(values, str):
        return [_convert_value(value, variable.kind, context) for value in values]
    if variable.kind in ("number", "date") and values.count(":") == 2 and "," not in values and "T" not in values:
        *bounds, step = values.split(":")
        start, stop = (parse_number(bound, variable.kind, context) for bound in bounds)
        return [*_expand_range(start, stop, parse_number(step, "number", context), context)]
    fields = [values] if values in (variable.levels or ()) else next(csv.reader([values.replace("\n", " ")]))
    return [_convert_value(field.strip(), variable.kind, context) for field in fields]


def parse_number(text: str, kind: str, context: str) -> float:
    try:
        if math.isfinite(value := parse_label(kind, text.strip())):
            return value
    except ValueError:
        pass
    raise UsageError(f"{context}: {quote_text(text)} is not {_EXPECTED[kind]}.")


def _convert_value(value: object, kind: str, context: str) -> Scalar:
    if not isinstance(value, (str, *_PYTHON_TYPES[kind])):
        raise UsageError(f"{context}: the {type(value).__name__} {quote_text(value)} is not {_EXPECTED[kind]}.")
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    text = unicodedata.normalize("NFC", str(value))
    if kind == "text":
        return text
    number = parse_number(text, kind, context)
    # An id stays text if a double would lose digits.
    return text if kind == "number" and text.isdecimal() and text != format_label("number", number) else number


def _expand_range(start: float, stop: float, step: float, context: str) -> list[float]:
    step_count = (stop - start) / step if step else -1
    if step_count < 0:
        raise UsageError(f"{context}: in FROM:TO:STEP, STEP must be nonzero and have the sign of TO - FROM.")
    if step_count >= MAX_POINTS:
        raise InputError(f"{context} gives more than {MAX_POINTS:,} values. Use a larger step.", "limit")
    values = start + step * np.arange(math.floor(step_count + 1e-9) + 1)
    digits = 13 - math.floor(math.log10(max(abs(start), abs(stop), abs(step))))  # so that 3 × 0.1 is 0.3
    return [round(value, digits) + 0.0 for value in values.tolist()]


def list_points(axes: Axes) -> list[dict[str, Scalar]]:
    return [dict(zip(axes, values)) for values in product(*axes.values())]


def complete_axes(spec: DesignSpec, axes: Axes) -> Axes:
    """Add every other variable, at its mean or most frequent level."""
    defaults = {name: variable.typical for name, variable in spec.variables.items() if name not in axes}
    if missing := [name for name, value in defaults.items() if name in spec.formula.absorbed_names or value != value]:
        raise UsageError(f"The model has no typical value of {format_list(missing)}. Give one in <option:at>.")
    return axes | {name: [value] for name, value in defaults.items()}


def build_grid_frame(spec: DesignSpec, axes: Axes) -> Frame:
    return make_grid_frame(spec.kinds, complete_axes(spec, axes))


def format_value(kind: str, value: Scalar) -> float | str:
    """The value for a report: a number for a numeric column, unless that would lose digits."""
    if kind != "number" or (isinstance(value, str) and format_label(kind, float(value)) != value):
        return format_label(kind, value)
    number = float(value)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
