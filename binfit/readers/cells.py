"""Parse text cells as numbers and dates. An ambiguous cell is an error."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from binfit.arrays import FloatArray
from binfit.errors import InputError, quote_text

INFINITE_CELL_PROBLEM = "which is infinite. Correct the cell, or declare it missing with <option:na>."
_DATE_LIKE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{4}[-/.]\d{1,2}[-/.]\d|\d{1,2}[- ]?\p{L}{3,9}\.?[- ]?\d{2,4}"
    r"|\p{L}{3,9}\.? \d{1,2},? \d{4}|\d{4}年\d+月\d+日)([ T]\d{1,2}:.*)?$"
)
_DATE_FORMATS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%B-%Y", "%B-%d-%Y", "%d%B%Y")
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%#z", "%I:%M:%S %p", "%I:%M %p")
_UTC_OFFSET = r" ?[-+]\d\d(:?\d\d)?$"
_QUANTITY = r"^[-+(<>~']?\s*[$€£¥]?\s*-?\d[\d.,'\s]*([%$€£)-]|[\p{L}°/ ]{1,10}\d?\.?)?$"


class CellError(Exception):
    """An invalid cell. The caller adds its location in the input."""

    def __init__(self, index: int, cell: object, problem: str) -> None:
        super().__init__(index, cell, problem)
        self.index, self.cell, self.problem = index, cell, problem

    def to_input_error(self, location: str, column: str) -> InputError:
        message = f"{location}: column {quote_text(column)} holds {quote_text(self.cell)}, {self.problem}"
        return InputError(message.replace("{column}", column), "cell", column=column)


def make_cell_error(cells: pl.Series, is_invalid: pl.Series, problem: str) -> CellError:
    index = int(is_invalid.fill_null(False).arg_true()[0])
    return CellError(index, cells[index], problem)


def normalize_cells(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Strip whitespace, and replace the `missing` texts by null."""
    cells = cells.str.strip_chars()
    return cells.set(cells.is_in(["", *missing]), None)


def make_non_numeric_error(cells: pl.Series, is_invalid: pl.Series) -> CellError:
    return make_cell_error(
        cells,
        is_invalid,
        "which is not a number. Correct the cell, or declare it missing with <option:na>; "
        "if the column holds categories, write factor({column}).",
    )


def reject_quantities(labels: pl.Series) -> None:
    """Raise CellError if the distinct `labels` are numbers with one unit or currency, such as 12 kg and 15 kg."""
    is_quantity = labels.str.contains(_QUANTITY) & ~labels.str.contains(r"^\d+(st|nd|rd|th)\b")
    if 2 * is_quantity.sum() > labels.count() > 1:
        units = labels.filter(is_quantity).str.replace_all(r"[-\d.,\s]", "")
        if units.unique_counts().to_numpy().max() > 0.6 * len(units):
            raise make_non_numeric_error(labels, is_quantity)


def parse_days(cells: pl.Series) -> tuple[FloatArray, FloatArray | None] | None:
    """Days since 1970 in UTC and any UTC offsets in days, or None if the cells do not look like dates."""
    if 2 * cells.str.contains(_DATE_LIKE).sum() <= cells.count():
        return None
    dates = cells.str.replace(r"[ T]\d{1,2}:.*$", "").str.replace_all(r"[-/., 年月日]+", "-").str.strip_chars_end("-")
    if (has_no_year := ~dates.str.contains(r"\d{4}")).sum() == cells.count():
        raise make_cell_error(
            cells, has_no_year, "a date whose century and order are unclear. Write dates as 2024-03-31."
        )
    dates = dates.set(has_no_year.fill_null(False), None)
    candidates = [dates.str.to_date(date_format, strict=False).cast(pl.Float64) for date_format in _DATE_FORMATS]
    candidates[0] = candidates[0].set(~dates.str.contains(r"^\d{4}").fill_null(False), None)
    days, alternative = sorted(candidates, key=pl.Series.null_count)[:2]
    if alternative.null_count() == days.null_count() and (differs := days != alternative).any():
        raise make_cell_error(
            cells, differs, "a date whose order of day and month is unclear. Write dates as 2024-03-31."
        )
    utc_offsets = None
    if (times := cells.str.extract(r"[ T](\d{1,2}:.*)$")).count():
        times = times.fill_null("0:00").str.replace(r" ?(Z|UTC)$", "")
        days += (utc_time := _parse_time_of_day(times))
        if times.str.contains(_UTC_OFFSET).any():
            utc_offsets = (_parse_time_of_day(times.str.replace(_UTC_OFFSET, "")) - utc_time).to_numpy()
    if (is_unparsed := days.is_null() & cells.is_not_null()).any():
        problem = "which is not a date like the others. Correct it, or declare it missing with <option:na>."
        raise make_cell_error(cells, is_unparsed, problem)
    return np.asarray(days.to_numpy()), utc_offsets


def _parse_time_of_day(times: pl.Series) -> pl.Series:
    """As a fraction of a day."""
    timestamps = "1970-01-01 " + times
    candidates = (
        timestamps.str.to_datetime(f"%F {time_format}", strict=False, time_unit="us").cast(pl.Int64)
        for time_format in _TIME_FORMATS
    )
    return (
        pl.select(pl.coalesce(*(candidate.alias(str(index)) for index, candidate in enumerate(candidates)))).to_series()
        / 864e8
    )
