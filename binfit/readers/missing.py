"""Which cell texts are missing values, for all columns and for single ones."""

from collections.abc import Mapping, Sequence
from string import ascii_lowercase

from binfit.errors import InputError
from binfit.readers.header import locate_columns
from binfit.readers.selection import ColumnSelection

COMMON_MISSING = ("NA", "N/A", "NaN", "null", ".", "#N/A", "n/a", "nan", "NULL")
_STATA_MISSING = tuple(f".{letter}" for letter in ascii_lowercase)
_SPREADSHEET_ERRORS = (
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!"),  # German and French Excel
    *("#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¡NUM!", "#¿NOMBRE?"),  # Spanish Excel
    *(f"Err:{number}" for number in (502, 503, 504, 508, 511, 522)),  # LibreOffice
)
DEFAULT_MISSING = (*COMMON_MISSING, *_STATA_MISSING, *_SPREADSHEET_ERRORS)


def split_missing_rule(rule: str) -> tuple[str | None, str]:
    """Split `TEXT`, `=TEXT` or `COLUMN=TEXT` into its column, which is None for every column, and its text."""
    column, separator, text = rule.partition("=")
    return (column.strip().strip("`") or None, text.strip()) if separator else (None, rule)


def validate_missing_rules(rules: Sequence[str], header: Sequence[str], source: str) -> None:
    """Raise InputError if a rule names a column that is not in `header`: its code would be read as data."""
    for rule in rules:
        try:
            locate_columns(header, ColumnSelection(tuple(filter(None, split_missing_rule(rule)[:1]))), source)
        except InputError as error:
            error.add_context(f"<option:na={rule}>: ", f" For a text that contains '=', write <option:na=={rule}>.")
            raise


def resolve_missing_values(
    rules: Sequence[str], header: Sequence[str], column_indices: Mapping[str, int], defaults: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """The missing-value texts of each column. A rule adds its text to `defaults`; an empty text removes them."""
    texts_by_index: dict[int, list[str]] = {index: [] for index in column_indices.values()}
    for column, text in map(split_missing_rule, rules):
        indices = (
            locate_columns(header, ColumnSelection((), optional=(column,)), "The file").values()
            if column
            else texts_by_index
        )
        for index in texts_by_index.keys() & indices:
            texts_by_index[index].append(text)
    return {
        name: tuple(filter(None, [*texts_by_index[index], *(() if "" in texts_by_index[index] else defaults)]))
        for name, index in column_indices.items()
    }
