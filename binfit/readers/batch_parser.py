"""Parse validated CSV rows, or typed columns, to a batch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from binfit.arrays import IntArray
from binfit.readers.batch import RowBatch, compact_codes
from binfit.readers.cells import INFINITE_CELL_PROBLEM, CellError, make_non_numeric_error, normalize_cells
from binfit.readers.csv_scanner import CsvRows
from binfit.readers.decimals import CsvDialect, parse_missing_codes, parse_numbers


class BatchParser:
    """Parses the selected columns. All batches, from all inputs, use the same label dictionaries."""

    def __init__(self, numeric: Sequence[str], labelled: Sequence[str], missing: Mapping[str, Sequence[str]]) -> None:
        self._numeric_indices = {name: row for row, name in enumerate(numeric)}
        self._dictionaries = {name: pl.Categorical(pl.Categories.random()) for name in labelled}
        # polars discards a dictionary's labels when no series refers to it.
        self._dictionary_references = [pl.Series(dtype=dictionary) for dictionary in self._dictionaries.values()]
        self._missing = missing
        codes_by_texts = {texts: parse_missing_codes(texts) for texts in {tuple(missing[name]) for name in numeric}}
        self._missing_codes = [
            (row, code) for name, row in self._numeric_indices.items() for code in codes_by_texts[tuple(missing[name])]
        ]
        self._missing_tokens = dict.fromkeys(token for texts in codes_by_texts for token in texts)
        # Matching NA costs a quarter of the parse time, so it is deferred until a batch needs it.
        self._current_missing_token: str | None = None

    def get_labels(self, name: str) -> pl.Series:
        """The column's distinct cells so far, in code order."""
        return pl.concat([pl.Series([None], dtype=pl.String), self._dictionaries[name].categories.to_series()])

    def parse_csv(
        self, rows: CsvRows, source: str, column_indices: Mapping[str, int], column_count: int, dialect: CsvDialect
    ) -> RowBatch:
        frame = self._try_read_typed(rows, column_indices, column_count, dialect)
        if frame is None:
            frame = read_cells(rows, dialect.separator, column_count, dict.fromkeys(column_indices.values(), pl.String))
        columns_by_index = frame.to_dict()
        columns = {name: columns_by_index[str(index)] for name, index in column_indices.items()}
        return self.parse_columns(columns, f"{source}, line", rows.lines, dialect)

    def _try_read_typed(
        self, rows: CsvRows, column_indices: Mapping[str, int], column_count: int, dialect: CsvDialect
    ) -> pl.DataFrame | None:
        """The fast path, for plain numbers with one missing-value token. None if it does not apply."""
        # Labels are read as text: casting them afterwards is faster than parsing into a dictionary.
        types = {
            index: pl.String if name in self._dictionaries else pl.Float64 for name, index in column_indices.items()
        }
        has_aliases = len(types) < len(column_indices)  # one column is selected under two spellings
        if has_aliases or (dialect.expected_decimal != "." and b"." in rows.data):
            return None
        decimal_comma = dialect.expected_decimal == "," and (
            dialect.explicit_decimal is not None or dialect.separator != ","
        )
        present_tokens = (token for token in self._missing_tokens if token.encode() in rows.data)
        for token in chain([self._current_missing_token], present_tokens):
            # Labels keep the token: it could be a level, which a message points out.
            null_values = (
                {str(column_indices[name]): token for name in self._numeric_indices if token in self._missing[name]}
                if token
                else None
            )
            with suppress(pl.exceptions.ComputeError):
                frame = read_cells(
                    rows, dialect.separator, column_count, types, decimal_comma=decimal_comma, null_values=null_values
                )
                self._current_missing_token = token
                return frame
        return None

    def parse_columns(
        self, columns: Mapping[str, pl.Series], source: str, lines: range | IntArray, dialect: CsvDialect
    ) -> RowBatch:
        numeric = []
        for name in self._numeric_indices:
            try:
                numeric.append(self._cast_to_float(columns[name], self._missing[name], dialect))
            except CellError as error:
                raise error.to_input_error(f"{source} {lines[error.index]}", name) from None
        numbers = np.empty((0, len(lines)))
        if numeric:
            has_distinct_names = len({series.name for series in numeric}) == len(numeric)
            frame = pl.DataFrame(
                numeric if has_distinct_names else [series.alias(str(row)) for row, series in enumerate(numeric)]
            )
            numbers = frame.to_numpy(order="fortran", writable=True).T
        for row, code in self._missing_codes:
            numbers[row, numbers[row] == code] = np.nan
        is_finite = np.isfinite(numbers.sum(axis=1))
        nullable_columns = {name for name, row in self._numeric_indices.items() if not is_finite[row]}
        for name in sorted(nullable_columns):
            if (infinite_rows := np.flatnonzero(np.isinf(numbers[self._numeric_indices[name]]))).size:
                cell_error = CellError(0, columns[name][int(infinite_rows[0])], INFINITE_CELL_PROBLEM)
                raise cell_error.to_input_error(f"{source} {lines[infinite_rows[0]]}", name)
        codes = {}
        for name, dictionary in self._dictionaries.items():
            series = columns[name].fill_nan(None) if columns[name].dtype.is_float() else columns[name]
            series = series.cast(pl.String).cast(dictionary)
            if series.has_nulls():
                nullable_columns.add(name)
                shifted_codes = (series.to_physical() + 1).fill_null(0).to_numpy()
            else:
                shifted_codes = series.to_physical().to_numpy() + 1
            codes[name] = compact_codes(shifted_codes, int(shifted_codes.max(initial=0)) + 1)
        return RowBatch(source, lines, numbers, self._numeric_indices, codes, frozenset(nullable_columns))

    def _cast_to_float(self, series: pl.Series, missing: Sequence[str], dialect: CsvDialect) -> pl.Series:
        if series.dtype == pl.Float64:
            return series
        if series.dtype.is_integer():
            return series.cast(pl.Float64)
        if series.dtype.is_numeric():  # through its shortest decimal form, or a Float32 0.2 would exceed 0.2
            return series.cast(pl.String).cast(pl.Float64)
        cells = normalize_cells(series.cast(pl.String), missing)
        values = parse_numbers(cells, dialect)
        if (is_unparsed := values.is_null() & cells.is_not_null()).any():
            raise make_non_numeric_error(cells, is_unparsed)
        return values


def read_cells(
    rows: CsvRows, separator: str, column_count: int, types: Mapping[int, Any], **options: Any
) -> pl.DataFrame:
    """The columns in `types`, named by their indices."""
    schema = {str(index): types.get(index, pl.String) for index in range(column_count)}
    if not (types and len(rows.lines)):
        return pl.DataFrame(schema=schema)
    return pl.read_csv(
        rows.data,
        has_header=False,
        skip_lines=1,
        schema=schema,
        columns=sorted(types) if len(types) < column_count else None,
        separator=separator,
        quote_char='"' if rows.has_quotes else None,
        **options,
    )
