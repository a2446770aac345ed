"""Infer the type of a column of labels: number, date, logical or text."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from binfit.arrays import FloatArray
from binfit.errors import quote_text
from binfit.readers.cells import (
    INFINITE_CELL_PROBLEM,
    CellError,
    make_cell_error,
    make_non_numeric_error,
    normalize_cells,
    parse_days,
    reject_quantities,
)
from binfit.readers.decimals import CsvDialect, parse_missing_codes, parse_numbers
from binfit.readers.selection import ColumnSelection


class Labels:
    """The label of each code; None is missing. Hashed by identity, so that derived values can be cached."""

    def __init__(
        self,
        texts: Sequence[str | None],
        values: FloatArray | None = None,
        ordered: bool = False,
        utc_offsets: FloatArray | None = None,
        ranks: Sequence[int] | None = None,
    ) -> None:
        self.texts = texts
        self.values = values  # where the labels are numbers, dates or truth values
        self.utc_offsets = utc_offsets  # in days, where the labels are times with a zone
        self.ordered = ordered  # the order of `texts` is the level order
        self.ranks = ranks  # each label's index among the declared levels of a factor
        self.missing = np.array([text is None for text in texts], bool)


class Column:
    def __init__(self, kind: str, labels: Labels | None = None, has_missing_text: bool = False) -> None:
        self.kind = kind
        self.has_missing_text = has_missing_text  # a text column in which a word such as NA was read as missing
        self.labels = labels  # None for a column that batches store as numbers


type Schema = Mapping[str, Column]


def format_number_label(value: float) -> str:
    return f"{value + 0.0:.15g}"


def format_date_label(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")


def infer_column_type(
    name: str, raw_labels: pl.Series, selection: ColumnSelection, missing: Sequence[str], dialect: CsvDialect
) -> Column:
    """`raw_labels` holds the column's distinct cells in code order. May raise CellError."""
    cells = normalize_cells(raw_labels, missing).str.normalize("NFC")
    expected_kind = selection.kinds.get(name)
    if missing_codes := parse_missing_codes(missing):
        decimals = cells.str.replace(",", ".", literal=True) if dialect.expected_decimal == "," else cells
        cells = cells.set(decimals.cast(pl.Float64, strict=False).is_in(missing_codes).fill_null(False), None)
    if not cells.count():
        return Column(expected_kind or "number", Labels(cells.to_list(), np.full(len(cells), np.nan)))
    if expected_kind in (None, "text") and name in selection.factors:
        ranks = {level: index for index, level in enumerate(selection.factors[name])}
        return Column("text", Labels(cells.to_list(), ranks=[ranks.get(label, 0) for label in raw_labels]))
    if expected_kind is None and name in selection.lenient:
        with suppress(CellError):
            if column := _parse_non_text_column(cells, None, dialect):
                return column
    elif expected_kind != "text" and (column := _parse_non_text_column(cells, expected_kind, dialect)):
        return column
    return Column("text", Labels(cells.to_list()), bool((cells.is_null() & raw_labels.str.contains(r"\pL")).any()))


def _parse_non_text_column(cells: pl.Series, expected_kind: str | None, dialect: CsvDialect) -> Column | None:
    lowercase = cells.str.to_lowercase()
    is_not_logical = ~lowercase.is_in(["true", "false"])
    if expected_kind == "logical" and is_not_logical.any():
        raise make_cell_error(cells, is_not_logical, "but the model was fitted to true and false there.")
    if expected_kind in (None, "logical") and not is_not_logical.any():
        return Column("logical", Labels(lowercase.to_list(), (lowercase == "true").cast(pl.Float64).to_numpy()))
    if expected_kind != "number" and (dates := parse_days(cells)) is not None:
        days, utc_offsets = dates
        day_labels = [None if day != day else format_date_label(day) for day in days.tolist()]
        return Column("date", Labels(day_labels, days, utc_offsets=utc_offsets))
    if expected_kind == "date":
        raise make_cell_error(
            cells, cells.is_not_null(), "but the model was fitted to dates there. Write them as 2024-03-31."
        )
    values = parse_numbers(cells, dialect)
    if expected_kind is None and not values.is_finite().any():
        reject_quantities(cells)
        return None
    if (is_unparsed := values.is_null() & cells.is_not_null()).any():
        if expected_kind is None and is_unparsed.sum() > values.count():
            remedy = "If it holds categories, write factor({column}); otherwise correct the text, or pass <option:na>."
            raise make_cell_error(
                cells,
                values.is_not_null(),
                f"a number among text such as {quote_text(cells.filter(is_unparsed)[0])}. {remedy}",
            )
        raise make_non_numeric_error(cells, is_unparsed)
    if (is_infinite := values.is_infinite()).any():
        raise make_cell_error(cells, is_infinite, INFINITE_CELL_PROBLEM)
    # Integers keep their digits, which a double would merge beyond 2⁵³; 1.0 is the level 1.
    texts = cells.str.extract(r"^(-?\d+)(?:[.,]0{1,2})?$").to_list()
    numbers = values.to_numpy()
    for index in np.flatnonzero(~np.isnan(numbers)).tolist() if texts.count(None) > cells.null_count() else ():
        texts[index] = texts[index] or format_number_label(numbers[index])
    return Column("number", Labels(texts, numbers))
