"""Convert an option's value, a Python object or command-line text, to its type.

A converter raises ValueError, whose message says what it expects.
"""

import codecs
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

type Converter = Callable[[Any], Any]


class MissingLimit(NamedTuple):
    value: float
    is_fraction: bool


class Choice:
    def __init__(self, choices: Sequence[str]) -> None:
        self.choices = choices

    def __call__(self, value: object) -> str:
        if not isinstance(value, str) or value.lower() not in self.choices:
            raise ValueError(f"one of {', '.join(self.choices)}")
        return value.lower()


class Multiple:
    """One value, or a sequence of them."""

    def __init__(self, convert: Converter) -> None:
        self.convert = convert

    def __call__(self, value: object) -> tuple[Any, ...]:
        return tuple(map(self.convert, to_items(value)))


def to_items(value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    return [item.item() if getattr(item, "shape", None) == () else item for item in value]  # numpy scalars


def make_number_converter(expected: str, is_valid: Callable[[float], bool]) -> Callable[[Any], float]:
    def to_number(value: Any) -> float:
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value.replace("−", "-") if isinstance(value, str) else value)
            if is_valid(number) and not isinstance(value, bool):
                return number
        raise ValueError(expected)

    return to_number


def make_integer_converter(low: int, high: int) -> Callable[[Any], int]:
    to_number = make_number_converter(
        f"a whole number from {low:,} to {high:,}", lambda x: low <= x <= high and x % 1 == 0
    )
    return lambda value: int(to_number(value))


to_open_fraction = make_number_converter("a number between 0 and 1, such as 0.95", lambda x: 0 < x < 1)
to_probability = make_number_converter("a number from 0 to 1", lambda x: 0 <= x <= 1)
to_finite = make_number_converter("finite numbers", math.isfinite)


def to_switch(value: object) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def to_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def to_label(value: object) -> str:
    """A cell's value, as a file would spell it."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise ValueError("a string or a number")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def to_path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return os.fsdecode(value)


def to_missing_limit(value: object) -> MissingLimit:
    expected = "a percentage such as 1%, or a number of rows"
    if isinstance(value, str) and value.endswith("%"):
        return MissingLimit(make_number_converter(expected, lambda x: 0 <= x <= 100)(value[:-1]) / 100, True)
    if isinstance(value, float) and 0 < value < 1:
        return MissingLimit(value, True)
    return MissingLimit(make_number_converter(expected, lambda x: x >= 0 and x % 1 == 0)(value), False)


def to_byte_count(value: object) -> int:
    if type(value) is int and value > 0:
        return value
    if not (match := re.fullmatch(r"([0-9]{1,9}\.?[0-9]*) ?([KMGT])(?:I?B)?", str(value).upper())):
        raise ValueError("a size such as 512M or 4G")
    return max(1, int(float(match[1]) * 1024 ** " KMGT".index(match[2])))


def to_separator(value: object) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value).lower(), str(value))
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n.-\0':
        raise ValueError("one character such as ; or the word tab")
    return text


def to_encoding(value: Any) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except LookupError, TypeError, ValueError:
        raise ValueError("an encoding such as cp1252, latin-1 or utf-16") from None


def to_rules(value: object) -> tuple[str, ...]:
    """Values for every column or term, and mappings from a name to its values, as TEXT and NAME=TEXT."""
    rules: list[str] = []
    for item in to_items(value):
        if isinstance(item, Mapping):
            rules += [f"{name}={to_label(text)}" for name, texts in item.items() for text in to_items(texts)]
        else:
            rules.append(to_label(item))
    return tuple(rules)


def to_axes(value: object) -> tuple[tuple[str, Any], ...]:
    """Pairs of a variable and its values: a list, or command-line text, which only the variable's kind can parse."""
    axes: list[tuple[str, Any]] = []
    for item in to_items(value):
        name, _, text = item.partition("=") if isinstance(item, str) else ("", "", "")
        if isinstance(item, Mapping) and all(lists := [to_items(values) for values in item.values()]):
            axes += zip(map(to_text, item), lists)
        elif text.strip():
            axes.append((name, text))
        else:
            raise ValueError(
                "a variable with its values, such as x=1,2,3 or x=FROM:TO:STEP"
                if isinstance(item, str)
                else "a mapping such as {'x': [1, 2]}"
            )
    return tuple(axes)


def to_profile(value: object) -> Any:
    if isinstance(value, str):
        return value
    if len(axes := to_axes(value)) != 1:
        raise ValueError("one coefficient's name, or a mapping from it to values")
    return axes[0]


def to_change(value: object) -> str:
    if len(items := to_items(value)) not in (1, 2):
        raise ValueError("a step, sd, iqr, or two ends")
    return ":".join(map(to_label, items))
