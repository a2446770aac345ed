"""A report as strict JSON, and one of its tables as CSV. Numbers keep full precision."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from binfit.errors import UsageError, quote_text, suggest_choice
from binfit.messages import Message, serialize_messages

_SPREADSHEET_FORMULA = re.compile(r"[=@\t\r]|[-+](?![0-9.]+([eE][-+]?[0-9]+)?$)")


def to_document(report: Struct, messages: Sequence[Message]) -> dict[str, Any]:
    """The report and its messages as JSON-compatible builtins. The largest values come last."""
    document: dict[str, Any] = _to_builtins(report)
    trailing = {key: document.pop(key) for key in ("covariance", "state") if key in document}
    return document | serialize_messages(messages) | trailing


def _to_builtins(value: Any) -> Any:
    return _normalize_value(msgspec.to_builtins(value, builtin_types=(np.ndarray,), enc_hook=_convert_numpy))


def _convert_numpy(value: Any) -> Any:
    return value.tolist()


def _normalize_value(value: Any) -> Any:
    """Convert arrays and tuples to lists, and NaN and infinity to None."""
    if isinstance(value, np.ndarray):
        is_finite = np.isfinite(value) if value.dtype.kind == "f" else np.True_
        return (value if is_finite.all() else np.where(is_finite, value, np.array(None))).tolist()
    if isinstance(value, dict):
        return {key: _normalize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is str else _normalize_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(document: Mapping[str, Any]) -> str:
    """Indented, with one table row on each line."""
    return _encode_indented(document, "") + "\n"


def _encode_indented(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, Mapping) and value:
        lines = (f"{_encode_line(key)}: {_encode_indented(item, inner)}" for key, item in value.items())
        return "{\n" + inner + f",\n{inner}".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping | list | tuple):
        return "[\n" + inner + f",\n{inner}".join(map(_encode_line, value)) + f"\n{indent}]"
    return _encode_line(value)


def _encode_line(value: Any) -> str:
    try:
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=_convert_numpy), indent=0).decode()
    except UnicodeEncodeError:  # msgspec rejects lone surrogates, which come from undecodable arguments and paths
        return json.dumps(_to_builtins(value), ensure_ascii=False)


def escape_spreadsheet_formula(text: str) -> str:
    """A spreadsheet would evaluate a cell such as =1+1."""
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) else text


def choose_table[T](choices: Mapping[str, T], name: str) -> T:
    if name not in choices:
        raise UsageError(f"This result has no table {quote_text(name)}. {suggest_choice(name, choices)}")
    return choices[name]


def to_csv(report: Struct, name: str, separator: str) -> str:
    fields, summaries = asdict(report), ("statistics", "diagnostics")
    if name == "covariance" and name in fields:
        terms, matrix = fields[name].terms, _normalize_value(fields[name].matrix)
        return _encode_csv([["term", *terms], *([term, *row] for term, row in zip(terms, matrix))], separator)
    fields |= asdict(fields["diagnostics"]) if fields.get("diagnostics") else {}
    tables = {key: value for key, value in fields.items() if isinstance(value, list) or (key in summaries and value)}
    table = _to_builtins(choose_table(tables, name))
    if name in summaries:
        table = [{"name": key, "value": value} for key, value in _flatten_row(table)]
    rows = [dict(_flatten_row(row)) for row in table]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return _encode_csv([header, *([row.get(key) for key in header] for row in rows)], separator)


def _flatten_row(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            is_unprefixed = key == "at" and not (value.keys() & row.keys())
            yield from _flatten_row(value, prefix if is_unprefixed else f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, value


def _encode_csv(rows: Sequence[Sequence[Any]], separator: str) -> str:
    def format_cell(value: Any) -> Any:
        if isinstance(value, bool):
            return str(value).lower()
        return escape_spreadsheet_formula(value) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(map(format_cell, row) for row in rows)
    return text.getvalue()
