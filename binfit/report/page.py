"""A result as people read it: paragraphs, facts and tables of formatted cells, in no particular markup."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from binfit.messages import Message

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

type Row = Mapping[str, Any]


class Text(NamedTuple):
    words: str
    style: str = ""  # bold, dim or verbatim


class Facts(NamedTuple):
    name: str
    pairs: Sequence[tuple[str, str]]
    title: str = ""


class Table(NamedTuple):
    name: str  # as --table and the JSON call it
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # the leading columns that hold words
    # For a terminal to draw: each row's low end, centre and high end; and the value that means no effect.
    intervals: Sequence[Sequence[float | None]] = ()
    null: float | None = None


type Page = list[Text | Facts | Table]


def append_messages(page: Page, messages: Iterable[Message]) -> Page:
    return [*page, *(Text(f"{message.label}: {message.text}") for message in dict.fromkeys(messages))]


def printable(text: str) -> str:
    """Control characters in users' text are shown, not obeyed."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def is_known(value: float | None) -> bool:
    return value is not None and value == value


def number(value: float | None) -> str:
    """Three significant digits or more, whatever the size."""
    if value is None or value != value:
        return ""
    size = abs(value)
    if size and not 1e-4 <= size < 1e9:
        return f"{value:.3e}"
    decimals = 4 if size < 100 else 2 if size < 1e5 else 0
    if 0 < size < 0.01:
        decimals = 2 - math.floor(math.log10(size))
    return f"{value + 0.0:.{decimals}f}"


def ratio(value: float | None) -> str:
    """Near 1, the digits that matter are those of the distance from it."""
    if value is None or not 1e-12 < abs(value - 1) < 1e-3:
        return number(value)
    return f"{value:.{1 - math.floor(math.log10(abs(value - 1)))}f}"


def statistic(value: float | None) -> str:
    return "" if value is None or value != value else f"{value:.2f}" if abs(value) < 1e7 else f"{value:.2e}"


def p_value(value: float | None) -> str:
    return "" if value is None or value != value else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def count(value: float | None) -> str:
    return "" if value is None or value != value else f"{value:,.0f}"


def plain(value: Any) -> str:
    return "" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)


class Field(NamedTuple):
    key: str
    title: str
    show: Callable[[Any], str] = number


def interval_fields(level: float, prefix: str = "conf", show: Callable[[Any], str] = number) -> list[Field]:
    return [
        Field(f"{prefix}_low", f"{(1 - level) * 50:.4g}%", show),
        Field(f"{prefix}_high", f"{(1 + level) * 50:.6g}%", show),
    ]


def test_fields(symbol: str) -> list[Field]:
    return [Field("statistic", symbol, statistic), Field("df", "df", count), Field("p_value", "p", p_value)]


def tabulate(name: str, title: str, rows: Sequence[Row], labels: Sequence[Field], fields: Sequence[Field]) -> Table:
    """Columns that are empty throughout are left out. The values of `at` become labels."""
    places = list(dict.fromkeys(key for row in rows for key in row.get("at", ())))
    words = [[field.show(row.get(field.key)) for row in rows] for field in labels]
    words += [[plain(row.get("at", {}).get(place)) for row in rows] for place in places]
    numbers = {field: cells for field in fields if any(cells := [field.show(row.get(field.key)) for row in rows])}
    header = [*(field.title for field in labels), *places, *(field.title for field in numbers)]
    return Table(name, title, header, list(zip(*words, *numbers.values())), len(words))


def word(key: str, title: str) -> Field:
    return Field(key, title, plain)


def with_intervals(table: Table, rows: Sequence[Row], centre: str, null: float | None) -> Table:
    return table._replace(
        intervals=[[row.get(key) for key in ("conf_low", centre, "conf_high")] for row in rows], null=null
    )


def test_phrase(symbol: str, test: Row) -> str:
    if not is_known(test["statistic"]):
        return "no test"
    p = p_value(test["p_value"])
    df = ", ".join(f"{test[key]:.0f}" for key in ("df", "df_residual") if key in test)
    return (
        f"{symbol}{df and f'({df})'} = {statistic(test['statistic'])}, p "
        f"{'< ' + p[1:] if p.startswith('<') else '= ' + p}"
    )
